"""Decides which documents `prune` removes. Checkpoints go by run, and the other kinds by conversation.

A run is a checkpoint that no other follows, and the earlier ones reached from it through `previous_checkpoint_id`.
A conversation is removed only as a whole, so that no part of one that is still in use is lost.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta

from ...errors import SetupError
from ..access import ago
from ..kinds import PRUNABLE, require_kinds
from ..records import Problem
from ..stored import Seen, Source


@dataclass(frozen=True, slots=True, eq=False)
class Item:
    """The facts about one document that `prune` decides by.

    Attributes:
        scope: Its scope, or `None` if nothing says whose it is.
        saved: The Unix time of its last save, or `None` if that is not known.
        related: For a checkpoint, the id of the one before it. For a session, its own session id.
        doubt: A finding that stops `prune` from removing it, the end of its run, or its conversation.
        is_unlinked: Whether it is a checkpoint that is too damaged to tell which one came before it.
    """

    source: Source
    seen: Seen
    kind: str
    id: str
    scope: str | None
    saved: float | None
    related: str | None
    doubt: Problem | None
    is_unlinked: bool = False


class Retention:
    """The arguments of `prune` that decide what it removes. `before` is the Unix time `age` ago.

    Raises `SetupError` if an argument is invalid, or does not fit the kinds: `keep` applies only to checkpoints, and
    every other kind needs an age.
    """

    def __init__(self, keep: int | None, age: timedelta | None, include_paused: bool, kinds: Iterable[str]) -> None:
        chosen = require_kinds(kinds, PRUNABLE)
        if keep is None and age is None:
            raise SetupError("Say what to prune: give --keep, --older-than or both (`keep`, `older_than` in Python).")
        if keep is not None and (type(keep) is not int or keep < 1):
            raise SetupError("`keep` must be a whole number of at least 1. To remove whole runs, give an age.")
        if age is None and chosen != {"checkpoint"}:
            raise SetupError("Conversations are pruned by their last activity. Give --older-than (`older_than`).")
        if keep is not None and "checkpoint" not in chosen:
            raise SetupError("--keep (`keep`) counts checkpoints. Add --kind checkpoint, or leave it out.")
        self.kinds, self.keep, self.age, self.include_paused = chosen, keep, age, include_paused
        self.before = None if age is None else ago(age, "older_than")


def due_checkpoints(items: Mapping[str, Item], retention: Retention, waits: Callable[[Item], bool]) -> list[Item]:
    """Return the checkpoints to remove from one store, with each run's earliest first. `items` has them by id.

    In that order, a run that is only partly removed still has its latest checkpoint. Runs that were resumed from the
    same checkpoint share their earlier checkpoints, which stay as long as any of those runs keeps them.
    """
    followed = {item.related for item in items.values()}
    unlinked = {item.scope for item in items.values() if item.is_unlinked}
    reached: dict[str, None] = {}
    kept: set[str] = set()
    for last in sorted(items.keys() - followed):
        chain = _chain(last, items)
        run = [id_ for id_ in chain if items[id_].doubt is None]
        reached |= dict.fromkeys(reversed(run))
        if (saved := items[last].saved) is None or items[last].doubt:
            kept.update(run)  # the run's age is unknown, and so is whether it is waiting for a reply
        elif (
            retention.before is None
            or saved >= retention.before
            or run != chain  # a checkpoint that has to stay must not become the run's latest
            or _may_share_scope(items[last].scope, unlinked)  # a damaged checkpoint may be the run's next one
            or (not retention.include_paused and waits(items[last]))
        ):
            kept.update(run[: retention.keep])
    return [items[id_] for id_ in reached if id_ not in kept]


def _may_share_scope(scope: str | None, others: set[str | None]) -> bool:
    """Return True if `scope` may be one of `others`. `None` is an unknown scope, which may be any."""
    return bool(others) if scope is None else scope in others or None in others


def _chain(last: str, items: Mapping[str, Item]) -> list[str]:
    """Return the ids of the run that ends with the checkpoint `last`, latest first."""
    chain: dict[str, None] = {}
    current: str | None = last
    while current is not None and current in items and current not in chain:
        chain[current] = None
        current = items[current].related
    return list(chain)


def conversations(items: Sequence[Item]) -> Iterator[list[Item]]:
    """Yield the documents of each conversation: those that share a scope and a session id.

    A session may be stored under an id that differs from its own `session_id`. The documents of both ids then form one
    conversation. If a document's scope is unknown, the documents of all scopes with its session id form one.
    """
    unowned = {id_ for item in items if item.scope is None for id_ in _session_ids(item)}

    def keys_of(item: Item) -> list[tuple[str, str | None]]:
        return [(id_, None if id_ in unowned else item.scope) for id_ in _session_ids(item)]

    ungrouped: defaultdict[tuple[str, str | None], list[Item]] = defaultdict(list)
    for item in items:
        for key in keys_of(item):
            ungrouped[key].append(item)
    for first in (item for item in items if all(key in ungrouped for key in keys_of(item))):
        group = [first]
        for item in group:  # which grows meanwhile
            group += (other for key in keys_of(item) for other in ungrouped.pop(key, ()))
        yield list(dict.fromkeys(group))


def _session_ids(item: Item) -> set[str]:
    own = item.id.rpartition("/")[0] if item.kind == "todos" else item.id
    return set(filter(None, (own, item.related)))
