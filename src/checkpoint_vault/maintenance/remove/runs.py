"""What a retention rule removes. A run is a last checkpoint and its chain of `previous_checkpoint_id`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from ...errors import FormatVersionError, IntegrityError, RecordMissingError, SetupError, StorageError
from ...vault import Records
from ..access import ago
from ..records import stored_label
from ..stored.documents import StoredDocument
from ..stored.limits import Budget
from ..stored.nodes import Table
from ..stored.pickles import read_pickle

UNREADABLE = (FormatVersionError, IntegrityError, RecordMissingError, StorageError)
"""What a checkpoint that cannot be read raises, as opposed to a vault that cannot be reached."""

_PENDING = "pending_request_info_events"


class Step(NamedTuple):
    """One checkpoint. `saved` is `None` where it cannot be read."""

    previous: str | None
    saved: float | None = None


@dataclass(frozen=True)
class Retention:
    keep: int | None
    before: float | None
    include_paused: bool

    @classmethod
    def of(cls, keep: int | None, older_than: timedelta | None, include_paused: bool) -> "Retention":
        if keep is None and older_than is None:
            raise SetupError("Say what to prune: give --keep, --older-than or both (`keep`, `older_than` in Python).")
        if keep is not None and (type(keep) is not int or keep < 1):
            raise SetupError("`keep` must be a whole number of at least 1. To remove whole runs, give an age.")
        return cls(keep, None if older_than is None else ago(older_than, "older_than"), include_paused)

    def choose(self, steps: Mapping[str, Step], waits: Callable[[str], bool]) -> list[str]:
        """Return the ids to remove, each before those that follow it, so that a run that is half removed keeps its end.

        Runs that were resumed from one checkpoint share their beginning, which stays while one of them keeps it.
        """
        followed = {step.previous for step in steps.values()}
        reached: dict[str, None] = {}
        kept: set[str] = set()
        for last in sorted(steps.keys() - followed):
            run = [id_ for id_ in _chain(last, steps) if steps[id_].saved is not None]
            reached |= dict.fromkeys(reversed(run))
            if (saved := steps[last].saved) is None:
                kept.update(run)  # nothing tells how old the run is, or whether it waits
            elif self.before is None or saved >= self.before or (not self.include_paused and waits(last)):
                kept.update(run[: self.keep])
        return [id_ for id_ in reached if id_ not in kept]


def step_of(document: StoredDocument, checkpoint_id: str, records: Records) -> Step:
    """Raise a `VaultError` for a checkpoint that would not load from this vault."""
    content = document.content
    try:
        moment = datetime.fromisoformat(content["timestamp"])
        saved = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    except (LookupError, TypeError, ValueError):
        raise IntegrityError("Its timestamp cannot be read.") from None
    previous = content.get("previous_checkpoint_id")
    if content.get("checkpoint_id") != checkpoint_id or not isinstance(previous, str | None):
        raise IntegrityError("It carries another id than it is stored under, or its previous id cannot be read.")
    if any(document.open(holder, records) is None for holder in document.holders):
        raise RecordMissingError("The vault does not have its record. Check that this is the right vault.")
    for record_id in document.records:
        label = stored_label(records.backend, record_id)
        if label and (label.owner.workflow, label.owner.id) != (content["workflow_name"], checkpoint_id):
            raise IntegrityError("It names the record of another checkpoint.")
    return Step(previous, saved)


def waits_for_reply(document: StoredDocument, records: Records) -> bool:
    """Whether the checkpoint has a pending request. Raises a `VaultError` if that cannot be told."""
    for holder in document.holders:
        if (opened := document.open(holder, records)) is None:
            raise RecordMissingError("The vault no longer has its record.")
        if (payload := opened[1]) is not None:
            body = read_pickle(payload.rstrip(b" "), Budget())[0]
            pending = body.get(_PENDING) if isinstance(body, Table) else None
            return not isinstance(pending, Table) or bool(pending.pairs)
    return bool(document.content.get(_PENDING))


def _chain(last: str, steps: Mapping[str, Step]) -> list[str]:
    chain: dict[str, None] = {}
    current: str | None = last
    while current is not None and current in steps and current not in chain:
        chain[current] = None
        current = steps[current].previous
    return list(chain)
