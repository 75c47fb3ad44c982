"""The one streaming pass that turns a source into its summary."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
import pyarrow as pa
from msgspec import Struct

from linreg.base import limits
from linreg.base.arrays import Floats, Hashes, Indices, Mask
from linreg.base.errors import InputError, quoted
from linreg.base.parallel import checkpoint, ordered_map
from linreg.schema.chunk import PendingChunk
from linreg.sources.partition import Partition
from linreg.summaries.moments import Moments
from linreg.summaries.recent import Recent, series_of, times_of
from linreg.summaries.split import FOLDS, Split, fold_of
from linreg.summaries.summary import (
    Cell,
    Sample,
    Slice,
    Summary,
    Traces,
    ends_of,
    sample_size,
    smallest,
)
from linreg.terms.rows import Rows, refuse_huge_numbers
from linreg.terms.schema import Batch, Schema, decay
from linreg.terms.shape import Shape

_BATCHES_PER_MERGE = 5
_ANY_HASH = np.uint64(2**64 - 1)


class Plan(Struct, frozen=True):
    """How to cut the rows. The default puts them all in one piece."""

    schema: Schema
    split: Split | None = None  # gives the rows their positions
    edges: tuple[float, ...] = ()
    folds: bool = False
    tracked: bool = False  # also keep samples and traces
    shaped: bool = False  # with the schema's bases, and the target on its scale


def scan(source: Partition, plan: Plan) -> Summary:
    scanner = _Scanner(plan)
    pending = source.chunks(plan.schema.request(scanner.columns))
    parts = ordered_map(scanner.summarise, pending)
    total: list[Summary] = []
    # The first merge comes early, to find out soon which rows the samples can pass over.
    while group := list(islice(parts, _BATCHES_PER_MERGE if total else 2)):
        total = [Summary.merge(total + group, plan.edges) if total or group[1:] else group[0]]
        scanner.tighten(total[0])
        checkpoint(f"{source.label}: {sum(piece.rows for piece in total[0].slices):,} rows")
    return total[0]


def usable(rows: Rows) -> Mask:
    has_target = ~np.isnan(rows.target)
    return has_target if rows.weights is None else has_target & (rows.weights > 0)


def by_label(labels: Indices) -> Iterator[tuple[int, Indices]]:
    """The rows of each label that is not negative."""
    small = labels.astype(np.int16) if labels.max(initial=0) < 2**15 else labels
    order = np.argsort(small, kind="stable")  # a radix sort, for 16 bits
    ends = np.cumsum(np.bincount(labels + 1))
    for label in np.flatnonzero(np.diff(ends)):
        yield int(label), order[ends[label] : ends[label + 1]]


def refuse_too_many_levels(schema: Schema, levels: Sequence[pa.Array]) -> None:
    sizes = sorted(zip(map(len, levels), (term.name for term in schema.categories), strict=True))
    if not sizes:
        return
    largest, name = sizes[-1]
    held = [each for each in sizes[:-1] if not limits.is_linked(each[0], largest)]
    dense = len(schema.numbers) + sum(size for size, _ in held)
    counts = list(map(len, levels))
    crossed = [(basis.size(counts), at) for basis in schema.shape.bases for at in basis.categories]
    if crossed and dense + max(crossed)[0] > limits.DENSE_COEFFICIENTS:
        name = schema.categories[max(crossed)[1]].name
        problem = (
            f"{quoted(name)} is crossed with a number, which takes {max(crossed)[0]:,} or more "
            f"coefficients; with the others, the limit is {limits.DENSE_COEFFICIENTS:,}"
        )
    elif largest > limits.LEVELS:
        problem = f"{quoted(name)} has more than the limit of {limits.LEVELS:,} levels"
    elif dense > limits.DENSE_COEFFICIENTS:
        problem = (
            f"{quoted(held[-1][1])} has {held[-1][0]:,} levels or more, but the features beside "
            f"the large categories are limited to {limits.DENSE_COEFFICIENTS:,} coefficients"
        )
    elif largest * dense > limits.LEVEL_CELLS:
        problem = (
            f"{quoted(name)} has {largest:,} levels or more, which times {dense:,} other "
            f"coefficients is past the limit of {limits.LEVEL_CELLS:,}"
        )
    else:
        return
    raise InputError(f"column {problem}; group its levels, or leave it out with `exclude`")


class _Scanner:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.schema = plan, plan.schema
        self.is_hashed = plan.tracked or plan.folds or bool(plan.split and not plan.split.by_time)
        self.columns = plan.schema.needed(
            whole=plan.tracked or (self.is_hashed and bool(plan.split))
        )
        self.shape = plan.schema.shape if plan.shaped else Shape()
        self.sampled = sample_size(len(self.columns))
        self._ceilings: dict[int, np.uint64] = {}

    def tighten(self, so_far: Summary) -> None:
        for piece in so_far.slices:
            for cell in piece.cells.values():
                refuse_too_many_levels(self.schema, cell.levels)
            if piece.sample and len(piece.sample.hashes) == self.sampled:
                place = int(np.searchsorted(self.plan.edges, piece.first, "right"))
                self._ceilings[place] = piece.sample.hashes.max()

    def summarise(self, pending: PendingChunk) -> Summary:
        plan, schema = self.plan, self.schema
        batch = schema.read(pending(), self.columns)
        batch = replace(batch, rows=(rows := self.shape.on_its_scale(batch.rows)))
        refuse_too_many_levels(schema, rows.levels)
        hashes = keys = np.zeros(0, np.uint64)
        if self.is_hashed:
            hashes, keys = schema.hashes(batch)
        positions = plan.split.positions(batch.table, keys) if plan.split else None
        counted = usable(rows)
        kept = counted if positions is None else counted & ~np.isnan(positions)
        with_target, with_weight, with_time = (
            int(np.count_nonzero(each)) for each in (~np.isnan(rows.target), counted, kept)
        )
        left_out = {
            **batch.chunk.left_out,
            "without a target": len(rows) - with_target,
            "with a weight of zero": with_target - with_weight,
            "without a time": with_weight - with_time,
        }
        if plan.split or plan.folds:
            positions = np.zeros(len(rows)) if positions is None else positions
            slices = self._slices(batch, positions, kept, hashes, keys)
        else:
            chosen = None if kept.all() else np.flatnonzero(kept)
            slices = (
                [Slice(0, 0, {Cell(): Moments.of(rows, chosen, self.shape.bases)})]
                if kept.any()
                else []
            )
            for piece in slices:
                piece.add_groups(rows, chosen, schema.by)
        if any(cell.is_huge for piece in slices for cell in piece.cells.values()):
            refuse_huge_numbers(rows, schema.numbers, batch.chunk)
        traces = None
        if plan.tracked:
            traces = Traces(hashes, keys if schema.key else keys[:0], ends_of(rows.target[counted]))
        return Summary(slices, {why: count for why, count in left_out.items() if count}, traces)

    def _slices(
        self, batch: Batch, positions: Floats, kept: Mask, hashes: Hashes, keys: Hashes
    ) -> list[Slice]:
        edges = self.plan.edges
        if len(edges) == 1:
            places = (positions >= edges[0]).astype(np.intp)
        else:
            places = np.searchsorted(edges, positions, "right")
        folds = fold_of(keys) if self.plan.folds else 0
        if self.plan.split and not self.plan.split.by_time:
            folds = folds * (places == 0)  # these held-out rows will never train
        cells: dict[int, dict[int, Indices]] = {}
        for label, chosen in by_label(np.where(kept, places * FOLDS + folds, -1)):
            cells.setdefault(label // FOLDS, {})[label % FOLDS] = chosen
        slices, schema = [], self.schema
        is_timed = self.plan.tracked and schema.time
        labelled = (series_of(schema, batch), times_of(schema, batch)) if is_timed else None
        for place, by_fold in cells.items():
            chosen = np.concatenate(list(by_fold.values()))
            its_positions = positions[chosen]
            first, last = float(its_positions.min()), float(its_positions.max())
            weighed, half_life = batch.rows, self.shape.half_life
            if half_life:
                weighed = weighed.reweighted(decay(positions, last, half_life))
            moments = {
                Cell(fold=fold): Moments.of(weighed, rows, self.shape.bases)
                for fold, rows in by_fold.items()
            }
            piece = Slice(first, last, moments, half_life=half_life)
            piece.add_groups(weighed, chosen, schema.by)
            if labelled:
                piece.recent = Recent.of(*labelled, batch, chosen)
            if self.plan.tracked:
                piece.checksum = int(hashes[chosen].sum())
                chosen = chosen[hashes[chosen] <= self._ceilings.get(place, _ANY_HASH)]
                chosen = chosen[smallest(hashes[chosen], self.sampled)]
                piece.sample = Sample(hashes[chosen], plain_table(batch, chosen))
            slices.append(piece)
        return slices


def plain_table(batch: Batch, chosen: Indices) -> pa.Table:
    """Some typed rows, with levels as text so that batches can be joined."""
    taken = pa.record_batch(batch.table).take(chosen)
    columns = [
        cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
        for cells in taken.columns
    ]
    return pa.table(columns, names=taken.schema.names)
