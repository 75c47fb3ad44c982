"""Clustered errors, one-way and two-way, from one pass over the rows."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from linreg.base.arrays import Codes, Floats, Indices, Mask
from linreg.base.errors import InputError, quoted
from linreg.base.kernels import kernel
from linreg.inference.covariance import sensitivity
from linreg.inference.within import of_levels_alone
from linreg.schema.levels import encode, positions
from linreg.solvers.coordinates import Coordinates
from linreg.solvers.problem import Problem
from linreg.terms.row_map import RowMap
from linreg.terms.rows import Rows

_FEW_CLUSTERS = 30
_RUN = 32_768  # rows that stay in the cache
_UNSEEN, _SEVERAL = -1, -2


class Clustered(NamedTuple):
    covariance: Floats  # of the `covered` coefficients
    counts: dict[str, int]
    is_valid: Mask  # for each coefficient of the design


def few_clusters(counts: dict[str, int]) -> list[str]:
    return [
        f"{quoted(name)} has only {count} clusters. With fewer than {_FEW_CLUSTERS}, clustered "
        "errors tend to be too small."
        for name, count in counts.items()
        if count < _FEW_CLUSTERS
    ]


def clustered(
    problem: Problem, space: Coordinates, coefficients: Floats, names: Sequence[str]
) -> Clustered:
    """Σ s sᵀ over each column's clusters, less that over their intersections.

    s is the sum of how far each of a cluster's rows moves the coefficients.
    """
    assert problem.rows is not None
    design, moves = problem.design, sensitivity(problem, space)
    # A last coordinate is the prediction, so that each level is looked up once.
    matrix = np.column_stack([space.row_map.matrix @ moves[:, :-1].T, coefficients])
    matrix[design.absorbed_block[0], :-1] += moves[:, -1] * space.scales[0]
    matrix[design.bias, -1] += design.fills @ coefficients[: len(design.fills)]
    plain = {
        term.name: at for at, term in enumerate(design.categories) if term.columns == [term.name]
    }
    ways = [_Way(plain.get(name), len(moves)) for name in names]
    census, both = _Census(design.level_counts, len(ways)), _Intersections()
    influences = partial(_influences, problem, RowMap(matrix, space.scales))
    for rows, scores in problem.rows.map(lambda rows: (rows, influences(rows))):
        codes = np.array([way.add(rows, at, scores) for at, way in enumerate(ways)])
        census.add(rows.codes, codes)
        if ways[1:]:
            both.add(codes, scores)
    for name, way in zip(names, ways, strict=True):
        if np.count_nonzero(way.sizes) < 2:
            raise InputError(f"`cluster` column {quoted(name)} has only one value")
    count = problem.moments.rows - census.drop_singletons([way.sizes for way in ways])
    counts = {name: int(np.count_nonzero(way.sizes)) for name, way in zip(names, ways, strict=True)}
    is_valid, size = np.ones(design.size, bool), problem.factor.rank - of_levels_alone(problem).rank
    for at in design.in_effect:
        if not census.is_nested(at):
            size += max(census.levels_left(at) - 1, 0)
        elif design.level_counts[at] > 1:  # a level's residuals add up to zero within its cluster
            is_valid[design.block(at)] = is_valid[design.bias] = False
    size, fewest = size + design.centred, min(counts.values())
    is_valid &= fewest > 1 and count > size
    parts = [(1, way.sums, groups) for way, groups in zip(ways, counts.values(), strict=True)]
    parts += [(-1, sums, len(sums)) for sums in both.merged()]
    total = np.zeros((len(moves), len(moves)))
    for sign, sums, own in parts:
        # Fixed effects follow fixest. A pooled fit follows Cameron, Gelbach and Miller.
        groups = fewest if design.in_effect else own
        total += sign * groups / max(groups - 1, 1) * (sums.T @ sums)
    return Clustered(total * (count - 1) / max(count - size, 1), counts, is_valid)


def _influences(problem: Problem, row_map: RowMap, rows: Rows) -> Floats:
    design, scores = problem.design, np.empty((len(rows), row_map.matrix.shape[1] - 1))
    for start in range(0, len(rows), _RUN):
        run = rows[start : start + _RUN]
        moves = row_map.dense(design, run)
        residuals = (run.target - moves[:, -1]) * run.weight_column() / problem.moments.weight
        _scale_rows(moves, residuals, scores[start : start + _RUN])
    return scores


class _Way:
    """One column's clusters. If it is a category of the design, its codes are at hand."""

    def __init__(self, category: int | None, width: int) -> None:
        self._category, self._names = category, pa.array([], pa.string())
        self.sums, self.sizes = np.zeros((0, width)), np.zeros(0, np.intp)

    def add(self, rows: Rows, at: int, scores: Floats) -> Codes:
        if self._category is None:
            codes = self._numbered(encode(rows.clusters[at]))
        else:
            codes = np.ascontiguousarray(rows.codes[self._category])
        if (more := int(codes.max()) + 1 - len(self.sums)) > 0:
            self.sums = np.pad(self.sums, ((0, more), (0, 0)))
            self.sizes = np.pad(self.sizes, (0, more))
        _add_rows(scores, codes, self.sums, self.sizes)
        return codes

    def _numbered(self, cells: pa.DictionaryArray) -> Codes:
        places = positions(cells.dictionary, self._names)
        new = np.flatnonzero(places < 0)
        places[new] = len(self._names) + np.arange(len(new))
        self._names = pa.concat_arrays([self._names, cells.dictionary.take(new)])
        return np.asarray(places[cells.indices.to_numpy()])


class _Intersections:
    """The sums for each pair of clusters that meet, merged whenever their list has doubled."""

    def __init__(self) -> None:
        self._keys: list[Indices] = []
        self._sums: list[Floats] = []

    def add(self, codes: Codes, scores: Floats) -> None:
        self._keys.append(codes[0].astype(np.intp) << 32 | codes[1])
        self._sums.append(scores)
        if sum(map(len, self._keys)) > 2 * len(self._keys[0]) + 1_000_000:
            self.merged()

    def merged(self) -> list[Floats]:
        """The sums as one table, if there are any."""
        if not self._keys:
            return []
        keys, same = np.unique(np.concatenate(self._keys), return_inverse=True)
        sums, codes = np.zeros((len(keys), self._sums[0].shape[1])), same.astype(np.int32)
        _add_rows(np.concatenate(self._sums), codes, sums, np.zeros(len(keys), np.intp))
        self._keys, self._sums = [keys], [sums]
        return [sums]


class _Census:
    """For each level: its rows, its cluster if it has but one, and the sums of its rows' codes.

    Once a level has one row left, those sums are that row's codes.
    """

    def __init__(self, counts: Sequence[int], ways: int) -> None:
        self._starts = np.cumsum([0, *counts])
        self._sums = np.zeros((self._starts[-1], 1 + len(counts) + ways), np.intp)
        self._owners = np.full((self._starts[-1], ways), _UNSEEN, np.int32)

    def add(self, levels: Codes, clusters: Codes) -> None:
        _tally(np.concatenate([levels, clusters]), self._starts, self._sums, self._owners)

    def drop_singletons(self, sizes: Sequence[Indices]) -> int:
        """Takes out each row that is alone in a level, also from its clusters' sizes."""
        sums, starts, dropped = self._sums, self._starts, 0
        while (sums[:, 0] == 1).any():
            for at in range(len(starts) - 1):
                own = sums[starts[at] : starts[at + 1]]
                alone = own[own[:, 0] == 1]
                for start, codes in zip(starts[:-1], alone.T[1:], strict=False):
                    np.subtract.at(sums, start + codes, alone)
                for its_sizes, codes in zip(sizes, alone.T[len(starts) :], strict=True):
                    np.subtract.at(its_sizes, codes, 1)
                dropped += len(alone)
        return dropped

    def levels_left(self, at: int) -> int:
        return int(np.count_nonzero(self._sums[self._starts[at] : self._starts[at + 1], 0]))

    def is_nested(self, at: int) -> bool:
        owners = self._owners[self._starts[at] : self._starts[at + 1]]
        return bool((owners != _SEVERAL).all(axis=0).any())


@kernel
def _scale_rows(moves: Floats, factors: Floats, scores: Floats) -> None:
    for row in range(len(scores)):
        for column in range(scores.shape[1]):
            scores[row, column] = factors[row] * moves[row, column]


@kernel
def _add_rows(scores: Floats, codes: Codes, sums: Floats, sizes: Indices) -> None:
    for row in range(len(codes)):
        sizes[codes[row]] += 1
        for column in range(scores.shape[1]):
            sums[codes[row], column] += scores[row, column]


@kernel
def _tally(codes: Codes, starts: Indices, sums: Indices, owners: Codes) -> None:
    categories = len(starts) - 1
    for at in range(categories):
        for row in range(codes.shape[1]):
            level = starts[at] + codes[at, row]
            sums[level, 0] += 1
            for other in range(len(codes)):
                sums[level, 1 + other] += codes[other, row]
            for way in range(owners.shape[1]):
                cluster, owner = codes[categories + way, row], owners[level, way]
                owners[level, way] = cluster if owner == _UNSEEN else owner
                if owners[level, way] != cluster:
                    owners[level, way] = _SEVERAL
