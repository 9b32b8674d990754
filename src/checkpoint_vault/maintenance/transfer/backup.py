"""`backup` writes a vault to a new SQLite file, after copying any folders of stores, while workers run."""

import contextlib
import os
import sqlite3
import tempfile
from collections.abc import Iterator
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
from ...stores import read_file
from ...vault import ATTEMPTS, CheckedBackend, parse_header
from ..access import Progress, Target, backend_of, command, pages
from ..records import Problem
from ..stored import Folders
from ..stored.walk import SQLITE_COMPANIONS, SQLITE_PAGE, Type, require_folders, walk
from .copy import CopyReport

_UNFINISHED = f"{TEMPORARY_PREFIX}unfinished"
"""The name of a file that marks `<path>.folders` as incomplete. The next backup may replace a folder that has it."""


@command("backup", count="records")
def backup(
    vault: Target,
    path: str | os.PathLike[str],
    *,
    folders: Folders = (),
    progress: Progress | None = None,
) -> CopyReport:
    """Back up the vault to a new SQLite file at `path`. This needs no key, and workers may keep running.

    The backup opens with the vault's current root keys. It has the records of every document that was saved before the
    call, so copy the stores first.

    Each of `folders` is copied first, into `<path>.folders`, including its SQLite files. The file at `path` appears
    last, so a backup that has it is complete.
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
            with (
                private_temporary(target) as temporary,
                tempfile.TemporaryDirectory(prefix=TEMPORARY_PREFIX, dir=target.parent) as workspace,
            ):
                copies = Path(workspace) / "folders"
                findings = [problem for root in roots for problem in _copy_folder(root, copies / root.name, source)]
                count = _copy_vault(source, temporary, progress)
                if roots:
                    _put_in_place(copies, saved_folders, target)
                if not publish(temporary, target):
                    raise _taken(target)
            if roots:
                (saved_folders / _UNFINISHED).unlink()
                sync(saved_folders)
        except OSError as error:
            raise SetupError(f"{target} cannot be written: {error.strerror}. Give another path.") from error
    return CopyReport(str(target), count, findings, [str(saved_folders / root.name) for root in roots])


def _copy_vault(source: CheckedBackend, path: Path, progress: Progress | None) -> int:
    """Write the vault to a SQLite file at `path`, and return the number of records.

    It starts again if a rotation began meanwhile, because the copied header may then not open every record.
    """
    for _ in range(ATTEMPTS):
        header, count = source.require_header(), 0
        retry_if_locked(path.unlink)()
        try:
            with contextlib.closing(CheckedBackend(path)) as destination:
                destination.swap_header(None, header)
                for page in pages(source, progress):
                    destination.put(dict(page))
                    count += len(page)
        finally:
            retry_if_locked(Path(f"{path}-journal").unlink)(missing_ok=True)
        if parse_header(source.require_header()).primary == parse_header(header).primary:
            return count
    raise VaultUnavailableError(f"The keys of {source} keep changing. Back it up when rotation ends.")


def _copy_folder(root: Path, destination: Path, vault: CheckedBackend) -> Iterator[Problem]:
    """Copy every file under `root`, and yield a finding for each that cannot be copied."""
    make_private_folders(destination)
    databases: set[str] = set()
    # The vault's own file is copied only if a store keeps tables in it, and then last, like any copy of the vault.
    for path, type_, error in sorted(walk(root, vault.files()), key=lambda entry: entry.type is Type.VAULT):
        journal_of = [str(path).removesuffix(end) for end in SQLITE_COMPANIONS if path.name.endswith(end)]
        if type_ is Type.SPECIAL or (journal_of and (type_ is Type.VAULT or journal_of[0] in databases)):
            continue
        copy = destination / path.relative_to(root)
        try:
            if error:
                raise error
            status = path.stat()
            if type_ is Type.VAULT and not _has_other_tables(path):
                continue
            if _is_sqlite(path, status):
                databases.add(str(path))
                _copy_database(path, copy)
                continue
            data = read_file(path) if status.st_size else b""  # an empty file may be a new database, which is locked
        except FileNotFoundError:
            continue
        except (OSError, sqlite3.Error) as failure:
            why = failure.strerror if isinstance(failure, OSError) else failure.sqlite_errorname
            yield Problem("damaged-file", str(path), f"It was not copied: {why}.")
        else:
            create_private(copy, data)
            with contextlib.suppress(OSError):  # some file systems refuse to set it
                os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))


def _open_to_read(path: Path, options: str = "") -> "contextlib.closing[sqlite3.Connection]":
    return contextlib.closing(sqlite3.connect(file_uri(path.absolute(), "ro") + options, uri=True, timeout=30))


def _has_other_tables(path: Path) -> bool:
    with _open_to_read(path) as database:
        tables = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
    return any(name not in ("vault_header", "vault_records") and not name.startswith("sqlite_") for [name] in tables)


def _is_sqlite(path: Path, status: os.stat_result) -> bool:
    """Return True if the file starts as a database does.

    SQLite does the reading, because closing the file ourselves would drop this process's locks on it. `immutable`
    keeps SQLite from taking another file's `-journal` or `-wal` for its own.
    """
    if not status.st_size or status.st_size % SQLITE_PAGE:
        return False
    with _open_to_read(path, "&immutable=1") as database:
        try:
            database.execute("PRAGMA schema_version")
        except sqlite3.DatabaseError as error:
            return error.sqlite_errorcode != sqlite3.SQLITE_NOTADB
    return True


def _copy_database(path: Path, copy: Path) -> None:
    """Copy a SQLite file as of one moment, with what its journal holds. A plain copy could catch half a write."""
    with _open_to_read(path) as source:
        # If a writer holds the lock, this read times out. SQLite's `backup` would wait for ever.
        source.execute("BEGIN").execute("SELECT 1 FROM sqlite_master").fetchall()
        create_private(copy, b"")
        try:
            with contextlib.closing(sqlite3.connect(copy)) as destination:
                source.backup(destination)
        except sqlite3.Error:
            copy.unlink()
            raise
    sync(copy)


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
