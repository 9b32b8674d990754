"""Examines one file, to find the record ids in it and the kind of document that it holds."""

import base64
import contextlib
import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

from ...stores import open_regular, tag_in
from .damage import advice_for
from .documents import DAMAGED, MARKER, has_marker_line, narrow, parse_stored
from .source import Stored

SUFFIXES = (".json", ".jsonl", ".msgpack")
SQLITE_MAGIC = b"SQLite format 3\0"
_CHUNK, _OVERLAP = 8 * 2**20, 128
_HEX = re.compile(rb"[0-9a-f]{32,}")
_PREVIOUS = re.compile(rb'"previous_checkpoint_id":\s*("(?:[^"\\]|\\.)*")')


@dataclass(frozen=True, slots=True)
class File:
    """What `examine` found out about one file.

    `mentions` has every string in the file that looks like a record id. `stored` describes its document, and is `None`
    for a file that no store wrote.
    """

    path: Path
    mentions: frozenset[str] = frozenset()
    stored: Stored | None = None
    is_marked: bool = False
    """Whether the marker's key occurs anywhere in the file."""
    is_text: bool = False
    """Whether the file starts with a marker line, as a file store's protected file does."""
    is_unopened: bool = False


def read_file(path: Path) -> bytes:
    with open_regular(path) as file:
        return file.read()


def examine(path: Path) -> File | None:
    """Read a file and return what it holds, or `None` if the file does not exist.

    The result's `stored.key` is left empty, because the key depends on which store's folder the file is in.
    """
    try:
        status = path.stat()  # before the reads, so that a write between them shows as a change later
        mentions, is_marked = _skim(path)
        if not is_marked and not path.name.endswith(SUFFIXES):
            return File(path, mentions)
        data = read_file(path)
    except (FileNotFoundError, IsADirectoryError):
        return None
    except OSError as error:
        return unopened(path, error)
    document = parse_stored(data) if data or path.suffix != ".jsonl" else None
    if document is None:
        return File(path, mentions)
    kind, content = document.kind, document.content
    stored = Stored(
        key="",
        shown=str(path),
        kind=kind,
        id=_id_of(path, kind),
        records=document.records,
        workflow=content["workflow_name"] if kind == "checkpoint" else "",
        previous=_previous_in(data) if kind == DAMAGED else document.previous,
        problem=advice_for(path, data) if kind == DAMAGED else "",
        tag=tag_in(document.holders[0]) if document.holders else None,
        modified=status.st_mtime,
        version=(status.st_ino, status.st_mtime_ns, status.st_size),
    )
    return File(path, mentions | document.records, stored, is_marked, has_marker_line(data))


def unopened(path: Path, error: OSError) -> File:
    """Return the `File` for a path that could not be opened. It counts as a damaged document."""
    problem = f"It cannot be opened: {error.strerror}. Fix that, and run the command again."
    return File(path, stored=Stored("", str(path), DAMAGED, _id_of(path, DAMAGED), problem=problem), is_unopened=True)


def id_in(name: str) -> str | None:
    """Return the id that the framework encoded in a file's or folder's name, or `None` if it cannot be recovered."""
    if not name.startswith("~"):
        return name
    encoded = name.partition("-")[2]
    try:
        return base64.b32decode(encoded + "=" * (-len(encoded) % 8), casefold=True).decode()
    except ValueError:  # for a long id, the name holds only a hash
        return None


def is_todo_name(path: Path) -> bool:
    return path.name.startswith("todos.") and path.name.count(".") > 1


def _id_of(path: Path, kind: str) -> str:
    """Return the document id that the file's path shows, or `""`. For a todo list, that is only `<session id>/`."""
    if kind == "checkpoint" or (kind == DAMAGED and not path.name.startswith(("~", "todos."))):
        return path.stem
    if kind == "todos" or (kind == DAMAGED and is_todo_name(path)):
        return f"{session_id}/" if (session_id := id_in(path.parent.name)) else ""
    return id_in(path.stem) or ""


def _previous_in(data: bytes) -> str | None:
    """Return the `previous_checkpoint_id` in the bytes of a damaged checkpoint, if it can still be found."""
    with contextlib.suppress(ValueError):
        if found := _PREVIOUS.search(data):
            return str(json.loads(found[1]))
    return None


def _skim(path: Path) -> tuple[frozenset[str], bool]:
    """Return the strings in a file that look like record ids, and whether the file contains the marker's key.

    The file is read in chunks and not parsed, so it may be large or damaged.
    """
    ids: set[str] = set()
    is_marked = False
    with open_regular(path) as file:
        start = chunk = file.read(min(_CHUNK, os.fstat(file.fileno()).st_size + 1))
        if start.startswith(SQLITE_MAGIC):  # a backup of the vault has every id
            return frozenset(), False
        window = b""
        while chunk:
            window = window[-_OVERLAP:] + chunk
            text = narrow(start[:2] + window)[2:]  # the file's first bytes tell its encoding
            ids.update(run.decode() for run in _HEX.findall(text) if len(run) == 32)
            is_marked = is_marked or MARKER in text
            chunk = file.read(_CHUNK)
    return frozenset(ids), is_marked
