"""Turns what MLflow and the libraries under it raise into one line for the user."""

import contextlib
import sqlite3
from collections.abc import Callable, Iterator
from typing import TypeVar

from mlflow.exceptions import MlflowException
from sqlalchemy.exc import SQLAlchemyError

from linreg.base.errors import ServiceError, redact

T = TypeVar("T")

STORE_ERRORS = (MlflowException, SQLAlchemyError, sqlite3.Error, OSError)
DAMAGED = "restore it from a backup, or move its folder aside to start anew"


class CancelledError(ServiceError):
    """Someone cancelled the run in Prefect."""


def unless_missing(get: Callable[..., T], *arguments: str) -> T | None:
    """Only the store's own word counts: a proxy's 404 or an outage is not an absence."""
    try:
        return get(*arguments)
    except MlflowException as error:
        if error.error_code == "RESOURCE_DOES_NOT_EXIST":
            return None
        raise


@contextlib.contextmanager
def failing_clearly(
    where: str, errors: tuple[type[Exception], ...] = STORE_ERRORS
) -> Iterator[None]:
    try:
        yield
    except errors as error:
        raise ServiceError(redact(f"MLflow at {where} failed: {cause_of(error)}")) from None


def cause_of(error: BaseException) -> str:
    if isinstance(error, ModuleNotFoundError):
        return f"it needs the Python package {error.name}, which is not installed"
    inner: BaseException | None = error
    while inner and not isinstance(inner, sqlite3.Error):
        inner = inner.__cause__
    if inner:  # SQLite's own words, without the statement
        return f"{inner}; {DAMAGED}" if type(inner) is sqlite3.DatabaseError else str(inner)
    cause = redact(str(error)).strip().partition("\n")[0] or type(error).__name__
    return "it cannot be reached" if "Max retries exceeded" in cause else cause[:300]
