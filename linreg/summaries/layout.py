"""What stands where in a summary's matrices."""

from typing import NamedTuple

import numpy as np

from linreg.base.arrays import Indices

# Every matrix ends in these two columns, and every vector of ranges or means in the target.
BIAS, TARGET = -2, -1
FEATURES = slice(None, TARGET)


class Layout(NamedTuple):
    """The blocks [numbers, indicators of the numbers that are `incomplete`, bias, target]."""

    width: int  # how many numbers
    incomplete: Indices

    @property
    def size(self) -> int:
        return self.width + len(self.incomplete) + 2

    @property
    def numbers(self) -> slice:
        return slice(self.width)

    @property
    def indicators(self) -> slice:
        return slice(self.width, BIAS)

    @property
    def shifted(self) -> Indices:
        """The columns that have a range and a mean: the numbers and the target."""
        places = np.arange(self.width + 1)
        places[TARGET] = TARGET
        return places

    def indicators_of(self, numbers: Indices) -> Indices:
        return self.width + self.incomplete.searchsorted(numbers)
