"""Walks a folder for the commands, and classifies what is in it without opening any file."""

import contextlib
import enum
import errno
import os
import stat
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from ..._files import user_path
from ...errors import SetupError
from ..access import one_or_many
from .filenames import is_database

AnyPath = str | os.PathLike[str]
Folders = AnyPath | Iterable[AnyPath] | None
"""One folder, several, or none."""

SQLITE_COMPANIONS = ("-journal", "-wal", "-shm")
SQLITE_PAGE = 512
"""The size of every SQLite file is a multiple of this."""
_LEADS_NOWHERE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)  # deleted since, or a broken link


class Type(enum.Enum):
    """The type of a path that `walk` yields. Only a `FILE` is safe to open."""

    FILE = enum.auto()
    VAULT = enum.auto()
    DATABASE = enum.auto()
    """Possibly a SQLite file. Opening and closing it would drop this process's locks on it."""
    LINKED_FOLDER = enum.auto()
    SPECIAL = enum.auto()
    """A pipe, a device or a broken link."""
    UNREADABLE = enum.auto()
    """A folder that cannot be listed, or a name that cannot be examined."""


class FolderEntry(NamedTuple):
    path: Path
    type: Type
    error: OSError | None = None


def paths_in(given: Folders) -> list[Path]:
    """Return one path, or several, as a list. Raises `SetupError` for anything else, such as a store object."""
    paths = one_or_many(given)
    if not all(isinstance(path, str | os.PathLike) and os.fspath(path) for path in paths):
        raise SetupError("That is not a folder or a file. For a store object, await the command's `*_storage` form.")
    return [Path(user_path(path, "A path")) for path in paths]


def require_folders(folders: Folders) -> list[Path]:
    for path in (paths := paths_in(folders)):
        if not os.path.isdir(path) or not os.access(path, os.R_OK | os.X_OK):
            raise SetupError(f"{path} is not a folder that can be read. Give the folder of a store.")
    return paths


def walk(
    root: Path, vault_files: Collection[Path] = (), *, follow_links: bool = True, skip: Collection[Path] = ()
) -> Iterator[FolderEntry]:
    """Yield an entry for everything under `root`, except for the folders that the walk enters and those in `skip`.

    A folder's own entries come before those of its subfolders. A folder that can also be reached through a link is
    entered only once, by its real path if that is below `root`.
    """
    vault = {os.path.realpath(path) + end for path in vault_files for end in ("", *SQLITE_COMPANIONS)}
    pending, linked, seen = [root], list[Path](), set()
    while pending or linked:
        folder = (pending or linked).pop()
        if (real := os.path.realpath(folder)) in seen:
            continue
        seen.add(real)
        try:
            names = sorted(os.listdir(folder))
        except FileNotFoundError:
            continue
        except OSError as error:
            if folder.name != "lost+found":  # root's own, at the top of most volumes
                yield FolderEntry(folder, Type.UNREADABLE, error)
            continue
        for path in map(folder.joinpath, names):
            try:
                status = path.stat()
            except OSError as error:
                yield FolderEntry(path, Type.SPECIAL if error.errno in _LEADS_NOWHERE else Type.UNREADABLE, error)
                continue
            if not stat.S_ISDIR(status.st_mode):
                yield FolderEntry(
                    path, Type.VAULT if os.path.join(real, path.name) in vault else _type_of(path, status)
                )
            elif path in skip:
                continue
            elif not os.path.islink(path):
                pending.append(path)
            elif follow_links:
                linked.append(path)
            else:
                yield FolderEntry(path, Type.LINKED_FOLDER)


def may_be_database(path: Path, status: os.stat_result) -> bool:
    """Return True if the file may be a SQLite database or its journal, and so must not be opened.

    That is so if it has a database's name and size, or has such a size and is already open in this process.
    """
    if status.st_size % SQLITE_PAGE:
        return path.name.endswith(SQLITE_COMPANIONS) and is_database(path.name)
    if is_database(os.path.realpath(path)):
        return True
    if path.suffix in (".json", ".jsonl", ".msgpack") or not os.path.isdir("/dev/fd"):
        return False
    for descriptor in os.listdir("/dev/fd"):
        with contextlib.suppress(OSError):
            if os.path.samestat(status, os.fstat(int(descriptor))):
                return True
    return False


def _type_of(path: Path, status: os.stat_result) -> Type:
    if not stat.S_ISREG(status.st_mode):
        return Type.SPECIAL
    return Type.DATABASE if may_be_database(path, status) else Type.FILE
