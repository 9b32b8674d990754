"""Access lists and locked files on Windows. No other platform imports this.

Access lists are handled as SDDL text, where `SY` is SYSTEM, `BA` administrators, and `OW` and `CO` the owner.
"""

import contextlib
import errno
import functools
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

assert sys.platform == "win32"  # noqa: S101  (tells mypy, and checks nothing)

import msvcrt  # noqa: E402

import win32api  # noqa: E402
import win32file  # noqa: E402
import win32security as security  # noqa: E402

P = ParamSpec("P")
T = TypeVar("T")

LOCK_PAUSES = (0.01, 0.02, 0.04, 0.08, 0.15, 0.3, 0.4)
"""The seconds to wait between tries on a locked file. A virus scanner or an indexer may briefly lock a new file."""

_OWNER, _DACL = security.OWNER_SECURITY_INFORMATION, security.DACL_SECURITY_INFORMATION
_INVALID_OWNER, _PRIVILEGE_NOT_HELD = 1307, 1314
_NAMES = {"WD": "Everyone", "BU": "Users", "AU": "Authenticated Users", "IU": "INTERACTIVE"}
_GRANT = re.compile(r"\([OXZ]?A;(?:[^;]*;){4}([^;)]+)")


def retry_if_locked(call: Callable[P, T]) -> Callable[P, T]:
    """Wrap `call` so that it is retried for about a second while it raises `PermissionError`.

    Windows raises that error while another program has the file open.
    """

    def repeated(*arguments: P.args, **keywords: P.kwargs) -> T:
        for pause in LOCK_PAUSES:
            with contextlib.suppress(PermissionError):
                return call(*arguments, **keywords)
            time.sleep(pause)
        return call(*arguments, **keywords)

    return repeated


def create_file(path: str | Path, sddl: str = "") -> int:
    """Create a file with the access list `sddl`, or a private one, and return its descriptor.

    Raises `FileExistsError` if the file exists.
    """

    def create(sddl: str) -> int:
        access, shared = win32file.GENERIC_WRITE, win32file.FILE_SHARE_READ | win32file.FILE_SHARE_WRITE
        with _as_os_errors():
            handle = win32file.CreateFile(str(path), access, shared, _attributes(sddl), win32file.CREATE_NEW, 0, None)
        return msvcrt.open_osfhandle(handle.Detach(), os.O_WRONLY | os.O_NOINHERIT)

    return create(sddl) if sddl else _privately(create, folder=False)


def create_folder(path: Path) -> None:
    """Create a private folder. `mkdir(0o700)` is not used, as it is private only from Python 3.11.10 and 3.12.4 on."""

    def create(sddl: str) -> None:
        with _as_os_errors():
            win32file.CreateDirectoryW(str(path), _attributes(sddl))

    _privately(create, folder=True)


def _privately(create: Callable[[str], T], *, folder: bool) -> T:
    """Call `create` with SDDL that makes this user the owner and gives other users no access.

    If Windows refuses that owner, try again with access for whoever becomes the owner. A network share refuses when it
    knows this process by another account, which an access list for the local user would lock out.
    """
    try:
        return create(f"O:{_user()}{_private_list(folder=folder)}")
    except OSError as error:
        if error.winerror not in (_INVALID_OWNER, _PRIVILEGE_NOT_HELD):
            raise
    return create(_private_list(folder=folder, user="OW"))


def create_journal(database: Path) -> None:
    """Create SQLite's journal file, if it is missing, with the database's access list.

    A journal that SQLite creates itself would inherit the folder's access list.
    """
    if not os.path.exists(journal := f"{database}-journal"):
        with contextlib.suppress(OSError):  # SQLite reports a folder that cannot be written
            os.close(create_file(journal, _read(database, _DACL)))


@retry_if_locked
def rename_new(source: Path, path: Path) -> None:
    """Rename durably. Raises `FileExistsError` if `path` is taken."""
    with _as_os_errors():
        win32file.MoveFileExW(str(source), str(path), win32file.MOVEFILE_WRITE_THROUGH)


def why_wide(path: str | Path) -> str:
    others = ", ".join(_NAMES.get(who, who) for who in others_in(_read(path, _OWNER | _DACL)))
    remedy = "Leave only its owner, SYSTEM and Administrators, under Properties > Security or with icacls."
    return f"Its access list lets in {others}. {remedy}" if others else ""


def others_in(sddl: str) -> list[str]:
    """Return the accounts that `sddl` grants access to, other than the owner, this user, SYSTEM and Administrators."""
    owner, has_list, entries = sddl.removeprefix("O:").partition("D:")
    if not has_list or "NO_ACCESS_CONTROL" in entries:
        return ["WD"]  # no list at all lets everyone in
    return sorted(set(_GRANT.findall(entries)) - {owner, _user(), "SY", "BA", "OW", "CO"})


def is_own(path: str | Path) -> bool:
    """Return True if `path` is owned by this user or by Administrators, who own what an elevated process creates."""
    return _read(path, _OWNER).removeprefix("O:") in (_user(), "BA")


def require_own(path: str | Path) -> None:
    """Raise `PermissionError` if another account owns `path`, since making it private would lock that account out."""
    if not is_own(path):
        raise PermissionError(errno.EPERM, "It belongs to another user", str(path))


def make_private(path: str | Path) -> None:
    """Make `path` private if others have access to it. A folder's contents inherit the new access list."""
    if not why_wide(path):
        return
    require_own(path)
    _write(path, _private_list(folder=os.path.isdir(path)))


def copy_list(source: Path, path: Path) -> None:
    _write(path, _read(source, _DACL))


def _write(path: str | Path, sddl: str) -> None:
    is_protected = sddl.startswith("D:P")
    how = (
        security.PROTECTED_DACL_SECURITY_INFORMATION if is_protected else security.UNPROTECTED_DACL_SECURITY_INFORMATION
    )
    with _as_os_errors():
        entries = _descriptor(sddl).GetSecurityDescriptorDacl()
        security.SetNamedSecurityInfo(str(path), security.SE_FILE_OBJECT, _DACL | how, None, None, entries, None)


def _private_list(*, folder: bool, user: str = "") -> str:
    # Grant access by the user's id. With `OW`, what an elevated process made would be closed to that user later.
    return "D:P" + "".join(f"(A;{'OICI' if folder else ''};FA;;;{who})" for who in (user or _user(), "SY", "BA"))


@functools.cache
def _user() -> str:
    """Return this process's user as SDDL spells it, which is an abbreviation for the built-in accounts."""
    with _as_os_errors():
        token = security.OpenProcessToken(win32api.GetCurrentProcess(), security.TOKEN_QUERY)
        owner = security.ConvertSidToStringSid(security.GetTokenInformation(token, security.TokenUser)[0])
        return _sddl(_descriptor(f"O:{owner}"), _OWNER).removeprefix("O:")


def _read(path: str | Path, parts: int) -> str:
    with _as_os_errors():
        return _sddl(security.GetNamedSecurityInfo(str(path), security.SE_FILE_OBJECT, parts), parts)


def _sddl(descriptor: Any, parts: int) -> str:
    return str(
        security.ConvertSecurityDescriptorToStringSecurityDescriptor(descriptor, security.SDDL_REVISION_1, parts)
    )


def _descriptor(sddl: str) -> Any:
    return security.ConvertStringSecurityDescriptorToSecurityDescriptor(sddl, security.SDDL_REVISION_1)


def _attributes(sddl: str) -> Any:
    attributes = security.SECURITY_ATTRIBUTES()
    attributes.SECURITY_DESCRIPTOR, attributes.bInheritHandle = _descriptor(sddl), False
    return attributes


@contextlib.contextmanager
def _as_os_errors() -> Iterator[None]:
    """Raise pywin32's error as the `OSError` that Python's own calls would, such as `FileExistsError`."""
    try:
        yield
    except win32api.error as error:
        raise OSError(None, error.strerror, None, error.winerror) from None
