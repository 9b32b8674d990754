"""Restricts a store's folder and files to their owner, and refuses to do that to a folder that has other uses."""

import contextlib
import logging
import os
import stat
import sys
from pathlib import Path

from ..._files import why_wide
from ..._text import printable
from ...errors import SetupError
from .formats import kind_of, read_document

if sys.platform == "win32":
    from ... import _windows

logger = logging.getLogger("checkpoint_vault")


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


def sweep(folder: Path) -> None:
    """Make the folder private, along with the stored files that were saved before it was wrapped."""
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
            if entry.is_file(follow_symlinks=False) and why_wide(path := Path(entry)) and _is_stored(path):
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


def _is_stored(path: Path) -> bool:
    """Return True if the file can be read, and holds a checkpoint or a session."""
    try:
        return path.suffix in (".json", ".msgpack") and kind_of(read_document(path)) is not None
    except (OSError, ValueError):
        return False
