"""A root key in a file."""

import contextlib
import logging
import os
import re
import stat
import sys
from pathlib import Path
from typing import Self
from urllib import parse

from .._files import create_private, retry_if_locked, sync, sync_parents, user_path, why_wide
from .._text import printable, unquote
from ..errors import KeyDeniedError, KeyMissingError, KeyUnavailableError, RootKeyError, SetupError
from .local import LocalKey
from .text import generate_key_text, looks_like_key, parse_key

_MAX_SIZE = 4096
_NO_WAIT = getattr(os, "O_NONBLOCK", 0)

logger = logging.getLogger(__name__)


class FileKey(LocalKey):
    """A root key in a file, as 32 bytes that are raw or in base64 or hex. Its address is `file:PATH`."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        text = os.fspath(path) if isinstance(path, str | os.PathLike) else ""
        if not text.strip() or any(char in text for char in "\0\r\n") or looks_like_key(text):
            raise SetupError(
                "file: takes the path of a key file, as in file:vault.key, never the key itself. What was given "
                "is not shown, as it may be a key. Start a path that looks like a key with ./"
            )
        super().__init__(f"file:{printable(text)}")
        self._path = Path(user_path(text, "The key file's path")).absolute()
        self._label = f"The key file {printable(str(self._path))}"
        self._warned = False

    @classmethod
    def from_address(cls, rest: str) -> Self:
        """Return the provider for what follows `file:`: a path, which may be in quotes, or the rest of a file URI."""
        path = unquote(rest)
        if path.startswith("///"):
            path = re.sub(r"^///(?=[A-Za-z]:)", "", parse.unquote(path))
        # If a file has exactly the name that was written, quotes included, use it: a vault may depend on it.
        return cls(rest if os.path.lexists(rest) else path)

    def create_if_absent(self) -> bool:
        # Checked first because a mounted key usually sits in a read-only folder.
        if os.path.lexists(self._path):
            return False
        try:
            created = create_private(self._path, f"{generate_key_text()}\n".encode())
        except OSError as error:
            raise SetupError(
                f"{self._label} does not exist, and cannot be created ({error.strerror}). If the key should be there, "
                "check the path and that its secret is mounted. `checkpoint-vault keygen` prints a new key."
            ) from error
        self._warn_if_wide()  # a mount may not keep the mode that was asked for
        return created

    def wrap(self, data_key: bytes, context: bytes) -> bytes:
        # Flush the key file to disk, because it may have just been written and the vault is about to depend on it.
        # Errors are ignored, because some file systems refuse to flush.
        with contextlib.suppress(OSError):
            if self._path.is_file():
                sync(self._path)
                sync(self._path.resolve().parent)
                sync_parents(self._path.resolve().parent)
        return super().wrap(data_key, context)

    def _read(self) -> bytes:
        try:
            if self._path.is_dir():
                raise RootKeyError(f"{self._label} is a folder. Give the path of the file itself.")
            # Without O_NONBLOCK, opening a named pipe waits for ever.
            with retry_if_locked(open)(self._path, "rb", opener=lambda p, flags: os.open(p, flags | _NO_WAIT)) as file:
                if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                    raise RootKeyError(f"{self._label} is a pipe or a device. Give a regular file, or use env:NAME.")
                data = file.read(_MAX_SIZE + 1)
        except (FileNotFoundError, NotADirectoryError) as error:
            raise KeyMissingError(f"{self._label} does not exist. Correct the path or restore the file.") from error
        except PermissionError as error:
            raise KeyDeniedError(f"{self._label} may not be read by this user. Check its owner and mode.") from error
        except OSError as error:
            raise KeyUnavailableError(f"{self._label} cannot be read ({error.strerror}).") from error
        if len(data) > _MAX_SIZE:
            raise RootKeyError(f"{self._label} is over {_MAX_SIZE} bytes, too large to be a key. Check the path.")
        key = parse_key(data, self._label)
        if _may_change_mode(self._path):
            self._warn_if_wide()
        return key

    def _warn_if_wide(self) -> None:
        with contextlib.suppress(OSError):
            if not self._warned and (reason := why_wide(self._path)):
                self._warned = True
                logger.warning("%s is open to other users. %s", self._label, reason)


def _may_change_mode(path: Path) -> bool:
    """Return True if this user could make the file private, so that a warning is useful.

    A key file that a platform mounts is usually read-only or another user's, and the platform chooses its mode.
    """
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            return os.geteuid() in (0, path.stat().st_uid) and not os.statvfs(path).f_flag & os.ST_RDONLY
    return True
