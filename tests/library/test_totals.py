"""Subtotals of uneven groups are found, and labels that are ordinary words are left alone."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

from support import fit, houses, save


@pytest.mark.parametrize("on_top", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_subtotals_of_uneven_groups(seed, on_top):
    table = houses(120, seed).drop(columns="date")
    cuts = sorted({0, 50, 51, 120, *np.random.default_rng(seed).integers(5, 115, 15).tolist()})
    parts = []
    for group in (table[start:end] for start, end in pairwise(cuts)):
        total = group.sum(numeric_only=True).to_frame().T.assign(city="Subtotal")[table.columns]
        parts += [total, group] if on_top else [group, total]
    assert "--totals" in fit(save(pd.concat(parts))).error
    assert fit("table.csv", "--totals", "drop").json["rows"] == 120


@pytest.mark.parametrize("seed", range(5))
def test_small_counts_beside_an_ordinary_word_are_no_totals(seed):
    table = houses(200, seed).replace({"Graz": "Total Wine", "Lyon": "Average"})
    assert fit(save(table.drop(columns="date")), "--totals", "drop").json["rows"] == 200


@pytest.mark.parametrize("label", ["Total", " grand total"])
@pytest.mark.parametrize("level", ["Graz", "Total Wine"])
@pytest.mark.parametrize("rows", [30, 3000])
def test_a_plain_total_need_not_add_up(small_batches, rows, level, label):
    table = houses(rows + 1).replace({"Graz": level}).drop(columns="date")
    table.loc[rows, "city"] = label
    assert f"line {rows + 2} looks like a totals row" in fit(save(table)).error
    assert fit("table.csv", "--totals", "drop").json["rows"] == rows


def test_total_may_be_a_level_of_the_last_row():
    table = houses(200).replace({"Graz": "Total"}).drop(columns="date")
    table.loc[199, "city"] = "Total"
    assert fit(save(table)).json["rows"] == 200
