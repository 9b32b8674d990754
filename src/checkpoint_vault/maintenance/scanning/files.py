"""Walks files and folders, and builds the scan's report."""

import os
import stat
from collections.abc import Iterable
from pathlib import Path

from ..._files import TEMPORARY_PREFIX, is_wide
from ...adapters.folder import ID_FILE
from ...adapters.stored_files import open_regular
from ...errors import SetupError
from ...redaction.matcher import Matcher, matcher_for
from ...vault.vault import Vault
from ..records import vault_values
from . import limits
from .documents import Search, describe
from .places import Censor
from .report import Finding, ScanReport, Skipped, Unreadable

WIDE_MODE = "wide-mode"
_STORED = (".json", ".jsonl", ".msgpack", ".tmp", ".corrupt")

AnyPath = str | os.PathLike[str]


def scan(paths: AnyPath | Iterable[AnyPath], *, vault: Vault | None = None) -> ScanReport:
    """Search stored checkpoints and sessions for cleartext. Nothing is unpickled, and no value is reported.

    A folder is searched with all that is below it. With `vault`, that vault's own values are looked for too.
    """
    given = [Path(os.path.expanduser(path)) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    if not given:
        raise SetupError("There is nothing to scan. Give a file or a folder.")
    run = _Run(None if vault is None else matcher_for(vault_values(vault)))
    for path in given:
        if not os.path.lexists(path):
            raise SetupError(f"{run.shown(path)} does not exist. Give a file or a folder of checkpoints or sessions.")
    for path in given:
        if os.path.isdir(path):
            run.folder(path)
        else:
            run.file(path)
    return run.report()


class _Run:
    def __init__(self, matcher: Matcher | None) -> None:
        self._matcher = matcher
        self._censor = Censor(matcher)
        self._searches: dict[Path, Search | None] = {}
        self._wide: set[Path] = set()
        self._unreadable: dict[Path, str] = {}
        self._skipped: dict[Path, str] = {}

    def folder(self, root: Path) -> None:
        for parent, folders, names in os.walk(root, onerror=lambda error: self._fail(Path(error.filename), error)):
            for path in (Path(parent, name) for name in folders):
                if path.is_symlink():
                    self._skipped[path] = "it is a link to a folder; name it to scan it"
            paths = [Path(parent, name) for name in names if name != ID_FILE]
            stored = [path for path in paths if path.suffix.lower() in _STORED or path.name.startswith(TEMPORARY_PREFIX)]
            self._skipped |= dict.fromkeys(set(paths) - set(stored), "it is not named like stored state")
            for path in stored:
                self.file(path)
            if stored:
                self._check_mode(Path(parent))

    def file(self, path: Path) -> None:
        if path in self._searches:
            return
        try:
            with open_regular(path) as file:
                status = os.fstat(file.fileno())
                data = b"" if status.st_size > limits.MAX_FILE_BYTES else file.read()
        except OSError as error:
            if os.path.lexists(path):  # or a worker has just deleted it
                self._fail(path, error)
            return
        self._check_mode(path)
        if status.st_size > limits.MAX_FILE_BYTES:
            self._unreadable[path] = limits.TOO_LARGE
        else:
            search = Search(data, self._matcher, self._censor)
            self._searches[path] = search if search.hits or search.problem else None

    def shown(self, path: Path) -> str:
        return str(Path(*("<withheld>" if self._censor.withholds(part) else part for part in path.parts)))

    def report(self) -> ScanReport:
        """Names become text last, when the censor knows every credential."""
        searches = {path: search for path, search in self._searches.items() if search}
        findings = {Finding(self.shown(path), hit.path, hit.kind) for path in searches for hit in searches[path].hits}
        findings |= {Finding(self.shown(path), "", WIDE_MODE) for path in self._wide}
        partial = {path: describe(search.problem, self._censor) for path, search in searches.items() if search.problem}
        return ScanReport(
            len(self._searches) - len(partial),
            tuple(sorted(findings)),
            tuple(sorted(Unreadable(self.shown(path), why) for path, why in (self._unreadable | partial).items())),
            tuple(sorted(Skipped(self.shown(path), why) for path, why in self._skipped.items())),
        )

    def _check_mode(self, path: Path) -> None:
        try:
            if is_wide(stat.S_IMODE(path.stat().st_mode)):
                self._wide.add(path)
        except FileNotFoundError:
            return

    def _fail(self, path: Path, error: OSError) -> None:
        self._unreadable[path] = f"it cannot be read: {error.strerror}"
