"""Brings the JSON of a model that an earlier release stored up to today's format."""

from collections.abc import Callable
from typing import Any

import pyarrow as pa

from linreg.schema.levels import truth_pair

Json = dict[str, Any]


def _from_format_1(model: Json) -> None:
    design, known = model["design"], model["uncertainty"]
    model["coefficients"] = model["weights"]
    if known:
        rows = known["whitening"]
        known |= {"whitening": rows["weights"], "absorbed_scales": rows["group_scales"]}
    # An array was stored as its type, its shape and its values.
    fills, low, high, incomplete, shares = (
        design[name][2] for name in ("fills", "low", "high", "gaps", "shares")
    )
    for at, term in enumerate(design["numbers"]):
        term |= {"fill": fills[at], "low": low[at], "high": high[at]}
        term |= {"expression": _expression(term), "can_be_missing": at in incomplete}
    truths = {}
    for term, levels in zip(design["categories"], design["levels"], strict=True):
        own, shares = shares[: len(levels)], shares[len(levels) :]
        term |= {"expression": _expression(term), "levels": levels, "shares": own}
        truths[term["name"]] = truth_pair(pa.array(filter(None, levels[:4]), pa.string()))
    for column in design["columns"]:
        column["truth"] = truths.get(column["name"], ())


def _expression(term: Json) -> list[Any]:
    def factor(stored: Json) -> list[Any]:
        node = ["column", stored["column"]]
        node = ["call", stored["function"], node] if stored.get("function") else node
        return ["power", node, stored["power"]] if stored.get("power", 1) > 1 else node

    product = ["product", list(map(factor, term.get("numbers", ())))]
    crossing = ["crossing", list(map(factor, term.get("categories", ()))), term.get("covered", ())]
    if "level" in term:
        return ["within", product, crossing, term["level"], term.get("other_levels", ())]
    return product if "numbers" in term else crossing


# Each takes a model from the format of its number to the next, in place.
MIGRATIONS: dict[int, Callable[[Json], None]] = {1: _from_format_1}
FORMAT = len(MIGRATIONS) + 1
