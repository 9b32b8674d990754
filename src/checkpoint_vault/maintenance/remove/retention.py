"""The retention rule of `prune`, and the `Item` by which it is applied to each document."""

from collections.abc import Iterable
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
