"""Wrong options and damaged models are told in plain words."""

import json
import re

import numpy as np
import pytest

from linreg import LinearRegression
from linreg.base.errors import InputError
from linreg.base.options import parse
from linreg.model.fitted import Model
from linreg.training.settings import TRAINING
from linreg_flows.options import OneSolver, Scheduling
from support import fit, houses, linreg, save, write

JARGON = re.compile(r"`|\$|Expected|\b(str|int|float|bool|enum|array|object|null)\b")


@pytest.mark.parametrize("group", [*TRAINING, OneSolver, Scheduling])
def test_every_option_says_what_it_takes(group):
    for name in group.__struct_fields__:
        with pytest.raises(InputError, match=f"{name} cannot be .*: it must be ") as caught:
            parse(group, {"target": "y", "cron": "* * * * *", name: {1: 2}})
        assert not JARGON.search(str(caught.value))
        assert "another kind" not in str(caught.value)


def test_a_flag_a_file_and_a_parameter_get_the_same_words():
    save(houses())
    words = "cannot be '0': it must be a whole number (at least 1)"
    assert f"--batch-size {words}" in fit("table.csv", "--batch-size", 0).error
    write("batch_size = 0", "linreg.toml")
    assert words in fit("table.csv").error
    with pytest.raises(InputError, match=re.escape(f"batch_size {words}")):
        LinearRegression(batch_size=0).fit(np.eye(3), np.ones(3))
    with pytest.raises(InputError, match=r"l2 cannot be 'much': it must be .*'auto'"):
        LinearRegression(l2="much").fit(np.eye(3), np.ones(3))


def test_a_damaged_model_says_where():
    assert fit(save(houses()), "-o", "model.json").status == 0
    text = Model.load("model.json").to_json().decode()
    whole = json.loads(text)
    for damaged, words in [
        (text[:200], "it is cut short"),
        (json.dumps(whole | {"solver": 3}), "its entry 'solver' must be text"),
        (json.dumps(whole | {"coefficients": 3}), "its entry 'coefficients' is damaged"),
        (json.dumps({"format": whole["format"]}), "it lacks 'solver'"),
        ("[]", "it must be a group of named entries"),
    ]:
        message = linreg("predict", write(damaged, "bad.json"), "table.csv").error
        assert words in message
        assert not JARGON.search(message)
