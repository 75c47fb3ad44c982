"""The rows in a gradient solver's coordinates, in a new order each epoch."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import TypeVar

import numpy as np
import pyarrow as pa

from linreg.base.arrays import Codes, Floats, Indices
from linreg.base.parallel import ordered_map
from linreg.base.settings import Tuning
from linreg.base.timing import cpu_seconds, uncounted
from linreg.solvers.coordinates import Coordinates
from linreg.solvers.problem import Problem
from linreg.solvers.shuffling import Shuffler, shuffler_for
from linreg.summaries.stream import RowStream
from linreg.terms.row_map import absorbed_codes, blocks
from linreg.terms.rows import Rows

T = TypeVar("T")

_BLOCK_CELLS = 250_000
_KEPT_CELLS = 8_000_000  # a table this small stays in memory, mapped
_LARGEST_COMMON_BATCH = 65_536
_WIDE = 200  # from so many numbers on, mapping a row costs more than reading it back

Block = tuple[Floats, Codes, Floats, Floats]  # dense coordinates, absorbed codes, targets, weights


def is_streamed(problem: Problem) -> bool:
    """Whether every epoch reads the rows anew, which costs more than its steps."""
    return problem.moments.rows * (problem.factor.width + 3) > _KEPT_CELLS


class Feed:
    """A small or wide table is mapped once for all solvers; any other, again in each epoch."""

    def __init__(
        self, problem: Problem, space: Coordinates, tuning: Tuning, batches: list[int]
    ) -> None:
        self._random, self._map = (
            np.random.default_rng(tuning.seed),
            partial(_mapped, problem, space),
        )
        batch = common if (common := math.lcm(*batches)) <= _LARGEST_COMMON_BATCH else max(batches)
        self._block_rows = batch * max(1, max(512, _BLOCK_CELLS // (space.width + 1)) // batch)
        self._source: Block | Shuffler
        self.seconds = 0.0  # that it took to map the rows beforehand, whoever did it
        numbers = problem.design.bias  # with their indicators
        # Levels take far more room when mapped than as codes.
        self._is_mapped = not is_streamed(problem) or max(_WIDE, space.width / 4) <= numbers
        if self._is_mapped:
            with uncounted():
                make = partial(self._mapped_once, problem, space.width, tuning.seed)
                self._source, self.seconds = problem.shared(
                    (tuning.seed, tuning.precondition), make
                )
        else:
            self._source = problem.shuffler(tuning.seed)

    def _mapped_once(
        self, problem: Problem, width: int, seed: int
    ) -> tuple[Block | Shuffler, float]:
        assert problem.rows is not None
        stream = _Mapped(problem.rows, self._map)
        if is_streamed(problem):
            source = shuffler_for(stream, problem.moments.rows, width, [pa.nulls(0)], seed)
            return source, sum(stream.seconds)
        dense, code, target, weights = map(np.concatenate, zip(*stream.map(_block), strict=True))
        return (dense, code, target, weights), sum(stream.seconds)

    def epoch(self) -> Iterator[tuple[Block, Indices]]:
        if isinstance(source := self._source, tuple):
            yield source, self._random.permutation(len(source[0]))
            return
        pieces = (
            (rows, slice(start, stop) if order is None else order[start:stop])
            for rows, order in source.epoch(self._random)
            for start in range(0, len(rows), self._block_rows)
            for stop in [start + self._block_rows]
        )
        if self._is_mapped:
            ready: Iterator[Block] = (_block(rows[chosen]) for rows, chosen in pieces)
        else:  # the steps are sequential, but other cores can ready the next blocks meanwhile
            ready = ordered_map(lambda piece: _block(self._map(piece[0][piece[1]])), pieces)
        for block in ready:
            yield block, np.arange(len(block[0]))


class _Mapped:
    def __init__(self, rows: RowStream, mapping: Callable[[Rows], Rows]) -> None:
        self._rows, self._mapping = rows, mapping
        self.seconds: list[float] = []

    def map(self, function: Callable[[Rows], T]) -> Iterator[T]:
        def apply(rows: Rows) -> T:
            start = cpu_seconds()
            mapped = self._mapping(rows)
            self.seconds.append(cpu_seconds() - start)
            return function(mapped)

        return chain.from_iterable(
            self._rows.map(lambda rows: [apply(each) for each in blocks(rows, len(rows.columns))])
        )


def _mapped(problem: Problem, space: Coordinates, rows: Rows) -> Rows:
    """Their numbers are the dense coordinates, and their one code is the absorbed level."""
    design, moments = problem.design, problem.moments
    return Rows(
        space.row_map.dense(design, rows),
        absorbed_codes(design, rows)[None],
        (),
        rows.target - space.target_origin,
        rows.weight_column() * (moments.rows / moments.weight),
    )


def _block(mapped: Rows) -> Block:
    return (
        np.ascontiguousarray(mapped.numbers),
        mapped.codes[0],
        mapped.target,
        mapped.weight_column(),
    )
