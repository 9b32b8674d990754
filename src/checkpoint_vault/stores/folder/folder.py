"""Keeps a file storage's folder private and durable, and gives it an identity that `gc` can trust."""

import asyncio
import contextlib
import logging
import os
import secrets
import stat
import sys
import weakref
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

from ..._files import LOCK_PAUSES, TEMPORARY_PREFIX, create_private, make_private_folders, sync, sync_parents, why_wide
from ..._text import printable
from ...errors import SetupError, StorageError
from ...vault import Location
from .files import is_stored_data

if sys.platform == "win32":
    from ... import _windows

T = TypeVar("T")
logger = logging.getLogger("checkpoint_vault")

ID_FILE = ".checkpoint-vault-id"

_swept: dict[Path, tuple[int, int]] = {}
"""The inode and mode that each path had when its older files were made private."""
_writers: weakref.WeakValueDictionary[tuple[int, str], asyncio.Lock] = weakref.WeakValueDictionary()


def folder_identity(folder: Path) -> str:
    """Return the folder's identity, or `""` if it has no valid id file.

    The identity combines the random id in that file with the file's inode and change time. It survives a rename of the
    folder. A copied folder has a different identity, even if its id file is given a reused inode.
    """
    try:
        with open(os.path.join(folder, ID_FILE), "rb", buffering=0) as file:
            token, status = file.read(32).decode("ascii", "replace"), os.fstat(file.fileno())
            return f"{token}-{status.st_ino:x}-{status.st_ctime_ns:x}" if len(token) == 32 else ""
    except OSError:
        return ""


def location_in(folder: Path, name: str, *, private: bool = True) -> Location:
    """Return the `Location` of the file `name` in `folder`, first creating the folder's id file if it has none."""
    identity = folder_identity(folder)
    if not identity:
        # Without an identity the record is never collected, which is safe. The storage reports an unusable folder.
        with contextlib.suppress(OSError):
            if folder.is_dir():
                create_private(folder / ID_FILE, secrets.token_hex(16).encode() + b"\n", inherit=not private)
        identity = folder_identity(folder)
    return Location(identity, name)


def make_folder_private(folder: Path) -> None:
    """Make the folder 0700, or give it a private access list on Windows.

    Raises `SetupError` for a folder that has other uses or another owner, such as /tmp or the home folder.
    """
    try:
        if sys.platform == "win32" and not why_wide(folder):
            return
        if reason := _why_shared(folder):
            raise SetupError(
                f"The folder {folder} {reason}, so it will not be made private. Give the storage a folder of its own, "
                "or pass private_files=False."
            )
        if sys.platform == "win32":
            _windows.make_private(folder)
        elif folder.stat().st_mode & 0o777 != 0o700:
            folder.chmod(0o700)
    except OSError as error:
        raise SetupError(
            f"The folder {folder} cannot be made private: {error.strerror}. Fix that, or pass private_files=False."
        ) from error


def make_file_private(path: str | Path) -> None:
    with contextlib.suppress(FileNotFoundError):  # someone may have deleted it already
        mode = os.lstat(path).st_mode
        if not stat.S_ISREG(mode):
            return
        if sys.platform == "win32":
            _windows.make_private(path)
        elif stat.S_IMODE(mode) != 0o600:
            os.chmod(path, 0o600)


class Folder:
    """The folder of one of the framework's file stores. Reads and writes its files, and keeps them private and durable.

    `find` returns the folder's path. `private` restricts the folder and its files to their owner, and `durable` syncs
    each write to disk. `is_plain` says that the store is known to keep its documents in the framework's usual files. In
    the methods, `name` is a path inside the folder.

    Raises `SetupError` if `private` is set and the folder cannot be made private.
    """

    def __init__(self, find: Callable[[], Path], *, is_plain: bool, private: bool, durable: bool) -> None:
        self._find, self.is_plain, self.private, self.durable = find, is_plain, private, durable
        self._synced: tuple[Path, tuple[int, int]] | None = None
        if private:
            make_folder_private(self.path.absolute())

    @classmethod
    def created(cls, path: Path, *, is_plain: bool, private: bool, durable: bool) -> "Folder":
        """Create the directory now, and return its `Folder`.

        Some stores would create it only at their first write, which is too late to give it an identity.
        """
        with contextlib.suppress(OSError):  # reported below, or by the store
            make_private_folders(path) if private else path.mkdir(parents=True, exist_ok=True)
        return cls(lambda: path, is_plain=is_plain, private=private, durable=durable)

    @property
    def path(self) -> Path:
        return self._find()

    def location(self, name: str) -> Location:
        return location_in(self.path, name, private=self.private)

    def holds(self, name: str) -> bool:
        """Return True if `name` exists and, with links resolved, is inside the folder."""
        try:
            path = (self.path / name).resolve()
            return path.is_relative_to(self.path.resolve()) and path.exists()
        except (OSError, ValueError):
            return False

    async def read(self, name: str) -> bytes:
        return await asyncio.to_thread((self.path.absolute() / name).read_bytes)

    async def write(self, name: str, data: bytes, *, durable: bool) -> None:
        """Write a file atomically, by renaming a temporary file. With `private`, it is private from the start.

        On one event loop, writes to the same name happen in the order of the calls.
        """
        path = os.path.join(self.path.absolute(), name)
        async with _writers.setdefault((id(asyncio.get_running_loop()), path), asyncio.Lock()):
            await despite_locks(partial(_in_thread, self._write, path, name, data, durable or self.durable))

    async def after_write(self, name: str, *, durable: bool = False) -> None:
        """Finish a write made by the framework, which neither makes its files private nor syncs them.

        The file is made private if the folder is `private`, and synced if the folder or this write is `durable`.
        """
        if self.private or durable or self.durable:
            await _in_thread(self.finish_write, name, durable)

    def finish_write(self, name: str, durable: bool = False) -> None:
        """Make a written file private and durable as `after_write` does, but blocking, for use in a worker thread."""
        self._after_change(self._finish, name, durable or self.durable)

    async def make_durable(self, name: str) -> None:
        """Sync a file, or its removal, so that a power cut cannot bring back a file whose record was deleted."""
        await _in_thread(self._after_change, self._sync, name)

    def _write(self, path: str, name: str, data: bytes, durable: bool) -> None:
        temporary = os.path.join(os.path.dirname(path), TEMPORARY_PREFIX + secrets.token_hex(16))
        try:
            with open(temporary, "xb", opener=partial(os.open, mode=0o600 if self.private else 0o666)) as file:
                file.write(data)
            if durable:
                sync(Path(temporary))
            os.replace(temporary, path)
        except BaseException:
            with contextlib.suppress(OSError):
                os.unlink(temporary)
            raise
        self._after_change(self._finish, name, durable)

    def _after_change(self, work: Callable[..., None], name: str, *arguments: object) -> None:
        """Call `work(name, *arguments)`, raising `StorageError` if it fails. Skip a name outside the folder."""
        if os.path.isabs(name) or ".." in Path(name).parts:  # a subclass may keep such an id anywhere
            return
        try:
            work(name, *arguments)
        except (OSError, ValueError) as error:
            raise StorageError(
                f"The file {name!r} in {self.path} was changed, and could not be made private or durable "
                f"({getattr(error, 'strerror', 'its name is not valid')}). Fix the folder, or pass private_files=False."
            ) from error

    def _finish(self, name: str, durable: bool) -> None:
        folder = self.path
        if self.private:
            parent = folder
            for part in name.split("/")[:-1]:
                if (parent := parent / part).is_dir():
                    make_folder_private(parent)
            make_file_private(os.path.join(folder, name))
            if _swept.get(folder) != _state(folder):
                _sweep(folder)
                _swept[folder] = _state(folder)
        if durable:
            self._sync(name)
        if self.durable and self._synced != (now := (folder, _state(folder))):
            sync_parents(folder)
            self._synced = now

    def _sync(self, name: str) -> None:
        for path in (self.path / part for part in (Path(name), *Path(name).parents)):
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                sync(path)


async def _in_thread(work: Callable[..., None], *arguments: object) -> None:
    await to_the_end(asyncio.get_running_loop().run_in_executor(None, work, *arguments))


async def to_the_end(work: "asyncio.Future[T]") -> T:
    """Await `work` and return its result. If the caller is cancelled, wait for `work` to end before re-raising."""
    try:
        return await asyncio.shield(work)
    except asyncio.CancelledError:
        while not work.done():
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.wait([work])
        if not work.cancelled() and (error := work.exception()):
            logger.warning("A write failed with %s after its caller was cancelled.", type(error).__name__)
        raise


async def despite_locks(call: Callable[[], Awaitable[T]]) -> T:
    """Await `call()`. On Windows, retry for about a second while another program has the file locked."""
    for pause in LOCK_PAUSES:
        with contextlib.suppress(PermissionError):
            return await call()
        await asyncio.sleep(pause)
    return await call()


def _state(folder: Path) -> tuple[int, int]:
    status = folder.stat()
    return status.st_ino, status.st_mode


def _sweep(folder: Path) -> None:
    """Make the folder private, along with the checkpoint and session files that were saved before it was wrapped."""
    if why_wide(folder):
        make_folder_private(folder)
    if why_wide(folder):
        logger.warning(
            "The folder %s stays open to other users, as its mount ignores permissions. Restrict the mount, or pass "
            "private_files=False.",
            printable(str(folder)),
        )
        return
    for entry in list(os.scandir(folder)):
        # The folder's own permissions cover another user's file.
        with contextlib.suppress(FileNotFoundError, PermissionError):
            if entry.is_file(follow_symlinks=False) and why_wide(path := Path(entry)) and is_stored_data(path):
                make_file_private(path)


def _why_shared(folder: Path) -> str | None:
    """Return why the folder seems to be shared, so that its permissions must not be changed, or `None` if it is not."""
    status = folder.stat()
    if status.st_mode & stat.S_ISVTX:
        return "is sticky, like /tmp"
    if sys.platform == "win32":
        is_own = _windows.is_own(folder)
    else:
        is_own = status.st_uid == os.geteuid()
    if not is_own:
        return "belongs to another user"
    root = folder.absolute().anchor
    places = {"the home folder": os.path.expanduser("~"), "the working directory": ".", "the root folder": root}
    for description, place in places.items():
        with contextlib.suppress(OSError):
            if os.path.samestat(status, os.stat(place)):
                return f"is {description}"
    return None
