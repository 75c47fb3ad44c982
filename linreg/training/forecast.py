"""The rows that a run scores with the champion, and the file that it writes."""

import fnmatch
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from linreg.base.errors import InputError
from linreg.base.files import with_home
from linreg.base.settings import Reading
from linreg.model import scoring, writing
from linreg.model.fitted import Model
from linreg.sources.discovery import discover
from linreg.sources.partition import is_stored_in
from linreg.training.settings import Training


def refuse_output_among(inputs: Sequence[str], output: str) -> None:
    """Also where it is not there yet: the next run would read it as data."""
    file = Path(output).resolve()
    for location in inputs:
        pattern = with_home(location.removeprefix("file://")).resolve()
        places = (file, *file.parents)
        if any(each == pattern or _matches(each.parts, pattern.parts) for each in places):
            raise InputError(
                f"{output} is, or would become, one of the inputs in {location}; "
                "choose another `predict_output`"
            )


def _matches(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    if not pattern or not parts:
        return not pattern and not parts
    if pattern[0] == "**":
        return _matches(parts, pattern[1:]) or _matches(parts[1:], pattern)
    return fnmatch.fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])


def forecast(model: Model, settings: Training, trained_on: Sequence[str]) -> dict[str, Any]:
    """Writes the file whole or not at all. `trained_on` are the labels of the training files."""
    afterwards = settings.afterwards
    assert afterwards.predict_output is not None
    rows = Reading(table=afterwards.predict_table, query=afterwards.predict_query)
    sources, output = discover(afterwards.predict, rows), Path(afterwards.predict_output)
    if is_stored_in(output, [*trained_on, *(source.label for source in sources)]):  # by a link
        raise InputError(f"{output} is one of the inputs; choose another `predict_output`")
    counts = {"rows": 0, "flagged": 0}
    tables = scoring.score_sources(model, sources, settings.reading, None)
    writing.write(scoring.counting(tables, counts), output)
    return counts | {"output": str(output)}
