"""Creates files that are private from birth and appear whole or not at all."""

import contextlib
import os
import secrets
import stat
from collections.abc import Iterator
from pathlib import Path

from .errors import SetupError

POSIX = os.name == "posix"
TEMPORARY_PREFIX = ".checkpoint-vault-tmp-"


def user_path(path: str | os.PathLike[str], what: str) -> str:
    """Expand `~`, and refuse what no file can be called."""
    with contextlib.suppress(ValueError):
        if b"\0" not in os.fsencode(path):
            return os.path.expanduser(path)
    raise SetupError(f"{what} has a character that no file name can have. Correct it.")


def is_wide(mode: int) -> bool:
    """Whether the group or others have any access. Windows has no such modes."""
    return POSIX and bool(stat.S_IMODE(mode) & 0o077)


def sync(path: Path) -> None:
    """Make a file's content, or a folder's list of names, durable."""
    if not POSIX and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDONLY if POSIX else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make_private_folders(folder: Path) -> None:
    """Create `folder` and its missing parents as 0700. Folders that exist are left as they are."""
    if folder.is_dir():
        return
    make_private_folders(folder.parent)
    with contextlib.suppress(FileExistsError):
        folder.mkdir(0o700)
        folder.chmod(0o700)  # a umask can also take the owner's own bits
    sync(folder.parent)


@contextlib.contextmanager
def private_temporary(beside: Path, data: bytes = b"") -> Iterator[Path]:
    """Yield a new 0600 file holding `data` in the folder of `beside`, and remove it afterwards if it is still there."""
    path = beside.with_name(TEMPORARY_PREFIX + secrets.token_hex(8))
    try:
        _write_new(path, data)
        yield path
    finally:
        path.unlink(missing_ok=True)


def publish(temporary: Path, path: Path) -> bool:
    """Durably give `temporary`'s content the name `path` unless that name is taken, and say whether it was free."""
    sync(temporary)
    try:
        try:
            os.link(temporary, path)
        except FileExistsError:
            raise
        except OSError:
            # No hard links here (FAT, some network shares). Still exclusive, but a reader can see a partial file.
            _write_new(path, temporary.read_bytes())
            sync(path)
    except FileExistsError:
        return False
    finally:
        sync(path.parent)
    return True


def create_private(path: Path, data: bytes) -> bool:
    """Durably create `path` as 0600 with `data` unless it exists, and say whether this call made it."""
    make_private_folders(path.parent)
    with private_temporary(path, data) as temporary:
        return publish(temporary, path)


def _write_new(path: Path, data: bytes) -> None:
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        path.chmod(0o600)
        file.write(data)
