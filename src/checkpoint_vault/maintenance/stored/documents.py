"""Reads any store's file as plain data, and finds its markers. Nothing is unpickled."""

import codecs
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from ...detect import Budget, Table
from ...errors import VaultError
from ...redaction import (
    MARKER_KEY,
    RecordContents,
    decode_contents,
    has_marker,
    open_payload,
    read_marker,
    record_named_by,
)
from ...stores import kind_of, looks_like_checkpoint, parse_document, record_in
from ...vault import Records, is_tombstone, read_label
from ..kinds import KINDS
from .formats import decode_file

MARKER = MARKER_KEY.encode()
DAMAGED = "damaged"
WHOLE_FILE = ("checkpoint", "session")
"""The kinds whose file is a single document with a single marker, and is recognisable even without the marker."""
# A marker as JSON and MessagePack spell it, for a file that no longer parses.
_MARKER_BYTES = re.compile(MARKER + rb".{1,80}?record.{1,8}?([0-9a-f]{32})", re.DOTALL)
_MARKER_LINE = re.compile(rb'(?:\xef\xbb\xbf)?(\{"' + MARKER + rb'"[^\n]*)\n?')


@dataclass(frozen=True)
class StoredDocument:
    """A stored document parsed into plain data, with the markers that were found in it.

    Attributes:
        kind: A kind of store, `items` for other JSON with markers in it, or `damaged`.
        content: The parsed data, or `None` for a damaged file.
        holders: The dicts in `content` that have a marker.
        records: The ids of the records that the markers refer to. For a damaged file, the ids that can still be found
            in its bytes.
        routing: The values of the routing fields that are authenticated together with the encrypted state.
    """

    kind: str
    content: Any = field(repr=False)
    holders: list[dict[str, Any]] = field(repr=False)
    records: frozenset[str]
    routing: list[object] = field(default_factory=list, repr=False)

    @property
    def previous(self) -> str | None:
        previous = self.content.get("previous_checkpoint_id") if self.kind == "checkpoint" else None
        return previous if isinstance(previous, str) else None

    def open(self, holder: dict[str, Any], records: Records) -> tuple[RecordContents, bytes | None] | None:
        """Decrypt the record that the marker in `holder` refers to, and return its contents and the decrypted payload.

        The payload is `None` if the state is not encrypted. The whole result is `None` if the vault lacks the record or
        has only its tombstone. Raises `IntegrityError` if the record or the payload fails authentication.
        """
        marker = read_marker(holder)
        if marker.record is None:
            return RecordContents([]), None
        record = records.backend.get(marker.record)
        if record is None or (plaintext := records.decrypt(marker.record, record)) is None:
            return None
        if is_tombstone(read_label(marker.record, record)):
            return None
        contents = decode_contents(plaintext)
        if contents.payload_key is None and marker.payload is None:
            return contents, None
        return contents, open_payload(contents.payload_key, marker.payload, marker.record, self.routing)


def parse_stored(data: bytes) -> StoredDocument | None:
    """Parse a file's bytes as a store's document. Return `None` for valid data that no store wrote.

    The format is detected from the content, since a file may have any name. A file that does not parse gives a document
    of the kind `damaged`.
    """
    try:
        if marker_line := _MARKER_LINE.match(data):
            text = data[marker_line.end() :].decode("utf-8", "surrogatepass")
            return stored_document("file", content := json.loads(marker_line[1]) | {"text": text}, [content])
        return document_of(_decode(data))
    except (ValueError, TypeError, RecursionError, VaultError):
        names = _MARKER_BYTES.findall(narrow(data))
        return StoredDocument(DAMAGED, None, [], frozenset(name.decode() for name in names))


def document_of(content: Any) -> StoredDocument | None:
    """Return parsed data as a `StoredDocument` of the right kind, or `None` if no store wrote it.

    Raises `ValueError` or a `VaultError` if the data is too damaged to tell which records it refers to.
    """
    if kind := kind_of(content):
        record_in(content)
        holder = content["metadata" if kind == "checkpoint" else "state"]
        return stored_document(kind, content, [holder], [content.get(name) for name in KINDS[kind].routing])
    if looks_like_checkpoint(content):
        raise ValueError
    is_todos = (
        isinstance(content, dict)
        and content.keys() == {"items", "next_id"}
        and _all_have(content["items"], "id", "title", "is_complete")
    )
    _open_todo_marker(content)
    items = content if isinstance(content, list) else [content]
    holders = [holder for item in items for holder in _outermost_holders(item)]
    kind = "todos" if is_todos else "history" if items and _all_have(items, "role", "contents") else "items"
    return stored_document(kind, content, holders) if holders or kind != "items" else None


def has_marker_line(data: bytes) -> bool:
    """Return True if the file starts with a marker line, as a protected text file does."""
    return _MARKER_LINE.match(data) is not None


def narrow(data: bytes) -> bytes:
    """Strip the zero bytes from UTF-16 data, so that its ASCII text can be searched. Other data is unchanged."""
    return data.replace(b"\0", b"") if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else data


def stored_document(
    kind: str, content: Any, candidates: list[dict[str, Any]], routing: Iterable[object] = ()
) -> StoredDocument:
    """Build a `StoredDocument` whose holders are those of the `candidates` that have a marker."""
    holders = [holder for holder in candidates if has_marker(holder)]
    return StoredDocument(kind, content, holders, frozenset(filter(None, map(record_named_by, holders))), list(routing))


def _all_have(items: object, *keys: str) -> bool:
    return isinstance(items, list) and all(isinstance(item, dict) and item.keys() >= {*keys} for item in items)


def _decode(data: bytes) -> Any:
    is_map = b"\x80" <= data[:1] <= b"\x8f" or data[:1] in (b"\xde", b"\xdf")
    try:
        return parse_document(data, ".msgpack" if is_map else ".json")
    except ValueError:
        several = decode_file(data, Budget())
    if several.problem:
        raise ValueError
    return _plain(several.values)


def _plain(node: object) -> Any:
    if isinstance(node, Table):
        return {key: _plain(value) for key, value in node.pairs}
    return [_plain(item) for item in node] if isinstance(node, list) else node


def _open_todo_marker(content: Any) -> None:
    """Move a todo list's marker out of its placeholder item, to the top level of `content`.

    The marker is stored as JSON text in the description of an item that exists only to carry it.
    """
    if not isinstance(content, dict) or not isinstance(items := content.get("items"), list):
        return
    for place, item in enumerate(items):
        is_marker = isinstance(item, dict) and item.get("title") == MARKER_KEY
        if is_marker and str(item.get("description")).startswith(f'{{"{MARKER_KEY}"'):
            content.update(json.loads(items.pop(place)["description"]))
            return


def _outermost_holders(item: object) -> list[dict[str, Any]]:
    """Return the least deeply nested dicts in `item` that have a marker.

    A marker that is nested deeper than another is the user's data, such as a tool's result.
    """
    level = [item]
    while level:
        if holders := [value for value in level if isinstance(value, dict) and MARKER_KEY in value]:
            return holders
        inner = (
            value.values() if isinstance(value, dict) else value for value in level if isinstance(value, dict | list)
        )
        level = [value for values in inner for value in values]
    return []
