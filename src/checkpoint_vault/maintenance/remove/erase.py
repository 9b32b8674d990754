"""`erase` removes all that one scope has stored."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from ..._files import sync_folders
from ...errors import SetupError
from ...vault import Keys, Label, Records
from ..access import Progress, Target, command, unlocked
from ..records import Problem, in_scope, label_of, scope_of
from ..stored.files import Folder, remove_files, require_folders
from ..stored.folder import FolderIndex, StoredFile, inspect_file
from .reconciler import CleanupReport, Reconciler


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
