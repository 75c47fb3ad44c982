"""Levels of a category: one spelling for each, whatever type the file gave it."""

import re
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from linreg.base.arrays import Codes, Indices
from linreg.schema.column_format import ColumnFormat
from linreg.schema.missing import without_spellings

MISSING = ""
CODED = pa.dictionary(pa.int32(), pa.string())
FEW = 100  # Python handles this many levels sooner than Arrow sets up a hash table
_HANDFUL = 8  # and checks this many sooner than Arrow starts its kernels
_MANY_CELLS = 10_000
_PLAIN = re.compile(r"(?!True|TRUE|False|FALSE)[\w-]+( [\w-]+)*", re.ASCII)
TRUTH_PAIRS = (("false", "true"), ("no", "yes"), ("f", "t"), ("n", "y"))


def as_text(cells: pa.Array) -> pa.Array:
    """Cells as trimmed text in which 12.0 is 12, TRUE is true and missing is empty."""
    kind = cells.type
    if pa.types.is_dictionary(kind):
        return pc.fill_null(as_text(cells.dictionary).take(cells.indices), MISSING)
    if len(cells) <= _HANDFUL and (words := _plain_words(cells)) is not None:
        return cells if kind == pa.string() else pa.array(words, pa.string())
    if pa.types.is_floating(kind):
        whole = pc.and_(pc.equal(pc.floor(cells), cells), pc.less(pc.abs(cells), 2.0**62))
        integers = pc.if_else(whole, cells, None).cast(pa.int64(), safe=False).cast(pa.string())
        cells = pc.coalesce(integers, pc.if_else(pc.is_nan(cells), None, cells).cast(pa.string()))
    elif pa.types.is_timestamp(kind):
        cells = pc.replace_substring_regex(cells.cast(pa.string()), r"( 00:00:00)?(\.0+)?$", "")
    text = pc.fill_null(pc.utf8_trim_whitespace(cells.cast(pa.string())), MISSING)
    if not pc.all(pc.ascii_is_printable(text), min_count=0).as_py():
        text = pc.utf8_trim(pc.utf8_normalize(text, "NFC"), "\0")  # é has two encodings
    if pc.any(pc.ends_with(text, "0")).as_py() and pc.any(pc.match_substring(text, ".")).as_py():
        text = pc.replace_substring_regex(text, r"^(-?\d+)\.0+$", r"\1")
    truth = pc.is_in(text, pa.array(["True", "TRUE", "False", "FALSE"]))
    return pc.if_else(truth, pc.ascii_lower(text), text) if truth.true_count else text


def _plain_words(cells: pa.Array) -> list[str] | None:
    """The cells, if they are words or integers that no rule of `as_text` could change."""
    if cells.null_count or cells.type not in (pa.string(), pa.large_string(), pa.int64()):
        return None
    words = list(map(str, cells.to_pylist()))
    return words if all(map(_PLAIN.fullmatch, words)) else None


def encode(
    cells: pa.Array, form: ColumnFormat | None = None, *, decimal_comma: bool = False
) -> pa.DictionaryArray:
    """Codes into distinct levels, with no nulls."""
    if not pa.types.is_dictionary(cells.type):
        cells = _coded(cells)
    names, codes = cells.dictionary, cells.indices
    codes = codes if codes.type == pa.int32() else codes.cast(pa.int32())
    if len(names) > 2 * len(codes):  # a file's whole dictionary can come with each batch
        used = codes.dictionary_encode()
        names, codes = names.take(used.dictionary), used.indices
    stored, names = names, as_text(names)
    if decimal_comma:
        names = as_text(pc.replace_substring_regex(names, r"^(-?\d+),(\d+)$", r"\1.\2"))
    if form and form.missing:
        names = pc.fill_null(without_spellings(names, form.missing), MISSING)
    if form and form.truth:
        names = pc.coalesce(pa.array(form.truth).take(_truth_among(names, form.truth)), names)
    if codes.null_count:
        codes = pc.fill_null(codes, len(names))
        names = pa.concat_arrays([names, pa.array([MISSING])])
    if len(names) > 1 and not names.equals(stored):  # two spellings may have become one
        distinct = names.dictionary_encode()
        names = distinct.dictionary
        codes = distinct.indices.take(codes) if len(names) < len(distinct) else codes
    return pa.DictionaryArray.from_arrays(codes, names, safe=False)


def _coded(cells: pa.Array) -> pa.DictionaryArray:
    """A few words, or many integers from a short range such as ids, need no hashing by Arrow."""
    if len(cells) <= _HANDFUL and (words := _plain_words(cells)) is not None:
        return pa.array(words, CODED)
    if len(cells) > _MANY_CELLS and pa.types.is_signed_integer(cells.type) and not cells.null_count:
        values = cells.to_numpy()
        if (span := int(values.max()) - (low := int(values.min()))) < len(values):
            offsets, present = np.subtract(values, low, dtype=np.intp), np.zeros(span + 1, bool)
            present[offsets] = True
            codes = (np.cumsum(present, dtype=np.int32) - 1).take(offsets)
            return pa.DictionaryArray.from_arrays(codes, np.flatnonzero(present) + low, safe=False)
    return cells.dictionary_encode()


def truth_of(text: pa.Array, *, in_any_words: bool = False) -> pa.Array:
    """0 for false, 1 for true and null for any other text."""
    return _parity(
        text, [word for pair in TRUTH_PAIRS[: None if in_any_words else 1] for word in pair]
    )


def truth_pair(names: pa.Array) -> tuple[str, ...]:
    """The levels for false and true, if the column has just such a pair, as t and f are."""
    found = names.drop_null()[:3].to_pylist()
    found.sort(key=str.lower)
    return tuple(found) if tuple(map(str.lower, found)) in TRUTH_PAIRS[1:] else ()


def _truth_among(names: pa.Array, pair: Sequence[str]) -> pa.Array:
    """Another pair's letters stay levels of their own: beside T and F, an N may mean neither."""
    return _parity(names, [*map(str.lower, pair), *TRUTH_PAIRS[0], *TRUTH_PAIRS[1], "0", "1"])


def _parity(text: pa.Array, words: Sequence[str]) -> pa.Array:
    lower = pc.ascii_lower(pc.utf8_trim_whitespace(text))
    return pc.bit_wise_and(pc.index_in(lower, pa.array(words)), 1)


def fold(levels: pa.Array) -> pa.Array:
    """Levels without the differences that are usually slips of typing or of saving."""
    text = pc.utf8_lower(pc.utf8_normalize(levels, "NFKC"))
    text = pc.replace_substring_regex(text, r"\s+", " ")
    return pc.replace_substring_regex(text, r"^0+(\d+)$|([^\d\s.])\.$", r"\1\2")


def positions(levels: pa.Array, known: pa.Array) -> Codes:
    """Where each level stands among the known ones, or -1."""
    if len(levels) + len(known) <= FEW:
        places = {name: at for at, name in reversed(list(enumerate(known.to_pylist())))}
        return np.array([places.get(name, -1) for name in levels.to_pylist()], np.int32)
    return np.array(pc.fill_null(pc.index_in(levels, known), -1).to_numpy(), np.int32)


def unite(parts: Sequence[pa.Array]) -> tuple[pa.Array, Indices]:
    """The distinct levels in order of appearance, and where each of the parts' levels stands."""
    if sum(map(len, parts)) > FEW:
        united = pa.concat_arrays(parts).dictionary_encode()
        return united.dictionary, united.indices.to_numpy().astype(np.intp)
    places: dict[str, int] = {}
    found = [places.setdefault(name, len(places)) for part in parts for name in part.to_pylist()]
    names = parts[0] if len(places) == len(parts[0]) else pa.array(list(places), pa.string())
    return names, np.array(found, np.intp)


def sort_order(levels: pa.Array, stored: Sequence[str] = ()) -> Codes:
    """In their stored order; else numbers by value and others by text. Missing comes last."""
    if stored:
        usual = sort_order(levels)
        places = positions(levels.take(usual), pa.array(stored))
        return usual[np.argsort(np.where(places < 0, len(stored), places), kind="stable")]
    if len(levels) <= FEW:  # the same few sets recur in every fold and period
        return _known_order(tuple(levels.to_pylist()))
    return _order(levels)


@lru_cache(maxsize=256)
def _known_order(levels: tuple[str, ...]) -> Codes:
    return _order(pa.array(levels, pa.string()))


def _order(levels: pa.Array) -> Codes:
    text = pc.if_else(pc.equal(levels, MISSING), None, levels)
    keys = {"text": text}
    if len(text) and pc.all(pc.match_substring_regex(text, r"^-?\d+(\.\d+)?$")).as_py():
        keys = {"value": text.cast(pa.float64())} | keys
    return np.array(pc.sort_indices(pa.table(keys), [(key, "ascending") for key in keys]), np.int32)


def similar_groups(names: pa.Array) -> Indices:
    """A group number for each level, shared by those that differ only by case or the like."""
    return np.asarray(pc.dictionary_encode(fold(names)).indices, np.intp)
