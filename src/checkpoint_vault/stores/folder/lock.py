"""A lock on a folder that holds across threads and processes, and that the system releases when its holder dies.

It locks the folder's id file. `filelock` needs a file of its own, which it makes with the caller's owner and mode. So
a command that root runs could leave a lock file that the workers may not open, and no save would succeed.
"""

import contextlib
import errno
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from ...errors import StorageError

if sys.platform == "win32":
    import msvcrt
else:
    import fcntl

TIMEOUT_SECONDS = 30.0
_LONGEST_PAUSE = 0.01
_WINDOWS_OFFSET = 2**20
"""Windows keeps other programs from reading a locked byte, so the lock is on one far past the end of the file."""


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold the lock on the file at `path`, if there is one. Raises `StorageError` if another keeps it too long."""
    try:
        # NFS locks only a file that is open for writing.
        descriptor = os.open(path, os.O_RDWR if os.access(path, os.W_OK) else os.O_RDONLY)
    except FileNotFoundError:
        descriptor = None
    if descriptor is None:
        yield
        return
    try:
        _wait_for(descriptor, path)
        try:
            yield
        finally:
            _set(descriptor, is_held=False)  # closing is not enough, as a forked child may share the descriptor
    finally:
        os.close(descriptor)


def _wait_for(descriptor: int, path: Path) -> None:
    deadline, pause = time.monotonic() + TIMEOUT_SECONDS, 0.0001
    while time.monotonic() < deadline:
        try:
            return _set(descriptor, is_held=True)
        except OSError as error:
            if error.errno not in (errno.EAGAIN, errno.EACCES):
                raise
        time.sleep(pause := min(2 * pause, _LONGEST_PAUSE))
    raise StorageError(
        f"Another process has held the lock on {path.parent} for {TIMEOUT_SECONDS:g} s. End it if it hangs, and retry."
    )


def _set(descriptor: int, *, is_held: bool) -> None:
    if sys.platform == "win32":
        os.lseek(descriptor, _WINDOWS_OFFSET, os.SEEK_SET)
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK if is_held else msvcrt.LK_UNLCK, 1)
    else:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if is_held else fcntl.LOCK_UN)
