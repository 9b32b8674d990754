"""The kinds of document, and what the commands need to know of each."""

from collections.abc import Iterable

from ..errors import SetupError
from .access import one_or_many

KINDS = ("checkpoint", "session", "history", "file", "todos", "approval", "json", "snapshot")
CONVERSATION = ("session", "history", "todos", "snapshot")
"""The kinds that are part of a conversation."""
PRUNABLE = ("checkpoint", *CONVERSATION)
EXPIRING = tuple(kind for kind in KINDS if kind != "history")
"""A history keeps its oldest messages for as long as it is in use, so their age says nothing."""


def require_kinds(given: str | Iterable[str], allowed: Iterable[str]) -> set[str]:
    """Return the given kinds as a set. Raises `SetupError` if there are none, or if any is not in `allowed`."""
    kinds = set(one_or_many(given))
    if not kinds or not kinds.issubset(allowed):
        raise SetupError(f"A `kind` must be one of: {', '.join(allowed)}.")
    return kinds
