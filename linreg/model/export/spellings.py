"""How the text in a cell finds its level, with the little that SQL and ONNX can do to text."""

import re
import unicodedata
from collections.abc import Callable, Iterable

import pyarrow as pa
import pyarrow.compute as pc

from linreg.base.arrays import Codes
from linreg.model.export.tree import Expression, Keys, Lookup, Read, apply
from linreg.schema import levels
from linreg.schema.columns import Column
from linreg.schema.missing import COMMON_MARKS
from linreg.terms.nodes import Crossing

TRUTHS = {pair[truth]: truth for pair in levels.TRUTH_PAIRS for truth in (1, 0)}
_WIDEST_CODE = 14
_NUMBER = re.compile(r"-?\d+(\.\d+)?(e[-+]?\d+)?")
_TIME = re.compile(r"\d{4}-\d\d-\d\d( \d\d:\d\d:\d\d)?")


def missing_marks(column: Column) -> list[str]:
    """In lower case, for a column of numbers or dates."""
    marks = (*COMMON_MARKS, "nan", "nat", "none", *column.format.missing)
    return sorted({mark.strip().lower() for mark in marks})


def level_text(column: Column, names: set[str]) -> Expression:
    """A cell spelled as its level is. `names` are the column's known levels."""
    text: Expression = Read(column, "text")
    names = names - {levels.MISSING}
    numbers = sorted(filter(_NUMBER.fullmatch, names))
    form = column.format
    respelled: dict[str, str] = {}
    if numbers or form.truth or names <= {"true", "false"} or form.missing:
        text = apply("whole", text)
    for name in numbers:  # each database has its own way to print a double
        short = f"{float(name):.15g}"
        if not name.lstrip("-").isdigit() or "e" in short:
            printed = (repr(float(name)), short, re.sub(r"^(-?\d)e", r"\1.0e", short))
            respelled |= {each: name for each in printed if not each.endswith(".0")}
        if form.decimal == "comma":
            respelled[name.replace(".", ",") if "." in name else f"{name},0"] = name
    for name in sorted(filter(_TIME.fullmatch, names)):
        respelled[name if " " in name else f"{name} 00:00:00"] = name
    if len(numbers) == len(names):
        respelled["nan"] = levels.MISSING
    elif names <= {"true", "false"}:  # SQLite has only numbers for them
        respelled |= {"0": "false", "1": "true"}
    respelled = {key: name for key, name in respelled.items() if key not in names}
    words = [*TRUTHS, "0", "1", *(each.strip().lower() for each in (*form.missing, *form.truth))]
    read = levels.encode(pa.array(words), form).to_pylist()
    any_case = form.truth or names & {"true", "false"}
    pairs = zip(words, read, strict=True)
    respelled |= {word: name for word, name in pairs if word != name or name in any_case}
    return Lookup(apply("lower", text), respelled, text) if respelled else text


def level_keys(
    category: Crossing, text: Expression, known: pa.Array, find: Callable[[pa.Array], Codes]
) -> Keys:
    """`find` is the model's own way from names to places, so it decides what each key means."""
    names = known.to_pylist()
    spellings = [*names, *(unicodedata.normalize("NFD", name) for name in names)]
    spellings += (folded := levels.fold(known).to_pylist())
    if category.similar_levels == "merge":  # the model keeps only one of those that training saw
        spellings += [slip for name in folded for slip in _slips(name)]
    places = find(known)
    if all((find(case(known)) == places).all() for case in (pc.ascii_lower, pc.ascii_upper)):
        text = apply("lower", text)
        wide = [each for each in spellings if not each.isascii()]
        cased = (case(each) for each in wide for case in (str.upper, str.title, str.capitalize))
        spellings = _lowered([*spellings, *cased])
    else:
        spellings += [case(name) for name in names for case in (str.lower, str.upper, str.title)]
    spellings = list(dict.fromkeys(spellings))
    found = find(pc.utf8_normalize(pa.array(spellings, pa.string()), "NFC")).tolist()
    return Keys(text, {key: at for key, at in zip(spellings, found, strict=True) if at >= 0})


def _slips(name: str) -> list[str]:
    """With leading zeros, a closing point or doubled spaces."""
    if name.isdigit():
        return [name.zfill(width) for width in range(len(name) + 1, _WIDEST_CODE + 1)]
    doubled = [f"{name[:at]} {name[at:]}" for at, letter in enumerate(name) if letter == " "]
    return [each + end for each in (name, name.replace(" ", "  "), *doubled) for end in ("", ".")]


def _lowered(texts: Iterable[str]) -> list[str]:
    """In each way that a database may do it."""
    array = pa.array(texts := list(texts), pa.string())
    simple = (*pc.ascii_lower(array).to_pylist(), *pc.utf8_lower(array).to_pylist())
    return [*simple, *map(str.lower, texts)]
