"""Checks a vault, and a folder against it."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from ..._files import why_wide
from ...errors import FormatVersionError, IntegrityError
from ...redaction import decode_contents
from ...vault import Keys, Label, Records
from ..access import Progress, Target, ago, command, pages, unlocked
from ..records import Problem, describe, label_of
from ..stored.files import Folder, require_folder
from ..stored.folder import FolderIndex, StoredFile, inspect_file


@dataclass(frozen=True)
class VerifyReport:
    """`earlier_identity` counts the records that were written for the folder before it was restored or copied.

    For a store that is no folder, `files` counts documents, and `unknown` the records whose documents did not load.
    """

    records: int
    files: int
    findings: list[Problem]
    notes: list[str]
    earlier_identity: int = 0
    unknown: int = 0

    @property
    def ok(self) -> bool:
        return not self.findings


@command("verify", count="records", instead="verify_storage")
def verify(
    vault: Target,
    folder: Folder | None = None,
    *,
    key: Keys | None = None,
    grace: timedelta = timedelta(0),
    progress: Progress | None = None,
) -> VerifyReport:
    """Authenticate every record. With a store's folder, also check it against the vault.

    A record younger than `grace` is not called an orphan: beside running workers, its checkpoint may be on its way.
    """
    root, before = None if folder is None else require_folder(folder), ago(grace, "grace")
    with unlocked(vault, key) as records:
        return check(records, root, before, progress)


def check(records: Records, root: Path | None, before: float, progress: Progress | None) -> VerifyReport:
    findings: list[Problem] = []
    index = None if root is None else FolderIndex(root, records.backend)
    count = earlier = 0
    for page in pages(records.backend, progress):
        count += len(page)
        for record_id, record in page:
            if problem := authenticate(records, record_id, record):
                findings.append(problem)
            elif index and (label := label_of(record_id, record)):
                earlier += index.has_earlier_identity(record_id, label)
                if index.has_dropped(record_id, label, before):
                    detail = f"Was for {label.owner}. `gc` removes it."
                    findings.append(Problem("orphaned-record", record_id, detail))
    files = [file for file in index.files if file.in_use] if index else []
    for file in files:
        findings += _check_file(records, file)
    folders = sorted({root, *(file.path.parent for file in files)}) if root else []
    findings += filter(None, map(_check_mode, [*folders, *(file.path for file in files), *records.backend.files()]))
    notes = index.notes(earlier) if index else []
    if root and not files:
        notes.append(
            f"{root} has no checkpoint or session directly in it, and no other protected file. Check the path."
        )
    return VerifyReport(count, len(files), findings, notes, earlier)


def authenticate(records: Records, record_id: str, record: bytes) -> Problem | None:
    try:
        if (plaintext := records.decrypt(record_id, record)) is not None:
            decode_contents(plaintext)
    except (IntegrityError, FormatVersionError) as error:
        return Problem("damaged-record", record_id, f"Owner: {describe(record_id, record).owner}. {error}")
    return None


def _check_file(records: Records, file: StoredFile) -> Iterator[Problem]:
    if file.error:
        yield Problem("damaged-file", str(file.path), f"It cannot be opened: {file.error}. Fix that, and verify again.")
    elif not file.readable:
        yield Problem("damaged-file", str(file.path), "It cannot be read as plain JSON. Restore it or delete it.")
        return
    for record_id in sorted(file.records):
        if (record := records.backend.get(record_id)) is None:
            now = inspect_file(file.path, file.name)
            if now and record_id in now.records:  # or a worker has just deleted or overwritten it
                yield Problem("missing-record", str(file.path), f"It needs record {record_id}, and will not load.")
        elif (label := label_of(record_id, record)) and not _is_owner(file, label):
            yield Problem("foreign-record", str(file.path), f"It names the record of {label.owner}, and will not load.")


def _is_owner(file: StoredFile, label: Label) -> bool:
    name = f"{label.owner.id}.json" if label.owner.kind == "checkpoint" else label.location.file
    # The store's own folder may be below the one that is checked.
    return label.owner.workflow == file.workflow and (not name or f"/{file.name}".lower().endswith(f"/{name}".lower()))


def _check_mode(path: Path) -> Problem | None:
    with contextlib.suppress(OSError):
        if reason := why_wide(path):
            return Problem("wide-mode", str(path), reason)
    return None
