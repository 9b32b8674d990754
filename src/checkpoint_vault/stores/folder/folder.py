"""The folder of one of the framework's file stores: its identity, and private, durable, locked changes of its files."""

import asyncio
import contextlib
import logging
import os
import secrets
import sys
import threading
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import TypeVar

from ..._files import (
    LOCK_PAUSES,
    make_private_folders,
    private_temporary,
    publish,
    retry_if_locked,
    sync,
    sync_parents,
    take_owner,
    take_permissions,
)
from ...errors import StorageError
from ...options import Settings
from .formats import read_file
from .lock import locked
from .private import make_file_private, make_folder_private, sweep

T = TypeVar("T")
logger = logging.getLogger("checkpoint_vault")

ID_FILE = ".checkpoint-vault-id"
Check = Callable[[bytes | None], None]
"""Is given a file's present bytes, or `None` if it is absent, and raises an error if the file must stay as it is."""

_swept: dict[Path, object] = {}
"""The inode and mode that each folder had when its older files were made private."""
_synced: dict[Path, object] = {}
"""The same for when its parents were synced."""
_turns = [threading.Lock() for _ in range(64)]


def _in_turn(path: Path) -> contextlib.AbstractContextManager[object]:
    """Keep this process from reading and replacing a file at once on Windows, which cannot replace an open file."""
    return _turns[hash(path) % len(_turns)] if sys.platform == "win32" else contextlib.nullcontext()


def folder_identity(folder: Path) -> str:
    """Return the random text in the folder's id file together with its absolute path, or `""` if it has no id file.

    So a copy of the folder has another identity, and a backup that is restored in its place has the same.
    """
    with contextlib.suppress(OSError):
        if len(token := read_file(folder / ID_FILE)[:32].decode("ascii", "replace")) == 32:
            return f"{token}@{os.path.realpath(folder)}"
    return ""


def torn_file_of(path: Path) -> Path:
    """Return the file that keeps what a crash left at the end of the history at `path`."""
    return path.with_name(f".{path.name}.torn")


class Folder:
    """A store's folder. `find` returns its path. The methods block, and take the real path of a file inside it.

    `private` restricts the folder and its files to their owner, and `durable` syncs each write to disk. Raises
    `SetupError` if `private` is set and the folder cannot be made private.
    """

    def __init__(self, find: Callable[[], Path], *, private: bool = False, durable: bool = True) -> None:
        self._find, self.private, self.durable = find, private, durable
        self._identity: tuple[object, str] = None, ""
        if private:
            make_folder_private(self.path)

    @classmethod
    def of(cls, find: Callable[[], Path], settings: Settings) -> "Folder":
        """Return a wrapper's folder, and create it now if its store would do that only at the first write."""
        with contextlib.suppress(OSError):  # reported below, or by the first write
            _make_folders(find(), private=settings.private_files)
        return cls(find, private=settings.private_files, durable=settings.durable)

    @property
    def path(self) -> Path:
        return self._find().absolute()

    @property
    def identity(self) -> str:
        """The folder's identity, which is read again whenever its path leads to another id file."""
        try:
            status = os.stat((path := self.path) / ID_FILE)
        except OSError:
            return ""
        seen, identity = self._identity
        if seen != (now := (path, status.st_dev, status.st_ino, status.st_mtime_ns)) or not identity:
            self._identity = now, (identity := folder_identity(path))
        return identity

    def make_identity(self) -> None:
        """Give the folder an id file if it has none."""
        if not os.path.lexists(path := self.path / ID_FILE):
            with private_temporary(path, secrets.token_hex(16).encode() + b"\n", inherit=not self.private) as temporary:
                with contextlib.suppress(OSError):  # root may run a command, and the workers must open this file
                    take_owner(temporary, self.path)
                publish(temporary, path)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keep every other wrapper and command, in any process, from changing a file of this folder."""
        with contextlib.suppress(OSError):  # on a full disk, files can still be removed
            self.make_identity()
        with locked(self.path / ID_FILE):
            yield

    def read(self, path: Path) -> bytes | None:
        try:
            with _in_turn(path):
                return read_file(path)
        except (FileNotFoundError, NotADirectoryError):
            return None

    def replace(self, path: Path, data: bytes, check: Check | None, *, like_the_old: bool = False) -> None:
        """Write a file atomically. It is private and synced before it gets its name.

        With `like_the_old`, it keeps the owner and the times of the file that it replaces. That is for `migrate`, which
        syncs the folder once at its end: until then, a power cut can only bring back the old file.
        """
        with private_temporary(path, data, inherit=not self.private, durable=self.durable) as temporary:
            if not self.private:
                take_permissions(temporary, path)
            with self._checked(path, check):
                if like_the_old:
                    take_owner(temporary, path)
                    with contextlib.suppress(PermissionError):  # a mount that refuses `chmod` refuses this too
                        os.utime(temporary, ns=((status := path.stat()).st_atime_ns, status.st_mtime_ns))
                with _in_turn(path):
                    retry_if_locked(os.replace)(temporary, path)
        if not like_the_old:
            self.finish(path, is_synced=True)

    def remove(self, path: Path, check: Check | None) -> bool:
        """Durably remove a file, and return False if it was absent."""
        existed = os.path.lexists(path)
        if existed:
            with self._checked(path, check):
                if path.suffix in (".jsonl", ".msgpack"):
                    retry_if_locked(torn_file_of(path).unlink)(missing_ok=True)
                try:
                    retry_if_locked(path.unlink)()
                except FileNotFoundError:
                    existed = False
        self._sync(path.parent)  # even if it was gone: an earlier removal may have been killed before its sync
        return existed

    def remake(self) -> None:
        """Create the folder again. It may get its old inode, so `finish` must forget that it has synced the parents."""
        _make_folders(self.path, private=self.private)
        _synced.pop(self.path, None)

    def make_parents(self, path: Path) -> None:
        _make_folders(path.parent, private=self.private)

    def finish(self, path: Path, *, durable: bool = False, is_synced: bool = False) -> None:
        """Make a file that was just written or removed private and durable, with the folders above it.

        With `is_synced`, the file's content is already on disk, so only its folder is synced. With `durable`, the sync
        happens even if this `Folder` was made with `durable=False`.
        """
        folder = self.path
        try:
            state = _state(folder) if self.private or self.durable else None
            if self.private:
                for parent in reversed(self._above(path.parent)[:-1]):  # on Windows, each inherits from the one above
                    if parent.is_dir():
                        make_folder_private(parent)
                make_file_private(path)
                if _swept.get(folder) != state:
                    sweep(folder)
                    _swept[folder] = state = _state(folder)
            if durable or self.durable:
                self._sync(path.parent if is_synced else path)
            if self.durable and _synced.get(folder) != state:
                sync_parents(folder)
                _synced[folder] = state
        except OSError as error:
            raise StorageError(
                f"The file {path.name!r} in {folder} was changed, and could not be made private or durable "
                f"({error.strerror}). Fix the folder, or pass private_files=False."
            ) from error

    @contextlib.contextmanager
    def _checked(self, path: Path, check: Check | None) -> Iterator[None]:
        """Call `check` with the file's bytes, then hold the folder's lock for the block. `check` raises to refuse.

        `check` runs before the lock is taken, so that a slow check does not delay other writers. It runs again under
        the lock only if the file has changed meanwhile.
        """
        if check is not None:
            check(seen := self.read(path))
        with self.locked():
            if check is not None and (now := self.read(path)) != seen:
                check(now)
            yield

    def _above(self, path: Path) -> list[Path]:
        """Return `path` and the folders above it, up to and including this folder."""
        if path == self.path:
            return [path]
        root = Path(os.path.realpath(self.path))
        return [each for each in (path, *path.parents) if each.is_relative_to(root)] or [path]

    def _sync(self, path: Path) -> None:
        for each in self._above(path):
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                sync(each)


async def in_thread(work: Callable[[], T]) -> T:
    """Run `work`, which changes a file, in a thread, and return its result.

    If the caller is cancelled, this still waits for `work`, which could otherwise finish late and undo a later write.
    """
    return await to_the_end(asyncio.get_running_loop().run_in_executor(None, work))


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


def _make_folders(folder: Path, *, private: bool) -> None:
    if private:
        make_private_folders(folder)
    else:
        folder.mkdir(parents=True, exist_ok=True)


def _state(folder: Path) -> tuple[int, int]:
    status = folder.stat()
    return status.st_ino, status.st_mode
