import gzip
import json
import lzma
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
import statsmodels.formula.api as smf

from linreg.base import limits
from support import fit, houses, ingested, linreg, save, trained, write

TABLE = houses()
TEXT = TABLE.to_csv(index=False)


def coefficients(data, *options):
    return {name.lower(): value for name, value in fit(data, *options).json["coefficients"].items()}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return pytest.approx(
        coefficients(save(TABLE, tmp_path_factory.mktemp("clean") / "t.csv")), rel=1e-11
    )


def dated(spelling):
    return TABLE.assign(date=pd.to_datetime(TABLE.date).dt.strftime(spelling)).to_csv(index=False)


def priced(spell, **options):
    return TABLE.assign(price=TABLE.price.map(spell)).to_csv(index=False, **options)


def with_cell(column, row, value, table=TABLE):
    changed = table.astype({column: object})
    changed.loc[row, column] = value
    return save(changed)


SAME = {
    "semicolons and decimal commas": TABLE.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": TABLE.to_csv(index=False, decimal=","),
    "tabs": TABLE.to_csv(index=False, sep="\t"),
    "pipes": TABLE.to_csv(index=False, sep="|"),
    "byte-order mark and CRLF": "\ufeff" + TEXT.replace("\n", "\r\n"),
    "CR": TEXT.replace("\n", "\r"),
    "title that names the target": "price,,,,\nTarget,price\n\n" + TEXT,
    "sep line": "sep=,\n" + TEXT,
    "blank rows": TEXT.replace("\n", "\n,,,,\n  \n\n", 3) + ",,,,\n",
    "trailing separators": TEXT.replace("\n", ",,\n"),
    "trailing separator on some rows": TEXT[:500] + TEXT[500:].replace("\n", ",\n", 7),
    "spaces": TEXT.replace(",", " , "),
    "spaces before quotes": TABLE.to_csv(index=False, quoting=1).replace('","', '", "'),
    "upper-case header": TABLE.rename(columns=str.upper).to_csv(index=False),
    "code fence": f"```csv\n{TEXT}```\n",
    "row index": TABLE.to_csv(),
    "thousands commas": priced("{:,.2f}".format),
    "thousands points": priced(
        lambda v: f"{v:,.2f}".translate(str.maketrans(",.", ".,")), sep=";", decimal=","
    ),
    "thousands spaces": priced(lambda v: f"{v:,.2f}".replace(",", "\u202f")),
    "currency": priced("${:,.2f}".format),
    "unit": priced("{} EUR".format),
    **{
        spelling: dated(spelling)
        for spelling in (
            "%d/%m/%Y",
            "%m/%d/%y",
            "%d.%m.%Y",
            "%b %d, %Y",
            "%d-%b-%y",
            "%Y/%m/%d %H:%M",
            "%Y-%m-%dT%H:%M:%SZ",
        )
    },
}


@pytest.mark.parametrize("form", SAME)
def test_saved_forms_give_the_same_fit(form, clean, small_batches):
    assert coefficients(write(SAME[form])) == clean


def test_formats_give_the_same_fit(clean):
    typed = TABLE.assign(date=pd.to_datetime(TABLE.date))
    typed.to_excel("t.xlsx", index=False, startrow=2, startcol=1)
    TABLE.to_json("t.jsonl", orient="records", lines=True)
    pyarrow.feather.write_feather(typed.astype({"city": "category"}), "t.arrow")
    pq.write_to_dataset(pa.table(typed), "hive", partition_cols=["city", "rooms"])
    for junk in ("_SUCCESS", ".hidden.csv", "part.csv.tmp", "~$t.xlsx", "README.md"):
        write("junk", f"hive/{junk}")
    write(gzip.compress(TEXT.encode()), "t.csv.gz")
    write(lzma.compress(TEXT.encode()), "t.csv.xz")
    with zipfile.ZipFile("t.zip", "w") as archive:
        archive.writestr("t.csv", TEXT)
    save(typed[:100].astype({"rooms": "float32"}), "mixed/a.parquet")
    save(TABLE[100:][TABLE.columns[::-1]], "mixed/b.tsv", sep="\t")
    for data in (
        save(typed, "t.parquet"),
        "t.xlsx",
        "t.jsonl",
        "t.arrow",
        "hive",
        "hive/city=*",
        "t.csv.gz",
        "t.csv.xz",
        "t.zip",
        "mixed",
        "**/[ab].*",
    ):
        assert coefficients(data) == clean, data


def test_ambiguous_forms_name_the_option_that_settles_them(clean):
    total = f"Total,,{TABLE.area.sum()},{TABLE.rooms.sum()},{TABLE.price.sum()}\n"
    for text, words, settle in [
        (TEXT + total, "line 302", ["--totals", "drop"]),
        (TEXT + total.removeprefix("Total"), "line 302", ["--totals", "drop"]),
        (TEXT.replace("Lyon", "LYON", 1), "'LYON'", ["--similar-levels", "merge"]),
        (TEXT.encode("utf-16"), "UTF-8", ["--encoding", "utf-16"]),
    ]:
        message = fit(write(text)).error
        assert words in message
        assert settle[0] in message
        assert coefficients("table.csv", *settle) == clean


def test_ambiguous_dates_and_commas():
    write("d,price\n" + "".join(f"0{day}/04/2024,{day}\n" for day in range(1, 9)))
    assert "--date-order" in fit("table.csv").error
    assert coefficients("table.csv", "--date-order", "day-first")["d"] == pytest.approx(1)
    write("x;price\n1,250;1\n2,250;2\n3,250;3\n")
    assert "--decimal" in fit("table.csv").error
    assert coefficients("table.csv", "--decimal", "point")["x"] == pytest.approx(0.001)
    assert coefficients("table.csv", "--decimal", "comma")["x"] == pytest.approx(1)


@pytest.mark.parametrize("column", ["area", "price", "date"])
@pytest.mark.parametrize("value", ["pending", "inf", "12 or so", "12,5"])
def test_a_stray_value_is_an_error_with_its_line(column, value, small_batches):
    message = fit(with_cell(column, 2900, value, houses(3000))).error
    assert all(word in message for word in ("table.csv", "line 2902", f"'{column}'", value))


def test_lines_are_counted_past_titles_blanks_and_quoted_newlines(small_batches):
    table = houses(3000).assign(note='two\n"lines"')
    text = "Title\n\n" + Path(with_cell("area", 2500, "oops", table)).read_text()
    assert f"line {3 + 2 * 2500 + 1}:" in fit(write(text.replace("\n", "\r\n"))).error


@pytest.mark.parametrize("mark", ["", "NA", "n/a", "NaN", "#DIV/0!", "-", "null", " ? "])
def test_missing_marks(mark):
    assert coefficients(with_cell("area", 3, mark)) == coefficients(with_cell("area", 3, np.nan))


def test_column_roles():
    table = TABLE.assign(
        code=np.tile(["04210", "30555", "00731"], 100),
        region=np.tile(["EU", "NA", None, "EU"], 75),
        sold=np.tile([True, False, False, True, True], 60),
        ticket=[f"T{at}" for at in range(300)],
        customer_id=np.arange(300) * 7,
        note=[f"the roof was mended in year {at % 40}" for at in range(300)],
        price_with_tax=TABLE.price * 1.2,
    )
    result = fit(save(table)).json
    assert {"code=04210", "region=NA", "region:missing", "sold", "date"} <= set(
        result["coefficients"]
    )
    notices = " ".join(result["notices"])
    for words in (
        "'ticket' looks like an identifier",
        "'customer_id' looks like an id",
        "'note' looks like free text",
        "'price_with_tax' all but equals",
    ):
        assert words in notices


@pytest.mark.parametrize(
    ("early", "late", "term"),
    [
        (["1", "2"], ["2.5", "3"], "x"),
        ([""], ["1", "2"], "x"),
        ([""], ["a", "b"], "x=b"),
        (["90210", "30555"], ["04210"], "x=30555"),
        (["902", "30555"], ["04210", "902"], "x=30555"),
        (["1", "2", "30"], ["007", "2.5"], "x"),
        (["1", "2"], ["a", "b"], "x=b"),
        (["01/01/2024", "02/01/2024"], ["25/01/2024"], "x"),
    ],
)
def test_a_type_that_shows_late_is_read_as_if_it_came_first(early, late, term, small_batches):
    table = houses(9000).assign(x=[*np.resize(early, 4000), *np.resize(late, 5000)])
    found = coefficients(save(table))
    assert term in found
    assert found == pytest.approx(coefficients(save(table.sample(frac=1, random_state=0))))


def test_words_at_the_head_of_a_numeric_column_are_not_levels(small_batches):
    table = houses(9000).assign(x=["pending"] * 3000 + list(np.arange(6000) % 20))
    assert "line 2: column 'x' holds 'pending'" in fit(save(table)).error


def test_faulty_files_are_named():
    save(TABLE, "parts/a.csv")
    save(TABLE.drop(columns="rooms"), "parts/b.csv")
    assert "parts/b.csv has no column 'rooms'" in fit("parts").error
    assert "did you mean 'price'" in fit("parts", target="prise").error
    assert "nothing.csv" in fit("nothing.csv").error
    assert "repeats column 'x'" in fit(write("x,x,price\n1,2,3\n")).error
    assert "too few rows" in fit(write("x,price\n1,2\n")).error
    assert "line 301" in fit(write(TEXT[:-15])).error
    assert "line 3 opens a quote" in fit(write('price,x\n1,a\n2,"b\n3,a\n4,b\n')).error
    assert (
        "line 3: weight column 'w'"
        in fit(write("x,w,price\n1,1,2\n2,-1,3\n3,1,1\n"), "--weight", "w").error
    )
    TABLE.to_excel("t.xlsx")
    write(gzip.compress(TEXT.encode()), "t.csv.gz")
    write(lzma.compress(TEXT.encode()), "t.csv.xz")
    TABLE.to_json("t.jsonl", orient="records", lines=True)
    pyarrow.feather.write_feather(TABLE, "t.arrow")
    for name in (save(TABLE, "t.parquet"), "t.xlsx", "t.csv.gz", "t.csv.xz", "t.jsonl", "t.arrow"):
        write(Path(name).read_bytes()[:-50], name)
        assert name in fit(name).error


def test_limits(monkeypatch):
    assert "limit of 8 MiB" in fit(write("x,price\n" + "a" * 10**7 + ",1\n")).error
    assert "limit of 20,000" in fit(write(",".join(map(str, range(20_001))) + ",price\n")).error
    monkeypatch.setattr(limits, "LEVELS", 100)
    message = fit(save(TABLE), "--categorical", "area").error
    assert "'area'" in message
    assert "--exclude" in message


def test_terms_equal_columns_made_by_hand():
    times = pd.to_datetime(TABLE.date) + pd.to_timedelta(np.arange(300) % 3, "h")
    table = TABLE.assign(date=times)
    terms = "log(area),rooms^2,area:rooms,month(date),weekday(date),hour(date),area,area:city"
    by_hand = pd.DataFrame(
        {
            "a": np.log(table.area),
            "b": table.rooms**2,
            "c": table.area * table.rooms,
            "m": times.dt.month_name(),
            "w": times.dt.day_name(),
            "h": times.dt.strftime("h%H"),
            "price": table.price,
        }
    )
    by_hand = by_hand.join(pd.get_dummies(table.city).mul(table.area, axis=0))
    result = fit(save(table), "--features", terms, "-o", "m.json").json
    assert {"log(area)", "month(date)=2", "weekday(date)=2-Tue", "area:city=Lyon"} <= set(
        result["coefficients"]
    )
    assert result["rmse"] == pytest.approx(fit(save(by_hand, "hand.csv")).json["rmse"], rel=1e-10)
    residuals = linreg("predict", "m.json", "table.csv", "--json").json["prediction"] - table.price
    assert np.mean(residuals**2) ** 0.5 == pytest.approx(result["rmse"])


def test_terms_are_a_closed_set_and_a_real_column_wins():
    path = save(TABLE.assign(**{"log(area)": TABLE.rooms, "a,b": TABLE.area, "zero": 0}))
    found = coefficients(path, "--features", "log(area),a,b")
    assert list(found.values()) == pytest.approx(
        list(coefficients(path, "--features", "rooms,area").values())
    )
    assert "no column" in fit(path, "--features", "__import__('os')").error
    assert "line 2" in fit(path, "--features", "log(zero)").error


def test_numbers_that_could_be_off_by_a_factor_are_refused():
    assert "--decimal" in fit(write("x;price\n987;1\n1.234;2\n4.500;3\n")).error
    assert coefficients("table.csv", "--decimal", "comma")["x"] < 0.01
    assert (
        "'6,73'" in fit(write('x,price\n6.730,1\n"6,73",2\n"1,5",3\n'), "--decimal", "point").error
    )
    assert "% sign" in fit(write("x,price\n5%,1\n6%,2\n0.07,3\n8%,3\n")).error
    assert (
        "line 2"
        in fit(
            save(
                TABLE.assign(
                    area=TABLE.area.where(TABLE.rooms == 1, "ND")[::-1]
                    .sort_values(key=lambda s: s != "ND")
                    .to_numpy()
                )
            )
        ).error
    )


@pytest.mark.parametrize("size", ["one block", "many blocks"])
@pytest.mark.parametrize("options", [(), ("--features", "area,rooms")])
def test_totals_are_found_wherever_they_stand(size, options, request):
    if size == "many blocks":
        request.getfixturevalue("small_batches")
    table = houses(3000)
    graded = table.replace({"Graz": "Total Wine", "Lyon": "Average"})

    def total(label, part):
        return pd.DataFrame([{"city": label, "area": part.area.mean(), "price": part.price.sum()}])

    a, b = table[:1400], table[1400:]
    notes = [pd.DataFrame({"date": ["Source: ERP"] * 4})]
    one_shop = table.assign(city=table.city.where(table.index != 150, "Total Wine"))
    tens = [table[at : at + 10] for at in range(0, 3000, 10)]
    for rows, parts in (
        (table, [total("Total", table), table]),
        (table, [a, total("Total", a), b, total("Total", b)]),
        (table, [a, total("Lyon Summe", a), b, total("Graz Summe", b), total("", table)]),
        (table, [part for ten in tens for part in (ten, total("Subtotal", ten))]),
        (table, [table, total("Total 2024", table)]),
        (table, [table, total("", table)]),
        (table, [table, total("", table).drop(columns="area")]),
        (table, [table, total("Average", table).assign(price=table.price.mean())]),
        (graded, [graded, total("Sum", table)]),
        (graded, [graded, total("Total", table), *notes]),
        (table, [total("All", table), table]),
        (table, [table, total("", table), *notes]),
        (table, [table, total("Min", a[:1]), total("Total", table), total("Max", b[:1])]),
        (table, [table[:2000], total("Total", table[:2000]), table[2000:]]),
        (
            one_shop,
            [
                part
                for at in range(0, 3000, 100)
                for part in (one_shop[at : at + 100], total("Subtotal", one_shop[at : at + 100]))
            ],
        ),
    ):
        options = options or ("--exclude", "date")
        clean = coefficients(save(rows, "clean.csv"), *options)
        assert "--totals" in fit(save(pd.concat(parts)[table.columns]), *options).error
        dropped = coefficients("table.csv", "--totals", "drop", *options)
        assert dropped == pytest.approx(clean, rel=1e-9)
    assert fit(save(graded), *options).json["rows"] == 3000


@pytest.mark.parametrize(
    ("spelling", "order"),
    [
        ("%y-%m-%d", "year-first"),
        ("%m.%d.%Y", None),
        ("%Y%m%d", None),
        ("%d%b%Y", None),
        ("%A, %d %B %Y", None),
        ("%Y-%m-%d %H:%M:%S.%f000", None),
    ],
)
def test_rarer_date_spellings(spelling, order, clean):
    write(dated(spelling))
    assert not order or "--date-order" in fit("table.csv").error
    assert coefficients("table.csv", *["--date-order", order] * bool(order)) == clean


@pytest.mark.parametrize("path", ["t.csv", "t.parquet"])
def test_calendar_terms_use_local_time(path):
    times = pd.date_range("2024-01-01", periods=300, tz="Europe/Berlin")
    save(pd.DataFrame({"t": times, "price": 10.0 * (times.day_of_week == 2)}), path)
    assert coefficients(path, "--features", "weekday(t)")["weekday(t)=3-wed"] == pytest.approx(10)
    model = trained(ingested(path, features=("weekday(t)",)), "sgd").model
    assert model.coefficients["weekday(t)=3-Wed"] == pytest.approx(10)


def test_crossed_categories_match_statsmodels():
    table = TABLE.assign(size=np.where(TABLE.rooms > 2, "big", "small"))
    terms = ["city", "size", "city:size", "area", "area:city", "area:size", "area:city:size"]
    peer = smf.ols("price ~ " + " + ".join(terms), table).fit()
    result = fit(save(table), "--features", ",".join(terms)).json
    assert sorted(result["standard_errors"].values()) == pytest.approx(sorted(peer.bse))


def test_nothing_is_silently_left_unread(small_batches):
    table = houses(3000)
    records = [
        {k: v for k, v in row.items() if k != "rooms" or at > 2000}
        for at, row in enumerate(table.to_dict("records"))
    ]
    assert "rooms:missing" in coefficients(write("\n".join(map(json.dumps, records)), "t.jsonl"))
    assert "opens a quote" in fit(write('price,g,x\n1,"a,1\n2,b,2\n3,"a,4\n4,b,1\n5,a,3\n')).error
    save(TABLE, "parts/a.csv"), save(TABLE, "parts/b.txt")
    assert "'b.txt'" in fit("parts").json["notices"][0]


def test_two_encodings_of_an_accent_are_one_level():
    text = TEXT.replace("Lyon", "Li\u00e8ge")
    assert coefficients(write(text.replace("\u00e8", "e\u0300", 9), "mixed.csv")) == coefficients(
        write(text)
    )


def test_a_cell_merged_over_rows_counts_for_each():
    table = TABLE.sort_values("city")
    table.set_index(["city", "date"]).to_excel("merged.xlsx")
    assert pd.read_excel("merged.xlsx", engine="openpyxl").city.count() == 3
    assert coefficients("merged.xlsx") == pytest.approx(coefficients(save(table)), rel=1e-9)


@pytest.mark.parametrize("place", [0, 2500, 4999])
def test_one_zero_padded_code_anywhere_makes_levels(place, monkeypatch):
    monkeypatch.setattr("linreg.sources.formats.delimited._SCREENED_BYTES", 50)
    table = houses(5000).astype({"rooms": str})
    table.loc[place, "rooms"] = "007"
    for columns in (["rooms", "price"], ["price", "rooms"]):
        assert "rooms=007" in coefficients(save(table[columns]))


def test_totals_with_units_are_found_and_counted():
    table = pd.concat([TABLE, pd.DataFrame([{"city": "All", "price": TABLE.price.sum()}])])
    save(table.assign(price=table.price.map("{:.2f} USD".format)))
    assert "line 302 looks like a totals row" in fit("table.csv").error
    assert "Left out 1 row as totals." in fit("table.csv", "--totals", "drop").json["notices"]


@pytest.mark.parametrize(
    "spell", ["{0.year} Q{0.quarter}", "Q{0.quarter}-{0.year}", "{0:%Y %b}", "{0:%b-%Y}"]
)
def test_quarters_and_months_are_dates(spell):
    starts = pd.to_datetime(houses(days=3000).date).dt.to_period("Q").dt.start_time
    expected = coefficients(save(TABLE.assign(date=starts)))
    assert coefficients(save(TABLE.assign(date=starts.map(spell.format)))) == pytest.approx(
        expected
    )


@pytest.mark.parametrize("kind", [int, str])
def test_digits_stored_as_a_category_are_levels(kind):
    table = TABLE.assign(rooms=TABLE.rooms.astype(kind).astype("category"))
    assert "rooms=2" in coefficients(save(table, "t.parquet"))


def test_text_stored_as_views_reads_and_scores(clean):
    table = pa.table(TABLE)
    views = [table[name].combine_chunks().cast(pa.string_view()) for name in ("date", "city")]
    table = table.set_column(0, "date", views[0]).set_column(
        1, "city", views[1].dictionary_encode()
    )
    with pa.ipc.new_file("t.arrow", table.schema) as writer:
        writer.write_table(table)
    assert coefficients("t.arrow", "-o", "m.json") == clean
    for output in ("o.csv", "o.parquet", "o.arrow"):
        assert linreg("predict", "m.json", "t.arrow", "-o", output).status == 0
    assert pd.read_csv("o.csv").city.tolist() == TABLE.city.tolist()


def test_a_clean_wide_file_is_not_searched_for_totals(small_batches, monkeypatch):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 80)).round(2)).add_prefix("x")
    summed = pd.concat([table, table[["x0"]].abs().sum().to_frame().T]).abs()
    assert "totals" in fit(save(summed), target="x0").error
    monkeypatch.delattr("linreg.sources.formats.totals.find_totals")
    monkeypatch.setattr("linreg.sources.formats.blocks.BLOCK_BYTES", 10**6)
    monkeypatch.setattr("linreg.sources.formats.blocks.HEAD_BYTES", 10**6)
    assert fit(save(table), target="x0").json["rows"] == 400


def test_a_wildcard_may_bring_the_lock_file_of_an_open_workbook():
    TABLE.to_excel("t.xlsx", index=False)
    both = linreg("fit", "t.xlsx", write("junk", "~$t.xlsx"), "--target", "price", "--json")
    assert both.json["coefficients"] == fit("t.xlsx").json["coefficients"]
    assert coefficients(write(TEXT, "~draft.csv")) == coefficients(write(TEXT))


def test_a_zip_may_hold_its_table_in_a_folder_but_not_under_a_password():
    with zipfile.ZipFile("t.zip", "w") as archive:
        archive.mkdir("export")
        archive.writestr("export/t.csv", TEXT)
    assert coefficients("t.zip") == coefficients(write(TEXT))
    data = bytearray(Path("t.zip").read_bytes())
    data[data.rindex(b"PK\x01\x02") + 8] |= 1  # the flag of an encrypted member
    assert "is encrypted" in fit(write(bytes(data), "t.zip")).error
