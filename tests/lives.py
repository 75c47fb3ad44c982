"""A year of a model's nights, as its history page receives them."""

from datetime import UTC, datetime

import numpy as np
import pandas as pd

import linreg
from linreg.report.history import Life, PastRun, Serving
from linreg.report.outlines import Outlines
from linreg.training.live import LiveError
from linreg.training.staleness import Night
from linreg.training.succession import Event
from support import houses

START, DAY = 1_704_074_400, 86_400
REASON = (
    "A routine refresh that is not meaningfully worse than version {}: RMSE 2,297 against the "
    "champion's 2,344 (-2.0%; 95% interval -6.6% to +2.9%) on 71 rows that neither trained on."
)


def outlines(month):
    """Area gains in worth, and so does Porto."""
    table = houses(1500, month).drop(columns="date")
    table["price"] += month * (2 * table.area + 600 * (table.city == "Porto"))
    table["price"] += (3000 + 300 * month) * np.sin(table.rooms * 1.3)
    return Outlines.of(linreg.compare(table, "price", solvers=["analytic"]).model)


def year():
    random, runs, nights, events, champion = np.random.default_rng(0), [], [], [], None
    effects = {month: outlines(month) for month in range(0, 13, 3)}

    def move(day, action, version, reason):
        when = datetime.fromtimestamp(START + day * DAY + 60, UTC).isoformat()
        events.append(Event(when, action, version, champion, "ana", reason))
        return version

    for day in range(365):
        time, rmse = START + day * DAY, 2000 + day + 60 * random.normal()
        is_blocked, is_held = day % 47 == 30, 200 <= day < 215 or day >= 359
        if champion:
            error = LiveError(
                200,
                rmse * random.uniform(0.9, 1.25),
                0,
                200 * random.normal(),
                random.uniform(0.84, 0.94),
                [],
            )
            nights.append(Night(time, champion, error, is_blocked))
        if is_blocked:
            file = f"deliveries/{pd.Timestamp(time, unit='s'):%Y-%m-%d}.csv"
            runs.append(PastRun(time, "blocked", f"{file}: 'price' is 1,000 times its usual size."))
            continue
        decision, reason = "kept" if is_held else "promoted", REASON.format(champion)
        runs.append(
            PastRun(
                time, decision, reason, str(day + 1), rmse, 9000, 4000, {}, effects[day // 90 * 3]
            )
        )
        if not is_held:
            champion = move(day, "promoted", day + 1, reason)
        if day in (199, 358):
            champion = move(day + 0.3, "rollback", champion - 1, "The sale week skews it.")
        if day == 214:
            champion = move(day + 0.3, "promote", day + 1, "")
    return Life(Serving("price", champion, True, events, time + 3600), runs, nights, None, 2350)
