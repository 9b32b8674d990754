"""Removes records: those that a folder provably no longer needs, or all past an age."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

from ..errors import IntegrityError
from ..vault import Keys, Label, Records, key_number
from .access import Progress, Target, ago, pages, unlocked
from .folders import Folder, Survey, require_folder, stored_files
from .records import RecordInfo, label_of

_LISTED = 1000


@dataclass(frozen=True)
class CleanupReport:
    """Of `records`, `removable` were removed, or with `dry_run` would be. `listed` names the first 1,000 of those.

    `damaged` ones were due but fail authentication, so their labels were not trusted. `notes` are for the operator.
    """

    dry_run: bool
    records: int
    removable: int
    listed: list[RecordInfo]
    damaged: list[RecordInfo]
    notes: list[str]

    @property
    def ok(self) -> bool:
        return not self.damaged and not (self.dry_run and self.removable)


def gc(
    vault: Target,
    folder: Folder,
    *,
    key: Keys | None = None,
    grace: timedelta = timedelta(hours=1),
    dry_run: bool = True,
    progress: Progress | None = None,
) -> CleanupReport:
    """Remove the records that were written for this very folder, and whose file is gone or overwritten.

    `grace` must outlast any save: a record is written before its checkpoint.
    """
    root, before = require_folder(folder), ago(grace, "grace")
    with unlocked(vault, key) as records:
        files = list(stored_files(root))
        survey, is_known = Survey(root, files, records.backend), False

        def is_due(record_id: str, label: Label) -> bool:
            nonlocal is_known
            is_known = is_known or survey.is_home_of(label)
            return survey.has_dropped(record_id, label, before)

        notes = [f"{file.path} cannot be read, so its records are kept." for file in files if not file.readable]
        report = _remove(records, is_due, dry_run, notes, progress)
    if report.records and not is_known:
        report.notes.append(f"{root} proves nothing gone: it is empty, is a copy, or no record was written for it.")
    return report


def expire(
    vault: Target,
    older_than: timedelta,
    *,
    key: Keys | None = None,
    dry_run: bool = True,
    progress: Progress | None = None,
) -> CleanupReport:
    """Remove every record saved more than `older_than` ago. Their checkpoints and sessions will no longer load."""
    before = ago(older_than, "older_than")
    notes = ["The checkpoints and sessions of expired records will no longer load, in any storage that uses the vault."]
    with unlocked(vault, key) as records:
        return _remove(records, lambda _, label: label.created < before, dry_run, notes, progress)


def _remove(
    records: Records, is_due: Callable[[str, Label], bool], dry_run: bool, notes: list[str], progress: Progress | None
) -> CleanupReport:
    count = removable = 0
    listed: list[RecordInfo] = []
    damaged: list[RecordInfo] = []
    for page in pages(records.backend, progress):
        due: list[RecordInfo] = []
        for record_id, record in page:
            label = label_of(record_id, record)
            if label is not None and is_due(record_id, label):
                (due if _is_trusted(records, record_id, record) else damaged).append(
                    RecordInfo(record_id, str(label.owner))
                )
        if not dry_run:
            records.backend.delete([info.record for info in due])
        count += len(page)
        removable += len(due)
        listed += due[: _LISTED - len(listed)]
    if removable and not dry_run:
        records.backend.compact()
    return CleanupReport(dry_run, count, removable, listed, damaged, notes)


def _is_trusted(records: Records, record_id: str, record: bytes) -> bool:
    """A label counts if it is authentic, or if the record's data key is destroyed and nothing can be lost."""
    try:
        records.decrypt(record_id, record)
    except IntegrityError:
        number, header = key_number(record_id, record), records.keys.header
        return number < header.primary and number not in header.data_keys
    return True
