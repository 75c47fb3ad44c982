"""A scikit-learn estimator over the same core as the command line."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal, Self, get_args

import msgspec
import numpy as np
import pyarrow as pa
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, validate_data

from linreg.arguments import (
    TARGET_COLUMN,
    WEIGHT_COLUMN,
    as_names,
    as_references,
    as_roles,
    as_target,
    as_weights,
    batch_stretch,
    is_number,
    is_numeric,
    is_table,
    refuse_late_columns,
    with_roles,
)
from linreg.base import limits
from linreg.base.arrays import Floats
from linreg.base.errors import InputError, in_order
from linreg.base.options import parse
from linreg.base.settings import Objective, Reading, Roles, SolverName, Tuning, each_name
from linreg.features import Prepared, prepare, prepare_matrix, prepare_summary, shape_of
from linreg.fitting import Fit, run_only_solver
from linreg.inference.covariance import covered
from linreg.inference.unseen_errors import sample_of, sample_places
from linreg.model.fitted import Model
from linreg.schema.columns import Column
from linreg.sources.memory import MemoryTable
from linreg.summaries.dataset import Dataset
from linreg.summaries.ingest import ingest
from linreg.summaries.matrices import matrix_schema, summarise_matrix
from linreg.summaries.scan import Plan, scan
from linreg.summaries.stream import SourceRows
from linreg.summaries.summary import Slice
from linreg.terms.design import Design
from linreg.terms.rows import Rows

# Gives a copy of some rows to calibrate intervals on, which the caller cannot change later.
_Sampler = Callable[[], Rows]


class LinearRegression(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Linear regression that needs no scaling, encoding or tuning.

    The parameters are the command line's options of the same names. Text, boolean and date
    columns of a data frame or Arrow table, and missing values, are handled as they are there.
    """

    n_features_in_: int
    _labels: list[Any]

    def __init__(
        self,
        solver: str = "analytic",
        *,
        fit_intercept: bool = True,
        l2: float | Literal["auto"] = 0.0,
        l1: float | Literal["auto"] = 0.0,
        shape: str = "linear",
        noise: str = "normal",
        robust_errors: bool = False,
        features: Sequence[str] | None = None,
        categorical: Sequence[str] | None = None,
        by: str | None = None,
        cluster: str | Sequence[str] | None = None,
        reference: str | Sequence[str] | Mapping[str, Any] | None = None,
        learning_rate: float | None = None,
        batch_size: int | None = None,
        max_epochs: int | None = None,
        precondition: str = "whiten",
        seed: int = 0,
    ) -> None:
        self.solver = solver
        self.fit_intercept = fit_intercept
        self.l2 = l2
        self.l1 = l1
        self.shape = shape
        self.noise = noise
        self.robust_errors = robust_errors
        self.features = features
        self.categorical = categorical
        self.by = by
        self.cluster = cluster
        self.reference = reference
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.max_epochs = max_epochs
        self.precondition = precondition
        self.seed = seed

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def __getstate__(self) -> Any:
        if hasattr(self, "fit_") and self.fit_.sample:
            _ = self.fit_.model  # a pickle holds its intervals in place of the rows
        return super().__getstate__()

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        objective, tuning = self._settings(Objective), self._settings(Tuning)
        if self.solver not in (names := get_args(SolverName)):
            raise InputError(f"solver must be one of {', '.join(names)}, not {self.solver!r}")
        prepared, sample = self._prepare(X, y, sample_weight, objective)
        return self._adopt(run_only_solver(self.solver, prepared, tuning), sample)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Adds rows. The result is the exact fit to all rows so far, whichever the solver."""
        objective = self._settings(Objective)
        if objective.noise != "normal" or objective.robust_errors or self.cluster:
            raise InputError(
                "Student-t noise, robust errors and clusters need all rows at once; use fit"
            )
        if not hasattr(self, "fit_"):
            prepared, sample = self._prepare(X, y, sample_weight, objective, may_log=False)
            return self._adopt(run_only_solver("analytic", prepared, Tuning()), sample)
        schema = self.fit_.prepared.schema
        if schema.shape.log_target:
            raise InputError("a logged target needs all rows at once; use fit")
        if any(
            term.level is not None or getattr(term.node, "covered", ()) for term in schema.terms
        ):
            raise InputError("terms that cross a category need all its levels at once; use fit")
        if self._reads_tables:
            table = with_roles(MemoryTable.of(X).table, y, sample_weight)
            refuse_late_columns(schema, table)
            schema = msgspec.structs.replace(
                schema,
                columns=(
                    *(c for c in schema.columns if c.name != WEIGHT_COLUMN),
                    Column(WEIGHT_COLUMN, "number"),
                ),
                weight=None if sample_weight is None else WEIGHT_COLUMN,
            )
            added = scan(
                MemoryTable(table), Plan(schema, folds=objective.is_searched, shaped=True)
            ).slices
        else:
            rows = self._rows(X, y, sample_weight, reset=False)
            added = [summarise_matrix(rows, schema.shape, folds=objective.is_searched)]
        seen = Slice.merge([self.fit_.prepared.train, *added])
        prepared = prepare_summary(schema, seen, objective, None, "keep")
        return self._adopt(run_only_solver("analytic", prepared, Tuning()))

    def predict(self, X: Any) -> Floats:
        check_is_fitted(self)
        return self._by_batch(self.fit_.predict, X)

    def predict_interval(self, X: Any, level: float = 0.95, *, of_mean: bool = False) -> Floats:
        """Each row's lower and upper bound: for a new value or, with `of_mean`, for its mean."""
        return self._by_batch(partial(self.model_.bounds, level=level, of_mean=of_mean), X)

    def explain(self, X: Any) -> Any:
        """A data frame of `effect:(base)` and each column's effect. A row adds up to `predict`."""
        import pandas as pd

        effects = self.model_.attribution()
        values = self._by_batch(lambda rows: np.column_stack([*effects(rows).values()]), X)
        return pd.DataFrame(values, X.index if hasattr(X, "iloc") else None, effects.names)

    def summary(self) -> str:
        """The coefficient table and the fit's figures, as `linreg fit` prints them."""
        from linreg.report.notebook import Summary
        from linreg.report.terminal import fit_view

        check_is_fitted(self)
        return Summary.of(fit_view(self.fit_))

    def coefficient_table(self, level: float = 0.95) -> Any:
        """A data frame of estimates, standard errors, t and p values and confidence intervals."""
        check_is_fitted(self)
        return self.fit_.table(level).to_pandas().set_index("term")

    def covariance(self) -> Any:
        """A data frame of the coefficients' covariance, less the levels of large categories."""
        import pandas as pd

        design = self.model_.design
        if (covariance := self.fit_.covariance) is None:
            raise InputError("the covariance needs a converged fit without a penalty or `by`")
        names = [design.names[at] for at in covered(design)]
        return pd.DataFrame(covariance, names, names)

    @property
    def tests_(self) -> dict[str, dict[str, float]]:
        """For each column, `f`, `df`, `df_residual` and `p` of all its terms together."""
        check_is_fitted(self)
        return {name: test._asdict() for name, test in self.fit_.tests.items()}

    @property
    def within_r2_(self) -> float:
        check_is_fitted(self)
        return self.fit_.within_r2

    @property
    def model_(self) -> Model:
        check_is_fitted(self)
        return self.fit_.model

    @property
    def terms_(self) -> list[str]:
        return self.model_.terms

    @property
    def importance_(self) -> dict[str, float]:
        return self.model_.importance

    @property
    def effects_(self) -> dict[str, dict[str, Any]]:
        return self.model_.effects

    @property
    def interactions_(self) -> list[dict[str, Any]]:
        return self.model_.interactions

    @property
    def groups_(self) -> dict[str, dict[str, Any]]:
        """With `by`, each level's `rows`, `coefficients`, `standard_errors` and `rmse`."""
        check_is_fitted(self)
        return self.fit_.group_results

    @property
    def notices_(self) -> list[str]:
        check_is_fitted(self)
        return in_order(self.fit_.all_notices)

    @property
    def coef_names_(self) -> list[str]:
        check_is_fitted(self)
        design = self.fit_.prepared.problem.design
        return [design.names[at] for at in self._slopes(design)]

    def _settings(self, kind: Any) -> Any:
        values = {name: getattr(self, name) for name in kind.__struct_fields__}
        plain = {name: v.item() if isinstance(v, np.generic) else v for name, v in values.items()}
        return parse(kind, plain)

    def _prepare(
        self, X: Any, y: Any, sample_weight: Any, objective: Objective, *, may_log: bool = True
    ) -> tuple[Prepared, _Sampler]:
        if y is None:
            raise InputError("LinearRegression requires y to be passed, but the target y is None")
        by = None if self.by is None else str(self.by)
        shape_name = None if self.shape is None else str(self.shape)
        asked = as_roles(shape_name, bool(self.fit_intercept), by, as_names(self.cluster))
        asked.refuse_conflicts(objective)
        auto = asked.searches_shape(objective, by_default=False)
        features, categorical = (
            as_names(self.features),
            (*as_names(self.categorical), *as_names(by)),
        )
        cluster, reference = asked.cluster, as_references(self.reference)
        has_names = bool(features or categorical or cluster or reference)
        self._reads_tables = is_table(X) and (has_names or not is_numeric(X))
        if not self._reads_tables:
            if has_names:
                raise InputError(
                    "features, categorical, by, cluster and reference need named columns: "
                    "pass a data frame"
                )
            rows = self._rows(X, y, sample_weight, reset=True)
            names = tuple(getattr(self, "feature_names_in_", ())) or self.n_features_in_
            schema = matrix_schema(names, TARGET_COLUMN, bool(self.fit_intercept))
            prepared = prepare_matrix(schema, rows, objective, auto=auto, may_log=may_log)
            some = rows[sample_places(*rows.numbers.shape)]
            return prepared, partial(prepared.schema.shape.on_its_scale, some)
        table = MemoryTable.of(X).table
        self.n_features_in_ = table.num_columns
        self.feature_names_in_ = np.array(table.column_names, object)
        categorical += tuple(text.partition("=")[0] for text in reference if "=" in text)
        numeric = tuple(
            f.name for f in table.schema if is_number(f.type) and f.name not in categorical
        )
        labels = set(each_name(cluster)) & set(numeric)
        roles = Roles(
            TARGET_COLUMN,
            features=features or tuple(name for name in table.column_names if name not in labels),
            categorical=categorical,
            numeric=numeric,
            cluster=cluster,
            reference=reference,
            weight=None if sample_weight is None else WEIGHT_COLUMN,
            by=by,
            intercept=bool(self.fit_intercept),
            similar_levels="keep",
        )
        table = with_roles(table, y, sample_weight)
        dataset = Dataset([MemoryTable(table, stretch=batch_stretch(table, numeric))], Reading())
        ingested = ingest(dataset, roles, None, folds=objective.is_searched)
        shape = shape_of(ingested, "keep", auto=auto, may_log=may_log) if auto else False
        prepared = prepare(ingested, objective, "keep", shape)
        places = sample_places(prepared.train.rows, table.num_columns)
        if sample_weight is not None:
            places = np.flatnonzero(table[WEIGHT_COLUMN].to_numpy())[places]
        kept = [MemoryTable(table.take(places))]
        stream = SourceRows(kept, prepared.schema, prepared.problem.design, None)
        return prepared, partial(sample_of, stream, len(places))

    def _adopt(self, fit: Fit, sample: _Sampler | None = None) -> Self:
        problem, fit.sample = fit.prepared.problem, sample
        if self.robust_errors or self.cluster or problem.design.shape.log_target:
            _ = fit.model  # needs the rows
        if self.robust_errors or problem.design.shape.needs_own_summary:
            _ = fit.group_results
        problem.forget_rows()
        self.fit_, self.status_ = fit, fit.status
        self.l1_, self.l2_ = problem.l1, problem.l2
        self.coef_ = fit.estimates[self._slopes(problem.design)]
        self.intercept_ = float(fit.estimates[problem.design.bias])
        for notice in fit.notices:
            warnings.warn(notice, ConvergenceWarning, stacklevel=3)
        for notice in fit.error_notices:
            warnings.warn(notice, UserWarning, stacklevel=3)
        return self

    def _slopes(self, design: Design) -> np.ndarray:
        """Every number, in the input's order, and then a table's levels and indicators.

        Plain numbers have one for each column, which scikit-learn's selectors rely on.
        """
        count = len(design.numbers)
        if design.size == count + 1 or not (self._reads_tables or design.shape.bases):
            return np.arange(count)
        others = design.reported[(design.reported >= count) & (design.reported != design.bias)]
        return np.append(np.arange(count), others)

    def _matrix(self, X: Any, *, reset: bool) -> Floats:
        is_plain = type(X) is np.ndarray and X.dtype == np.float64 and X.ndim == 2 and X.size
        if is_plain and reset and not hasattr(self, "feature_names_in_"):
            self.n_features_in_, self._labels = X.shape[1], []
            return np.asarray(X)
        if isinstance(X, pa.Table | pa.RecordBatch):
            X = X.to_pandas()
        if reset:  # scikit-learn keeps only names that are text
            self._labels = list(X.columns) if is_table(X) else []
        elif self._labels and is_table(X) and set(self._labels) <= set(X.columns):
            X = X[self._labels]
        finite = False if reset else "allow-nan"  # fitting finds infinities on its way
        matrix = validate_data(
            self, X, reset=reset, dtype=np.float64, ensure_all_finite=finite, accept_sparse="csr"
        )
        if not issparse(matrix):
            return np.asarray(matrix)
        if math.prod(matrix.shape) > limits.SPARSE_CELLS:
            raise InputError(
                f"a sparse X is limited to {limits.SPARSE_CELLS:,} cells; pass a data frame with "
                "the categories as they are, which needs no encoding"
            )
        return np.asarray(matrix.toarray())

    def _rows(self, X: Any, y: Any, sample_weight: Any, *, reset: bool) -> Rows:
        matrix = self._matrix(X, reset=reset)
        if matrix.shape[1] > limits.DENSE_COEFFICIENTS:
            raise InputError(f"X has more than the limit of {limits.DENSE_COEFFICIENTS:,} columns")
        rows = Rows.of_matrix(
            matrix, as_target(y, len(matrix)), as_weights(sample_weight, len(matrix))
        )
        if rows.weights is None or rows.weights.all():
            return rows
        return rows[np.flatnonzero(rows.weights)]

    def _by_batch(self, function: Callable[[Rows], Floats], X: Any) -> Floats:
        design: Design = self.fit_.prepared.problem.design
        if self._reads_tables:
            return np.concatenate(design.map(function, X))
        matrix = self._matrix(X, reset=False)
        return function(Rows.of_matrix(matrix, np.broadcast_to(np.nan, len(matrix))))
