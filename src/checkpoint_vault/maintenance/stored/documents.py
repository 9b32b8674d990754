"""`Stored`, a document as the commands see it, and the parser that makes one from any store's file.

Nothing is unpickled, except an id or a time in a routing field (see routing.py).
"""

import json
import re
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import PurePath
from typing import Any
from urllib.parse import quote

from ..._aead import sha256
from ..._framework import id_in_name
from ...detect import Budget, Table
from ...envelope import MARKER_KEY, AnyMarker, Body, Document, Marker, read_marker, tag_in_damaged
from ...errors import FormatVersionError, VaultError
from ...stores import (
    CHECKPOINT_ROUTING,
    FORMS,
    FilePath,
    HistoryFormat,
    form_of,
    kind_of,
    looks_like_checkpoint,
    parse_document,
)
from .formats import decode_file
from .routing import routing_value

MARKER = MARKER_KEY.encode()
DAMAGED = "damaged"
OTHER = "other"
"""The `kind` of a file that contains markers but is not a store's document, such as a log or an export."""
_MARKER_LINE = re.compile(rb'(?:\xef\xbb\xbf)?(\{"' + MARKER + rb'"[^\n]*)\n?')
_RECORD_ID = re.compile(rb"(?<![0-9a-f])[0-9a-f]{32}(?![0-9a-f])")
_PREVIOUS = re.compile(rb'"previous_checkpoint_id":\s*"([^"\\]*)"')
_ROUTING = {"checkpoint": CHECKPOINT_ROUTING, "session": ("session_id",)}


@dataclass(slots=True)
class Part:
    """The unit that is encrypted and carries a marker: a whole document, or one message of a history.

    `data` is the part's dict in the document's `content`. `holder` is the dict in which its marker belongs.
    """

    marker: AnyMarker | None
    data: Body = field(repr=False)
    holder: Body = field(repr=False)


@dataclass(slots=True, repr=False)
class Stored:
    """One document as it was when a command read it.

    Attributes:
        key: Where its store keeps it.
        shown: The path or id that reports show for it.
        id: The id under which a wrapper would load it, or `""` if the store shows only a hash of that.
        content: Its plain data.
        routing: The routing fields that its payload is bound to.
        problem: Why it cannot be read, and what to do about that.
        is_live: Whether a store would load it from where it is, unlike a `.bak` file or a temporary one.
        is_torn: Whether it is a history that ends in part of a message.
        modified: Its file's Unix time.
        version: A value that changes when the document does.
        listed_for: The scope for which the application's `ids` function gave it, if there is exactly one.
        raw: Its file's bytes, or the documents that its wrapper read.
    """

    key: Any
    shown: str
    kind: str
    id: str = ""
    parts: list[Part] = field(default_factory=list)
    content: Any = None
    routing: Body = field(default_factory=dict)
    problem: str = ""
    is_live: bool = True
    is_torn: bool = False
    modified: float | None = None
    version: object = None
    listed_for: str | None = None
    raw: bytes | list[Document] = b""

    @property
    def markers(self) -> list[AnyMarker]:
        return [part.marker for part in self.parts if part.marker and part.marker.records]

    @property
    def records(self) -> set[str]:
        """The ids of the records that the document refers to. For a damaged file, all text that looks like one."""
        if self.kind == DAMAGED and isinstance(self.raw, bytes):
            return {found.decode() for found in _RECORD_ID.findall(self.raw)} if MARKER in self.raw else set()
        return {record_id for marker in self.markers for record_id in marker.records}

    @property
    def saved_as(self) -> str:
        """The document's `id` or, if the store shows only a hash of the id, the id in the document's marker."""
        return self.id or next((marker.id for marker in self.markers if isinstance(marker, Marker)), "")

    @property
    def tag(self) -> str | None:
        """For a damaged file, the scope tag (a hash of the scope) in its marker, if readable. Otherwise `None`."""
        return tag_in_damaged(self.raw) if self.kind == DAMAGED and isinstance(self.raw, bytes) else None

    @property
    def form(self) -> str:
        """The form in which the document is stored: one of `FORMS`, or `damaged`.

        For a history, it is the form of the message that most needs `migrate`.
        """
        return DAMAGED if self.problem else min({form_of(part.marker) for part in self.parts}, key=FORMS.index)

    @property
    def workflow(self) -> str:
        name = self.routing.get("workflow_name", "")
        return str.__str__(name) if isinstance(name, str) else str(name)

    @property
    def previous(self) -> str | None:
        if self.kind == DAMAGED and isinstance(self.raw, bytes) and (found := _PREVIOUS.search(self.raw)):
            return found[1].decode(errors="replace")
        previous = self.routing.get("previous_checkpoint_id")
        return None if previous is None else str(previous)

    @property
    def timestamp(self) -> float | None:
        """A checkpoint's own timestamp as a Unix time, or `None` if it has none that can be read."""
        try:
            moment = datetime.fromisoformat(str(self.routing["timestamp"]))
            return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
        except (LookupError, ValueError, OverflowError):
            return None


def parse_file(data: bytes, name: PurePath, shown: str, *, is_text: bool = False) -> Stored | None:
    """Parse a file as a store's document. Return `None` for an empty document, or for data that no store wrote.

    `name` is the file's path inside its store. The format is told from the content, since a file may have any name.
    With `is_text`, the store is an agent's file store, where every text is a document.
    """
    stored = Stored(name.as_posix(), shown, DAMAGED, version=sha256(data), raw=data)
    try:
        if _MARKER_LINE.match(data) or (is_text and not _is_protected_document(data, name)):
            _parse_text(stored, data)
        else:
            _parse_data(stored, _decode(stored, data, name.suffix))
    except FormatVersionError as error:
        stored.kind, stored.parts, stored.problem = DAMAGED, [], str(error)
    except (ValueError, TypeError, LookupError, RecursionError, VaultError):
        stored.kind, stored.parts, stored.problem = DAMAGED, [], _advice(data, name.suffix)
    stored.id = _id_of(name, stored.kind)
    return stored if stored.parts or stored.problem else None


def _is_protected_document(data: bytes, name: PurePath) -> bool:
    """Return True if a file in an agent's file store is really a protected document of another kind of store.

    The file has no marker line. The file store's wrapper cannot have written it, because that wrapper puts a marker
    line before any text that contains a marker.
    """
    other = parse_file(data, name, "") if MARKER in data else None
    return other is not None and other.kind not in (OTHER, DAMAGED) and bool(other.markers)


def is_todo_name(name: PurePath) -> bool:
    return len(name.parts) > 1 and name.name.count(".") > 1 and name.name.startswith("todos.")


def _parse_text(stored: Stored, data: bytes) -> None:
    line = _MARKER_LINE.match(data)
    try:
        text = data[line.end() if line else 0 :].decode("utf-8", "surrogatepass")
    except UnicodeDecodeError:
        if line:
            raise
        return  # a file store holds only text
    stored.content = (json.loads(line[1]) if line else {}) | {"text": text}
    stored.kind, stored.parts = "file", [Part(read_marker(stored.content), stored.content, stored.content)]


def _decode(stored: Stored, data: bytes, suffix: str) -> Any:
    is_map = b"\x80" <= data[:1] <= b"\x8f" or data[:1] in (b"\xde", b"\xdf")
    is_entries = suffix != ".jsonl" and data[:1] <= b"\x04" and (bool(data) or suffix == ".msgpack")
    try:
        if suffix != ".jsonl" and not is_entries:
            return parse_document(data, ".msgpack" if is_map else ".json")
        messages, size = HistoryFormat(is_json=not is_entries).parse(data)
        if not messages and suffix not in (".jsonl", ".msgpack"):
            raise ValueError
    except ValueError:
        several = decode_file(data, Budget())  # such as a log, or a history under another name
        values = _plain(several.values)
        if several.problem or (suffix == ".jsonl" and any("role" in each for each in values)):
            raise
        return values
    stored.is_torn = size < len(data)
    return messages


def _parse_data(stored: Stored, content: Any) -> None:
    stored.content = content
    if kind := kind_of(content):
        holder = content["metadata" if kind == "checkpoint" else "state"]
        if not isinstance(holder, dict):
            raise ValueError
        stored.routing = {name: routing_value(content.get(name)) for name in _ROUTING[kind]}
        stored.kind, stored.parts = kind, [Part(read_marker(holder), content, holder)]
    elif looks_like_checkpoint(content):
        raise ValueError
    elif isinstance(content, dict) and content.keys() == {"items", "next_id"} and _all_have(content["items"], "title"):
        is_empty = not content["items"]
        _open_todo_marker(content)
        stored.kind, stored.parts = "todos", [] if is_empty else [Part(read_marker(content), content, content)]
    elif _all_have(content, "role", "contents"):
        holders = [message.get("additional_properties") or {} for message in content]
        stored.kind = "history"
        stored.parts = [Part(read_marker(it), message, it) for it, message in zip(holders, content, strict=True)]
    else:
        items = content if isinstance(content, list) else [content]
        holders = [holder for item in items for holder in _outermost_holders(item)]
        stored.kind, stored.parts = OTHER, [Part(read_marker(holder), holder, holder) for holder in holders]


def _id_of(name: PurePath, kind: str) -> str:
    """Return the id that a file's path shows, or `""`."""
    if kind == "file":
        return FilePath(name.as_posix()).id
    if kind == "todos" or (kind == DAMAGED and is_todo_name(name)):
        stem, _, source = name.stem.partition(".")
        session_id = id_in_name(name.parent.name)
        source_id = id_in_name(source) if stem == "todos" or "." not in source else None
        return f"{session_id}/{quote(source_id, safe='')}" if session_id and source_id else ""
    return name.stem if kind == "checkpoint" else id_in_name(name.stem) or ""


def _advice(data: bytes, suffix: str) -> str:
    """Return what is wrong with a file that does not parse, and how to repair it."""
    lines = data.rstrip().split(b"\n") if suffix == ".jsonl" else []
    bad = [str(number) for number, line in enumerate(lines, 1) if line.strip() and not _is_message(line)]
    if 0 < len(bad) < len(lines):
        numbers = ", ".join(bad[:5]) + (" and more" if bad[5:] else "")
        return (
            f"It has a damaged message in line {numbers}. Restore the file, or remove each such line to keep the rest."
        )
    return "It cannot be read as a store's document. Restore it or delete it."


def _is_message(line: bytes) -> bool:
    try:
        [message] = HistoryFormat(is_json=True).parse(line + b"\n")[0]
        read_marker(message.get("additional_properties"))
    except (ValueError, VaultError):
        return False
    return True


def _all_have(items: object, *keys: str) -> bool:
    return isinstance(items, list) and all(isinstance(item, dict) and item.keys() >= {*keys} for item in items)


def _plain(node: object) -> Any:
    if isinstance(node, Table):
        return {key: _plain(value) for key, value in node.pairs}
    return [_plain(item) for item in node] if isinstance(node, list) else node


def _open_todo_marker(content: Body) -> None:
    """Move a todo list's marker out of the item that exists only to carry it, to the top level of `content`."""
    for place, item in enumerate(content["items"]):
        if item["title"] == MARKER_KEY and str(item.get("description")).startswith(f'{{"{MARKER_KEY}"'):
            content.update(json.loads(content["items"].pop(place)["description"]))
            return


def _outermost_holders(item: object) -> list[Body]:
    """Return the least deeply nested dicts in `item` that have a marker. Deeper markers count as application data."""
    level = [item]
    while level:
        if holders := [value for value in level if isinstance(value, dict) and MARKER_KEY in value]:
            return holders
        inner = (it.values() if isinstance(it, dict) else it for it in level if isinstance(it, dict | list))
        level = [value for values in inner for value in values]
    return []
