"""What `by` asks of a searched shape."""

from collections.abc import Sequence

from msgspec.structs import replace

from linreg.base import limits
from linreg.terms.bases import Curve
from linreg.terms.design import Design
from linreg.terms.shape import LEFT_OUT, Shape

_FAINT = 1e9  # the ridge of an effect that is kept, though the search saw none
_ROWS_FOR_OWN_CURVES = 200  # in the average group


def opened(given: Shape, by: int) -> Shape:
    """The search may give `by` an effect, which keeps the groups' levels out of the curves."""
    return replace(given, category_ridges=_with(given.category_ridges, by, 0.0))


def for_groups(found: Shape, design: Design, by: int) -> Shape:
    """With as many bases as the groups can hold, less those that their own coefficients give."""
    counts = design.level_counts
    plain = 2 + design.bias + sum(counts) - counts[by]
    room = limits.GROUP_CELLS // 2 // (counts[by] * plain) - plain  # half, as groups will be added
    bases, slopes, ridges = [], found.slope_ridges, found.category_ridges
    are_large = found.searched_rows >= _ROWS_FOR_OWN_CURVES * counts[by]
    for basis in found.bases:
        is_plain = not basis.axes[2:] and not any(isinstance(a, Curve) for a in basis.axes)
        is_wanted = by not in basis.categories or (are_large and not is_plain)
        if is_wanted and basis.size(counts) <= room:
            bases.append(basis)
            room -= basis.size(counts)
        elif slopes and not basis.axes[1:]:  # a lost curve leaves a slope
            slopes = _with(slopes, basis.numbers[0], 0.0)
    if ridges and ridges[by] == LEFT_OUT:
        ridges = _with(ridges, by, _FAINT)
    return replace(found, bases=tuple(bases), slope_ridges=slopes, category_ridges=ridges)


def _with(ridges: Sequence[float], at: int, ridge: float) -> tuple[float, ...]:
    return (*ridges[:at], ridge, *ridges[at + 1 :])
