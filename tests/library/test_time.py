import numpy as np
import pandas as pd
import pytest

import linreg as library
from linreg.base.settings import Tuning
from linreg.features import prepare
from linreg.fitting import run_solver
from linreg.model.fitted import Model
from linreg.summaries.dataset import Dataset
from linreg.summaries.ingest import ingest
from linreg.terms import calendar
from linreg.training.frozen import Frozen, Search, outgrown, unusable
from linreg.training.gate import specification
from linreg.training.refit import refit
from linreg.training.settings import SOLVER_NAMES, Training
from support import linreg, save


def shops(days=300, seed=0):
    """A rising trend, and one shop that is busy at weekends while the other is quiet."""
    random, day = np.random.default_rng(seed), np.arange(days).repeat(2)
    table = pd.DataFrame({"date": pd.Timestamp("2023-01-02") + pd.to_timedelta(day, "D")})
    table = table.assign(shop=["mall", "office"] * days, x=random.normal(size=2 * days))
    weekend = (table.date.dt.day_of_week > 4) * np.where(table.shop == "mall", 20, -20)
    return table.assign(y=100 + 0.2 * day + weekend + 3 * table.x + random.normal(size=2 * days))


def summarised(path, cache=None, **options):
    settings = Training.parse({"target": "y", "time": "date", **options})
    dataset = Dataset.open([str(path)], settings.reading, cache)
    return ingest(dataset, settings.roles, settings.holdout), settings


def registered(data, settings, shape=True):
    scored = run_solver("analytic", prepare(data, settings.objective, None, shape), Tuning())
    return refit(scored, data, settings, None).model


def rmse(model, table):
    return np.mean((model.predict(table.drop(columns="y")) - table.y) ** 2) ** 0.5


def weighted_fit(table, half_life):
    roots = 0.5 ** ((table.date.max() - table.date).dt.days.to_numpy() / half_life / 2)
    design = np.column_stack([np.ones(len(table)), table.x, table.shop == "office"])
    return np.linalg.lstsq(design * roots[:, None], table.y * roots)[0]


def test_the_default_forecasts_a_trend_and_each_levels_week():
    table = shops(328)
    known, later = table[:600], table[600:]
    model = Model.from_json(registered(*summarised(save(known), key="date,shop")).to_json())
    assert rmse(model, later) < 1.3
    scores = model.score(later.drop(columns="y"), 0.9, explain=True).to_pandas()
    assert (
        set(scores["flags"]) <= {"", "unseen level date"} and (scores["flags"] == "").mean() > 0.9
    )
    effects = scores.filter(like="effect:")
    assert set(effects) == {"effect:(base)", "effect:date", "effect:shop", "effect:x"}
    np.testing.assert_allclose(effects.sum(axis=1), scores.prediction)
    assert later.y.between(scores.lower.to_numpy(), scores.upper.to_numpy()).mean() > 0.75


def test_a_date_and_a_target_are_enough_and_seasons_and_holidays_are_found():
    dates = pd.date_range("2015-01-01", "2019-12-31")
    thanksgiving = (dates.month == 11) & (dates.day_of_week == 3) & ((dates.day - 1) // 7 == 3)
    y = 10 * np.sin(dates.day_of_year / 58.1) - 30 * thanksgiving
    table = pd.DataFrame({"date": dates, "y": y + np.random.default_rng(0).normal(size=len(y))})
    options = ("--target", "y", "--time", "date", "--shape", "auto", "--json", "-o", "model.json")
    result = linreg("fit", save(table[:-60]), *options).json
    assert result["importance"] == {"date": pytest.approx(1)}
    assert "day_of_year(date)" in result["effects"]
    assert rmse(Model.load("model.json"), table[-60:]) < 1.5


def test_a_calendar_that_explains_nothing_is_left_out():
    table = shops(1500).assign(y=lambda t: 3 * t.x + np.random.default_rng(1).normal(size=len(t)))
    result = library.compare(table, "y", time="date", solvers="analytic").to_dict()
    assert not [term for term in result["terms"] if "date" in term]
    assert result["half_life"] is None and not result["notices"]


def test_hours_and_numeric_times():
    times = pd.date_range("2024-03-04", periods=24 * 40, freq="h")
    noise = np.random.default_rng(0).normal(size=len(times))
    hourly = pd.DataFrame({"date": times, "y": 10 * (times.hour % 5) + noise})
    assert rmse(registered(*summarised(save(hourly[:-72]))), hourly[-72:]) < 1.3
    counted = pd.DataFrame({"date": np.arange(len(times)), "y": np.arange(len(times)) / 5 + noise})
    assert rmse(registered(*summarised(save(counted[:-72]))), counted[-72:]) < 1.3


def test_a_frozen_trend_follows_later_rows_until_its_knots_end():
    table = shops(900)
    day = table.index // 2
    table["y"] += 15 * np.sin(day / 40) - 0.2 * day
    data, settings = summarised(save(table[:800]))
    search = Search.of(prepare(data, settings.objective, None, True).schema.shape, data)
    data, _ = summarised(save(table[:1400]))
    assert outgrown(search, data) is None
    assert rmse(registered(data, settings, search.found.on(data.schema)), table[1400:1414]) < 4
    assert "end of its trend" in unusable(search.found, summarised(save(table))[0])


def test_every_solver_and_the_refit_see_the_same_exact_weights(tmp_path):
    table = shops()
    (tmp_path / "days").mkdir()
    for at in range(0, 600, 70):
        table[at : at + 70].to_csv(tmp_path / "days" / f"{at:03}.csv", index=False)
    data, settings = summarised(tmp_path / "days", shape="linear", half_life="20d")
    prepared = prepare(data, settings.objective, None)
    train, test = table[: data.train.rows], table[data.train.rows :]
    for solver in SOLVER_NAMES:
        found = list(run_solver(solver, prepared, Tuning()).model.coefficients.values())
        exact = solver in ("analytic", "mle")
        assert found == pytest.approx(weighted_fit(train, 20), abs=1e-6 if exact else 0.6)
    found = list(registered(data, settings, False).coefficients.values())
    assert found == pytest.approx(weighted_fit(table, 20))
    options = ("--target", "y", "--time", "date", "--half-life", "20d", "--json")
    fitted = linreg("fit", "days", *options).json
    assert list(fitted["coefficients"].values()) == pytest.approx(found)
    compared = library.compare(table, "y", time="date", shape="linear", half_life="20d")
    result = compared.to_dict()
    assert result["half_life"] == 20 and "halves every 20 days" in compared.to_html()
    design = np.column_stack([np.ones(len(test)), test.x, test.shop == "office"])
    undecayed = np.mean((design @ weighted_fit(train, 20) - test.y) ** 2) ** 0.5
    assert result["solvers"]["analytic"]["test_rmse"] == pytest.approx(undecayed)


def test_a_night_with_a_half_life_reads_only_its_file(tmp_path):
    table, days = shops(41), tmp_path / "days"
    days.mkdir()
    for count in (40, 41):
        for at in range(count):
            table[2 * at : 2 * at + 2].to_csv(days / f"{at:02}.csv", index=False)
        data, settings = summarised(days, tmp_path / "cache", shape="linear", half_life="9d")
        registered(data, settings, False)
    assert data.files_read == 1


def test_the_seasonal_baseline_repeats_the_last_training_week_of_each_series():
    table = shops()
    compared = library.compare(table, "y", time="date", shape="linear", solvers="analytic")
    result, table = compared.to_dict(), table.assign(day=table.date.dt.day_of_week)
    train, test = table[: result["rows"]["train"]], table[result["rows"]["train"] :]
    both = test.merge(train[-14:], on=["shop", "day"])
    expected = np.mean((both.y_x - both.y_y) ** 2) ** 0.5
    assert result["baseline"]["seasonal_rmse"] == pytest.approx(expected)
    assert "loses to repeating the last week" in compared.to_html()


@pytest.mark.parametrize(
    "change",
    [
        lambda t: t[:12],
        lambda t: t.assign(y=5.0),
        lambda t: t.assign(y=np.exp(t.y / 15)),
        lambda t: t.assign(date=t.date.mask(t.index % 9 == 0)),
        lambda t: t.assign(date=t.date.dt.strftime("%Y-%m-%dT10:00:00+09:00")),
        lambda t: t.assign(date=t.date.dt.to_period("M").dt.start_time),
        lambda t: t.assign(date=t.index // 100),
        lambda t: t.assign(shop=t.shop.mask(t.index < 9, "closed")),
    ],
)
@pytest.mark.parametrize("options", [{}, {"half_life": "auto", "shape": "linear"}, {"l2": "auto"}])
def test_awkward_histories_give_a_model_and_a_report(change, options):
    table = change(shops(200))
    compared = library.compare(table, "y", time="date", solvers="analytic", **options)
    assert np.isfinite(compared.model.score(table, 0.9)["upper"]).all()
    assert "repeating the last" in compared.to_html()


def test_a_half_life_far_shorter_than_the_history_still_fits():
    table = shops(1500).assign(shop=lambda t: t.shop.mask(t.index < 9, "closed"))
    options = {"time": "date", "shape": "linear", "half_life": "1d"}
    model = library.compare(table, "y", **options).model
    assert model.coefficients["x"] == pytest.approx(weighted_fit(table, 1)[1])


def test_time_leaves_a_linear_specification_and_its_shape_alone():
    path = save(shops(40))
    (auto, asked), (linear, written) = summarised(path), summarised(path, shape="linear")
    plain = specification(linear.schema, written)
    assert specification(auto.schema, asked, as_written=True) == plain
    fading, settings = summarised(path, shape="linear", half_life="9d")
    assert specification(fading.schema, settings) != plain
    shape = Frozen.of(linear.schema.shape, linear.schema).on(auto.schema)
    old, refreshed = registered(linear, written, False), registered(auto, asked, shape)
    assert refreshed.coefficients == pytest.approx(old.coefficients)


def test_train_takes_every_policy_of_a_backtest():
    path = save(shops(400))
    options = ("--target", "y", "--time", "date", "--period", "1mo", "--windows", "6mo,3")
    result = linreg("backtest", path, *options, "--json").json
    assert {"sliding 6mo", "half-life auto", "half-life 2mo", "linear shape"} < {
        *result["policies"]
    }
    assert result["policies"]["linear shape"]["rmse"] > 3 * result["policies"]["expanding"]["rmse"]
    assert result["train_options"]["sliding 3 periods"] == {"window": "3mo", "half_life": "none"}
    for each in result["train_options"].values():
        data, _ = summarised(path, **each)
        assert (data.split.start is not None) == ("window" in each)


def test_a_replayed_half_life_equals_weighing_by_hand():
    table = shops(40)
    options = ("--target", "y", "--time", "date", "--shape", "linear", "--half-lives", "5d")
    found = linreg("backtest", save(table), *options, "--json").json["policies"]["half-life 5d"]
    design = np.column_stack([np.ones(2), table.x[-2:], [0, 1]])
    misses = design @ weighted_fit(table[:-2], 5) - table.y[-2:]
    assert found["period_rmse"][-1] == pytest.approx(np.mean(misses**2) ** 0.5)


def test_no_two_holidays_share_a_day():
    days = [
        (each.month, day, weekday)
        for each in calendar.HOLIDAYS
        for day in range(each.first, each.last + 1)
        for weekday in each.weekdays
    ]
    assert len(days) == len(set(days))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--half-life", "9d"), "needs --time"),
        (("--time", "date", "--half-life", "soon"), "not a span"),
        (("--time", "date", "--half-life", "9"), "such as 90d"),
    ],
)
def test_a_bad_half_life_is_refused(options, message):
    assert message in linreg("fit", save(shops(20)), "--target", "y", *options).error


def test_two_terms_of_the_date_can_be_crossed():
    day = np.arange(200).repeat(3)
    table = pd.DataFrame({"date": pd.Timestamp("2023-01-02") + pd.to_timedelta(day, "D")})
    table["y"] = (day % 7 > 4) * day / 4 + np.random.default_rng(0).normal(size=len(day))
    model = registered(*summarised(save(table)))
    assert any(basis.axes[1:] for basis in model.design.shape.bases)
    assert "weekday(date)" in Model.from_json(model.to_json()).explanation.effects


@pytest.mark.parametrize("by", [None, "shop"])
@pytest.mark.parametrize("step", ["MS", "ME", "QS"])
def test_dates_that_only_label_periods_bring_no_weekdays_or_holidays(step, by):
    random, dates = np.random.default_rng(0), pd.date_range("2005", "2024", freq=step).repeat(3)
    table = pd.DataFrame({"date": dates, "shop": ["a", "b", "c"] * (len(dates) // 3)})
    turn = (dates.month == 1) * 1.0 + (dates.month == 12)
    table["y"] = 100 + 30 * turn + 9 * (table.shop == "b") + random.normal(size=len(dates))
    model = registered(*summarised(save(table[:-36]), by=by))
    assert not [term for term in model.terms if "weekday" in term or "holiday" in term]
    assert not [term for term in model.terms if "day_off" in term]
    assert rmse(model, table[-36:]) < 1.5
    holiday = table[-3:].assign(date=pd.Timestamp("2023-11-23"))
    assert model.score(holiday)["flags"].to_pylist() == [""] * 3
