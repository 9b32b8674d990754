"""Calls into the wrapped storage or store."""

import contextlib
from collections.abc import Iterator

from agent_framework.exceptions import WorkflowCheckpointException

from ..errors import SetupError, StorageError


@contextlib.contextmanager
def storage_errors(doing: str) -> Iterator[None]:
    """Let the framework's own error through and wrap any other. The storage has seen no secret, so the cause stays."""
    try:
        yield
    except WorkflowCheckpointException:
        raise
    except Exception as error:
        detail = f": {error.strerror}" if isinstance(error, OSError) and error.strerror else ""
        raise StorageError(
            f"The wrapped storage failed to {doing} ({type(error).__name__}{detail}). See this error's cause, fix the "
            "storage, and retry."
        ) from error


def require_methods(wrapped: object, kind: str, *methods: str) -> None:
    if missing := [name for name in methods if not callable(getattr(wrapped, name, None))]:
        raise SetupError(
            f"The first argument must be a {kind}, and a {type(wrapped).__name__} has no {missing[0]}(). "
            "Pass the storage object first and the vault second."
        )


def inherits(wrapped: object, base: type, *methods: str) -> bool:
    """Whether these methods are the framework's own, so that what they do is known."""
    return all(getattr(getattr(wrapped, name, None), "__func__", None) is getattr(base, name) for name in methods)
