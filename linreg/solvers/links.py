"""The block of XᵀX of several large categories: a diagonal, and the weights of levels that meet."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from linreg.base.arrays import Floats, Indices
from linreg.base.errors import InputError
from linreg.base.parallel import checkpoint

_TOLERANCE, _ACCEPTABLE = 1e-11, 1e-7  # of a residual, relative to its right-hand side
_MOST_STEPS = 50_000
_MOST_PROBES, _SPARE_PROBES = 40, 8


@dataclass(frozen=True)
class Links:
    """Levels are numbered across the categories, those of the largest first."""

    counts: list[int]
    outer: Any  # sparse: the largest category's levels × the others'
    inner: Any  # sparse and symmetric: the others' among themselves

    @classmethod
    def of(cls, counts: list[int], first: Indices, second: Indices, weights: Floats) -> "Links":
        from scipy.sparse import csr_array

        low, high = np.minimum(first, second), np.maximum(first, second) - counts[0]
        rest = sum(counts[1:])
        upper = csr_array((weights, (low, high)), (sum(counts), rest))
        inner = upper[counts[0] :]
        upper.resize(counts[0], rest)
        return cls(counts, upper, inner + inner.T)

    @cached_property
    def matrix(self) -> Any:
        """All that lies off the diagonal."""
        from scipy.sparse import block_array

        return block_array([[None, self.outer], [self.outer.T, self.inner]], format="csr")

    def times(self, levels: Floats) -> Floats:
        """`matrix` times a vector, or several."""
        largest, rest = levels[: self.counts[0]], levels[self.counts[0] :]
        return np.concatenate([self.outer @ rest, self.outer.T @ largest + self.inner @ rest])

    def solve(self, diagonal: Floats, sums: Floats) -> Floats:
        """One solution for each column of sums.

        The largest category is eliminated, and conjugate gradients find the others.
        """
        count, outer = self.counts[0], self.outer
        inverse = 1 / np.maximum(diagonal[:, None], 1e-300)
        own = diagonal[count:, None]
        pivots = own - outer.power(2).T @ inverse[:count]
        # A level that only unites levels of the largest category has nothing left to explain.
        scales = 1 / np.where(pivots > 1e-10 * own, pivots, np.inf)
        sizes = _dots(sums, sums * inverse) + 1e-300
        rest = sums[count:] - outer.T @ (sums[:count] * inverse[:count])
        found, direction = np.zeros(rest.shape), rest * scales
        left = _dots(rest, direction)
        active = left > _TOLERANCE**2 * sizes
        for _ in range(_MOST_STEPS):
            if not active.any():
                break
            checkpoint()
            through = outer @ direction
            through *= inverse[:count]
            curved = own * direction + self.inner @ direction - outer.T @ through
            curvature = _dots(direction, curved)
            active &= curvature > 1e-14 * _dots(direction, own * direction)
            step = left / np.where(active, curvature, np.inf)
            found += step * direction
            rest -= step * curved
            before, left = left, _dots(rest, rest * scales)
            active &= left > _TOLERANCE**2 * sizes
            direction = (rest * scales + left / np.maximum(before, 1e-300) * direction) * active
        if (left[active] > _ACCEPTABLE**2 * sizes[active]).any():
            raise InputError(
                "too few rows connect the levels of the large categories to tell their effects "
                "apart; leave one out with `exclude`, or add a penalty with `l2`"
            )
        return np.concatenate([(sums[:count] - outer @ found) * inverse[:count], found])

    def redundant(self, shares: Floats, ridges: Floats) -> int:
        """How many levels add nothing to the rank. A category with a ridge has none.

        Two categories lose one for each connected group. More can also depend on each other in
        ways that no pair shows, which random probes of the null space find while they are few.
        """
        spans = [slice(*ends) for ends in pairwise(accumulate(self.counts, initial=0))]
        free = [span for span in spans if not ridges[span].any()]
        by_pairs = sum(
            max(self._groups(earlier, span) for earlier in free[:at])
            for at, span in enumerate(free)
            if at
        )
        if len(free) < 3 or by_pairs > _MOST_PROBES:
            return by_pairs
        diagonal = shares + ridges
        probes = np.random.default_rng(0).normal(size=(len(shares), by_pairs + _SPARE_PROBES))
        probes -= self.solve(diagonal, diagonal[:, None] * probes + self.times(probes))
        return max(by_pairs, int(np.linalg.matrix_rank(probes, tol=1e-3)))

    def _groups(self, first: slice, second: slice) -> int:
        from scipy.sparse import csr_array
        from scipy.sparse.csgraph import connected_components

        count = self.counts[0]
        block = self.inner[first.start - count : first.stop - count] if first.start else self.outer
        if self.counts[2:]:
            block = block[:, second.start - count : second.stop - count]
        rows, columns = block.shape
        starts = np.pad(block.indptr, (0, columns), "edge")
        graph = csr_array((block.data, block.indices + rows, starts), (rows + columns,) * 2)
        return int(connected_components(graph, directed=False, return_labels=False))


def _dots(left: Floats, right: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->j", left, right))
