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


@dataclass(frozen=True, slots=True)
class Item:
    """The facts about one document that `prune` decides by.

    Attributes:
        scope: Its scope, or `None` if nothing says whose it is.
        saved: The Unix time of its last save, or `None` if that is not known.
        related: For a checkpoint, the id of the one before it. For a session, its own session id.
        doubt: A reason to keep it, and its run or its conversation.
    """

    source: Source
    seen: Seen
    kind: str
    id: str
    scope: str | None
    saved: float | None
    related: str | None
    doubt: Problem | None


@dataclass(frozen=True)
class Retention:
    """The rule that decides what `prune` removes.

    Attributes:
        kinds: The kinds of document to prune.
        keep: How many of each run's latest checkpoints to keep, or `None` for no limit.
        age: The `older_than` argument, if it was given.
        before: The cut-off that `age` gives, as a Unix time.
        include_paused: Whether to remove old runs that are waiting for a reply too.
    """

    kinds: set[str]
    keep: int | None
    age: timedelta | None
    before: float | None
    include_paused: bool

    @classmethod
    def of(cls, keep: int | None, age: timedelta | None, include_paused: bool, kinds: Iterable[str]) -> "Retention":
        """Check the arguments of `prune`, and build the rule from them.

        Raises `SetupError` if an argument is invalid, or does not fit the kinds: `keep` applies only to checkpoints,
        and every other kind needs an age.
        """
        chosen = require_kinds(kinds, PRUNABLE)
        if keep is None and age is None:
            raise SetupError("Say what to prune: give --keep, --older-than or both (`keep`, `older_than` in Python).")
        if keep is not None and (type(keep) is not int or keep < 1):
            raise SetupError("`keep` must be a whole number of at least 1. To remove whole runs, give an age.")
        if age is None and chosen != {"checkpoint"}:
            raise SetupError("Conversations are pruned by their last activity. Give --older-than (`older_than`).")
        if keep is not None and "checkpoint" not in chosen:
            raise SetupError("--keep (`keep`) counts checkpoints. Add --kind checkpoint, or leave it out.")
        return cls(chosen, keep, age, None if age is None else ago(age, "older_than"), include_paused)


def due_checkpoints(items: Mapping[str, Item], retention: Retention, waits: Callable[[Item], bool]) -> list[Item]:
    """Return the checkpoints to remove from one store, with each run's earliest first. `items` has them by id.

    In that order, a run that is only partly removed still has its latest checkpoint. Runs that were resumed from the
    same checkpoint share their earlier checkpoints, which stay as long as any of those runs keeps them.
    """
    followed = {item.related for item in items.values()}
    reached: dict[str, None] = {}
    kept: set[str] = set()
    for last in sorted(items.keys() - followed):
        run = [id_ for id_ in _chain(last, items) if items[id_].doubt is None]
        reached |= dict.fromkeys(reversed(run))
        if (saved := items[last].saved) is None or items[last].doubt:
            kept.update(run)  # the run's age is unknown, and so is whether it is waiting for a reply
        elif (
            retention.before is None
            or saved >= retention.before
            or (not retention.include_paused and waits(items[last]))
        ):
            kept.update(run[: retention.keep])
    return [items[id_] for id_ in reached if id_ not in kept]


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

    A session joins the conversation of the id that it is stored under with that of its own `session_id`. A document of
    unknown scope joins those of every scope.
    """
    by_session: defaultdict[str, defaultdict[str | None, list[int]]] = defaultdict(lambda: defaultdict(list))
    for number, item in enumerate(items):
        for session_id in _session_ids(item):
            by_session[session_id][item.scope].append(number)
    grouped: set[int] = set()
    for first in range(len(items)):
        group = [] if first in grouped else [first]
        grouped.update(group)
        for item in map(items.__getitem__, group):  # which grows meanwhile
            for scopes in map(by_session.__getitem__, _session_ids(item)):
                for scope in list(scopes) if item.scope is None else (item.scope, None):
                    joining = [number for number in scopes.pop(scope, ()) if number not in grouped]
                    grouped.update(joining)
                    group += joining
        if group:
            yield [items[number] for number in group]


def _session_ids(item: Item) -> set[str]:
    own = item.id.rpartition("/")[0] if item.kind == "todos" else item.id
    return set(filter(None, (own, item.related)))
