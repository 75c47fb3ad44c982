"""How far groups differ, by the marginal likelihood of the training rows."""

from typing import NamedTuple

import numpy as np

from linreg.base.arrays import Floats, Indices
from linreg.base.parallel import checkpoint
from linreg.grouping.algebra import solved, times, whiten

_MOST_STEPS = 60
_SETTLED = 2e-3  # the change in any term's degrees of freedom, as a share
_WEAKEST, _STRONGEST = 1e-9, 1e7  # in rows


class Prior(NamedTuple):
    """A group's coefficients are normal about `mean`, with the noise's variance over `ridges`."""

    mean: Floats
    ridges: Floats


def learn_prior(
    gram: Floats,
    pulls: Floats,
    squares: float,
    rows: float,
    order: Indices,
    terms: Indices,
    held: Floats,
) -> Prior:
    """Fellner–Schall steps, with one strength for each of the columns' `terms`.

    `pulls` and `squares` are of the pooled model's residuals. `held` is the ridge that keeps each
    coefficient's mean near the pooled one, from which it differs where groups confound a slope.
    """
    total, count = gram.sum(axis=0), len(gram)
    used = np.isin(np.arange(len(terms)), order)
    units = (np.bincount(terms, total.diagonal()) / rows)[terms] + 1e-300
    ridges, mean, before = units.copy(), np.zeros(len(terms)), np.full(1, np.inf)
    free = np.flatnonzero(used & np.isfinite(held))
    scale = np.sqrt(total.diagonal()[free] + held[free] + 1e-300)
    for _ in range(_MOST_STEPS):
        checkpoint("Learning how far the groups differ")
        whitening = whiten(gram, ridges, order)
        inverse = whitening @ whitening.transpose(0, 2, 1)
        shown = np.tensordot(inverse, gram, ((0, 1), (0, 1)))  # Σ (gram + ridges)⁻¹ gram
        information = (ridges[:, None] * shown)[np.ix_(free, free)] + np.diag(held[free])
        pull = (ridges * times(inverse, pulls).sum(axis=0))[free]
        doubt = np.linalg.pinv(information / np.outer(scale, scale), 1e-13)
        mean[free] = doubt @ (pull / scale) / scale
        left = pulls - gram @ mean
        moves = solved(whitening, left)
        rest = squares - mean @ (pulls + left).sum(axis=0) - np.vdot(moves, left)
        noise = max(rest, 1e-14 * squares, 1e-300) / rows
        freedom = np.bincount(terms, shown.diagonal().clip(0)) * (1 - 1 / count)
        sizes = np.bincount(terms, (moves**2).sum(axis=0)) + 1e-300
        if (np.abs(freedom - before) <= _SETTLED * (freedom + count / 20)).all():
            break
        with np.errstate(over="ignore"):
            wanted = np.where(freedom > 0, noise * freedom / sizes, np.inf)[terms]
        ridges, before = np.clip(wanted, _WEAKEST * units, _STRONGEST * units), freedom
    return Prior(mean, ridges)
