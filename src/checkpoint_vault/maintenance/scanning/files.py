"""Walks files and folders, and builds the scan's report."""

import contextlib
import errno
import os
import stat
from pathlib import Path

from ..._files import TEMPORARY_PREFIX, why_wide
from ..._text import decode_saved
from ...detect import Detector, limits
from ...errors import SetupError
from ...stores import ID_FILE, open_regular
from ...vault import Vault, records_of
from ..stored.filenames import is_database, is_stored, is_text, is_unfinished, may_be_empty, spellings
from ..stored.folder import is_root_key
from ..stored.walk import SQLITE_PAGE, Type, walk
from .documents import Search, describe
from .places import Censor, Place
from .report import Finding, ScanReport, Unsearched

WIDE_MODE = "wide-mode"
FILE_NAME = "file-name"


def scan_paths(given: list[Path], vault: Vault | None, detector: Detector) -> ScanReport:
    """Search the given files and folders, including subfolders. Raises `SetupError` if a path does not exist."""
    run = _Scan(vault, detector)
    for path in given:
        if not os.path.lexists(path):
            raise SetupError(f"{run.shown(path)} does not exist. Give a file or a folder of stored state.")
    for path in given:
        if os.path.isdir(path):
            run.folder(path)
        else:
            run.file(path)
    return run.report()


def scan_found(found: list[Path], vault: Vault, detector: Detector) -> ScanReport:
    """Search files that were found in a folder, except those that a scan of the folder would skip."""
    run = _Scan(vault, detector)
    for path in found:
        run.found(path)
    return run.report()


class _Scan:
    """Collects the results of scanning files and folders, and builds the report from them."""

    def __init__(self, vault: Vault | None, detector: Detector) -> None:
        self._detector = detector
        self._vault_files = [] if vault is None else records_of(vault).backend.files()
        self._censor = Censor(self._detector)
        self._visited: set[str] = set()
        self._searched: list[Path] = []
        self._hits: dict[Path, list[tuple[Place | None, str]]] = {}
        self._problems: dict[Path, tuple[str, Place | None]] = {}
        self._wide: set[Path] = set()
        self._skipped: dict[Path, str] = {}

    def folder(self, root: Path) -> None:
        for path, type_, error in walk(root, follow_links=False):
            if type_ is Type.LINKED_FOLDER:
                self._skipped[path] = "it is a link to a folder; name it to scan it"
            elif type_ is Type.UNREADABLE and error:
                self._fail(path, error)
            elif path.name != ID_FILE:
                self.found(path)

    def found(self, path: Path) -> None:
        if not self._is_vault(path) and (reason := _why_skipped(path)):
            self._skipped[path] = f"{reason}; name it to scan it"
        elif self.file(path):
            self._check_mode(path.parent)

    def file(self, path: Path) -> bool:
        """Search a file. Return False if it was skipped because it is a database or a vault."""
        if self._is_vault(path):
            self._skipped[path] = "it is a database or a vault, which is never opened"
            return False
        if (location := os.path.join(os.path.realpath(path.parent), path.name)) in self._visited:
            return True
        self._visited.add(location)
        try:
            data = _read(path)
        except OSError as error:
            if os.path.lexists(path) or not isinstance(error, FileNotFoundError):  # else a worker has just deleted it
                self._fail(path, error)
            return True
        self._check_mode(path)
        self._searched.append(path)
        if data is None:
            self._problems[path] = (limits.TOO_LARGE, None)
        elif data.strip() or not may_be_empty(path.name):
            search = Search(
                data, self._detector, self._censor, may_be_text=not is_stored(path.name) or is_unfinished(path.name)
            )
            self._hits[path] = [(hit.place, hit.kind) for hit in search.hits]
            if search.problem:
                self._problems[path] = search.problem
        return True

    def shown(self, path: Path) -> str:
        """Return `path` as text, with each part that holds a credential withheld."""
        parts = list(path.parts)
        for index, part in enumerate(parts):
            if any(map(self._censor.withholds, spellings(part))):
                parts[index] = "<withheld>"
                with contextlib.suppress(OSError):
                    parts[index] = f"<withheld, inode {os.lstat(Path(*path.parts[: index + 1])).st_ino}>"
        return str(Path(*parts))

    def report(self) -> ScanReport:
        """Build the report. Paths are formatted only now, when the censor knows every credential that was found."""
        censor = self._censor
        findings = {Finding(self.shown(path), "", WIDE_MODE) for path in self._wide}
        for path in self._searched:
            file = self.shown(path)
            findings |= {Finding(file, censor.path(place), kind) for place, kind in self._hits.get(path, ())}
            if any(map(censor.recognises, spellings(path.name))):
                findings.add(Finding(file, "", FILE_NAME))
        unreadable = (Unsearched(self.shown(path), describe(why, censor)) for path, why in self._problems.items())
        searched = set(self._searched)
        skipped = (Unsearched(self.shown(path), why) for path, why in self._skipped.items() if path not in searched)
        whole = len(searched - self._problems.keys())
        return ScanReport(whole, tuple(sorted(findings)), tuple(sorted(unreadable)), tuple(sorted(skipped)))

    def _is_vault(self, path: Path) -> bool:
        with contextlib.suppress(OSError):
            # A new vault is linked into place, so a crash can leave it with a second, temporary name.
            if path.name.startswith(TEMPORARY_PREFIX) and path.stat().st_nlink > 1:
                return True
            if any(map(path.samefile, self._vault_files)):
                return True
        return is_database(os.path.realpath(path))

    def _check_mode(self, path: Path) -> None:
        with contextlib.suppress(FileNotFoundError):
            if why_wide(path):
                self._wide.add(path)

    def _fail(self, path: Path, error: OSError) -> None:
        self._problems[path] = (f"it cannot be read: {error.strerror}", None)


def _why_skipped(path: Path) -> str | None:
    """Return the reason to skip a file that was found in a folder, or `None` to search it.

    An agent can give its memory files any name, so a file with an unfamiliar name is searched if it holds text.
    """
    if is_stored(path.name) or is_text(path.name):
        return None
    with contextlib.suppress(OSError):  # reading it will then report the error
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            return "it is not a regular file"
        if status.st_size % SQLITE_PAGE == 0:
            return "it may be a database" if status.st_size else "it is empty"
        with open_regular(path) as file:
            start = file.read(8192)
        if "\0" in decode_saved(start, "replace"):
            return "it is not text"
        if is_root_key(start):
            return "it may be a root key"
    return None


def _read(path: Path) -> bytes | None:
    """Return the file's bytes, or `None` if it is over the size limit. Raises `OSError` unless it is a regular file."""
    if not stat.S_ISREG(path.stat().st_mode):  # merely opening a device can have effects
        raise OSError(errno.EINVAL, "it is not a regular file")
    with open_regular(path) as file:
        return None if os.fstat(file.fileno()).st_size > limits.MAX_FILE_BYTES else file.read(limits.MAX_FILE_BYTES + 1)
