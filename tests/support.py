"""Tables and shortcuts that the tests share."""

import contextlib
import io
import json
import socket
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple, get_args

import numpy as np
import pandas as pd
import pytest

from linreg.base.settings import Holdout, Objective, Reading, Roles, SolverName, Tuning
from linreg.features import prepare
from linreg.fitting import run_solver
from linreg.summaries.dataset import Dataset
from linreg.summaries.ingest import ingest
from linreg.training.checks import inspect

ROOT = Path(__file__).parents[1]
FLIGHTS = ROOT / "data" / "nyc_flights.csv"
PENGUINS = ROOT / "data" / "penguins_raw.csv"
SHARED = ROOT.parent / "shared"
SOLVERS = list(get_args(SolverName))


def reference_index(folder, name="index.json"):
    """The reference data's cases, or one that skips where that data is not beside the checkout."""
    path = SHARED / folder / name
    if not path.exists():
        skip = pytest.mark.skip(reason=f"no reference data in ../shared/{folder}")
        return [pytest.param(None, None, marks=skip)]
    return [pytest.param(*case, id=case[0]) for case in json.loads(path.read_text()).items()]


def houses(rows=300, seed=0, start="2024-01-01", days=200):
    random = np.random.default_rng(seed)
    area, rooms = random.uniform(40, 2400, rows).round(1), random.integers(1, 6, rows)
    city = random.choice(["Graz", "Lyon", "Porto"], rows)
    effect = pd.Series(city).map({"Graz": 0, "Lyon": 9000, "Porto": -4000}).to_numpy()
    dates = pd.Timestamp(start) + pd.to_timedelta(np.sort(random.integers(0, days, rows)), "D")
    price = 5000 + 90 * area + 1500 * rooms + effect + random.normal(0, 2000, rows)
    columns = {"city": city, "area": area, "rooms": rooms, "price": price.round(2)}
    return pd.DataFrame({"date": dates.strftime("%Y-%m-%d"), **columns})


def bends(rows, seed=0, low=-3, high=3):
    """`y` follows a wave in `x`, a line in `z`, and the shop."""
    random = np.random.default_rng(seed)
    x, z = random.uniform(low, high, rows).round(3), random.normal(size=rows).round(3)
    shop = random.choice(["a", "b", "c"], rows)
    y = 3 * np.sin(2 * x) + z + (shop == "b") + random.normal(0, 0.3, rows)
    return pd.DataFrame({"x": x, "z": z, "shop": shop, "y": y.round(4)})


def save(frame, path="table.csv", **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    if str(path).endswith(".parquet"):
        frame.to_parquet(path, index=False, **options)
    else:
        frame.to_csv(path, index=False, **options)
    return str(path)


def write(text, path="table.csv"):
    Path(path).write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status in (0, 3), self.err
        return json.loads(self.out)

    @property
    def error(self):
        assert self.status == 2, self
        assert "Traceback" not in self.err
        return self.err


def linreg(*arguments):
    """Runs the command line in this process."""
    from linreg_flows.cli.main import run

    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = run(list(map(str, arguments)))
    return Outcome(status, out.buffer.getvalue().decode(), err.getvalue())


def fit(data, *options, target="price"):
    return linreg("fit", data, "--target", target, "--json", *options)


def check(data, ledger, champion, similar):
    """What the data checks find."""
    return inspect(data, ledger, champion, similar).findings


def ingested(data, target="price", cache=None, holdout=0.2, window=None, **roles):
    dataset = Dataset.open([str(data)], Reading(), cache and Path(cache))
    return ingest(dataset, Roles(target, **roles), Holdout(holdout, window))


def trained(data, solver="analytic", objective=None):
    return run_solver(solver, prepare(data, objective or Objective(), None), Tuning())


def exact_least_squares(matrix, target):
    """Solves the normal equations in rational arithmetic. The intercept comes first."""
    rows = [
        [Fraction(1), *map(Fraction, row), Fraction(y)]
        for row, y in zip(matrix.tolist(), target.tolist(), strict=True)
    ]
    size = len(rows[0]) - 1
    system = [[sum(row[i] * row[j] for row in rows) for j in range(size + 1)] for i in range(size)]
    for i in range(size):
        system[i] = [value / system[i][i] for value in system[i]]
        for k in set(range(size)) - {i}:
            system[k] = [a - system[k][i] * b for a, b in zip(system[k], system[i], strict=True)]
    return np.array([float(row[-1]) for row in system])


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def shop_day(at, footfall=1.0, price=1.0, shops=12):
    random = np.random.default_rng(at)
    shop, hour = np.divmod(np.arange(shops * 10), 10)
    time = pd.Timestamp("2024-01-01") + pd.to_timedelta(24 * at + 9 + hour, "h")
    weekend = 1.6 if at % 7 > 4 else 1
    table = pd.DataFrame({"time": time, "shop": [f"s{each}" for each in shop]})
    table["footfall"] = random.poisson(footfall * weekend * (60 + 8 * (shop % 12)))
    table["price"] = price * random.uniform(4, 6, len(shop))
    table["rival"] = random.uniform(4, 6, len(shop))
    table["temp"] = random.normal(15, 3) + random.normal(0, 2, len(shop))
    mean = 3 * table.footfall - 30 * table.price + 20 * table.rival + 2 * table.temp + 6 * hour
    return table.assign(sales=(mean + 200) * random.lognormal(0, 0.03, len(shop)))
