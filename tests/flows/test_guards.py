"""The data checks, the promotion gate and the registry, over several nights."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from stack import deliver, mlflow_client, quick, read_prefect
from support import houses, linreg, save, shop_day

pytestmark = pytest.mark.usefixtures("api")


def champion():
    return linreg("history", "price", "--json").json["champion"]


def test_a_faulty_file_blocks_until_it_is_accepted(api):
    for day in range(6):
        deliver(day)
    options = ("--time", "date", "--holdout", "2d")
    assert quick("days", *options).json["decision"] == "promoted"
    bad = deliver(6, lambda table: table.assign(city=table.city.str.lower()))
    for _ in range(2):
        outcome = quick("days", *options)
        assert (outcome.status, outcome.json["decision"], champion()) == (3, "blocked", 1)
        assert "days/006.csv: column 'city'" in outcome.err
    run = mlflow_client().get_run(outcome.json["run_id"])
    [flow_run] = read_prefect(
        api, "flow_runs", flow_runs={"id": {"any_": [run.data.tags["prefect.flow_run_id"]]}}
    )
    assert (run.info.status, flow_run["state_type"]) == ("FAILED", "FAILED")
    assert "days/006.csv" in Path(outcome.json["report"]).read_text()
    assert quick("days", *options, "--accept", bad).json["decision"] == "promoted"
    deliver(7)
    result = quick("days", *options).json
    assert (result["decision"], result["files"]) == ("promoted", {"read": 1, "cached": 7})


@pytest.mark.slow
def test_real_changes_pass_night_after_night():
    def night(name, rows):
        save(rows, f"shops/{name}.csv")
        options = ("--target", "sales", "--time", "time", "--solvers", "analytic", "--json")
        return linreg("train", "shops", *options)

    assert night("backfill", pd.concat(map(shop_day, range(33)))).json["decision"] == "promoted"
    changes = {
        "saturday": shop_day(33),
        "sunday": shop_day(34),
        "footfall doubled": shop_day(35, footfall=2),
        "footfall halved": shop_day(36, footfall=0.5),
        "prices up by half": shop_day(37, price=1.5),
        "holiday": shop_day(38).assign(sales=lambda rows: rows.sales * 0.3),
        "the day after": shop_day(39),
    }
    for name, rows in changes.items():
        outcome = night(name, rows)
        assert outcome.status == 0, outcome.err
    rows = shop_day(40)
    rows.loc[::20, "sales"] = np.roll(rows.sales[::20], 3)
    outcome = night("shuffled", rows)
    assert outcome.status == 3 and "other rows' values" in outcome.err


def test_the_gate():
    table = houses(2000).assign(noise=np.random.default_rng(5).normal(size=2000))
    save(table[:1500])

    def decision(features, *options):
        result = quick("table.csv", "--features", features, *options).json
        return result["decision"], result["version"], result["champion"]

    assert decision("area", "--l2", "1e30") == ("kept", 1, None)  # no better than the mean
    assert decision("area") == ("promoted", 2, 2)
    assert decision("area,city,rooms") == ("promoted", 3, 3)
    assert decision("area,city,rooms,noise") == ("kept", 4, 3)
    save(table[:1500].sample(frac=1, random_state=0))
    assert decision("rooms,area,city") == ("unchanged", 3, 3)
    save(table)
    assert decision("area,city,rooms") == ("promoted", 5, 5)


def test_a_refresh_that_is_worse_is_kept_out():
    for day in range(8):
        deliver(day)
    options = ("--time", "date", "--holdout", "4d")
    quick("days", *options)
    bad = deliver(1, lambda table: table.assign(price=table.price + 30_000))
    result = quick("days", *options, "--accept", bad).json
    assert (result["decision"], result["champion"]) == ("kept", 1)
    assert "in 4 periods" in result["reason"]


def test_a_rollback_holds_until_a_promotion():
    for day in range(3):
        deliver(day)
        quick("days", "--exclude", "date")
    assert linreg("rollback", "price", "--reason", "odd week", "--json").json["champion"] == 2
    assert linreg("rollback", "price", "--json").json["champion"] == 1
    assert "no earlier champion" in linreg("rollback", "price").error
    assert quick("days", "--exclude", "date").json["decision"] == "unchanged"
    deliver(3)
    result = quick("days", "--exclude", "date").json
    assert (result["decision"], champion()) == ("kept", 1)
    assert "rolled back" in result["reason"]
    assert "no version 9" in linreg("promote", "price", 9).error
    linreg("promote", "price", 4)
    deliver(4)
    assert quick("days", "--exclude", "date").json["decision"] == "promoted"
    events = linreg("history", "price", "--json").json["events"]
    assert [(event["action"], event["version"]) for event in events[3:]] == [
        ("rollback", 2),
        ("rollback", 1),
        ("kept", 4),
        ("promote", 4),
        ("promoted", 5),
    ]
    assert "odd week" in linreg("history", "price").out


def test_a_registry_fault_is_not_taken_for_no_champion():
    quick(save(houses()))
    [model] = Path("mlruns").rglob("model.json")
    shutil.rmtree(model.parent)
    outcome = quick(save(houses(400)))
    assert outcome.status == 1
    assert "version 1" in outcome.err
    assert len(mlflow_client().search_model_versions()) == 1


@pytest.mark.parametrize(
    "call", ["create_model_version", "set_registered_model_alias", "set_model_version_tag"]
)
def test_a_registration_cut_short_is_finished_once(call, monkeypatch):
    def fail(*_args, **_options):
        raise MlflowException("cut off")

    with monkeypatch.context() as patch:
        patch.setattr(MlflowClient, call, fail)
        outcome = quick(save(houses()))
    assert outcome.status == 1
    saved = outcome.err.split("is safe in ")[1].strip()
    assert len(pd.DataFrame(linreg("predict", saved, "table.csv", "--json").json)) == 300
    assert quick().json["version"] == 1
    history = linreg("history", "price", "--json").json
    assert (history["champion"], len(history["versions"]), len(history["events"])) == (1, 1, 1)


def test_an_export_time_does_not_deal_the_split_anew():
    table = houses(1500)

    def night(number, rows):
        age = (pd.Timestamp(2025, 1, number) - pd.to_datetime(table.date)).dt.days
        save(table.assign(exported=f"2025-01-0{number} 02:00", age=age)[:rows])
        return quick("table.csv", "--features", "area,rooms,city").json

    night(1, 1000)
    noticed = night(2, 1200)
    assert "that neither trained on" not in noticed["reason"]
    assert sum("changes between deliveries" in each for each in noticed["notices"]) == 2
    assert night(3, 1200)["decision"] == "unchanged"
    grown = night(4, 1500)
    assert grown["rows"] == quick(save(table, "plain.csv"), "--name", "plain").json["rows"]
    assert f"on {grown['rows']['test']} rows that neither trained on" in grown["reason"]


def test_a_truncated_export_replaces_neither_the_champion_nor_the_history():
    table = houses(1200).sort_values("area")
    quick(save(table))
    short = quick(save(table[:60])).json
    assert (short["decision"], short["champion"]) == ("kept", 1)
    assert "training rows fell" in short["reason"]
    assert quick(save(table)).json["decision"] == "unchanged"


def test_mended_data_bring_back_the_better_version():
    table = houses(1200)
    quick(save(table))
    spoilt = save(table.assign(price=table.price.sample(frac=1, random_state=0).to_numpy()))
    assert quick(spoilt).status == 3
    assert quick(spoilt, "--accept", spoilt).json["champion"] == 2
    mended = quick(save(table)).json
    assert (mended["decision"], mended["version"], champion()) == ("promoted", 1, 1)
    assert len(mlflow_client().search_model_versions()) == 2


def test_a_leaking_column_that_turns_up_is_not_promoted():
    table = houses(1200)
    quick(save(table[:1000]))
    result = quick(save(table.assign(fee=(table.price * 0.03).round()))).json
    assert (result["decision"], result["champion"]) == ("kept", 1)
    assert "'fee'" in result["reason"]


def test_late_targets_need_accepting_once_and_no_waiver_stands():
    deliver(0)
    quick("days", "--exclude", "date")
    late = deliver(1, lambda table: table.assign(price=None))
    assert quick("days", "--exclude", "date").status == 3
    assert quick("days", "--exclude", "date", "--accept", late).status == 0
    deliver(1), deliver(2, lambda table: table.assign(price=None))
    assert quick("days", "--exclude", "date").json["decision"] == "promoted"
    assert (
        "wave through"
        in linreg(
            "schedule", "days", "--target", "price", "--cron", "0 2 * * *", "--accept", late
        ).error
    )
    Path("linreg.toml").write_text(f'accept = "{late}"')
    assert "wave through" in quick("days").error
