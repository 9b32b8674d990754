"""Checks a vault, and a folder against it."""

import contextlib
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from .._files import is_wide
from ..errors import FormatVersionError, IntegrityError
from ..redaction import decode_contents
from ..vault import Keys, Records
from .access import Progress, Target, ago, pages, unlocked
from .folders import Folder, StoredFile, Survey, inspect_file, require_folder, stored_files
from .records import describe, label_of


@dataclass(frozen=True)
class Problem:
    """`kind` is `damaged-record`, `missing-record`, `foreign-record`, `orphaned-record`, `damaged-file` or `wide-mode`.

    `subject` is a record id or a path.
    """

    kind: str
    subject: str
    detail: str


@dataclass(frozen=True)
class VerifyReport:
    records: int
    files: int
    findings: list[Problem]
    notes: list[str]

    @property
    def ok(self) -> bool:
        return not self.findings


def verify(
    vault: Target,
    folder: Folder | None = None,
    *,
    key: Keys | None = None,
    grace: timedelta = timedelta(0),
    progress: Progress | None = None,
) -> VerifyReport:
    """Authenticate every record. With a folder of checkpoints or sessions, also check it against the vault.

    A record younger than `grace` is not called an orphan: beside running workers, its checkpoint may be on its way.
    """
    root = None if folder is None else require_folder(folder)
    findings: list[Problem] = []
    with unlocked(vault, key) as records:
        before = ago(grace, "grace")
        files = [] if root is None else list(stored_files(root))
        survey = None if root is None else Survey(root, files, records.backend)
        count = 0
        for page in pages(records.backend, progress):
            count += len(page)
            for record_id, record in page:
                if problem := authenticate(records, record_id, record):
                    findings.append(problem)
                elif survey and (label := label_of(record_id, record)) and survey.has_dropped(record_id, label, before):
                    findings.append(Problem("orphaned-record", record_id, f"Was for {label.owner}. `gc` removes it."))
        for file in files:
            findings += _check_file(records, file)
        modes = [*([root] if root else []), *(file.path for file in files), *records.backend.files()]
        findings += filter(None, map(_check_mode, modes))
    notes = [f"{root} has no checkpoint or session directly in it. Check the path."] if root and not files else []
    return VerifyReport(count, len(files), findings, notes)


def authenticate(records: Records, record_id: str, record: bytes) -> Problem | None:
    try:
        if (plaintext := records.decrypt(record_id, record)) is not None:
            decode_contents(plaintext)
    except (IntegrityError, FormatVersionError) as error:
        return Problem("damaged-record", record_id, f"Owner: {describe(record_id, record).owner}. {error}")
    return None


def _check_file(records: Records, file: StoredFile) -> Iterator[Problem]:
    if not file.readable:
        yield Problem("damaged-file", str(file.path), "It cannot be read as plain JSON. Restore it or delete it.")
    elif file.record is None:
        return
    elif (record := records.backend.get(file.record)) is None:
        if inspect_file(file.path) == file:  # or a worker has just deleted or overwritten it
            yield Problem("missing-record", str(file.path), f"It needs record {file.record}, and will not load.")
    elif label := label_of(file.record, record):
        name = f"{label.owner.id}.json" if label.owner.kind == "checkpoint" else label.location.file
        if label.owner.workflow != file.workflow or name not in ("", file.path.name):
            yield Problem("foreign-record", str(file.path), f"It names the record of {label.owner}, and will not load.")


def _check_mode(path: Path) -> Problem | None:
    with contextlib.suppress(OSError):
        mode = path.stat().st_mode
        if is_wide(mode):
            private = "700" if stat.S_ISDIR(mode) else "600"
            return Problem("wide-mode", str(path), f"Its mode is {stat.S_IMODE(mode):04o}. Run chmod {private} on it.")
    return None
