"""Helpers for private, durable files: only the owner has access from the start, and a file appears complete."""

import contextlib
import errno
import os
import secrets
import stat
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

from .errors import SetupError

T = TypeVar("T")

if sys.platform == "win32":
    from . import _windows
    from ._windows import LOCK_PAUSES as LOCK_PAUSES
    from ._windows import retry_if_locked as retry_if_locked
else:
    import fcntl

    LOCK_PAUSES: tuple[float, ...] = ()

    def retry_if_locked(call: T) -> T:
        """Return `call` unchanged. Only on Windows can `PermissionError` mean that a file is briefly locked."""
        return call


TEMPORARY_PREFIX = ".checkpoint-vault-tmp-"
# The error codes by which a file system says that it does not support an operation, rather than that it failed.
_NOT_OFFERED = {errno.EINVAL, errno.ENOTSUP, errno.ENOSYS, errno.ENOTTY, errno.EBADF, errno.EPERM, errno.EACCES}


def user_path(path: str | os.PathLike[str], what: str) -> str:
    """Return `path` with `~` expanded.

    Raises `SetupError` if the path has a character that no file name can have. `what` names the path in that message.
    """
    with contextlib.suppress(ValueError):
        if b"\0" not in os.fsencode(path):
            return os.path.expanduser(path)
    raise SetupError(f"{what} has a character that no file name can have. Correct it.")


def why_wide(path: Path) -> str:
    """Return a message that says who else can access `path` and how to fix that, or `""` if it is private.

    Raises `OSError` if the permissions cannot be read.
    """
    if sys.platform == "win32":
        return _windows.why_wide(path)
    mode = path.stat().st_mode
    private = "700" if stat.S_ISDIR(mode) else "600"
    return f"Its mode is {stat.S_IMODE(mode):04o}. Run chmod {private} on it." if mode & 0o077 else ""


@retry_if_locked
def sync(path: Path) -> None:
    """Flush a file's content to disk, or a folder's entries if the file system and platform support that."""
    mode = path.stat().st_mode
    if not stat.S_ISREG(mode) and not stat.S_ISDIR(mode):  # opening a named pipe would wait for a writer
        return
    if sys.platform == "win32":
        if not stat.S_ISDIR(mode) and mode & stat.S_IWRITE:  # Windows syncs only what it may write
            _sync(path, os.O_RDWR | os.O_BINARY)  # in text mode, opening cuts off a final 0x1A
        return
    try:
        _sync(path, os.O_RDONLY)
    except OSError as error:
        if error.errno not in _NOT_OFFERED or not stat.S_ISDIR(mode):
            raise


def sync_folders(root: Path) -> None:
    """Flush `root` and every folder under it to disk, so that removed files stay removed after a crash.

    All are flushed because an earlier run that was killed may have left an unflushed removal in any of them.
    """
    for folder, _, _ in os.walk(root):
        with contextlib.suppress(FileNotFoundError):
            sync(Path(folder))


def sync_parents(folder: Path) -> None:
    """Flush the parents of `folder` on the same file system, so that `folder` still exists after a crash.

    The process that created these folders may have been killed before it flushed them.
    """
    folder = folder.resolve()
    for parent in folder.parents:
        if parent.stat().st_dev != folder.stat().st_dev:
            break
        sync(parent)


def make_private_folders(folder: Path) -> None:
    """Create `folder` and its missing parents as private ones. Folders that exist are left as they are."""
    if folder.is_dir():
        return
    if folder.parent == folder:
        raise FileNotFoundError(errno.ENOENT, f"There is no drive or share {folder}")
    make_private_folders(folder.parent)
    with contextlib.suppress(FileExistsError):
        if sys.platform == "win32":
            _windows.create_folder(folder)
        else:
            folder.mkdir(0o700)
            _undo_umask(folder, 0o700)
    sync(folder.parent)


@contextlib.contextmanager
def private_temporary(
    beside: Path, data: bytes = b"", *, inherit: bool = False, durable: bool = False
) -> Iterator[Path]:
    """Yield a new private file with `data`, in the same folder as `beside`. Remove it afterwards if it remains."""
    path = beside.with_name(TEMPORARY_PREFIX + secrets.token_hex(8))
    try:
        write_new(path, data, inherit=inherit, durable=durable)
        yield path
    finally:
        retry_if_locked(path.unlink)(missing_ok=True)


def publish(temporary: Path, path: Path) -> bool:
    """Durably give the content of `temporary` the name `path`. Return False, and change nothing, if `path` exists."""
    sync(temporary)
    try:
        if sys.platform == "win32":
            _windows.rename_new(temporary, path)
        else:
            _link(temporary, path)
    except FileExistsError:
        return False
    finally:
        sync(path.parent)
    return True


def create_private(path: Path, data: bytes) -> bool:
    """Durably create `path` as a private file with `data`. Return False if it already exists."""
    make_private_folders(path.parent)
    with private_temporary(path, data) as temporary:
        return publish(temporary, path)


def open_to_append(path: str) -> int:
    """Return a descriptor that appends to `path`, which is created as a private file if it is absent."""
    if sys.platform == "win32" and not os.path.exists(path):
        with contextlib.suppress(FileExistsError):
            os.close(_windows.create_file(path))
    return os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)


def take_permissions(path: Path, original: Path) -> None:
    """Give `path` the mode or access list of `original`, if the mount lets them be set."""
    with contextlib.suppress(OSError):
        if sys.platform == "win32":
            _windows.copy_list(original, path)
        else:
            path.chmod(stat.S_IMODE(original.stat().st_mode))


def take_owner(path: Path, original: Path) -> None:
    """Give `path` the owner of `original`, so that replacing `original` does not lock that owner out.

    On Windows, this only checks that the current user owns `original`. Raises `PermissionError` on failure.
    """
    if sys.platform == "win32":
        _windows.require_own(original)
    elif path.stat().st_uid != (status := original.lstat()).st_uid:
        os.chown(path, status.st_uid, status.st_gid)


def _link(temporary: Path, path: Path) -> None:
    try:
        os.link(temporary, path)
    except FileExistsError:
        raise
    except OSError:
        # No hard links here (FAT, some network shares). Still exclusive, but a reader can see a partial file.
        write_new(path, temporary.read_bytes())
        sync(path)


def write_new(path: Path, data: bytes, *, inherit: bool = False, durable: bool = False) -> None:
    """Write a new private file, and sync its content if `durable`. Raises `FileExistsError` if the name is taken.

    With `inherit`, the file gets the permissions that any new file in its folder would. That is for
    `private_files=False`.
    """
    with open(path, "xb") if inherit else open(_create(path), "wb") as file:
        file.write(data)
        if durable:
            file.flush()
            flush(file.fileno())


def _create(path: Path) -> int:
    if sys.platform == "win32":
        return _windows.create_file(path)
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        _undo_umask(path, 0o600)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def _undo_umask(path: Path, mode: int) -> None:
    """Set `mode` if the umask removed some of the owner's own permissions.

    `chmod` is called only in that case, because some file systems refuse it.
    """
    if path.stat().st_mode & mode != mode:
        path.chmod(mode)


def flush(descriptor: int) -> None:
    """Flush an open file to disk."""
    os.fsync(descriptor)
    if sys.platform == "darwin":  # where `fsync` leaves the data in the drive's cache
        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        except OSError as error:
            if error.errno not in _NOT_OFFERED:
                raise


def _sync(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        flush(descriptor)
    finally:
        os.close(descriptor)
