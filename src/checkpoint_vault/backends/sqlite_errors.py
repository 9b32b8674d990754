"""Turns SQLite's errors into vault errors that say what went wrong and what to do."""

import os
import sqlite3
from pathlib import Path
from typing import Protocol

from .._text import printable
from ..errors import IntegrityError, VaultError, VaultUnavailableError

# The error codes that locks, permissions or the disk can cause. The SQL statements are fixed, so any other code is
# blamed on the file's content.
_OUTSIDE_THE_FILE = {
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_NOLFS,
    sqlite3.SQLITE_PERM,
    sqlite3.SQLITE_PROTOCOL,
    sqlite3.SQLITE_READONLY,
}

MOVED = "The file was deleted, moved or replaced while it was open. Put it back, or restart this process."


class _Vault(Protocol):
    path: Path | None
    timeout: float


def explain(vault: _Vault, error: Exception) -> VaultError:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if not isinstance(error, OSError) and code not in _OUTSIDE_THE_FILE:
        if "no such table" in str(error):
            return damaged(vault, "it is empty or is another program's database")
        return damaged(vault, printable(str(error)) if code else "its tables cannot be read")
    if getattr(error, "sqlite_errorname", "") == "SQLITE_READONLY_DBMOVED":
        remedy = MOVED
    elif code == sqlite3.SQLITE_BUSY:
        remedy = f"Another process has held its lock for {vault.timeout:g} s: end that process and retry."
    elif vault.path is not None and _is_forbidden(vault.path):
        remedy = (
            "This user has no permission to read it: a vault is private to its owner. Run as that user, or make this "
            "user the owner of the file, its journal and its folder."
        )
    else:
        remedy = "Check that the disk has room, and that the file and its folder exist and are writable."
    return unavailable(vault, str(error), remedy)


def unavailable(vault: _Vault, reason: str, remedy: str) -> VaultUnavailableError:
    return VaultUnavailableError(f"The vault at {vault} cannot be used: {reason}. {remedy}")


def damaged(vault: _Vault, reason: str) -> IntegrityError:
    return IntegrityError(
        f"The file {vault} is not a vault, or is a damaged one: {reason}. Check the path, or restore the file from "
        "a backup. A new vault is made only where no file exists."
    )


def _is_forbidden(path: Path) -> bool:
    try:
        path.stat()
    except OSError as error:
        return isinstance(error, PermissionError)
    return not os.access(path, os.R_OK)
