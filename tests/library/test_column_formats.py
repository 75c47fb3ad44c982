"""What a cell means is settled once for a data set, and holds at prediction."""

from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from linreg import LinearRegression, Model
from linreg.schema import dates
from linreg.summaries.moments import Moments
from linreg.terms.rows import Rows
from support import fit, houses, linreg, save, write

TABLE = houses()
TEXT = TABLE.to_csv(index=False)


def coefficients(data, *options):
    return fit(data, *options).json["coefficients"]


def like(table, *options):
    return pytest.approx(coefficients(save(table, "clean.csv"), *options), rel=1e-9)


def predictions(data, *options):
    return linreg("predict", "m.json", data, "--json", *options).json["prediction"]


def with_x(cells, values=None):
    values = np.arange(len(cells)) if values is None else np.asarray(values, float)
    return pd.DataFrame({"x": cells, "price": 2 * values + 1})


def test_a_model_keeps_its_decimal_mark():
    values = np.arange(30) / 4
    fit(save(with_x(values, values), decimal=","), "-o", "m.json")
    for text in ('x\n"1,250"\n', 'x\n"1,250"\n"0,5"\n', "x;z\n1,250;1\n", "x\n1.25\n"):
        assert predictions(write(text, "new.csv"))[0] == pytest.approx(3.5)
    assert Model.load("m.json").predict({"x": ["1,250"]}) == pytest.approx([3.5])
    assert Model.load("m.json").predict({"x": ["1.25"]}) == pytest.approx([3.5])


@pytest.mark.parametrize("order", ["abc", "cba", "bca"])
def test_one_file_settles_the_mark_for_all(order):
    parts = {"a": ["1", "2"], "b": ["1,250", "2,125"], "c": ["0,5", "3,75"]}
    for at, part in enumerate(part for name in order for part in [parts[name]] * 5):
        values = [float(cell.replace(",", ".")) for cell in part]
        save(with_x(part, np.array(values) * 2).astype({"price": int}), f"parts/{at:02}.csv")
    plain = pd.concat(
        with_x(x := np.array([float(c.replace(",", ".")) for c in part]), 2 * x)
        for part in parts.values()
    )
    assert coefficients("parts") == like(plain.astype({"price": int}))


def test_daily_files_share_one_order_of_day_and_month():
    for day in range(1, 21):
        save(with_x([f"05.{day:02}.2024"] * 2, [day] * 2), f"days/{day:02}.csv")
        if day == 12:
            assert "--date-order" in fit("days").error
    assert coefficients("days")["x"] == pytest.approx(2)
    fit(save(with_x(pd.date_range("2024-05-01", periods=20), range(1, 21))), "-o", "m.json")
    assert predictions("days") == pytest.approx(np.repeat(range(3, 43, 2), 2))
    months = [f"01.{month:02}.2023" for month in range(1, 13)]
    result = fit(save(with_x(months))).json
    assert result["coefficients"]["x"] == pytest.approx(2 / 30.4, rel=0.01)
    assert any("day-first" in notice for notice in result["notices"])


@pytest.mark.parametrize("trained", [("f", "t"), ("No", "Yes"), ("N", "Y"), (False, True)])
@pytest.mark.parametrize("given", [("false", "true"), ("no", "yes"), (0, 1), (False, True)])
def test_truth_is_the_same_in_any_words(trained, given):
    fit(save(with_x(trained * 10, [0, 1] * 10)), "-o", "m.json")
    scored = Model.load("m.json").score({"x": given}).to_pydict()
    assert (scored["prediction"], scored["flags"]) == (pytest.approx([1, 3]), ["", ""])


def test_a_third_letter_is_no_truth():
    fit(save(with_x(["F", "T"] * 10, [0, 1] * 10)), "-o", "m.json")
    assert Model.load("m.json").score({"x": ["N"]})["flags"].to_pylist() == ["unseen level x"]


def test_true_numbers_in_a_sheet_ignore_the_decimal_option():
    table = TABLE.assign(area=(TABLE.area / 100).round(3))
    table.to_excel("t.xlsx", index=False)
    table.assign(price=table.price.map(lambda v: str(v).replace(".", ","))).to_excel(
        "text.xlsx", index=False
    )
    expected = like(table)
    for name in ("t.xlsx", "text.xlsx"):
        assert coefficients(name) == expected
        assert coefficients(name, "--decimal", "comma") == expected


@pytest.mark.parametrize("path", ["t.csv", "t.parquet"])
def test_serial_dates_are_dates(path):
    serials = TABLE.assign(date=(pd.to_datetime(TABLE.date) - pd.Timestamp("1899-12-30")).dt.days)
    assert coefficients(save(serials, path), "-o", "m.json") == like(TABLE)
    assert predictions("clean.csv") == predictions(path)
    unnamed = save(serials.rename(columns={"date": "t"}), path)
    assert "weekday(t)=7-Sun" in coefficients(unnamed, "--features", "weekday(t)")
    assert coefficients(unnamed)["(intercept)"] != coefficients("clean.csv")["(intercept)"]


def test_an_ordered_category_keeps_its_order():
    sizes = pd.Categorical(["low", "mid", "high"] * 9, ["low", "mid", "high"], ordered=True)
    table = with_x(sizes, sizes.codes)
    expected = {"(intercept)": 1, "x=mid": 2, "x=high": 4}
    assert coefficients(save(table, "t.parquet")) == pytest.approx(expected)
    assert LinearRegression().fit(table[["x"]], table.price).coef_names_ == ["x=mid", "x=high"]


@pytest.mark.parametrize("features", ["area:city", "area,area:city", "city,area,area:city"])
def test_slopes_by_level_follow_the_rule_for_similar_levels(features):
    path = save(TABLE.replace({"Graz": "AA", "Lyon": "Aa"}))
    options = ("--features", features)
    assert "--similar-levels" in fit(path, *options).error
    for rule, table in (("keep", TABLE), ("merge", TABLE.replace("Lyon", "Graz"))):
        found, clean = (
            fit(path, *options, "--similar-levels", rule),
            fit(save(table, "c.csv"), *options),
        )
        assert found.json["rmse"] == pytest.approx(clean.json["rmse"])
        assert len(found.json["coefficients"]) == len(clean.json["coefficients"])


@pytest.mark.parametrize("code", [-999, -9999, -99.9, 99999, -32768, 9.96921e36])
@pytest.mark.parametrize("path", ["t.csv", "t.parquet"])
def test_placeholders_are_missing_values(code, path, small_batches):
    table = houses(3000)
    gappy = table.assign(area=table.area.mask(table.index.isin([2500, 2900])))
    save(gappy.fillna(code), path)
    for options in ((), ("--features", "area^2")):
        result = fit(path, "-o", "m.json", *options).json
        assert result["coefficients"] == like(gappy, *options)
        assert "'area'" in result["notices"][0]
    assert predictions(path) == predictions("clean.csv")
    assert "area:missing" not in coefficients(path, "--numeric", "area")


def test_an_ordinary_999_is_a_number_and_a_target_is_asked_about():
    assert list(coefficients(save(with_x(np.arange(1000))))) == ["(intercept)", "x"]
    path = save(TABLE.assign(price=TABLE.price.mask(TABLE.index == 7, -999)))
    assert "--missing=-999" in fit(path).error
    assert coefficients(path, "--missing=-999") == like(TABLE.drop(index=7))
    assert fit(path, "--numeric", "price").json["rows"] == 300


def test_the_missing_option_holds_for_any_kind_of_column():
    holes = TABLE.copy()
    holes.iloc[:9, :3] = None
    marked = save(holes.fillna({"date": "1900-01-01", "city": "Unknown", "area": -1}))
    options = ("--missing=-1", "--missing", "unknown", "--missing", "1900-01-01")
    assert coefficients(marked, *options, "-o", "m.json") == like(holes)
    assert predictions(marked) == predictions("clean.csv")


@pytest.mark.parametrize("mark", ["**", ".a", "...", ":", "(null)", "#NV", "1.#QNAN"])
def test_other_tools_marks(mark):
    holes = TABLE.assign(area=TABLE.area.mask(TABLE.index < 5))
    assert coefficients(save(holes.astype(object).fillna(mark))) == like(holes)


def test_stars_alone_are_a_rating():
    assert "x=**" in coefficients(save(with_x(["*", "**", "***"] * 5)))


@pytest.mark.parametrize("spell", ["{}-", "({})", "$({})", "(${})", "-${}", "–{}", "▲{}", "- {}"])
def test_negative_amounts(spell):
    values = np.arange(-20, 10) * 1.5
    cells = [spell.format(-value) if value < 0 else str(value) for value in values]
    assert coefficients(save(with_x(cells, values)))["x"] == pytest.approx(2)


@pytest.mark.parametrize(
    "cells",
    [
        ["12 CR", "15 CR", "17", "19 CR"],
        ["1.2 k", "950", "3.5 k", "4 k"],
        ["<5"] * 9 + ["6", "7", "12"],
        ["1,2", "3", "2,4", "1"],
        ["2.155", "987", "1.040", "3.500"],
        ["2024-01-01 10:00 IST", "2024-01-02 10:00 IST"],
    ],
)
def test_a_column_that_could_mean_two_things_is_named(cells):
    assert "column 'x'" in fit(save(with_x(cells * 5, np.arange(5 * len(cells)) / 8))).error


def test_a_column_may_be_said_to_have_a_mark_of_its_own():
    values = np.arange(20) / 8
    path = save(with_x([str(value).replace(".", ",") for value in values], values))
    assert coefficients(path, "--numeric", "x", "-o", "m.json")["x"] == pytest.approx(2)
    assert predictions(write('x,z\n"1,250",0.5\n', "new.csv")) == pytest.approx([3.5])


def test_grouped_digits_that_come_late_are_asked_about(small_batches):
    values = np.sort(np.random.default_rng(0).integers(1, 1200, 6000))
    path = save(with_x([f"{value:,}".replace(",", ".") for value in values], values / 8))
    assert "--decimal" in fit(path).error
    options = ("--decimal", "comma", "--numeric", "price")
    assert coefficients(path, *options)["x"] == pytest.approx(0.25)


def test_numbers_among_levels_get_a_notice(small_batches):
    cells = ["a", "b", "c", "d"] * 1500 + ["1", "2", "3"]
    assert "both numbers and words" in fit(save(with_x(cells))).json["notices"][0]


@pytest.mark.parametrize(
    "notes",
    [
        "Source: ERP\n",
        "\nNotes\n1) Prices in euros, before tax\n",
        "(300 rows)\n",
        ",,,,\nExported by the sales team,,,,\n",
        "Generated:,2024-09-01,,,",
        "# end of export\n\n",
    ],
)
def test_notes_below_the_table(notes):
    result = fit(write(TEXT + notes)).json
    assert result["coefficients"] == like(TABLE)
    assert "as notes" in result["notices"][0]


def test_a_row_cut_off_in_its_first_cell_is_no_note():
    assert "line 4" in fit(write("city,x,price\nGraz,1,2\nLyon,2,3\nNew Yo")).error


@pytest.mark.parametrize("separator", [" ", "\t", ","])
def test_row_names_without_a_heading(separator):
    text = TABLE.set_axis([f"r{7 * at}" for at in range(300)]).to_csv(
        sep=separator, quoting=2, index_label=False
    )
    assert coefficients(write(text)) == like(TABLE)


def test_backslash_quotes_that_come_late(small_batches):
    table = houses(3000)
    table.loc[2900:, "city"] = ['12" pipe, "bent"', "C:\\dir\\"] * 50
    save(table, doublequote=False, escapechar="\\", quoting=2)
    assert coefficients("table.csv") == like(table)


@pytest.mark.parametrize(
    "spell",
    [
        str,
        lambda s: str(s.to_pytimedelta()),
        lambda s: f"{s // timedelta(hours=1)}:{s.seconds // 60 % 60:02}",
    ],
)
def test_durations_are_seconds(spell):
    spans = pd.to_timedelta(np.arange(40) * 70, "min")
    table = with_x(spans, spans.total_seconds())
    assert coefficients(save(table.assign(x=spans.map(spell))))["x"] == pytest.approx(2)


def test_a_few_times_of_day_are_levels():
    assert "x=12:00" in coefficients(save(with_x(["08:00", "12:00", "18:00"] * 9)))


@pytest.mark.parametrize("zone", ["America/New_York", "Europe/Berlin"])
def test_zone_abbreviations(zone):
    times = pd.date_range("2024-01-01", periods=300, freq="19h", tz=zone)
    named = save(with_x(times.strftime("%Y-%m-%d %H:%M:%S %Z")))
    assert coefficients(named, "--features", "x,hour(x)") == pytest.approx(
        coefficients(save(with_x(times), "t.parquet"), "--features", "x,hour(x)"), abs=1e-6
    )


@pytest.mark.parametrize(
    ("spelling", "order"),
    [
        ("%d/%m/%y %H:%M:%S.%f", "day-first"),
        ("%m-%d-%Y %I:%M %p", "month-first"),
        ("%a, %d %b %Y %H:%M:%S +0000", None),
        ("%B %d, %Y, %I:%M:%S%p", None),
        ("%Y.%m.%dT%H:%MZ", None),
    ],
)
def test_dates_agree_with_the_standard_library(spelling, order):
    random = np.random.default_rng(0)
    times = [datetime(1969, 1, 1) + timedelta(days) for days in random.uniform(0, 36_000, 500)]
    cells = [time.strftime(spelling) for time in times]
    expected = [datetime.strptime(cell, spelling).replace(tzinfo=None) for cell in cells]
    assert dates.parse(pa.array(cells), order)[0].to_pylist() == expected
    impossible = pa.array(["30 Feb 2024", "2024-13-01", "1 Jan 2024 13:00 PM", "2024-01-01 25:00"])
    assert dates.parse(impossible, order)[1].true_count == 4


def test_a_polynomial_gets_a_hint():
    assert "x,x^2,x^3" in fit(save(TABLE), "--features", "poly(area,3)").error


def test_a_row_without_a_target_cannot_be_summarised():
    with pytest.raises(ValueError, match="no target"):
        Moments.of(Rows.of_matrix(np.ones((3, 1)), np.array([1, np.nan, 2])))
