"""A kernel gives the same bits whether it is interpreted or compiled."""

import subprocess
import sys

import numpy as np

from linreg.base.kernels import Kernel
from support import houses, save

FITS = """
import sys
from linreg_flows.cli.main import run
if sys.argv[1] == "compiled":
    import numba
for options in ([], ["--l1", "5"], ["--weight", "area"], ["--noise", "student-t"]):
    assert run(["fit", "table.csv", "--target", "price", "-o", "m.json", *options]) == 0
    print(open("m.json").read(), file=sys.stderr)
    assert run(["predict", "m.json", "table.csv", "--json"]) == 0
assert ("numba" in sys.modules) == (sys.argv[1] == "compiled")
"""


def test_both_forms_give_the_same_models_and_predictions():
    table = houses(60).drop(columns="date")
    table.loc[::7, "rooms"] = np.nan
    save(table.assign(side=["east", "west"] * 30))
    results = []
    for form in ("interpreted", "compiled"):
        done = subprocess.run([sys.executable, "-c", FITS, form], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        predictions = [line for line in done.stdout.splitlines() if '"prediction"' in line]
        assert len(predictions) == 4
        results.append((done.stderr, predictions))
    assert results[0] == results[1]


def test_the_smallest_work_is_compiled_in_tests():
    assert Kernel(_wraps_around)(np.array([2**62])) == 0


def _wraps_around(values):
    return int(values[0]) * 4  # Python's integers would not overflow
