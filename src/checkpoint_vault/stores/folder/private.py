"""Keeps a file storage's folder private, and gives it an identity that `gc` can trust."""

import contextlib
import os
import secrets
import stat
from collections.abc import Iterable
from pathlib import Path

from ..._files import POSIX, create_private, is_wide
from ...errors import SetupError
from ...vault import Location
from .files import is_stored_data

ID_FILE = ".checkpoint-vault-id"

_swept: dict[Path, int] = {}
"""The inode that each path had when its older files were made private."""


def folder_identity(folder: Path) -> str:
    """Return the id in the folder's id file with that file's inode and change time, or `""`.

    A rename of the folder keeps it, and no copy has it, not even one that is given a reused inode.
    """
    try:
        with open(os.path.join(folder, ID_FILE), "rb", buffering=0) as file:
            token, status = file.read(32).decode("ascii", "replace"), os.fstat(file.fileno())
            return f"{token}-{status.st_ino:x}-{status.st_ctime_ns:x}" if len(token) == 32 else ""
    except OSError:
        return ""


def location_in(folder: Path, name: str) -> Location:
    identity = folder_identity(folder)
    if not identity:
        # Without an identity the record is never collected, which is safe. The storage reports an unusable folder.
        with contextlib.suppress(OSError):
            if folder.is_dir():
                create_private(folder / ID_FILE, secrets.token_hex(16).encode() + b"\n")
        identity = folder_identity(folder)
    return Location(identity, name)


def make_folder_private(folder: Path) -> None:
    """Make the folder 0700, unless it is plainly shared. Windows has no such modes, and nothing is changed there."""
    if not POSIX:
        return
    try:
        status = folder.stat()
        if reason := _why_shared(status):
            raise SetupError(
                f"The folder {folder} {reason}, so it will not be made private. Give the storage a folder of its own, "
                "or pass private_files=False."
            )
        if stat.S_IMODE(status.st_mode) & 0o777 != 0o700:
            folder.chmod(0o700)
    except OSError as error:
        raise SetupError(
            f"The folder {folder} cannot be made private: {error.strerror}. Fix that, or pass private_files=False."
        ) from error


def make_file_private(path: str | Path) -> None:
    with contextlib.suppress(FileNotFoundError):  # someone may have deleted it already
        mode = os.lstat(path).st_mode
        if POSIX and stat.S_ISREG(mode) and stat.S_IMODE(mode) != 0o600:
            os.chmod(path, 0o600)


def after_write(folder: Path, name: str) -> None:
    """Make the new file private, and once in a process the files that were there before the wrapper."""
    make_file_private(os.path.join(folder, name))
    status = folder.stat()
    if is_wide(status.st_mode):
        make_folder_private(folder)
    if _swept.get(folder) != status.st_ino:
        for path in filter(is_stored_data, _wide_files(folder)):
            with contextlib.suppress(PermissionError):  # another user's file; the folder's mode covers it
                make_file_private(path)
        _swept[folder] = status.st_ino


def was_swept(folder: Path) -> bool:
    """Whether `after_write` can be expected to be brief. It does no I/O."""
    return folder in _swept


def _wide_files(folder: Path) -> Iterable[Path]:
    for entry in list(os.scandir(folder)):
        with contextlib.suppress(FileNotFoundError):
            if entry.is_file(follow_symlinks=False) and is_wide(entry.stat().st_mode):
                yield Path(entry.path)


def _why_shared(status: os.stat_result) -> str | None:
    if status.st_mode & stat.S_ISVTX:
        return "is sticky, like /tmp"
    if status.st_uid != os.geteuid():
        return "belongs to another user"
    places = {"the home folder": os.path.expanduser("~"), "the working directory": ".", "the root folder": "/"}
    for description, place in places.items():
        with contextlib.suppress(OSError):
            if os.path.samestat(status, os.stat(place)):
                return f"is {description}"
    return None
