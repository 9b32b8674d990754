"""Marks records for removal and removes them, for `gc`, `expire` and `erase`, and builds those commands' report."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from ...vault import Label, Record, Records, Role, rewrite
from ..access import Page
from ..records import Problem, RecordInfo, decrypted, describe, label_of

_LISTED = 1000
SHORT_GRACE = 60
"""The grace, in seconds, below which a command waits for all workers to see its marks and then makes a second pass."""


@dataclass
class CleanupReport:
    """The result of `gc`, `prune`, `erase` or `expire`: what was removed, or with `dry_run` would be, and what stays.

    Attributes:
        records: How many records the vault had.
        removable: How many records were removed. For `erase`, how many were emptied.
        listed: The first 1,000 of those.
        damaged: Records that were kept because they fail authentication, so that their labels cannot be trusted.
        documents: The paths or ids of the documents that were removed.
        findings: What the command had to keep or could not reach, and why.
        marked: How many records were marked, for a later run to remove.
        unmarked: How many marked records turned out to be in use.
        tombstones: How many empty records `erase` left for a later run.
        left: How many records `gc` or `expire` did not consider, by their store's identity.
    """

    dry_run: bool
    records: int = 0
    removable: int = 0
    listed: list[RecordInfo] = field(default_factory=list)
    damaged: list[RecordInfo] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    documents: list[str] = field(default_factory=list)
    findings: list[Problem] = field(default_factory=list)
    marked: int = 0
    unmarked: int = 0
    tombstones: int = 0
    left: dict[str, int] = field(default_factory=dict)

    @property
    def has_changes(self) -> bool:
        return bool(self.removable or self.documents or self.marked or self.unmarked)

    @property
    def ok(self) -> bool:
        return not self.damaged and not self.findings and not (self.dry_run and self.has_changes)

    def count_removed(self, record_id: str, stored: bytes) -> None:
        self.removable += 1
        if len(self.listed) < _LISTED:
            self.listed.append(describe(record_id, stored))


class Marks:
    """Changes the marks of records and removes records, each by compare-and-swap. A dry run only counts them."""

    def __init__(self, records: Records, report: CleanupReport) -> None:
        self._records, self._report = records, report

    def authentic(self, page: Page) -> list[Record]:
        """Return the records that pass authentication, and add the others to the report."""
        damaged: list[RecordInfo] = []
        found = list(decrypted(self._records, page, damaged))
        if damaged:
            self._report.damaged = list(dict.fromkeys([*self._report.damaged, *damaged]))
        return found

    def labels(self, page: Page) -> dict[str, Label]:
        """Return the labels by record id, not yet authenticated. Report a record with no readable label as damaged."""
        labels = {id_: label for id_, stored in page if (label := label_of(id_, stored))}
        self.authentic([each for each in page if each[0] not in labels])
        return labels

    def sweep(self, page: Page, records: list[Record], marked_before: float, made_before: float) -> bool:
        """Remove the `records` that were marked by `marked_before`, and mark those that were created by `made_before`.

        Both are Unix times. No save uses a marked record. Return True if any of `records` was not due for removal.
        """
        due = [record for record in records if 0 < record.label.marked <= marked_before]
        self._remove(page, due)
        old = [record for record in records if record.label.created <= made_before]
        self._report.marked += self.change(page, old, lambda record: _with_mark(record, time.time()))
        return len(records) > len(due)

    def unmark(self, page: Page, records: Iterable[Record]) -> None:
        self._report.unmarked += self.change(page, records, lambda record: _with_mark(record, 0))

    def _remove(self, page: Page, records: Iterable[Record]) -> None:
        """Remove marked records, but none that another command has unmarked meanwhile.

        A back end has no conditional delete. So each record is first swapped for an empty one, which nothing unmarks.
        """
        marks, stored = {record.id: record.label.marked for record in records}, dict(page)

        def emptied(record: Record) -> Record | None:
            is_due = record.label.marked == marks[record.id] and record.label.role is not Role.EMPTY
            return Record(record.id, record.label._replace(role=Role.EMPTY), b"") if is_due else None

        gone = list(marks)
        if marks and not self._report.dry_run:
            rewrite(self._records, [(id_, stored[id_]) for id_ in marks], emptied)
            gone = [id_ for id_, now in self._records.read(gone).items() if now.label.role is Role.EMPTY]
            self._records.backend.delete(gone)
        for record_id in gone:
            self._report.count_removed(record_id, stored[record_id])

    def change(self, page: Page, records: Iterable[Record], change: Callable[[Record], Record | None]) -> int:
        """Apply `change` to these records of the page, and return how many it changes. A dry run only counts them."""
        due, stored = [record.id for record in records if change(record)], dict(page)
        if not self._report.dry_run:
            rewrite(self._records, [(id_, stored[id_]) for id_ in due], change)
        return len(due)


def _with_mark(record: Record, marked: float) -> Record | None:
    """Return the record with its mark set to the time `marked`, or cleared if that is 0.

    Return `None` if nothing has to change: the record is already marked (or unmarked), or it is empty.
    """
    if bool(record.label.marked) == bool(marked) or record.label.role is Role.EMPTY:
        return None
    return replace(record, label=record.label._replace(marked=marked))
