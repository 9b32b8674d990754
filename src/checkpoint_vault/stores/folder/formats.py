"""Reads the files of the framework's file stores as plain data. Nothing is unpickled."""

import json
import os
import stat
import sys
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from ..._files import retry_if_locked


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


def read_file(path: Path) -> bytes:
    with open_regular(path) as file:
        return file.read()


def read_document(path: Path) -> Any:
    """Read a JSON or MessagePack file as plain data. Raises `OSError` or, if it cannot be parsed, `ValueError`."""
    return parse_document(read_file(path), path.suffix)


def parse_document(data: bytes, suffix: str) -> Any:
    """Parse `data` as MessagePack if `suffix` is `.msgpack`, or else as JSON. Raises `ValueError` if it is invalid."""
    try:
        return msgspec.msgpack.decode(data) if suffix == ".msgpack" else json.loads(data)
    except (RecursionError, msgspec.DecodeError):
        raise ValueError from None


def kind_of(document: object) -> str | None:
    """Return whether parsed file content is a `"checkpoint"` or a `"session"`, or `None` if it is neither."""
    if not isinstance(document, dict):
        return None
    if "workflow_name" in document and "graph_signature_hash" in document:
        return "checkpoint"
    return "session" if document.get("type") == "session" and "state" in document else None
