"""Makes workspace.tar.xz. Run it with the release to be stored on the path; see README.md."""

import contextlib
import json
import os
import shutil
import sqlite3
import sys
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd

from linreg_flows.servers import prefect_api
from support import linreg, save

ROOT = Path("/srv/linreg-example")
TERMS = "log(area),age,age^2,city,heating,area:city,city:heating,month(sold),weekday(sold)"
TRAINED = {
    "hashed": ["shop", "--target", "sales"],
    "timed": ["homes", "--target", "price", "--time", "sold", "--features", TERMS],
}
HOMES = ["homes", "--target", "price"]
FITTED = {
    "terms": [*HOMES, "--features", TERMS + ",hour(sold)"],
    "no_intercept": [*HOMES, "--features", "area,age,city", "--no-intercept"],
    "weights": [*HOMES, "--features", "area,age,city", "--weight", "weight"],
    "many_levels": [*HOMES, "--features", "area,street,city"],
    "ridge": [*HOMES, "--features", "area,age,city", "--l2", "0.1"],
    "student_t": [*HOMES, "--features", "area,age,city", "--noise", "student-t"],
    "robust_errors": [*HOMES, "--features", "area,age,city", "--robust-errors"],
    "units": ["parcels.csv", "--target", "cost", "--features", "mass,value,discount"],
    "day_first": ["parcels.csv", "--target", "cost", "--features", "sent,mass,weekday(sent)"],
}
ROWS = {"shop": "rows/shop.csv", "homes": "rows/homes.csv", "parcels.csv": "rows/parcels.csv"}


def shop(day, rows=80):
    random = np.random.default_rng([1, day])
    price, visitors = random.uniform(1, 9, rows).round(2), random.integers(20, 400, rows)
    offer, member = random.random((2, rows)) < 0.4
    region = random.choice(["north", "south", "east"], rows)
    opened = pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(0, 900, rows), "D")
    sales = 200 - 9 * price + visitors / 2 + 25 * offer + 12 * member + 15 * (region == "east")
    return pd.DataFrame(
        {
            "opened": opened.strftime("%Y-%m-%d"),
            "price": np.where(random.random(rows) < 0.08, np.nan, price),
            "visitors": visitors,
            "offer": np.where(offer, "true", "false"),
            "member": np.where(member, "t", "f"),
            "region": np.where(random.random(rows) < 0.08, None, region),
            "sales": (sales + random.normal(0, 6, rows)).round(2),
        }
    )


def homes(day, rows=40):
    random = np.random.default_rng([2, day])
    sold = pd.Timestamp("2024-01-20") + pd.to_timedelta(
        day * 24 + np.sort(random.integers(8, 18, rows)), "h"
    )
    area, age = random.uniform(30, 220, rows).round(1), random.integers(0, 80, rows)
    city, street = random.choice(["Graz", "Lyon", "Porto"], rows), random.integers(0, 90, rows)
    heating = random.choice(["gas", "pump"], rows)
    price = 40 * np.log(area) + area * (1 + (city == "Lyon")) - age + age**2 / 100 + street % 7
    price += 10 * (heating == "pump") + 4 * (sold.day_of_week > 4) + 5 * random.standard_t(5, rows)
    return pd.DataFrame(
        {
            "sold": sold.strftime("%Y-%m-%d %H:%M:%S"),
            "area": area,
            "age": age,
            "city": city,
            "heating": heating,
            "street": [f"street {each}" for each in street],
            "weight": random.integers(1, 4, rows),
            "price": price.round(2),
        }
    )


def parcels(seed, rows):
    random = np.random.default_rng([3, seed])
    days, discount = random.integers(0, 300, rows), random.integers(0, 30, rows)
    mass, value = random.uniform(1, 30, rows), random.uniform(100, 4000, rows)
    cost = 9 + mass + value / 300 - discount / 5 + days / 50 + random.normal(0, 1, rows)
    sent = pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")
    return pd.DataFrame(
        {
            "sent": sent.strftime("%d/%m/%Y"),
            "mass": [f"{each:.1f} kg" for each in mass],
            "value": [f"${each:,.2f}" for each in value],
            "discount": [f"{each}%" for each in discount],
            "cost": cost.round(2),
        }
    )


def save_shop(table, path):
    return save(table, path, sep=";", decimal=",")


def run(*arguments, status=0):
    outcome = linreg(*arguments, "--json")
    assert outcome.status == status, outcome
    return json.loads(outcome.out)


def train(name, *options, status=0):
    arguments = [*TRAINED[name], "--name", name, "--solvers", "analytic", *options]
    result = run("train", *arguments, status=status)
    print(name, result["decision"], result["reason"], file=sys.stderr)
    return result


def nights():
    for day in range(4):
        save_shop(shop(day), f"shop/{day:02}.csv")
        if day:
            train("hashed")
    run("rollback", "hashed", "--reason", "odd Monday")
    run("promote", "hashed", 3, "--reason", "false alarm")
    odd = shop(4)
    save_shop(odd.assign(region=odd.region.str.upper()), "shop/04.csv")
    train("hashed", status=3)
    last = {"hashed": train("hashed", "--accept", "shop/04.csv")}
    for day in range(21):
        save(homes(day), f"homes/{day:02}.csv")
        if day >= 18:
            last["timed"] = train("timed")
    return last


def rows_to_predict():
    """Usual rows, then an unseen level, a missing value and a value far out of range."""
    table = shop(50, 12)
    table.loc[9, "region"], table.loc[10, "price"], table.loc[11, "visitors"] = "west", None, 9000
    save_shop(table, ROWS["shop"])
    table = homes(12, 12)
    table.loc[8, "street"], table.loc[9, "city"] = "new street", "Oslo"
    table.loc[10, "area"], table.loc[11, "age"] = None, 400
    save(table, ROWS["homes"])
    table = parcels(1, 12)
    table["sent"] = [f"{day:02}/{13 - day:02}/2024" for day in range(1, 13)]  # either order fits
    table.loc[10, "mass"], table.loc[11, "mass"] = None, "900.0 kg"
    save(table, ROWS["parcels.csv"])


def predictions(model, data):
    interval = [] if "ridge" in model else ["--interval", "0.9"]
    assert linreg("predict", model, ROWS[data], *interval, "-o", "out.parquet").status == 0
    table = pd.read_parquet("out.parquet").filter(["prediction", "flags", "lower", "upper"])
    Path("out.parquet").unlink()
    return {"rows": ROWS[data], **table.fillna({"flags": ""}).to_dict("list")}


def anonymous(member):
    member.uname = member.gname = ""
    return member


def pack(archive):
    shutil.rmtree(".linreg")
    for report in Path("mlruns").rglob("report.html"):
        report.unlink()
    with contextlib.closing(sqlite3.connect("mlruns/mlflow.db", isolation_level=None)) as database:
        database.execute("UPDATE tags SET value = 'example:1:0' WHERE key = 'linreg.owner'")
        database.execute("VACUUM")
    with tarfile.open(archive, "w:xz") as tar:
        for path in sorted(Path().iterdir()):
            tar.add(path, filter=anonymous)


def main():
    archive = Path(__file__).resolve().with_name("workspace.tar.xz")
    os.environ["LOGNAME"] = "example"
    (ROOT / "models").mkdir(parents=True)
    os.chdir(ROOT)
    with prefect_api.connected():
        last = nights()
    save(parcels(0, 200), "parcels.csv")
    rows_to_predict()
    good = {"shop": shop(5), "homes": homes(21)}
    save_shop(good["shop"], "next/good/shop/05.csv")
    save_shop(good["shop"].assign(price=good["shop"].price * 100), "next/faulty/shop/05.csv")
    save(good["homes"], "next/good/homes/21.csv")
    save(good["homes"].assign(age=good["homes"].age * 365), "next/faulty/homes/21.csv")
    expected = {"train": TRAINED, "history": {}, "rows": {}, "predictions": {}}
    for name, arguments in FITTED.items():
        run("fit", *arguments, "-o", model := f"models/{name}.json")
        expected["predictions"][model] = predictions(model, arguments[0])
    for name, arguments in TRAINED.items():
        expected["history"][name], expected["rows"][name] = run("history", name), last[name]["rows"]
        for model in (name, f"{name}/1"):
            expected["predictions"][model] = predictions(model, arguments[0])
    Path("expected.json").write_text(json.dumps(expected, indent=1))
    pack(archive)


if __name__ == "__main__":
    main()
