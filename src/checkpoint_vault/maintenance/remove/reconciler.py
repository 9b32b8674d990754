"""The one place that removes records. `gc`, `expire`, `prune` and `erase` only say which are due."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from ...errors import IntegrityError
from ...vault import Records, key_number
from ..access import Progress, pages
from ..records import Problem, RecordInfo, describe, label_of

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
        findings: Documents that had to be kept, and why.
        unknown: How many records were kept as nothing tells whether their documents exist.
        earlier_identity: How many records were written for the folder before it was restored or copied.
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

    @property
    def ok(self) -> bool:
        return not self.damaged and not self.findings and not (self.dry_run and (self.removable or self.documents))


class Reconciler:
    """Removes the records that are due, and gathers the report. The caller removes their documents first."""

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

    def walk(self, is_due: IsDue, progress: Progress | None, read: Read = label_of) -> None:
        for page in pages(self._records.backend, progress):
            self.remove(page, is_due, read)

    def remove(self, page: Iterable[tuple[str, bytes]], is_due: IsDue, read: Read = label_of) -> None:
        due: list[str] = []
        for record_id, record in page:
            self._count += 1
            if (label := read(record_id, record)) is None:
                self._unlabelled += 1
            elif not is_due(record_id, label):
                continue
            elif self.is_trusted(record_id, record):
                due.append(record_id)
                if len(self._listed) < _LISTED:
                    self._listed.append(describe(record_id, record))
            else:
                self._damaged.append(describe(record_id, record))
        if not self.dry_run:
            self._records.backend.delete(due)
        self._removable += len(due)

    def is_trusted(self, record_id: str, record: bytes) -> bool:
        """A label counts if it is authentic, or if the record's data key is destroyed and nothing can be lost."""
        try:
            self._records.decrypt(record_id, record)
        except IntegrityError:
            number, header = key_number(record_id, record), self._records.keys.header
            return number < header.primary and number not in header.data_keys
        return True

    def finish(self, *, always_compact: bool = False) -> CleanupReport:
        """Clear the removed bytes from the medium. `always_compact` also clears what a killed run has left there."""
        if not self.dry_run and (self._removable or always_compact):
            self._records.backend.compact()
        unlabelled = f"Records whose labels cannot be read: {self._unlabelled:,}. They are kept. Run `verify`."
        return CleanupReport(
            self.dry_run,
            self._count,
            self._removable,
            self._listed,
            self._damaged,
            [unlabelled, *self.notes] if self._unlabelled else self.notes,
            self.documents,
            self.findings,
            self.unknown,
            self.earlier_identity,
        )
