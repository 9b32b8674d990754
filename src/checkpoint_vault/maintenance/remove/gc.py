"""Removes records: those that a folder provably no longer needs, all past an age, or all of one scope."""

from datetime import timedelta
from pathlib import Path

from ...vault import Keys, Label, Records
from ..access import Progress, Target, ago, command, unlocked
from ..stored.files import Folder, require_folder
from ..stored.folder import FolderIndex
from .reconciler import CleanupReport, Reconciler


@command("gc", count="removable", instead="gc_storage")
def gc(
    vault: Target,
    folder: Folder,
    *,
    key: Keys | None = None,
    grace: timedelta = timedelta(hours=1),
    dry_run: bool = True,
    progress: Progress | None = None,
) -> CleanupReport:
    """Remove the records that were written for this very folder, and that no file under it names any more.

    `grace` must outlast any save: a record is written before its checkpoint.
    """
    root, before = require_folder(folder), ago(grace, "grace")
    with unlocked(vault, key) as records:
        return collect(records, root, before, dry_run, progress)


def collect(records: Records, root: Path, before: float, dry_run: bool, progress: Progress | None) -> CleanupReport:
    index, reconciler, is_known = FolderIndex(root, records.backend), Reconciler(records, dry_run=dry_run), False

    def is_due(record_id: str, label: Label) -> bool:
        nonlocal is_known
        is_known = is_known or index.speaks_for(label)
        reconciler.earlier_identity += index.has_earlier_identity(record_id, label)
        if (is_dropped := index.has_dropped(record_id, label, before)) and not dry_run:
            index.make_durable(label)
        return is_dropped

    reconciler.walk(is_due, progress)
    damaged = (file.path for file in index.files if file.in_use and not file.readable)
    reconciler.notes += (f"{path} cannot be read, so its records are kept." for path in damaged)
    reconciler.notes += index.notes(reconciler.earlier_identity)
    report = reconciler.finish()
    if report.records and not is_known:
        report.notes.append(f"{root} proves nothing gone: it is empty, is a copy, or no record was written for it.")
    return report
