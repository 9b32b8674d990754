"""The rule that `prune` is given, and what its two planners return."""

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
    """A document with its records. One that is not due stays, and must only be unchanged for the others to go."""

    source: Source
    stored: Stored
    labels: dict[str, Label]
    is_due: bool = True


@dataclass(frozen=True)
class Retention:
    kinds: set[str]
    keep: int | None
    age: timedelta | None
    before: float | None
    include_paused: bool

    @classmethod
    def of(cls, keep: int | None, age: timedelta | None, include_paused: bool, kinds: Iterable[str]) -> "Retention":
        """Raises `SetupError` for a rule that says nothing about one of the kinds."""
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
