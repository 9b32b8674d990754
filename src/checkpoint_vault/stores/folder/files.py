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
    """Open a file for reading without blocking on a pipe or a device."""
    if sys.platform == "win32" and os.path.isdir(path):  # opening it would raise PermissionError
        raise IsADirectoryError(0, "Not a regular file", str(path))
    file = open(path, "rb", 0, opener=lambda name, flags: os.open(name, flags | getattr(os, "O_NONBLOCK", 0)))  # noqa: SIM115
    if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        file.close()
        raise IsADirectoryError(0, "Not a regular file", str(path))
    return file


def read_document(path: Path) -> Any:
    """Raise `OSError` for a file that cannot be read and `ValueError` for one that cannot be parsed."""
    with open_regular(path) as file:
        return parse_document(file.read(), path.suffix)


def parse_document(data: bytes, suffix: str) -> Any:
    try:
        return msgspec.msgpack.decode(data) if suffix == ".msgpack" else json.loads(decode_saved(data))
    except (RecursionError, msgspec.DecodeError):
        raise ValueError from None


def kind_of(document: object) -> str | None:
    """Return `"checkpoint"` or `"session"`, or `None` for anything else."""
    if not isinstance(document, dict):
        return None
    if "workflow_name" in document and "graph_signature_hash" in document:
        return "checkpoint"
    return "session" if document.get("type") == "session" and "state" in document else None


def record_in(document: Any) -> str | None:
    """Return the record that a checkpoint or session names. Raise a `VaultError` if that cannot be told."""
    holder = document.get("metadata" if kind_of(document) == "checkpoint" else "state")
    if not isinstance(holder, dict) or not CODEC_KEYS.isdisjoint(holder):
        raise IntegrityError("Its metadata or state is missing, or is not plain data.")
    return record_named_by(holder)


def records_in_file(path: Path) -> set[str] | None:
    """Return the records that a checkpoint's or session's file names, or `None` if that cannot be told."""
    try:
        document = read_document(path)
        return set(filter(None, [record_in(document)])) if kind_of(document) else None
    except FileNotFoundError:
        return set()
    except (OSError, ValueError, VaultError):
        return None


def is_stored_data(path: Path) -> bool:
    try:
        return path.suffix in SUFFIXES and kind_of(read_document(path)) is not None
    except (OSError, ValueError):
        return False
