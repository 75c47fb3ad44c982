import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from linreg.schema.hashing import row_hashes
from linreg.sources.memory import MemoryTable
from linreg.summaries.moments import Moments
from linreg.terms.rows import Rows
from linreg.training.holdout import evaluate
from support import SOLVERS, fit, houses, ingested, save, trained


def gappy(rows=600, seed=0):
    table = houses(rows, seed).assign(row=np.arange(rows) * 1.5)
    table.loc[: rows // 3 : 4, "area"] = np.nan
    table.loc[rows // 2 :: 7, "rooms"] = np.nan
    return table.assign(shop=[f"s{at * 8 // rows}" for at in range(rows)])


def held_out(data):
    return set(data.test.sample.table["row"].to_pylist())


@pytest.mark.parametrize("seed", range(6))
def test_merged_summaries_equal_one_pass_in_any_order_and_size(seed):
    table, random = gappy(), np.random.default_rng(seed)
    shuffled = table.sample(frac=1, random_state=seed) if seed % 2 else table
    cuts = [0, *np.sort(random.choice(np.arange(1, 600), 12, replace=False)), 600]
    for at, name in enumerate(random.permutation(13)):
        save(shuffled[cuts[at] : cuts[at + 1]], f"parts/{name}.csv")
    whole, parts = trained(ingested(save(table))).model, trained(ingested("parts")).model
    assert parts.coefficients == pytest.approx(whole.coefficients, rel=1e-10)
    assert parts.standard_errors == pytest.approx(whole.standard_errors, rel=1e-9)


def test_missing_numbers_get_the_mean_and_an_indicator(small_batches):
    table = gappy(3000)[["area", "rooms", "price"]]
    X = table[["area", "rooms"]]
    design = np.column_stack([np.ones(3000), X.fillna(X.mean()), X.isna()])
    expected = np.linalg.lstsq(design, table.price)[0]
    names = ["(intercept)", "area", "rooms", "area:missing", "rooms:missing"]
    assert fit(save(table)).json["coefficients"] == pytest.approx(
        dict(zip(names, expected, strict=True))
    )


def test_a_row_keeps_its_side():
    table = gappy(2000)
    before = held_out(ingested(save(table[:1500])))
    assert 250 < len(before) < 350
    changed = table.sample(frac=1, random_state=0)[table.columns[::-1]]
    save(changed[:700], "parts/a.parquet")
    save(changed[700:], "parts/b.csv", sep=";", decimal=",")
    changed.reset_index(drop=True).to_csv("indexed.csv")
    for data in (
        ingested("parts"),
        ingested("indexed.csv"),
        ingested("parts", features=("rooms",), categorical=("rooms",)),
    ):
        assert {row for row in held_out(data) if row < 1500 * 1.5} == before


def test_row_hashes_never_change():
    table = MemoryTable.of({"x": [1.5, None], "site": ["north", "12"]}).table
    columns = {name: table[name].combine_chunks() for name in table.column_names}
    assert row_hashes(columns, columns, 2).tolist() == [16564692152735390354, 1741959959549137805]


@pytest.mark.parametrize("roles", [{"key": ("row",)}, {"time": "date"}])
@pytest.mark.parametrize("solver", SOLVERS)
def test_held_out_rows_change_no_coefficient(roles, solver):
    table = gappy()
    first = ingested(save(table), **roles)
    hidden = table.row.isin(held_out(first))
    table.loc[hidden, ["area", "price"]] *= 1000
    table.loc[hidden, "city"] = "Ulm"
    second = ingested(save(table), **roles)
    assert trained(second, solver).model.coefficients == trained(first, solver).model.coefficients


def test_time_holds_out_the_newest_rows_within_the_window():
    table = houses(2000)
    dates = pd.to_datetime(table.date)
    age = (dates.max() - dates).dt.days
    data = ingested(save(table), time="date", holdout="7d", window="90d")
    assert (data.train.rows, data.test.rows) == (age.between(7, 89).sum(), (age < 7).sum())
    data = ingested("table.csv", time="date")
    assert data.train.last < data.test.first
    assert data.test.rows == pytest.approx(400, abs=10)


def test_held_out_errors_from_summaries_equal_those_from_rows(monkeypatch, small_batches):
    table = gappy(4000).assign(w=np.random.default_rng(0).uniform(1, 2, 4000))
    table.loc[3990:, "city"] = "Ulm"
    monkeypatch.setattr("linreg.summaries.summary.sample_size", lambda columns: 50)
    data = ingested(save(table), time="date", weight="w")
    evaluation = evaluate([trained(data)], data)
    newest = table[-data.test.rows :]
    residuals = evaluation.selected.model.predict(newest) - newest.price
    assert evaluation.test.is_sampled
    assert evaluation.selected_errors.test.rmse == pytest.approx(
        np.average(residuals**2, weights=newest.w) ** 0.5, rel=1e-10
    )


def days(count, first=0):
    for day in range(first, first + count):
        start = pd.Timestamp("2024-01-01") + pd.Timedelta(days=day)
        save(houses(600 if day < 4 else 40, day, start, 1), f"days/{day:03}.csv")


@pytest.mark.parametrize(
    "roles", [{}, {"time": "date", "holdout": "3d"}, {"time": "date", "window": "30d"}]
)
def test_a_warm_run_reads_only_what_changed_and_equals_a_cold_one(roles):
    def check(read):
        warm, cold = (
            ingested("days", cache="cache", **roles),
            ingested("days", cache=f"cold{check.runs}", **roles),
        )
        check.runs += 1
        assert warm.files_read == read
        assert trained(warm).model.coefficients == trained(cold).model.coefficients

    check.runs = 0
    days(60)
    ingested("days", cache="cache", **roles)
    check(read=0)
    save(houses(40, 60, "2024-03-01", 1).replace("Lyon", "Ulm"), "days/060.csv")
    check(read=1)
    Path("days/050.csv").unlink()
    check(read=0)
    path = Path("days/045.csv")
    before = path.stat()
    path.write_text(path.read_text().replace(",1,", ",2,"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    check(read=1)


def test_a_changed_setting_or_a_damaged_entry_is_never_stale():
    days(8)
    expected = trained(ingested("days", cache="cache")).model.coefficients
    assert (
        "rooms"
        not in trained(ingested("days", cache="cache", exclude=("rooms",))).model.coefficients
    )
    for at, entry in enumerate(sorted(Path("cache").glob("*/*"))):
        data = bytearray(entry.read_bytes())
        data[len(data) // 2] ^= 1
        entry.write_bytes(data if at % 2 else data[:10])
    again = ingested("days", cache="cache")
    assert (again.files_read, trained(again).model.coefficients) == (8, expected)


def test_a_category_with_very_many_levels_is_solved_exactly(small_batches):
    random = np.random.default_rng(0)
    store, x = np.tile(np.arange(3000), 8), random.normal(size=24_000)
    table = pd.DataFrame(
        {
            "store": [f"s{at}" for at in store],
            "x": x,
            "y": 2 * x + store % 7 + random.normal(size=24_000),
        }
    )
    within = table[["x", "y"]] - table.groupby("store")[["x", "y"]].transform("mean")
    result = fit(save(table), target="y").json
    assert result["rank"] == 3001
    assert result["coefficients"]["x"] == pytest.approx(
        within.x @ within.y / (within.x @ within.x), rel=1e-12
    )
    assert fit("table.csv", "--solver", "minibatch", target="y").json["rmse"] == pytest.approx(
        result["rmse"], rel=1e-4
    )


def test_wide_moments_with_different_gaps_merge_to_those_of_all_rows():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(300, 400)) + np.arange(300)[:, None] / 50, random.normal(size=300)
    X[:20, 5::7], X[110:130, 3::11] = np.nan, np.nan
    rows = Rows.of_matrix(X, y)
    merged = Moments.merge([Moments.of(rows[at : at + 100]) for at in (0, 100, 200)])
    missing = np.isnan(X)
    columns = np.column_stack(
        [
            np.where(missing, 0, X - merged.shift[:-1]),
            missing[:, missing.any(axis=0)],
            np.ones(300),
            y - merged.shift[-1],
        ]
    )
    np.testing.assert_allclose(merged.gram, columns.T @ columns, atol=1e-9)


def test_a_wide_text_file_in_joined_blocks_gives_the_exact_fit(monkeypatch):
    monkeypatch.setattr("linreg.sources.formats.blocks.BLOCK_BYTES", 500_000)
    X = np.random.default_rng(0).integers(-99, 99, size=(900, 820)) / 8
    table = pd.DataFrame(X).add_prefix("x").assign(price=X @ np.arange(820))
    found = fit(save(table)).json["coefficients"]
    np.testing.assert_allclose([found[f"x{at}"] for at in range(820)], np.arange(820), atol=1e-6)
