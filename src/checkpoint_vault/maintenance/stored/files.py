"""Reaches the files under a folder, and never opens a SQLite file: closing it would drop this process's locks on it."""

import contextlib
import errno
import os
import re
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..._files import retry_if_locked, sync, user_path
from ...errors import SetupError
from ...stores import open_regular
from ...vault import CheckedBackend
from .documents import MARKER, narrow
from .filenames import is_database

Folder = str | os.PathLike[str]

_LEADS_NOWHERE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)  # deleted since, or a broken link
_SQLITE_PAGE = 512
_SQLITE_COMPANIONS = ("-journal", "-wal", "-shm")
_CHUNK, _OVERLAP = 8 * 2**20, 128
_HEX = re.compile(rb"[0-9a-f]{32,}")


def require_folder(folder: Folder) -> Path:
    if not isinstance(folder, str | os.PathLike):
        raise SetupError(f"Expected the path of a folder, not a {type(folder).__name__}.")
    path = Path(user_path(folder, "The folder's path"))
    if not os.fspath(folder) or not os.path.isdir(path) or not os.access(path, os.R_OK | os.X_OK):
        raise SetupError(f"{path} is not a folder that can be read. Give the folder of the checkpoints or sessions.")
    return path


def require_folders(folders: Folder | Iterable[Folder]) -> list[Path]:
    return list(map(require_folder, [folders] if isinstance(folders, str | os.PathLike) else folders))


def files_under(root: Path, backend: CheckedBackend) -> Iterator[Path]:
    """Yield each regular file but databases, a folder's own before those below it. Links are followed.

    What cannot be listed or examined is yielded too, so that reading it fails and the caller can say so.
    """
    vault_files = {os.path.realpath(path) + end for path in backend.files() for end in ("", *_SQLITE_COMPANIONS)}
    pending, seen = [root], set()
    while pending:
        folder = pending.pop()
        if (real := os.path.realpath(folder)) in seen:
            continue
        seen.add(real)
        try:
            names = sorted(os.listdir(folder))
        except FileNotFoundError:
            continue
        except OSError:
            if folder.name != "lost+found":  # root's own, at the top of most volumes
                yield folder
            continue
        for name in names:
            path = folder / name
            try:
                status = path.stat()
            except OSError as error:
                if error.errno not in _LEADS_NOWHERE:
                    yield path
            else:
                if stat.S_ISDIR(status.st_mode):
                    pending.append(path)
                elif os.path.join(real, name) in vault_files or may_be_database(path, status):
                    continue
                elif stat.S_ISREG(status.st_mode):
                    yield path


def read_file(path: Path) -> bytes:
    with open_regular(path) as file:
        return file.read()


def skim(path: Path) -> tuple[set[str], bool]:
    """Return all that could be a record id in a file of any size or state, and whether it has a marker's key."""
    ids: set[str] = set()
    marked = False
    with open_regular(path) as file:
        start = chunk = file.read(min(_CHUNK, os.fstat(file.fileno()).st_size + 1))
        if start.startswith(b"SQLite format 3\0"):  # a backup of the vault has every id
            return ids, False
        window = b""
        while chunk:
            window = window[-_OVERLAP:] + chunk
            text = narrow(start[:2] + window)
            ids.update(run.decode() for run in _HEX.findall(text) if len(run) == 32)
            marked = marked or MARKER in text
            chunk = file.read(_CHUNK)
    return ids, marked


def remove_files(paths: Iterable[Path]) -> None:
    """Remove the files durably, so that none can return after a power cut without its record."""
    folders = set()
    for path in paths:
        retry_if_locked(path.unlink)(missing_ok=True)
        folders.add(path.parent)
    for folder in folders:
        sync(folder)


def may_be_database(path: Path, status: os.stat_result) -> bool:
    """A database is a whole number of pages. Whatever its name, this process has locks on it only if it has it open."""
    if status.st_size % _SQLITE_PAGE:
        return path.name.endswith(_SQLITE_COMPANIONS) and is_database(path.name)
    if is_database(os.path.realpath(path)):
        return True
    if path.suffix in (".json", ".jsonl", ".msgpack") or not os.path.isdir("/dev/fd"):
        return False
    for descriptor in os.listdir("/dev/fd"):
        with contextlib.suppress(OSError):
            if os.path.samestat(status, os.fstat(int(descriptor))):
                return True
    return False
