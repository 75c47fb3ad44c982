"""Which shape a night's run fits: the one it had, unless the data outgrew it and a new one wins."""

from dataclasses import dataclass, replace

from msgspec import Struct

from linreg.base.parallel import single_threaded_blas
from linreg.base.settings import Tuning
from linreg.features import Prepared, prepare, shape_of
from linreg.fitting import Fit, run_solver
from linreg.summaries.ingest import Ingested
from linreg.training.frozen import Frozen, Search, outgrown, unusable
from linreg.training.gate import Champion, specification
from linreg.training.holdout import evaluate
from linreg.training.paired_errors import compare
from linreg.training.settings import Training


class ShapeNotes(Struct, frozen=True):
    """What is remembered for each specification, whether or not its models became champion."""

    search: Search  # the latest, even if it lost
    in_use: Frozen


@dataclass(frozen=True, eq=False)
class Choice:
    prepared: Prepared
    asked: str  # the specification that the notes belong to
    specification: str  # the model's own, which is the champion's where that is refreshed
    notes: ShapeNotes | None = None  # set if they have changed
    remark: str = ""  # for the decision
    rival: "tuple[Champion, Prepared] | None" = None  # with its own shape on tonight's rows


def is_remembered(ingested: Ingested, settings: Training) -> bool:
    """Whether the shape takes anything from the data."""
    schema = ingested.schema
    return settings.searches_shape or bool(schema.shape.bases) or schema.half_life == "auto"


def propose(
    ingested: Ingested,
    settings: Training,
    similar: str | None,
    champion: Champion | None,
    notes: ShapeNotes | None,
) -> Choice:
    """A choice that has a rival must go through `contest`."""
    schema, asked = ingested.schema, specification(ingested.schema, settings)
    if not is_remembered(ingested, settings):
        return Choice(prepare(ingested, settings.objective, similar), asked, asked)

    def prepared(frozen: Frozen) -> Prepared:
        shape = frozen.on(schema)
        assert shape is not None
        return prepare(ingested, settings.objective, similar, shape)

    old = _refreshable(champion, ingested, settings)
    reason = outgrown(notes.search, ingested) if notes else None
    if notes and not reason:
        if champion and old:
            is_news = old.fingerprint() != notes.in_use.fingerprint()
            changed = ShapeNotes(notes.search, old) if is_news else None
            return Choice(prepared(old), asked, champion.specification, changed)
        if not (reason := unusable(notes.in_use, ingested)):
            return Choice(prepared(notes.in_use), asked, asked)

    search = Search.of(shape_of(ingested, similar, auto=settings.searches_shape), ingested)
    rival = (champion, prepared(old)) if champion and old else None
    remark = f"The shape was searched again, as {reason}." if reason else ""
    if rival and not remark:
        remark = "A shape was searched for."
    notes = ShapeNotes(search, search.found)
    return Choice(prepared(search.found), asked, asked, notes, remark, rival)


def contest(choice: Choice, ingested: Ingested) -> Choice:
    """The new shape if it surely beats the champion and does not lose to the old one refreshed."""
    assert choice.rival is not None and choice.notes is not None
    champion, old = choice.rival
    name = f"version {champion.version}"
    with single_threaded_blas():
        challenger, refreshed = evaluate([_exact(choice.prepared)], ingested), _exact(old)
    to_champion, to_refreshed = (
        compare(challenger, each) for each in (champion.scored, refreshed.model)
    )
    if not to_champion or not to_refreshed:
        verdict = f"Too few held-out rows are known to be new to {name} to show a win"
    elif to_champion.high >= 0:
        verdict = f"The new shape shows no real win over {name} ({to_champion.margin})"
    elif to_refreshed.change > 0:
        verdict = f"The new shape loses to the old one on the same rows ({to_refreshed.margin})"
    else:
        verdict = (
            f"The new shape beats {name}, and does not lose to the old shape on the same rows "
            f"({to_refreshed.margin})"
        )
        return replace(choice, remark=f"{choice.remark} {verdict}.", rival=None)
    notes = ShapeNotes(choice.notes.search, Frozen.of(old.schema.shape, old.schema))
    remark = f"{choice.remark} {verdict}, so the old shape stays."
    return Choice(old, choice.asked, champion.specification, notes, remark)


def _refreshable(
    champion: Champion | None, ingested: Ingested, settings: Training
) -> Frozen | None:
    """The champion's shape, if tonight's run may refresh it. So it may a linear one under auto."""
    kinds = (specification(ingested.schema, settings, as_written=each) for each in (False, True))
    if champion is None or champion.is_held or champion.specification not in kinds:
        return None
    frozen = Frozen.of(champion.model.design.shape, champion.model.design)
    return None if unusable(frozen, ingested) else frozen


def _exact(prepared: Prepared) -> Fit:
    return run_solver(prepared.objective.exact_solver, prepared, Tuning())
