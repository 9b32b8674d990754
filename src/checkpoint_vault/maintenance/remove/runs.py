"""Finds the checkpoints that a retention rule removes.

A run is a checkpoint that no other follows, and the earlier ones reached from it through `previous_checkpoint_id`.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple, TypeVar

from ...detect import Budget, Table, read_pickle
from ...errors import FormatVersionError, IntegrityError, RecordMissingError, StorageError
from ...vault import Records
from ..records import Problem, stored_label
from ..stored.documents import StoredDocument
from ..stored.source import Source, Stored
from ..stored.survey import Survey
from .reconciler import Reconciler
from .retention import Part, Retention

_T = TypeVar("_T")

_UNREADABLE = (FormatVersionError, IntegrityError, RecordMissingError, StorageError)
"""The errors that mean that one checkpoint cannot be read, as opposed to the whole vault being unreachable."""

_PENDING = "pending_request_info_events"


class _Link(NamedTuple):
    """One checkpoint of a run: the id of the previous checkpoint, and the time when this one was saved.

    `saved` is `None` if the checkpoint cannot be read, or belongs to another scope.
    """

    previous: str | None
    saved: float | None = None


def due_checkpoints(
    survey: Survey, retention: Retention, workflows: Collection[str], reconciler: Reconciler
) -> Iterator[Part]:
    """Yield the checkpoints to remove from each store, in the order in which to remove them."""
    if "checkpoint" not in retention.kinds:
        return
    seen: set[str] = set()
    for source in survey.sources:
        documents = [stored for stored in source.documents(["checkpoint"], workflows) if not stored.is_absent]
        seen.update(stored.workflow for stored in documents)
        yield from _due_in(source, documents, survey, retention, reconciler)
    for name in workflows:
        if name not in seen:
            reconciler.notes.append(f"The storage lists no checkpoint of the workflow {name!r}. Check the name.")
    if not seen and not workflows and survey.sources:
        reconciler.notes.append(
            f"No checkpoint was found directly in {survey.sources[0].name}. Check the path, or give --kind."
        )


def _due_in(
    source: Source, documents: list[Stored], survey: Survey, retention: Retention, reconciler: Reconciler
) -> Iterator[Part]:
    """Yield the checkpoints to remove from one store, and report any that are unreadable or of uncertain scope."""
    parts = {stored.id: Part(source, stored, survey.labels_of(stored.records)) for stored in documents}
    if source.root and source.places is not None and not source.is_shared:  # check other workflows' files too
        others = (survey.labels_of(stored.records).values() for stored in source.documents())
        source.is_shared = not all(source.covers(label) for labels in others for label in labels)

    def ask(stored: Stored, question: Callable[[StoredDocument], _T]) -> _T | None:
        """Read a checkpoint and return `question(document)`, or `None` if it is gone or cannot be read.

        A checkpoint that cannot be read gets a finding.
        """
        kind = "damaged-file"
        try:
            document = None if stored.problem else source.read(stored)
            if document and document.kind == "checkpoint":
                return question(document)
            why = source.look_again(stored).problem  # empty if a worker has just deleted the checkpoint
        except _UNREADABLE as error:
            why = "" if source.look_again(stored).is_absent else str(error)
            kind = "missing-record" if isinstance(error, RecordMissingError) else kind
        if why:
            reconciler.findings.append(Problem(kind, stored.shown, why))
        return None

    def waits(id_: str) -> bool:
        return ask(parts[id_].stored, lambda document: _waits_for_reply(document, survey.records)) is not False

    links = {}
    for id_, (_, stored, labels, _) in parts.items():
        is_ours = all(map(source.covers, labels.values()))
        source.is_shared |= not is_ours
        saved = ask(stored, partial(_saved_at, checkpoint_id=id_, records=survey.records)) if is_ours else None
        links[id_] = _Link(stored.previous, saved)
    for part in map(parts.__getitem__, _choose(links, retention, waits)):
        if part.labels or not source.is_shared:
            yield part
        else:
            detail = "It has no record to show its scope, and another scope uses this store too."
            reconciler.findings.append(Problem("no-record", part.stored.shown, detail))


def _choose(links: Mapping[str, _Link], retention: Retention, waits: Callable[[str], bool]) -> list[str]:
    """Return the ids of the checkpoints to remove, with each run's earliest first.

    In that order, a run that is only partly removed still has its latest checkpoint. Runs that were resumed from the
    same checkpoint share their earlier checkpoints, which stay as long as any of those runs keeps them.
    """
    followed = {link.previous for link in links.values()}
    reached: dict[str, None] = {}
    kept: set[str] = set()
    for last in sorted(links.keys() - followed):
        run = [id_ for id_ in _chain(last, links) if links[id_].saved is not None]
        reached |= dict.fromkeys(reversed(run))
        if (saved := links[last].saved) is None:
            kept.update(run)  # the run's age is unknown, and so is whether it is waiting for a reply
        elif retention.before is None or saved >= retention.before or (not retention.include_paused and waits(last)):
            kept.update(run[: retention.keep])
    return [id_ for id_ in reached if id_ not in kept]


def _saved_at(document: StoredDocument, checkpoint_id: str, records: Records) -> float:
    """Return the checkpoint's timestamp as a Unix time. Raises a `VaultError` if it would not load from this vault."""
    content = document.content
    try:
        moment = datetime.fromisoformat(content["timestamp"])
        saved = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    except (LookupError, TypeError, ValueError):
        raise IntegrityError("Its timestamp cannot be read.") from None
    previous = content.get("previous_checkpoint_id")
    if content.get("checkpoint_id") != checkpoint_id or not isinstance(previous, str | None):
        raise IntegrityError("Its id differs from the one that it is stored under, or its previous id cannot be read.")
    if any(document.open(holder, records) is None for holder in document.holders):
        raise RecordMissingError("The vault does not have its record. Check that this is the right vault.")
    for record_id in document.records:
        label = stored_label(records.backend, record_id)
        if label and (label.owner.workflow, label.owner.id) != (content["workflow_name"], checkpoint_id):
            raise IntegrityError("It refers to the record of another checkpoint.")
    return saved


def _waits_for_reply(document: StoredDocument, records: Records) -> bool:
    """Return True if the checkpoint has a pending request. Raises a `VaultError` if its state cannot be opened."""
    for holder in document.holders:
        if (opened := document.open(holder, records)) is None:
            raise RecordMissingError("The vault no longer has its record.")
        if (payload := opened[1]) is not None:
            body = read_pickle(payload.rstrip(b" "), Budget())[0]
            pending = body.get(_PENDING) if isinstance(body, Table) else None
            return not isinstance(pending, Table) or bool(pending.pairs)
    return bool(document.content.get(_PENDING))


def _chain(last: str, links: Mapping[str, _Link]) -> list[str]:
    """Return the ids of the run that ends with the checkpoint `last`, latest first."""
    chain: dict[str, None] = {}
    current: str | None = last
    while current is not None and current in links and current not in chain:
        chain[current] = None
        current = links[current].previous
    return list(chain)
