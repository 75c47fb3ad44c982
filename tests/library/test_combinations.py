"""Random sets of options: each gives a whole model, or is refused before any data is read."""

import os
import random

import duckdb
import numpy as np
import pandas as pd
import pytest

from linreg import InputError, Model, compare
from support import linreg, save

OPTIONS = {
    "target": ["log(sales)", "log1p(sales)"],
    "features": ["price,temp,shop", ".", "spline(temp),price*kind", "log(price),weekday(day),shop"],
    "exclude": ["temp"],
    "shape": ["auto", "linear"],
    "time": ["day"],
    "key": ["day,shop"],
    "by": ["shop"],
    "weight": ["size"],
    "half_life": ["30d", "auto", "none"],
    "window": ["80d"],
    "holdout": ["14d", 0.3],
    "l2": [0.01, "auto"],
    "l1": [0.001, "auto"],
    "noise": ["student-t"],
    "robust_errors": [True],
    "cluster": ["shop", "shop,kind"],
    "reference": ["kind=b"],
    "intercept": [False],
    "solvers": ["analytic", "gd,mle", "sgd", "minibatch"],
    "precondition": ["standardize"],
    "similar_levels": ["merge"],
}
SEEDS = range(int(os.environ.get("COMBINATIONS", 25)))


def sales():
    noise = np.random.default_rng(0)
    day, shop = np.divmod(np.arange(720), 6)
    price, temp = noise.uniform(2, 6, 720), noise.normal(15, 6, 720)
    kind = noise.choice(["a", "b", "c"], 720)
    logs = 4 + 0.1 * shop - 0.2 * price + np.tanh(temp / 5 - 3) / 4 + 0.2 * (kind == "b")
    return pd.DataFrame(
        {
            "day": (pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D")).strftime("%Y-%m-%d"),
            "shop": [f"shop {each}" for each in shop],
            "kind": kind,
            "price": price,
            "temp": np.where(noise.random(720) < 0.05, np.nan, temp),
            "size": noise.integers(1, 4, 720),
            "sales": np.exp(logs + 0.1 * (day % 7 > 4) + noise.normal(0, 0.05, 720)),
        }
    )


def drawn(seed):
    dice = random.Random(seed)
    names = dice.sample(list(OPTIONS), dice.randint(2, 6)) + ["time"] * (dice.random() < 0.4)
    options = {"target": "sales"} | {name: dice.choice(OPTIONS[name]) for name in names}
    return {name: value for name, value in options.items() if not _needs_header(name, options)}


def _needs_header(name, options):
    """Features are resolved against the columns, so these two are refused once those are known."""
    features = options.get("features", ".")
    if name == "noise":
        return "spline" in features
    return name == "reference" and "kind" not in features and features != "."


@pytest.mark.parametrize("options", [*map(drawn, SEEDS)], ids=str)
def test_options_work_together_or_are_refused_at_the_start(options):
    table = sales()
    try:
        result = compare(save(table), **options)
    except InputError as error:
        with pytest.raises(InputError) as without_data:
            compare("absent.csv", **options)
        assert str(without_data.value) == str(error)
        return
    assert result.to_dict()["rows"]["model"] > 400 and "<svg" in result.to_html()
    result.model.save("model.json")
    scored = Model.load("model.json").score(table, 0.9, explain=True).to_pandas()
    predictions = scored["prediction"].to_numpy()
    np.testing.assert_allclose(predictions, result.model.predict(table), rtol=1e-12)
    np.testing.assert_allclose(scored.filter(like="effect:").sum(axis=1), predictions, rtol=1e-5)
    assert 0.75 < table.sales.between(scored.lower, scored.upper).mean() < 0.995
    assert np.std(predictions - table.sales) < 0.8 * table.sales.std()
    export = "--to", "sql", "--dialect", "duckdb", "--table", "rows", "--json"
    with duckdb.connect() as database:
        database.execute("CREATE TABLE rows AS FROM 'table.csv'")
        in_sql = database.sql(linreg("export", "model.json", *export).json["sql"]).df()
    in_sql = in_sql.sort_values(["day", "shop"])
    np.testing.assert_allclose(in_sql["prediction"], predictions, rtol=1e-9)
