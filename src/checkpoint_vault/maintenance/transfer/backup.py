"""`backup` writes a vault to a new SQLite file, with a matching backup of the stores' folders, while workers run."""

import contextlib
import os
import sqlite3
import tempfile
from collections.abc import Iterable
from pathlib import Path

from ..._files import (
    TEMPORARY_PREFIX,
    create_private,
    make_private_folders,
    private_temporary,
    publish,
    retry_if_locked,
    sync,
)
from ...backends.sqlite import file_uri
from ...errors import SetupError, VaultUnavailableError
from ...stores import open_regular
from ...vault import ATTEMPTS, CheckedBackend, parse_header
from ..access import Progress, Target, backend_of, command, pages
from ..records import Problem
from ..stored.documents import DAMAGED, MARKER, parse_stored
from ..stored.files import SQLITE_MAGIC, read_file
from ..stored.walk import SQLITE_COMPANIONS, SQLITE_PAGE, FolderPath, Type, require_folders, walk
from .copy import CopyReport

_REREADS = 200
_UNFINISHED = f"{TEMPORARY_PREFIX}unfinished"
"""A file that stays in `<path>.folders` until the backup is complete. The next run may replace a folder that has it."""


@command("backup", count="records")
def backup(
    vault: Target,
    path: str | os.PathLike[str],
    *,
    folders: FolderPath | Iterable[FolderPath] = (),
    progress: Progress | None = None,
) -> CopyReport:
    """Back up the vault to a new SQLite file at `path`. This needs no key, and workers may keep running.

    The backup opens with the vault's current root keys. It holds every record that exists from the start of the call to
    its end.

    Each of `folders` is copied into `<path>.folders`, including its SQLite files. The backup holds the records that the
    copied files refer to, even if a worker's next turn removes a session's record from the live vault. The file at
    `path` appears last, so a backup that has it is complete.
    """
    target, roots = _require_path(path), [Path(os.path.abspath(root)) for root in require_folders(folders)]
    saved_folders = target.with_name(f"{target.name}.folders")
    if len({root.name for root in roots}) < len(roots):
        raise SetupError("Two of the folders have the same name. Give the folder that holds both.")
    if any(target.resolve().is_relative_to(root.resolve()) for root in roots):
        raise SetupError(f"{target} is inside a folder that is to be copied. Give a path outside it.")
    with backend_of(vault) as source:
        parse_header(source.require_header())
        if os.path.lexists(target):
            raise _taken(target)
        if roots and os.path.lexists(saved_folders) and not _is_unfinished(saved_folders):
            raise _taken(saved_folders)
        try:
            make_private_folders(target.parent)
            for _ in range(ATTEMPTS):
                with (
                    private_temporary(target) as temporary,
                    tempfile.TemporaryDirectory(prefix=TEMPORARY_PREFIX, dir=target.parent) as workspace,
                ):
                    attempt = _Attempt(source, Path(workspace) / "folders")
                    if attempt.write(temporary, roots, progress):
                        if roots:
                            _put_in_place(attempt.saved_folders, saved_folders, target)
                        if not publish(temporary, target):
                            raise _taken(target)
                        if roots:
                            (saved_folders / _UNFINISHED).unlink()
                            sync(saved_folders)
                        made = [str(saved_folders / root.name) for root in roots]
                        return CopyReport(str(target), attempt.records, attempt.findings, made)
        except OSError as error:
            raise SetupError(f"{target} cannot be written: {error.strerror}. Give another path.") from error
        raise VaultUnavailableError(f"The keys of {source} keep changing. Back it up when rotation ends.")


class _Attempt:
    """One try at writing a backup under temporary names. `backup` starts another if a key rotation interferes."""

    def __init__(self, source: CheckedBackend, saved_folders: Path) -> None:
        self.saved_folders = saved_folders
        self.records = 0
        self.findings: list[Problem] = []
        self._source = source
        self._copied_records: set[str] = set()

    def write(self, path: Path, roots: list[Path], progress: Progress | None) -> bool:
        """Write the backup vault at `path`, and copy the folders in `roots` into `self.saved_folders`.

        Return False if a key rotation began meanwhile, because the copied header may then not open every record.
        """
        header = self._source.require_header()
        retry_if_locked(path.unlink)()
        try:
            with contextlib.closing(CheckedBackend(path)) as destination:
                destination.swap_header(None, header)
                for root in roots:
                    self._copy_folder(root, destination)
                # Walk the vault last, to include records that only encrypted or pickled state refers to.
                for page in pages(self._source, progress):
                    others = {id_: record for id_, record in page if id_ not in self._copied_records}
                    destination.put(others)
                    self.records += len(others)
        finally:
            retry_if_locked(Path(f"{path}-journal").unlink)(missing_ok=True)
        return parse_header(self._source.require_header()).primary == parse_header(header).primary

    def _copy_folder(self, root: Path, destination: CheckedBackend) -> None:
        make_private_folders(self.saved_folders / root.name)
        databases: set[str] = set()
        for path, type_, error in walk(root, self._source.files()):
            is_companion = any(str(path).removesuffix(end) in databases for end in SQLITE_COMPANIONS)
            if is_companion or type_ in (Type.VAULT, Type.SPECIAL):
                continue
            copy = self.saved_folders / root.name / path.relative_to(root)
            try:
                if error:
                    raise error
                status = path.stat()
                if (type_ is Type.DATABASE or _is_sqlite(path, status)) and _copy_database(path, copy):
                    databases.add(str(path))
                    continue
                data = self._read_with_records(path, destination)
            except FileNotFoundError:
                continue
            except (OSError, sqlite3.Error) as failure:
                why = failure.strerror if isinstance(failure, OSError) else failure.sqlite_errorname
                self.findings.append(Problem("damaged-file", str(path), f"It was not copied: {why}."))
            else:
                create_private(copy, data)
                with contextlib.suppress(OSError):  # `prune` uses this time, but some file systems refuse to set it
                    os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))

    def _read_with_records(self, path: Path, destination: CheckedBackend) -> bytes:
        """Read a file, copy the records that it refers to into `destination`, and return the file's bytes.

        A record is deleted only after its file has changed or gone, so the file is read again if a record is missing.
        If the record is still missing then, a finding is added.
        """
        data = read_file(path)
        for _ in range(_REREADS):
            document = parse_stored(data) if MARKER in data else None
            wanted = [id_ for id_ in (document.records if document else ()) if id_ not in self._copied_records]
            found = self._source.get_many(wanted)
            destination.put(found)
            self._copied_records.update(found)
            self.records += len(found)
            # A history does not parse while a line is half appended.
            if len(found) == len(wanted) and not (document and document.kind == DAMAGED):
                return data
            earlier, data = data, read_file(path)
            if data == earlier:
                break
        if len(found) < len(wanted):
            self.findings.append(
                Problem("missing-record", str(path), "The vault lacks this file's record, so the file will not load.")
            )
        return data


def _is_sqlite(path: Path, status: os.stat_result) -> bool:
    if status.st_size % SQLITE_PAGE:
        return False
    with open_regular(path) as file:
        return file.read(len(SQLITE_MAGIC)) == SQLITE_MAGIC


def _copy_database(path: Path, copy: Path) -> bool:
    """Copy a SQLite file as of one moment, including what its journal holds. Return False if it is not a database.

    SQLite does the reading. Copying the bytes could catch a write halfway, and closing the file would drop this
    process's locks on it.
    """
    with contextlib.closing(sqlite3.connect(file_uri(path.absolute(), "ro"), uri=True, timeout=30)) as source:
        try:
            # If a writer holds the lock, this read times out. SQLite's `backup` would wait for ever.
            source.execute("BEGIN").execute("SELECT 1 FROM sqlite_master").fetchall()
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_NOTADB:
                return False
            raise
        create_private(copy, b"")
        try:
            with contextlib.closing(sqlite3.connect(copy)) as destination:
                source.backup(destination)
        except sqlite3.Error:
            copy.unlink()
            raise
    sync(copy)
    return True


def _is_unfinished(saved_folders: Path) -> bool:
    return (saved_folders / _UNFINISHED).exists() and not saved_folders.is_symlink()


def _put_in_place(made: Path, saved_folders: Path, target: Path) -> None:
    """Rename the copied folders from `made` to `saved_folders`, replacing any that a killed run left there."""
    create_private(made / _UNFINISHED, b"")
    if _is_unfinished(saved_folders) and not os.path.lexists(target):
        saved_folders.rename(made.with_name("killed"))  # into the workspace, which is removed
    made.rename(saved_folders)
    sync(target.parent)  # or a power cut could leave the file without its folders


def _taken(path: Path) -> SetupError:
    return SetupError(f"{path} exists, and a backup replaces nothing. Give the path of a new file.")


def _require_path(path: str | os.PathLike[str]) -> Path:
    """Return `path` as a `Path`, or raise `SetupError` if it is not a file's location.

    If a URL were used as a path, its password would end up in a folder's name.
    """
    with contextlib.suppress(SetupError), contextlib.closing(CheckedBackend(path)) as backend:
        if backend.files():
            return Path(os.path.expanduser(path))
    raise SetupError("A backup is a file, so give a path. To fill another back end, use `checkpoint-vault copy`.")
