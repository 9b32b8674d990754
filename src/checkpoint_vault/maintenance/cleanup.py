"""Removes records: those that a folder provably no longer needs, all past an age, or all of one scope."""

from collections.abc import Iterable, Iterator
from datetime import timedelta
from pathlib import Path

from .._files import sync_folders
from ..errors import SetupError
from ..vault import Keys, Label, Records
from .access import Progress, Target, ago, command, unlocked
from .files import Folder, remove_files, require_folder, require_folders
from .folders import FolderIndex, StoredFile, inspect_file
from .reconciler import CleanupReport, Reconciler
from .records import Problem, in_scope, label_of, scope_of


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


@command("expire", count="removable")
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
    with unlocked(vault, key) as records:
        reconciler = Reconciler(records, dry_run=dry_run)
        reconciler.notes.append(
            "The checkpoints and sessions of expired records will no longer load, in any storage that uses the vault. "
            "`prune` removes checkpoints together with their records."
        )
        reconciler.walk(lambda _, label: label.created < before, progress)
        return reconciler.finish()


@command("erase", count="removable")
def erase(
    vault: Target,
    scope: str,
    folders: Folder | Iterable[Folder] = (),
    *,
    key: Keys | None = None,
    dry_run: bool = True,
    progress: Progress | None = None,
) -> CleanupReport:
    """Remove the files under `folders` that name a record of `scope`, then every record of it and its Foundry scopes.

    Raises `SetupError` for an empty scope, which is that of every wrapper that was given none.
    """
    if not isinstance(scope, str) or not scope.strip():
        raise SetupError("The scope is empty, which is that of every wrapper without one. Give the tenant's scope.")
    roots = require_folders(folders)
    with unlocked(vault, key) as records:
        reconciler = Reconciler(records, dry_run=dry_run)
        paths = dict.fromkeys(path for root in roots for path in _files_of(scope, root, records, reconciler))
        reconciler.documents += map(str, paths)
        if not dry_run:
            remove_files(paths)
            for root in roots:
                sync_folders(root)
        reconciler.walk(lambda _, its: in_scope(its, scope), progress, read=scope_of)
        reconciler.notes += [
            "Not reached: documents that never had a record, since nothing tells their scope, and the unencrypted "
            "parts of documents outside the folders given.",
            "Backups of the vault still hold these records, and open until their root key is destroyed.",
        ]
        return reconciler.finish(always_compact=True)


def _files_of(scope: str, root: Path, records: Records, reconciler: Reconciler) -> Iterator[Path]:
    """Yield the files that are the scope's alone, and report those that may be partly its."""
    index, real_root = FolderIndex(root, records.backend), root.resolve()

    def keep(kind: str, path: Path, why: str) -> None:
        reconciler.findings.append(Problem(kind, str(path), why))

    for path in index.unopened:
        keep("damaged-file", path, "It cannot be opened, so its scope cannot be told.")
    for file in index.files:
        stored = records.backend.get_many(list(file.records))
        ours = [id_ for id_, record in stored.items() if in_scope(scope_of(id_, record) or "", scope)]
        if not stored and file.in_use and file.path not in index.unopened:
            if not file.readable:
                keep("damaged-file", file.path, "It cannot be read, so its scope cannot be told.")
            elif file.records and inspect_file(file.path, file.name) == file:  # or a worker has just replaced it
                keep("missing-record", file.path, "The vault lacks its record, so its scope cannot be told.")
        elif not ours:
            continue
        elif _only_quotes(file, label_of(ours[0], stored[ours[0]])):
            keep("shared-file", file.path, "It quotes a record of the scope, and may be a log or an archive.")
        elif len(ours) < len(stored):
            keep("shared-file", file.path, "It also names records of another scope.")
        elif not all(reconciler.is_trusted(id_, record) for id_, record in stored.items()):
            keep("damaged-record", file.path, "Its record fails authentication, so its scope is not certain.")
        elif not file.path.resolve().is_relative_to(real_root):
            keep("linked-file", file.path, "A link leads to it, outside the folder. Give its own folder.")
        else:
            yield file.path


def _only_quotes(file: StoredFile, label: Label | None) -> bool:
    """Whether no store can have written the file for the record with this label."""
    if not file.readable:
        return not (file.in_use or file.name.endswith((".tmp", ".corrupt")))
    return file.kind == "items" and label is not None and label.owner.kind in ("checkpoint", "session")
