"""Tells Temporal an outage from a bug."""

from collections.abc import Iterator
from contextlib import contextmanager

from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from rota.domain.errors import OutageError


@contextmanager
def outage_as_failure() -> Iterator[None]:
    """The workflow shows an outage in its history, so the log is spared a traceback per URL."""
    try:
        yield
    except OutageError as error:
        raise ApplicationError(
            str(error), type="Outage", category=ApplicationErrorCategory.BENIGN
        ) from None
