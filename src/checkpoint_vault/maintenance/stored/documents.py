"""Reads any store's file as plain data, and finds its markers. Nothing is unpickled."""

import codecs
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from ...detect import Budget, Table
from ...errors import VaultError
from ...redaction import MARKER_KEY, RecordContents, decode_contents, has_marker, open_payload, read_marker, record_named_by
from ...stores import kind_of, looks_like_checkpoint, parse_document, record_in
from ...vault import Records, is_tombstone, read_label
from ..kinds import KINDS
from .formats import decode_file

MARKER = MARKER_KEY.encode()
DAMAGED = "damaged"
WHOLE_FILE = ("checkpoint", "session")
"""The kinds whose file is one document with one marker, and shows what it is even without one."""
# A marker as JSON and MessagePack spell it, for a file that no longer parses.
_MARKER_BYTES = re.compile(MARKER + rb".{1,80}?record.{1,8}?([0-9a-f]{32})", re.DOTALL)
_MARKER_LINE = re.compile(rb'(?:\xef\xbb\xbf)?(\{"' + MARKER + rb'"[^\n]*)\n?')


@dataclass(frozen=True)
class StoredDocument:
    """A document's content. `holders` are the dicts in it that have a marker, and `records` what those name.

    `kind` is a kind of store, `items` for other JSON with markers in it, or `damaged`. A damaged file has no content,
    and its `records` are those that its bytes still show. `routing` is what its encrypted state is bound to.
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
        """Return the contents of a marker's record and its decrypted payload, or `None` if the vault lacks the record.

        Raises `IntegrityError` if either fails authentication.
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
    """Tell the format by content, since a file may have any name. Return `None` for somebody else's JSON."""
    try:
        if marker_line := _MARKER_LINE.match(data):
            text = data[marker_line.end() :].decode("utf-8", "surrogatepass")
            return stored_document("file", content := json.loads(marker_line[1]) | {"text": text}, [content])
        return document_of(_decode(data))
    except (ValueError, TypeError, RecursionError, VaultError):
        names = _MARKER_BYTES.findall(narrow(data))
        return StoredDocument(DAMAGED, None, [], frozenset(name.decode() for name in names))


def document_of(content: Any) -> StoredDocument | None:
    """Raise `ValueError` or a `VaultError` where the records that `content` names cannot be told."""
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
    """Whether a file starts as a protected text file does."""
    return _MARKER_LINE.match(data) is not None


def narrow(data: bytes) -> bytes:
    """Make the ASCII in a file that was saved as UTF-16 searchable."""
    return data.replace(b"\0", b"") if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else data


def stored_document(
    kind: str, content: Any, candidates: list[dict[str, Any]], routing: Iterable[object] = ()
) -> StoredDocument:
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
    return _plain(several.records)


def _plain(node: object) -> Any:
    if isinstance(node, Table):
        return {key: _plain(value) for key, value in node.pairs}
    return [_plain(item) for item in node] if isinstance(node, list) else node


def _open_todo_marker(content: Any) -> None:
    """A todo list's marker is JSON text, in the description of an item that is there for nothing else."""
    if not isinstance(content, dict) or not isinstance(items := content.get("items"), list):
        return
    for place, item in enumerate(items):
        is_marker = isinstance(item, dict) and item.get("title") == MARKER_KEY
        if is_marker and str(item.get("description")).startswith(f'{{"{MARKER_KEY}"'):
            content.update(json.loads(items.pop(place)["description"]))
            return


def _outermost_holders(item: object) -> list[dict[str, Any]]:
    """A marker that lies deeper than another is the user's data, such as a tool's result."""
    level = [item]
    while level:
        if holders := [value for value in level if isinstance(value, dict) and MARKER_KEY in value]:
            return holders
        inner = (
            value.values() if isinstance(value, dict) else value for value in level if isinstance(value, dict | list)
        )
        level = [value for values in inner for value in values]
    return []
