"""Every option, declared once. Flags, `linreg.toml` and the flow's arguments derive from these."""

import math
import re
from typing import Annotated, Literal

from msgspec import Meta, Struct, structs

from linreg.base.errors import InputError, quoted

SolverName = Literal["analytic", "gd", "sgd", "minibatch", "mle"]
Strength = Annotated[float, Meta(ge=0, le=1e300)] | Literal["auto"]
Names = tuple[str, ...]

_DAYS_PER_UNIT = {"h": 1 / 24, "d": 1.0, "w": 7.0, "mo": 30.4375, "y": 365.25}
_MOST_YEARS = 100_000


def option(text: str, value: str = "") -> Meta:
    """An option's help text, and the placeholder for its value."""
    return Meta(description=text, extra={"value": value})


class Reading(Struct, frozen=True):
    """Settles what a file or database leaves open."""

    encoding: Annotated[str, option("Encoding of text files.", "NAME")] = "utf-8"
    decimal: Annotated[
        Literal["point", "comma"] | None, option("The decimal mark, where 1,234 could be either.")
    ] = None
    date_order: Annotated[
        Literal["day-first", "month-first", "year-first"] | None, option("How to read 03/04/2024.")
    ] = None
    totals: Annotated[
        Literal["drop", "keep"] | None, option("What to do with a row that looks like totals.")
    ] = None
    missing: Annotated[
        Names, option("One more spelling of a missing value, such as -999.", "TEXT")
    ] = ()
    sheet: Annotated[str | None, option("The Excel sheet to read.", "NAME")] = None
    table: Annotated[str | None, option("The table or view to read from a database.", "NAME")] = (
        None
    )
    query: Annotated[str | None, option("A SELECT to read from a database.", "SQL")] = None

    def __post_init__(self) -> None:
        if self.table and self.query:
            raise InputError("give `table` or `query`, not both")


class Roles(Struct, frozen=True):
    """What each column is for."""

    target: Annotated[
        str, option("The column to predict, or log(COL) to fit on that scale.", "COL")
    ]
    features: Annotated[
        Names,
        option(
            "Columns and terms: log(x), log1p(x), spline(x), x^2, a:b, a*b, month(t), weekday(t), "
            "hour(t), and . for all columns. "
            "Default: every usable column.",
            "COLS",
        ),
    ] = ()
    exclude: Annotated[Names, option("Columns to leave out.", "COLS")] = ()
    categorical: Annotated[Names, option("Columns to read as levels.", "COLS")] = ()
    numeric: Annotated[Names, option("Columns to read as numbers, not codes.", "COLS")] = ()
    weight: Annotated[str | None, option("Row weights.", "COL")] = None
    key: Annotated[Names, option("Columns that identify a row and fix its side.", "COLS")] = ()
    time: Annotated[str | None, option("Orders the rows; the newest are held out.", "COL")] = None
    by: Annotated[
        str | None, option("Fits a model for each level, stored and served as one.", "COL")
    ] = None
    cluster: Annotated[
        Names, option("One or two columns to cluster the standard errors by.", "COLS")
    ] = ()
    reference: Annotated[
        Names, option("The level that a category's others are measured from.", "COL=LEVEL")
    ] = ()
    intercept: Annotated[bool, option("Whether to append the bias column.")] = True
    similar_levels: Annotated[
        Literal["merge", "keep"] | None,
        option("What to do with levels that differ only by case or the like."),
    ] = None
    shape: Annotated[
        Literal["auto", "linear"] | None,
        option(
            "auto finds curves, interactions, shrinkage and the target's scale; linear takes the "
            "terms as written. Default: auto, but linear for fit and where features are listed."
        ),
    ] = None
    half_life: Annotated[
        float | str | None,
        option(
            "With `time`, the age at which a row weighs half: a span such as 90d, auto or none. "
            "Default: auto where the shape is, else none.",
            "SPAN",
        ),
    ] = None

    def __post_init__(self) -> None:
        if isinstance(self.half_life, str):
            if self.half_life not in ("auto", "none"):
                days(self.half_life)
        elif self.half_life is not None and not 0 < self.half_life < math.inf:
            raise InputError("`half_life` must be above 0")
        if self.half_life not in (None, "none") and not self.time:
            raise InputError("`half_life` needs `time`")
        if self.by and self.cluster:
            raise InputError("`cluster` cannot be combined with `by`")

    def refuse_conflicts(self, objective: "Objective") -> None:
        if self.by and objective.noise != "normal":
            raise InputError(
                "`by` fits all groups from one summary, which cannot give `noise=student-t`; "
                "fit the groups that need it one at a time"
            )
        if self.cluster and objective.noise != "normal":
            raise InputError("`cluster` cannot be combined with `noise=student-t`")
        if self.shape == "auto" and not (self.intercept and objective.noise == "normal"):
            raise InputError("`shape=auto` needs an intercept and normal noise; use `shape=linear`")

    def settled(self, objective: "Objective") -> "Roles":
        """For commands that search by default: the schema must know whether time is used."""
        is_used = self.time and self.searches_shape(objective, by_default=True)
        return structs.replace(self, shape="auto") if is_used else self

    def searches_shape(self, objective: "Objective", *, by_default: bool) -> bool:
        """The search needs least squares with an intercept; other models are linear by default."""
        is_possible = self.intercept and objective.noise == "normal"
        return self.shape == "auto" or (
            self.shape is None and by_default and is_possible and not self.features
        )


class Holdout(Struct, frozen=True):
    """Which rows train and which test."""

    holdout: Annotated[
        float | str, option("A share of the rows or, with `time`, a span such as 7d.", "SIZE")
    ] = 0.2
    window: Annotated[
        float | str | None, option("Use only the newest rows, such as the last 90d.", "SPAN")
    ] = None

    def __post_init__(self) -> None:
        if isinstance(self.holdout, float) and not 0 < self.holdout < 1:
            raise InputError("`holdout` must be a share between 0 and 1, or a span such as 7d")
        if isinstance(self.window, float) and not 0 < self.window < math.inf:
            raise InputError("`window` must be above 0")
        for span in (self.holdout, self.window):
            if isinstance(span, str):
                days(span)


class Objective(Struct, frozen=True):
    """What every solver minimises, and what it assumes of the noise."""

    l2: Annotated[Strength, option("Ridge penalty, or auto to cross-validate it.", "N|auto")] = 0.0
    l1: Annotated[Strength, option("Lasso penalty, or auto to cross-validate it.", "N|auto")] = 0.0
    noise: Annotated[
        Literal["normal", "student-t"], option("The likelihood for mle; student-t is robust.")
    ] = "normal"
    robust_errors: Annotated[
        bool, option("Standard errors that allow unequal noise (HC3). Costs a pass over the rows.")
    ] = False

    def __post_init__(self) -> None:
        if self.noise != "normal" and (self.l1 or self.l2):
            raise InputError("`noise=student-t` cannot be combined with `l1` or `l2`")

    @property
    def is_searched(self) -> bool:
        return "auto" in (self.l1, self.l2)

    @property
    def exact_solver(self) -> SolverName:
        return "analytic" if self.noise == "normal" else "mle"


class Tuning(Struct, frozen=True):
    """How the iterative solvers move. None of it is needed for convergence."""

    learning_rate: Annotated[
        Annotated[float, Meta(gt=0)] | None, option("A fixed step size.", "ETA")
    ] = None
    batch_size: Annotated[
        Annotated[int, Meta(ge=1)] | None, option("Rows per minibatch step.", "N")
    ] = None
    max_epochs: Annotated[
        Annotated[int, Meta(ge=1)] | None, option("Most passes over the data.", "N")
    ] = None
    precondition: Annotated[
        Literal["whiten", "standardize", "none"], option("Coordinates for gradient steps.")
    ] = "whiten"
    seed: Annotated[int, Meta(ge=0), option("Seeds the shuffling.", "N")] = 0


class Replay(Struct, frozen=True):
    """What a backtest tries."""

    period: Annotated[
        str | None, option("How often to retrain, such as 1d, 1w or 1mo.", "SPAN")
    ] = None
    windows: Annotated[
        Names, option("Sliding windows to try: spans, or numbers of periods.", "SPANS")
    ] = ()
    half_lives: Annotated[
        Names, option("Half-lives to try: spans, or numbers of periods.", "SPANS")
    ] = ()


def each_name(texts: Names) -> list[str]:
    """The items of a repeatable, comma-separated option."""
    return [name.strip() for text in texts for name in text.split(",") if name.strip()]


def days(span: str) -> float:
    """The length of a span such as 12h, 7d, 4w, 6mo or 2y."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([hdwy]|mo)", span.strip().lower())
    length = float(match[1]) * _DAYS_PER_UNIT[match[2]] if match else 0.0
    if not length:
        raise InputError(f"{quoted(span)} is not a span of time; write one like 12h, 7d, 4w or 6mo")
    if length > _MOST_YEARS * _DAYS_PER_UNIT["y"]:
        raise InputError(f"the span {quoted(span)} is past the limit of {_MOST_YEARS:,} years")
    return length
