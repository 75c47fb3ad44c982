"""Staleness, the line of champions, a forecast's file and the command to copy."""

import shlex

import pytest

from linreg.base.errors import InputError
from linreg.training import gate
from linreg.training.commands import train_command
from linreg.training.forecast import refuse_output_among
from linreg.training.holdout import evaluate
from linreg.training.live import LiveError
from linreg.training.settings import Training
from linreg.training.staleness import Night, why_stale
from linreg.training.succession import Event, line_of
from support import houses, ingested, save, trained

DAY = 86_400


@pytest.mark.parametrize(
    ("refreshes", "now", "is_stale"),
    [
        ([0, 1, 2], 4, False),
        ([0, 1, 2], 6, True),
        ([0, 7, 14], 30, False),
        ([0], 9, False),
        ([0], 31, True),
    ],
)
def test_age_is_judged_by_the_models_own_rhythm(refreshes, now, is_stale):
    assert bool(why_stale(1, [day * DAY for day in refreshes], [], 1, now * DAY)) == is_stale


@pytest.mark.parametrize(
    ("errors", "blocked", "is_stale"),
    [
        ([1] * 9 + [5], False, False),
        ([1] * 9 + [2, 2], False, True),
        ([1] * 9 + [2, 2], True, False),
        ([1] * 9 + [2, 2, 1], False, False),
        ([3] * 50, False, True),
    ],
)
def test_drift_takes_more_than_one_odd_night(errors, blocked, is_stale):
    nights = [Night(0, 1, LiveError(99, each, 0, 0, None, []), blocked) for each in errors]
    assert bool(why_stale(1, [1], nights, 1, 2)) == is_stale


def test_a_move_by_hand_leaves_no_later_version_to_roll_back_to():
    moves = [("promoted", 1), ("kept", 2), ("promoted", 3), ("moved", 2)]
    assert line_of([Event("", action, version, None, "", "") for action, version in moves]) == [
        1,
        2,
    ]


@pytest.mark.parametrize("location", ["days/a/out.csv", "days", ".", "days/*/*.csv", "**/*.csv"])
def test_a_forecast_never_becomes_data(location):
    with pytest.raises(InputError, match="one of the inputs"):
        refuse_output_among([location], "days/a/out.csv")
    refuse_output_among(["*.csv", "days/*.csv", "days/b"], "days/a/out.csv")


def test_the_command_quotes_names_and_holds_no_secret():
    options = {"target": "it's $y", "missing": "-9", "intercept": False, "notify": "json://h/key"}
    settings = Training.parse(options | {"shape": "linear"})
    words = shlex.split(train_command(["a b"], settings, ["x;.csv", "y.csv", "y.csv"]))
    assert words[2:6] == ["a b", "--target", "it's $y", "--no-intercept"]
    assert words[-5:] == ["--missing=-9", "--accept", "x;.csv", "--accept", "y.csv"]
    assert "key" not in " ".join(words) + repr(settings.afterwards)


def test_a_champion_that_had_not_converged_does_not_block_the_exact_fit():
    data = ingested(save(houses(1000)))
    evaluation = evaluate([trained(data)], data)
    champion = gate.Champion(1, evaluation.selected.model, "other", 2000, False)
    assert gate.decide(evaluation, "", champion, None).outcome == "kept"
    early = champion._replace(has_converged=False)
    assert gate.decide(evaluation, "", early, None).outcome == "promoted"
