"""The retention rule of `prune`, and the `Part` that `runs.py` and `conversations.py` return for each document."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple

from ...errors import SetupError
from ...vault import Label
from ..access import ago
from ..kinds import PRUNABLE, require_kinds
from ..stored.source import Source, Stored


class Part(NamedTuple):
    """A document that `prune` has considered, with its store and the labels of its records.

    If `is_due` is True, the document is to be removed. Otherwise it stays, but the rest of its conversation is removed
    only if this document has not changed.
    """

    source: Source
    stored: Stored
    labels: dict[str, Label]
    is_due: bool = True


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
