"""Removes the records that a command has found due, and gathers its report. Wrappers remove their own by themselves."""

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
"""Given a record's id and its label, or the part of that which `read` returns."""
Read = Callable[[str, bytes], object]


@dataclass(frozen=True)
class CleanupReport:
    """Of `records`, `removable` were removed, or with `dry_run` would be. `listed` names the first 1,000 of those.

    Attributes:
        damaged: Records that were due but fail authentication, so that their labels were not trusted.
        documents: The paths or ids of the documents that go with the records.
        findings: What the command had to keep or could not reach, and why.
        unknown: How many records were kept as nothing tells whether their documents exist.
        earlier_identity: How many records were written for a folder before it was restored or copied.
        tombstones: How many of the scope's records `erase` left as labels without a secret, for a later run.
        left: How many records `expire` left although they are old enough, by kind.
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
    """The caller removes the documents first, and adds to the report's fields."""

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
        """Put in the report what the survey counted, and the stores that it passed over."""
        self._count, self._unlabelled = survey.count, survey.unlabelled
        self.findings += survey.passed_over()
        self.notes += dict.fromkeys(note for source in survey.sources for note in source.notes())
        for folder, count in survey.earlier_identities().items():
            self.earlier_identity += count
            self.notes.append(earlier_identity_note(folder, count))

    def walk(self, is_due: IsDue, progress: Progress | None, read: Read = label_of) -> None:
        """Go through the whole vault, and remove the records that are due."""
        for page in pages(self._records.backend, progress):
            labels = [(record_id, record, read(record_id, record)) for record_id, record in page]
            self._count += len(page)
            self._unlabelled += sum(label is None for _, _, label in labels)
            due = [(id_, record) for id_, record, label in labels if label is not None and is_due(id_, label)]
            self._delete(self._trusted(due))

    def remove(self, labels: Mapping[str, Label]) -> None:
        """Remove these records, unless their labels have changed. One that a wrapper has just removed counts too."""
        gone = dict(labels)
        for page in batches(self._records.backend, labels):
            self._delete(self._trusted((id_, record) for id_, record in page if label_of(id_, record) == gone.pop(id_)))
        for record_id in sorted(gone):
            self._note(RecordInfo(record_id, str(gone[record_id].owner)))

    def leave_tombstones(self, record_ids: Collection[str]) -> None:
        """Destroy these records' secrets, and keep their labels."""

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
        """Return True if the label is authentic, or if the record's data key is destroyed and nothing can be lost."""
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
        """Return the ids of the records whose labels can be trusted, and report them all."""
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
