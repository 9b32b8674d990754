"""Turns the errors of a wrapped store into this package's."""

import contextlib
import sys
from collections.abc import Iterator

from .._text import shortened
from ..envelope import TOO_DEEP, chain_of, is_caused_by
from ..errors import StorageError, VaultError, WorkflowCheckpointException, drop_decoders_input

_LONGEST_MESSAGE = 4000


@contextlib.contextmanager
def storage_errors(doing: str) -> Iterator[None]:
    """Turn an error from the wrapped store into a `StorageError` that says what the store was `doing`.

    A `WorkflowCheckpointException` passes through as it is. The original error is kept as the cause, which is safe
    because the store was given no secret.
    """
    outer = sys.exception()
    try:
        yield
    except Exception as error:
        drop_decoders_input(error, until=outer)  # data saved before the store was wrapped may hold secrets
        _shorten(error, until=outer)
        if isinstance(error, VaultError | MemoryError):
            raise
        if is_caused_by(error, MemoryError, outer):
            raise MemoryError from error
        if is_caused_by(error, RecursionError, outer):  # not chained: the traceback has thousands of lines
            raise StorageError(f"The wrapped storage failed to {doing}: a value {TOO_DEEP}") from None
        if isinstance(error, WorkflowCheckpointException):
            raise
        detail = f": {error.strerror}" if isinstance(error, OSError) and error.strerror else ""
        raise StorageError(
            f"The wrapped storage failed to {doing} ({type(error).__name__}{detail}). See this error's cause, fix the "
            "storage, and retry."
        ) from error


@contextlib.contextmanager
def own_errors(*kinds: type[Exception]) -> Iterator[None]:
    """Unwrap a `StorageError` whose cause is one of `kinds`, and raise that original error instead.

    Some callers rely on the type of the wrapped store's own error to tell what happened.
    """
    try:
        yield
    except StorageError as error:
        if not isinstance(error.__cause__, kinds):
            raise
        raise error.__cause__ from error.__cause__.__cause__


def _shorten(error: Exception, *, until: BaseException | None) -> None:
    """Cut the middle out of very long texts in a store's error and its causes, which may quote an id of any length."""

    def cut(part: object) -> object:
        return shortened(part) if isinstance(part, str) and len(part) > _LONGEST_MESSAGE else part

    for each in chain_of(error, until):
        each.args = tuple(map(cut, each.args))
        if isinstance(each, OSError) and each.filename is not None:
            each.filename = cut(each.filename)
