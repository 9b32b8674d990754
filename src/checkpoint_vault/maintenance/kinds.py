"""The kinds of store, and what the commands need to know of each. A new kind is one more row in `KINDS`."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from ..errors import SetupError
from ..stores import CHECKPOINT_ROUTING


class Kind(NamedTuple):
    """What the commands need to know about one kind of store, such as checkpoints or histories."""

    expires: bool
    """Whether `expire` removes this kind by default. Its documents are written once, or replaced whole at each use."""
    file_name: str | None = None
    """A regular expression for a document's path in the framework's own folder, if `prune` can remove it by age."""
    session_of: Callable[[str], str] | None = None
    """A function that extracts the session id from a document's id, if this kind is part of a conversation."""
    routing: tuple[str, ...] = ()
    """The routing fields that are authenticated together with a document's encrypted state."""


KINDS = {
    "checkpoint": Kind(expires=True, file_name=r"[^/]*\.json", routing=CHECKPOINT_ROUTING),
    "session": Kind(expires=True, file_name=r"[^/]*\.(json|msgpack)", session_of=str, routing=("session_id",)),
    "history": Kind(expires=False, file_name=r"[^/]*\.(jsonl|msgpack)", session_of=str),
    "file": Kind(expires=False),
    "todos": Kind(expires=False, file_name=r".+/[^/]+\.[^/]+\.json", session_of=lambda id_: id_.rpartition("/")[0]),
    "approval": Kind(expires=True),
    "json": Kind(expires=False),
    "snapshot": Kind(expires=False, session_of=lambda id_: id_),
}
EXPIRING = [name for name, kind in KINDS.items() if kind.expires]
PRUNABLE = [name for name, kind in KINDS.items() if kind.file_name or kind.session_of]
CONVERSATION = [name for name, kind in KINDS.items() if kind.session_of]


def require_kinds(given: str | Iterable[str], allowed: Iterable[str]) -> set[str]:
    """Return the given kinds as a set. Raises `SetupError` if there are none, or if any is not in `allowed`."""
    kinds = {given} if isinstance(given, str) else set(given)
    if not kinds or not kinds.issubset(allowed):
        raise SetupError(f"A `kind` must be one of: {', '.join(allowed)}.")
    return kinds


def session_id_of(kind: str, id_: str) -> str | None:
    """Return the id of the session that a document belongs to, or `None` if its kind is not part of a conversation."""
    session_of = KINDS[kind].session_of if kind in KINDS else None
    return session_of(id_) if session_of else None
