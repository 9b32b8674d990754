"""Removes the records that a cleanup command has selected, and builds the command's report.

A wrapper that deletes a document removes its record by itself, without this module.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ...errors import IntegrityError
from ...redaction import RecordContents, encode_contents
from ...vault import Label, Records, as_tombstone, is_tombstone, key_number, rewrite
from ..access import Progress, batches, pages
from ..records import Problem, RecordInfo, describe, label_of
from ..stored.survey import Survey, earlier_identity_note

_LISTED = 1000

IsDue = Callable[[str, Any], bool]
"""Decides whether to remove a record. It gets the record's id, and what `read` returned: by default, the label."""
Read = Callable[[str, bytes], object]


@dataclass(frozen=True)
class CleanupReport:
    """The result of `gc`, `prune`, `erase` or `expire`: what was removed, and what had to stay.

    Attributes:
        records: How many records the vault had.
        removable: How many records were removed, or with `dry_run` would be.
        listed: The first 1,000 of the removable records.
        damaged: Records that were selected for removal but kept, because they fail authentication and so their labels
            cannot be trusted.
        documents: The paths or ids of the documents that were removed, or with `dry_run` would be.
        findings: What the command had to keep or could not reach, and why.
        unknown: How many records were kept because it is not known whether their documents exist.
        earlier_identity: How many records were written for a folder before it was restored or copied.
        tombstones: How many of the scope's records `erase` left as labels without a secret, for a later run.
        left: How many records `expire` kept although they are old enough, by kind.
    """

    dry_run: bool
    records: int
    removable: int
    listed: list[RecordInfo]
    damaged: list[RecordInfo]
    notes: list[str]
    documents: list[str] = field(default_factory=list)
    findings: list[Problem] = field(default_factory=list)
    unknown: int = 0
    earlier_identity: int = 0
    tombstones: int = 0
    left: dict[str, int] = field(default_factory=dict)

    @property
    def ok(self) -> bool:
        return not self.damaged and not self.findings and not (self.dry_run and (self.removable or self.documents))


class Reconciler:
    """Removes records from the vault for a cleanup command, and collects the command's `CleanupReport`.

    It authenticates each record before removing it, and changes nothing in a dry run. It never removes documents: the
    command does that first, and adds to `documents`, `findings` and `notes` itself.
    """

    def __init__(self, records: Records, *, dry_run: bool) -> None:
        self.dry_run = dry_run
        self.notes: list[str] = []
        self.documents: list[str] = []
        self.findings: list[Problem] = []
        self.unknown = self.earlier_identity = 0
        self._records = records
        self._count = self._removable = self._unlabelled = 0
        self._listed: list[RecordInfo] = []
        self._damaged: list[RecordInfo] = []

    def take_over(self, survey: Survey) -> None:
        """Add the survey's counts and notes to the report, with a finding for each store that was skipped."""
        self._count, self._unlabelled = survey.count, survey.unlabelled
        self.findings += survey.passed_over()
        self.notes += dict.fromkeys(note for source in survey.sources for note in source.notes())
        for folder, count in survey.earlier_identities().items():
            self.earlier_identity += count
            self.notes.append(earlier_identity_note(folder, count))

    def walk(self, is_due: IsDue, progress: Progress | None, read: Read = label_of) -> None:
        """Go through the whole vault, and remove the records for which `is_due` returns True."""
        for page in pages(self._records.backend, progress):
            labels = [(record_id, record, read(record_id, record)) for record_id, record in page]
            self._count += len(page)
            self._unlabelled += sum(label is None for _, _, label in labels)
            due = [(id_, record) for id_, record, label in labels if label is not None and is_due(id_, label)]
            self._delete(self._trusted(due))

    def remove(self, labels: Mapping[str, Label]) -> None:
        """Remove the records with these ids, except any whose label has changed since it was read.

        A record that is already gone is counted as removed, because a wrapper may just have deleted it with its
        document.
        """
        gone = dict(labels)
        for page in batches(self._records.backend, labels):
            self._delete(self._trusted((id_, record) for id_, record in page if label_of(id_, record) == gone.pop(id_)))
        for record_id in sorted(gone):
            self._note(RecordInfo(record_id, str(gone[record_id].owner)))

    def leave_tombstones(self, record_ids: Collection[str]) -> None:
        """Replace these records with tombstones, which keep the label and hold no secrets."""

        def emptied(label: Label, plaintext: bytes) -> tuple[Label, bytes] | None:
            return None if is_tombstone(label) else (as_tombstone(label), encode_contents(RecordContents([])))

        for page in batches(self._records.backend, record_ids):
            stored, keys = dict(page), self._records.refresh()
            trusted = self._trusted(page)
            sound = [(id_, stored[id_]) for id_ in trusted if keys.holds_key_of(stored[id_])]
            # A record whose data key was destroyed cannot be written again, and never had a document.
            self._delete([id_ for id_ in trusted if not keys.holds_key_of(stored[id_])])
            if not self.dry_run:
                rewrite(self._records, sound, emptied)

    def is_trusted(self, record_id: str, record: bytes) -> bool:
        """Return True if it is safe to remove the record on the basis of its label.

        That is so if the record passes authentication, or if its data key was destroyed and so nothing can be lost.
        """
        try:
            self._records.decrypt(record_id, record)
        except IntegrityError:
            number, header = key_number(record_id, record), self._records.keys.header
            return number < header.primary and number not in header.data_keys
        return True

    def finish(self) -> CleanupReport:
        unlabelled = f"Records whose labels cannot be read: {self._unlabelled:,}. They are kept. Run `verify`."
        return CleanupReport(
            self.dry_run,
            self._count,
            self._removable,
            self._listed,
            self._damaged,
            [unlabelled, *self.notes] if self._unlabelled else self.notes,
            self.documents,
            list(dict.fromkeys(self.findings)),
            self.unknown,
            self.earlier_identity,
        )

    def _trusted(self, due: Iterable[tuple[str, bytes]]) -> list[str]:
        """Return the ids of the records that are safe to remove. Report those as removable, and the rest as damaged."""
        ids = []
        for record_id, record in due:
            if self.is_trusted(record_id, record):
                ids.append(record_id)
                self._note(describe(record_id, record) if len(self._listed) < _LISTED else None)
            else:
                self._damaged.append(describe(record_id, record))
        return ids

    def _note(self, info: RecordInfo | None) -> None:
        self._removable += 1
        if info and len(self._listed) < _LISTED:
            self._listed.append(info)

    def _delete(self, record_ids: list[str]) -> None:
        if not self.dry_run:
            self._records.backend.delete(record_ids)
