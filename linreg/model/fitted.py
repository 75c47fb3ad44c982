"""A trained model: it predicts from raw rows and round-trips through versioned JSON."""

import os
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from msgspec import Struct, field
from msgspec.structs import astuple

from linreg.base.arrays import Floats
from linreg.base.deferred import Deferred
from linreg.base.errors import InputError
from linreg.base.files import write_atomically
from linreg.base.storage import damage, from_json, to_json
from linreg.model.attribution import Attribution
from linreg.model.calibration import Calibration
from linreg.model.classical import Uncertainty
from linreg.model.effects import of_design
from linreg.model.explanation import Explanation, as_builtins
from linreg.model.flags import row_flags
from linreg.model.groups import Groups, linear_predictions
from linreg.model.migrations import FORMAT, MIGRATIONS, Json
from linreg.model.pieces import terms_in_use
from linreg.model.response import Response, in_units
from linreg.model.stored import (
    StoredColumn,
    StoredDesign,
    StoredModel,
    StoredSplit,
    StoredUncertainty,
)
from linreg.summaries.split import Split
from linreg.terms.design import Design
from linreg.terms.row_map import RowMap
from linreg.terms.rows import Rows


class _Version(Struct):
    format: int


class Model(Struct):
    solver: str
    design: Design
    estimates: Floats  # in the design's order, and in the data's units
    uncertainty: Uncertainty | None = None
    split: Split | None = None  # tells which rows it trained on
    response: Response | None = None  # for a logged target
    calibration: Deferred[Calibration | None] = field(default_factory=lambda: Deferred(None))
    explained: Deferred[Explanation | None] = field(default_factory=lambda: Deferred(None))
    groups: Groups | None = None  # with `by`; the rest is then the pooled model

    @property
    def explanation(self) -> Explanation:
        return self.explained.get() or of_design(self.design, self.estimates)

    @property
    def terms(self) -> list[str]:
        return terms_in_use(self.design)

    @property
    def importance(self) -> dict[str, float]:
        """Each input column's share, the largest first."""
        return self.explanation.importance

    @property
    def effects(self) -> dict[str, dict[str, Any]]:
        """Each column's main effect, as a curve or a table."""
        return dict(as_builtins(self.explanation.effects))

    @property
    def interactions(self) -> list[dict[str, Any]]:
        return list(as_builtins(self.explanation.interactions))

    def attribution(self) -> Attribution:
        return Attribution(
            self.design, self.explanation.means, self.estimates, self.response, self.groups
        )

    def explain(self, data: Any) -> pa.Table:
        """`effect:(base)` and an `effect:` for each input column. They add up to the prediction."""
        return pa.concat_tables(map(pa.table, self.design.map(self.attribution(), data)))

    @property
    def coefficients(self) -> dict[str, float]:
        return self.by_name(self.estimates)

    @property
    def standard_errors(self) -> dict[str, float]:
        unknown = np.full(len(self.estimates), np.nan)
        return self.by_name(self.uncertainty.standard_errors if self.uncertainty else unknown)

    def by_name(self, values: Floats) -> dict[str, float]:
        names, reported = self.design.names, self.design.reported
        return dict(
            zip(map(names.__getitem__, reported.tolist()), values[reported].tolist(), strict=True)
        )

    def predict(self, data: Any) -> Floats:
        """Predictions for a data frame or Arrow table. Columns are matched by name."""
        return np.concatenate(self.design.map(self.predict_rows, data))

    def linear(self, rows: Rows) -> Floats:
        return linear_predictions(self.design, self.estimates, self.groups, rows)

    def predict_rows(self, rows: Rows) -> Floats:
        return in_units(self.linear(rows), self.response, self.design.floor)

    def score(self, data: Any, interval: float | None = None, *, explain: bool = False) -> pa.Table:
        """Each row's `prediction` and `flags`, with `lower` and `upper` if asked for."""
        effects = self.attribution() if explain else None
        score = partial(self.score_rows, interval=interval, effects=effects)
        return pa.concat_tables(self.design.map(score, data))

    def score_rows(
        self, rows: Rows, interval: float | None, effects: Attribution | None = None
    ) -> pa.Table:
        predictions = self.predict_rows(rows)
        columns = {"prediction": predictions, "flags": row_flags(self.design, rows, self.groups)}
        if interval is not None:
            lower, upper = self.bounds(rows, interval).T
            columns |= {"lower": lower, "upper": upper}
        return pa.table(columns | (effects(rows) if effects else {}))

    @property
    def has_intervals(self) -> bool:
        return bool(self.calibration.get() or (self.uncertainty and self.uncertainty.whitening))

    def bounds(self, rows: Rows, level: float, *, of_mean: bool = False) -> Floats:
        """Each row's lower and upper bound: for a new value, or for its mean."""
        if not 0 < level < 1:
            raise InputError("an interval's level lies between 0 and 1, such as 0.95")
        linear, floor = self.linear(rows), self.design.floor
        if of_mean or (calibration := self.calibration.get()) is None:
            margins = self._classical_margins(rows, level, of_mean=of_mean)
            return in_units(np.column_stack([linear - margins, linear + margins]), None, floor)
        margins = calibration.margins(self.design, rows, linear, level)
        if self.groups:
            margins *= self.groups.stretch(self.design, rows)
        bounds = self.response.moved(linear, margins) if self.response else linear + margins
        if calibration.floor is not None:
            bounds = np.maximum(bounds, calibration.floor)
            bounds[0] = np.minimum(bounds[0], in_units(linear, self.response, floor))
        return in_units(bounds.T, None, floor)

    def _classical_margins(self, rows: Rows, level: float, *, of_mean: bool) -> Floats:
        known = self.uncertainty
        if known is None or known.whitening is None:
            raise InputError(
                "this model has no valid intervals for the mean, which need a converged fit "
                "with no penalty, curve, groups, logged target or second large category; "
                "leave out `of_mean`"
                if of_mean
                else "this model has no valid intervals: its fit left no rows to measure the "
                "noise by, or an earlier release stored it without any; fit it again on all rows"
            )
        return known.margins(self.design, self.estimates, rows, level, of_mean=of_mean)

    def to_json(self) -> bytes:
        known, split = self.uncertainty, self.split
        stored = StoredModel(
            FORMAT, self.solver, StoredDesign.of(self.design), self.estimates, None, None
        )
        stored.calibration = self.calibration.get()
        if known:
            stored.uncertainty = StoredUncertainty(None, None, *astuple(known)[1:-1])
            if known.whitening and (known.fits_in_a_file(self.design) or not stored.calibration):
                stored.uncertainty.whitening = known.whitening.matrix
                stored.uncertainty.absorbed_scales = known.whitening.absorbed_scales
        if split:
            columns = list(map(StoredColumn.of, split.columns))
            stored.split = StoredSplit(columns, split.by_time, split.cutoff, split.start)
        stored.response = astuple(self.response) if self.response else None
        stored.explanation, stored.groups = self.explained.get(), self.groups
        return to_json(stored)

    def save(self, path: str | os.PathLike[str]) -> None:
        write_atomically(Path(path), self.to_json())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Model":
        try:
            return cls.from_json(Path(path).read_bytes(), str(path))
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None

    @classmethod
    def from_json(cls, data: bytes, origin: str = "the JSON") -> "Model":
        try:
            version = from_json(data, _Version).format
            if version in MIGRATIONS:
                older = from_json(data, Json)
                for step in range(version, FORMAT):
                    MIGRATIONS[step](older)
                data = to_json(older)
            if 0 < version <= FORMAT:
                return cls._restored(from_json(data, StoredModel))
        except (msgspec.DecodeError, ValueError, LookupError, TypeError) as error:
            raise InputError(f"{origin} is not a whole linreg model: {damage(error)}") from None
        raise InputError(
            f"{origin} has model format {version}, and this release reads up to {FORMAT}; "
            "upgrade linreg to read it"
        )

    @classmethod
    def _restored(cls, stored: StoredModel) -> "Model":
        model = cls(stored.solver, stored.design.restored(), stored.coefficients)
        if model.estimates.shape != (model.design.size,) or model.estimates.dtype != float:
            raise ValueError("its coefficients do not match its terms")
        model.response = Response(*stored.response) if stored.response else None
        if stored.uncertainty:
            matrix, scales, *figures = astuple(stored.uncertainty)
            whitening = None if matrix is None else RowMap(matrix, scales)
            model.uncertainty = Uncertainty(whitening, *figures)
            if model.uncertainty.standard_errors.shape != model.estimates.shape:
                raise ValueError("its standard errors do not match its terms")
        if stored.calibration:
            stored.calibration.check(model.design)
            model.calibration = Deferred(stored.calibration)
        if stored.explanation:
            if stored.explanation.means.shape != model.estimates.shape:
                raise ValueError("its explanation does not match its terms")
            model.explained = Deferred(stored.explanation)
        if stored.groups:
            stored.groups.check(model.design)
            model.groups = stored.groups
        if split := stored.split:
            columns = tuple(column.restored() for column in split.columns)
            model.split = Split(columns, split.by_time, split.cutoff, split.start)
        return model
