"""Removes a folder's checkpoints by a retention rule, and then their records."""

import contextlib
import json
import os
import re
import secrets
from datetime import timedelta
from pathlib import Path

from ..._files import retry_if_locked, sync
from ...errors import IntegrityError
from ...vault import Keys, Label, Records
from ..access import Progress, Target, command, unlocked
from ..records import Problem
from ..stored.documents import StoredDocument, parse_stored
from ..stored.files import Folder, files_under, read_file, remove_files, require_folder
from ..stored.folder import FolderIndex, inspect_file
from .reconciler import CleanupReport, Reconciler
from .runs import UNREADABLE, Retention, Step, step_of, waits_for_reply

# A checkpoint leaves the store by being renamed to this, so that a run that is killed can still find its record.
_PRUNED = ".checkpoint-vault-pruned-"
_PREVIOUS = re.compile(rb'"previous_checkpoint_id":\s*("(?:[^"\\]|\\.)*")')

_Version = tuple[int, int]


@command("prune", count="documents", instead="prune_storage")
def prune(
    vault: Target,
    folder: Folder,
    *,
    key: Keys | None = None,
    keep: int | None = None,
    older_than: timedelta | None = None,
    include_paused: bool = False,
    dry_run: bool = True,
    progress: Progress | None = None,
) -> CleanupReport:
    """Remove checkpoints that are directly in `folder`, then the records that no other file under it names.

    Args:
        vault: An open `Vault` or a location.
        folder: The folder of a `FileCheckpointStorage`.
        key: A root key of the vault.
        keep: Keep only the last so many checkpoints of each run.
        older_than: Remove the runs whose last checkpoint is older, unless that waits for a reply.
        include_paused: With `older_than`, remove the waiting runs too.
        dry_run: Report, but remove nothing.
        progress: Called with the share of the records that is done.
    """
    root, retention = require_folder(folder), Retention.of(keep, older_than, include_paused)
    with unlocked(vault, key) as records:
        reconciler = Reconciler(records, dry_run=dry_run)
        due = _due_files(root, retention, records, reconciler)
        if not dry_run:
            due = {path: version for path, version in due.items() if _take_out(path, version)}
            sync(root)
        reconciler.documents += map(str, due)
        leaving = {*(due if dry_run else ()), *root.glob(f"{_PRUNED}*")}
        named = {id_ for path in leaving if (file := inspect_file(path, path.name)) for id_ in file.records}
        index = FolderIndex(root, records.backend, without=leaving)

        def is_due(record_id: str, label: Label) -> bool:
            reconciler.earlier_identity += index.has_earlier_identity(record_id, label)
            is_needed = record_id in index.mentioned or bool(index.unopened)
            # The record of a checkpoint in a copied folder is still the original's.
            return record_id in named and not is_needed and label.location.folder in ("", index.identity)

        reconciler.walk(is_due, progress)
        reconciler.notes += index.notes(reconciler.earlier_identity)
        report = reconciler.finish(always_compact=bool(leaving))
        if not dry_run:
            remove_files(leaving)
        return report


def _due_files(root: Path, retention: Retention, records: Records, reconciler: Reconciler) -> dict[Path, _Version]:
    steps: dict[str, Step] = {}
    versions: dict[str, _Version] = {}

    def keep(path: Path, error: Exception) -> bool:
        """Name the file, unless a worker has just deleted it."""
        if isinstance(error, OSError):
            is_there, why = not isinstance(error, FileNotFoundError), f"It cannot be opened: {error.strerror}."
        else:
            is_there, why = os.path.exists(path), str(error)
        if is_there:
            reconciler.findings.append(Problem("damaged-file", str(path), why))
        return is_there

    def waits(checkpoint_id: str) -> bool:
        path = root / f"{checkpoint_id}.json"
        try:
            document = _checkpoint_in(read_file(path))
            return document is None or waits_for_reply(document, records)
        except (OSError, *UNREADABLE) as error:
            keep(path, error)
            return True

    for path in files_under(root, records.backend):
        if path.parent != root:
            break
        if path.name.endswith(".json"):
            checkpoint_id, data = path.name.removesuffix(".json"), b""
            try:
                versions[checkpoint_id] = _version_of(path)
                if document := _checkpoint_in(data := read_file(path)):
                    steps[checkpoint_id] = step_of(document, checkpoint_id, records)
            except (OSError, *UNREADABLE) as error:
                if keep(path, error):
                    steps[checkpoint_id] = Step(_salvage_previous(data))
    if not steps:
        reconciler.notes.append(f"{root} has no checkpoint directly in it. Check the path.")
    return {root / f"{id_}.json": versions[id_] for id_ in retention.choose(steps, waits)}


def _take_out(path: Path, version: _Version) -> bool:
    """Rename a checkpoint out of the store, unless a worker has deleted it or saved it again since it was read."""
    with contextlib.suppress(FileNotFoundError):
        if _version_of(path) == version:
            retry_if_locked(os.rename)(path, path.with_name(f"{_PRUNED}{secrets.token_hex(8)}"))
            return True
    return False


def _version_of(path: Path) -> _Version:
    status = path.stat()
    return status.st_ino, status.st_mtime_ns


def _checkpoint_in(data: bytes) -> StoredDocument | None:
    document = parse_stored(data)
    if document and document.kind == "damaged":
        raise IntegrityError("It cannot be read as plain JSON. Restore it or delete it.")
    return document if document and document.kind == "checkpoint" else None


def _salvage_previous(data: bytes) -> str | None:
    with contextlib.suppress(ValueError):
        if found := _PREVIOUS.search(data):
            return str(json.loads(found[1]))
    return None
