"""Reads the files of the framework's file storages as plain data. Nothing is unpickled."""

import json
import os
import stat
import sys
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from ..._files import retry_if_locked
from ..._framework import CODEC_KEYS
from ..._text import decode_saved
from ...errors import IntegrityError, VaultError
from ...redaction import record_named_by

SUFFIXES = (".json", ".msgpack")


@retry_if_locked
def open_regular(path: str | Path) -> BinaryIO:
    """Open a regular file for reading. Raises `OSError` for anything else, without blocking on a pipe or a device."""
    if sys.platform == "win32" and os.path.isdir(path):  # opening it would raise PermissionError
        raise IsADirectoryError(0, "Not a regular file", str(path))
    file = open(path, "rb", 0, opener=lambda name, flags: os.open(name, flags | getattr(os, "O_NONBLOCK", 0)))  # noqa: SIM115
    if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        file.close()
        raise IsADirectoryError(0, "Not a regular file", str(path))
    return file


def read_document(path: Path) -> Any:
    """Read a JSON or MessagePack file, and return its content as plain data.

    Raises `OSError` if the file cannot be read, and `ValueError` if it cannot be parsed.
    """
    with open_regular(path) as file:
        return parse_document(file.read(), path.suffix)


def parse_document(data: bytes, suffix: str) -> Any:
    """Parse `data` as MessagePack if `suffix` is `.msgpack`, or else as JSON. Raises `ValueError` if it is invalid."""
    try:
        return msgspec.msgpack.decode(data) if suffix == ".msgpack" else json.loads(decode_saved(data))
    except (RecursionError, msgspec.DecodeError):
        raise ValueError from None


def kind_of(document: object) -> str | None:
    """Return whether parsed file content is a `"checkpoint"` or a `"session"`, or `None` if it is neither."""
    if not isinstance(document, dict):
        return None
    if "workflow_name" in document and "graph_signature_hash" in document:
        return "checkpoint"
    return "session" if document.get("type") == "session" and "state" in document else None


def record_in(document: Any) -> str | None:
    """Return the id of the record that a parsed checkpoint or session refers to, or `None` if it has no record.

    Raises a `VaultError` if the marker, or the field that should hold it, cannot be read.
    """
    holder = document.get("metadata" if kind_of(document) == "checkpoint" else "state")
    if not isinstance(holder, dict) or not CODEC_KEYS.isdisjoint(holder):
        raise IntegrityError("Its metadata or state is missing, or is not plain data.")
    return record_named_by(holder)


def records_in_file(path: Path) -> set[str] | None:
    """Return the ids of the records that a checkpoint or session file refers to, or `None` if they are unknown.

    A missing file gives an empty set. A file that is unreadable, damaged or of another kind gives `None`.
    """
    try:
        document = read_document(path)
        return set(filter(None, [record_in(document)])) if kind_of(document) else None
    except FileNotFoundError:
        return set()
    except (OSError, ValueError, VaultError):
        return None


def is_stored_data(path: Path) -> bool:
    """Return True if the file can be read, and holds a checkpoint or a session."""
    try:
        return path.suffix in SUFFIXES and kind_of(read_document(path)) is not None
    except (OSError, ValueError):
        return False
