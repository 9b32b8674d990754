"""Recognises and rewrites the files of histories, todo lists and file stores for a migration."""

import contextlib
import json
import os
import warnings
from pathlib import Path

from agent_framework import AgentSession, FileHistoryProvider, TodoItem

from ..._files import TEMPORARY_PREFIX
from ...errors import RootKeyError, UnprotectableError
from ...keys.text import parse_key
from ...redaction import Document, ObjectCodec
from ...stores import (
    ID_FILE,
    FilePath,
    TextDocument,
    TodoList,
    TodosDocument,
    encode_history,
    is_marker_line,
    open_regular,
    parse_document,
    parse_history,
    stored_items,
    stored_message,
    stored_text,
)
from ..stored.files import id_in
from ..stored.walk import may_be_database
from .documents import FileRewrite, Found, has_payload
from .rewrite import Migration

_MEMORY_INDEX, _INDEX_TITLE = "memories.md", "# Memory Index"


class _HistoryFile(FileRewrite):
    kind = "history"
    provider: FileHistoryProvider

    def decode(self, data: bytes) -> list[Document]:
        self.id = _require(id_in(self.path.stem))
        return list(map(stored_message, parse_history(self.provider, data)))

    def encode(self, documents: list[Document]) -> bytes:
        return encode_history(self.provider, [document.body for document in documents])


class _TodosFile(FileRewrite):
    kind = "todos"

    def decode(self, data: bytes) -> list[Document]:
        """Parse the todo list, and work out its id from the file's path.

        The path is `SESSION/STEM.SOURCE.json`. Only the default stem is known to contain no dot, so with any other stem
        a name with further dots is ambiguous and raises `UnprotectableError`.
        """
        stem, _, source = self.path.stem.partition(".")
        source_id = id_in(source) if stem == "todos" or "." not in source else None
        self.id = TodoList(AgentSession(session_id=_require(id_in(self.path.parent.name))), _require(source_id)).id
        return [_todos_in(data)]

    def encode(self, documents: list[Document]) -> bytes:
        items = [item.to_dict(exclude_none=False) for item in stored_items(documents[0])]
        return json.dumps(parse_document(self.data, ".json") | {"items": items}).encode() + b"\n"


class _TextFile(FileRewrite):
    kind = "file"
    is_text = True

    def decode(self, data: bytes) -> list[Document]:
        return [TextDocument.parse(data.decode())]

    def encode(self, documents: list[Document]) -> bytes:
        return stored_text(documents[0]).encode()


def history_rewrite(migration: Migration, path: Path, before: os.stat_result, data: bytes) -> Found:
    """Return the rewrite of a `FileHistoryProvider` file and whether it is encrypted, or `None` for any other file."""
    if path.suffix not in (".jsonl", ".msgpack"):
        return None
    rewrite = _HistoryFile(migration, ObjectCodec(), path.stem, path, before, data)
    with warnings.catch_warnings(action="ignore"):  # that the class is experimental
        rewrite.provider = FileHistoryProvider(
            path.parent, serialization_format="json" if path.suffix == ".jsonl" else "msgpack"
        )
    try:
        messages = parse_history(rewrite.provider, data)
    except (ValueError, RecursionError):
        return None
    if not messages or not all(each.get("type") == "message" and "contents" in each for each in messages):
        return None
    return rewrite, all(has_payload(message.get("additional_properties")) for message in messages)


def todos_rewrite(migration: Migration, path: Path, before: os.stat_result, data: bytes, folder: Path) -> Found:
    """Return the rewrite of a `TodoFileStore` file and whether it is encrypted, or `None` for any other file.

    The store's root is taken to be the nearest parent folder that has an id file, or else `folder`.
    """
    try:
        document = _todos_in(data)
    except (ValueError, TypeError, LookupError, AttributeError):
        return None
    rewrite = _TodosFile(migration, ObjectCodec(), path.stem, path, before, data)
    above = (parent for parent in path.parents if parent.is_relative_to(folder))
    rewrite.root = next((parent for parent in above if (parent / ID_FILE).exists()), folder)
    return rewrite, has_payload(document.body[document.holder]) or not document.body["items"]


def text_rewrite(migration: Migration, path: Path, before: os.stat_result, data: bytes, root: Path) -> Found:
    """Return the rewrite of a text file in the file store at `root`, and whether the file is encrypted.

    Return `None` if the file is a root key, is not UTF-8, or is too large to read.
    """
    with contextlib.suppress(RootKeyError):
        parse_key(data)
        return None
    try:
        document = TextDocument.parse(data.decode())
    except UnicodeDecodeError:
        return None
    if len(data) != before.st_size:  # too large to be read
        return None
    rewrite = _TextFile(migration, ObjectCodec(), FilePath(path.relative_to(root).as_posix()).id, path, before, data)
    rewrite.root = root
    return rewrite, has_payload(document.body[document.holder])


def text_files(folder: Path, paths: list[Path], *, is_file_store: bool) -> dict[Path, Path]:
    """Map each of `paths` that belongs to a file store to that store's root folder.

    Any text file could belong to a file store, and its record is bound to its path from the root. So the root is never
    guessed. It is `folder` if `is_file_store` is true, or else the parent of a folder that has a `FileMemoryProvider`
    index.
    """
    memories = {
        path.parent for path in paths if path.name == _MEMORY_INDEX and path.parent != folder and _is_index(path)
    }
    found = {}
    for path in paths:
        if (is_file_store or path.parent in memories) and not path.name.startswith((ID_FILE, TEMPORARY_PREFIX)):
            with contextlib.suppress(OSError):
                if not may_be_database(path, path.stat()):
                    found[path] = folder if is_file_store else path.parent.parent
    return found


def _is_index(path: Path) -> bool:
    with contextlib.suppress(OSError), open_regular(path) as file:
        start = file.read(64).decode(errors="replace")
        return start.startswith(_INDEX_TITLE) or is_marker_line(start)
    return False


def _todos_in(data: bytes) -> Document:
    """Parse a todo file. Raises `ValueError`, or a parsing error, unless it has exactly the form of a todo list."""
    stored = parse_document(data, ".json")
    items = [TodoItem.from_dict(item) for item in stored["items"]]
    # An unrelated JSON file could have similar items with extra fields, which a rewrite would lose.
    if stored.keys() != {"items", "next_id"} or [item.to_dict(exclude_none=False) for item in items] != stored["items"]:
        raise ValueError
    return TodosDocument.parse(items)


def _require(id_: str | None) -> str:
    if not id_:
        raise UnprotectableError("Its file name does not show its id. Load it, and save it through the wrapper.")
    return id_
