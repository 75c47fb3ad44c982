"""The test for shuffled targets: its arithmetic, its power, and errors that must not set it off."""

from itertools import permutations

import numpy as np
import pytest

from linreg.training.misplaced import _over_all_dealings, misplaced
from linreg.training.normal import UsualErrors


def rows(kind, count, random):
    mean, noise = random.normal(100, 10, count), random.normal(size=count)
    sizes, is_open = random.lognormal(2, 1.5, count), random.random(count) < 0.7
    turned_out_open = is_open ^ (random.random(count) < 0.03)
    return {
        "normal": (mean + noise, mean),
        "long tails": (mean + 0.3 * random.standard_t(1.5, count), mean),
        "larger rows err more": (sizes * (1 + noise / 10), sizes),
        "counts": (random.poisson(sizes / 8).astype(float), sizes / 8),
        "yes or no": (turned_out_open * 1.0, 0.03 + 0.94 * is_open + noise / 500),
        "closed shops": (turned_out_open * (mean + noise), is_open * mean + noise[::-1]),
    }[kind]


def blocked_share(kind, count, nights, shuffled=0.0):
    random, blocked = np.random.default_rng(0), 0
    usual = UsualErrors.of(np.subtract(*rows(kind, 3000, random)), 1e-6)
    for _ in range(nights):
        target, predictions = rows(kind, count, random)
        moved = random.choice(count, int(shuffled * count), replace=False)
        target[moved] = target[np.roll(moved, 1)]
        blocked += bool(misplaced(target, predictions, None, usual))
    return blocked / nights


@pytest.mark.parametrize(
    "kind", ["normal", "long tails", "larger rows err more", "counts", "yes or no", "closed shops"]
)
def test_real_errors_are_not_taken_for_a_shuffle(kind):
    assert blocked_share(kind, 30, 100) <= 0.01
    assert blocked_share(kind, 1000, 4) == 0


@pytest.mark.parametrize("kind", ["normal", "long tails"])
@pytest.mark.parametrize(("count", "share"), [(120, 0.05), (120, 0.3), (4000, 0.05), (4000, 0.3)])
def test_a_shuffle_is_found(kind, count, share):
    assert blocked_share(kind, count, 10, share) >= 0.8


@pytest.mark.parametrize("seed", range(5))
def test_the_evidence_is_a_close_lower_bound(seed):
    odds = np.random.default_rng(seed).lognormal(0, 2, (6, 6))
    exact = np.log(sum(odds[range(6), order].prod() for order in permutations(range(6))))
    assert exact - 3 * np.log(2) <= _over_all_dealings(odds)[0] <= exact
