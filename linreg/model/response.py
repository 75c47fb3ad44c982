"""The way from a linear prediction to the target's own units."""

import numpy as np
from msgspec import Struct

from linreg.base.arrays import Floats


class Response(Struct, frozen=True):
    """A prediction is factor · exp(the linear one, up to `ceiling`) − offset."""

    factor: float  # makes the mean right, which a bare exponential would miss
    ceiling: float
    offset: float = 0.0

    def __call__(self, linear: Floats) -> Floats:
        return self.moved(linear, 0.0)

    def moved(self, linear: Floats, margins: Floats | float) -> Floats:
        """The predictions with margins added on the log scale, up to a millionfold."""
        logs = np.minimum(linear, self.ceiling) + np.minimum(margins, 14.0)
        return np.asarray(self.factor * np.exp(logs) - self.offset)


def in_units(linear: Floats, response: Response | None, floor: float | None) -> Floats:
    if response:
        return response(linear)
    return linear if floor is None else np.maximum(linear, floor)
