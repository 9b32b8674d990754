"""The kinds of document, and which kinds `prune` and `expire` can work on."""

from collections.abc import Iterable

from ..errors import SetupError
from .access import one_or_many

KINDS = ("checkpoint", "session", "history", "file", "todos", "approval", "json", "snapshot")
CONVERSATION = ("session", "history", "todos", "snapshot")
"""The kinds that are part of a conversation."""
PRUNABLE = ("checkpoint", *CONVERSATION)
EXPIRING = tuple(kind for kind in KINDS if kind != "history")
"""The kinds whose records `expire` may remove. Histories are left out: one in use still needs its oldest records."""


def require_kinds(given: str | Iterable[str], allowed: Iterable[str]) -> set[str]:
    """Return the given kinds as a set. Raises `SetupError` if there are none, or if any is not in `allowed`."""
    kinds = set(one_or_many(given))
    if not kinds or not kinds.issubset(allowed):
        raise SetupError(f"A `kind` must be one of: {', '.join(allowed)}.")
    return kinds
