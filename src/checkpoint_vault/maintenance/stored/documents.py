"""Reads any store's file as plain data, and finds its markers. Nothing is unpickled."""

import codecs
import json
import re
from dataclasses import dataclass, field
from typing import Any

from ...errors import VaultError
from ...redaction import MARKER_KEY, Contents, decode_contents, has_marker, open_payload, read_marker, record_named_by
from ...stores import CHECKPOINT_ROUTING, kind_of, looks_like_checkpoint, parse_document, record_in
from ...vault import Records
from .formats import decode_file
from .limits import Budget
from .nodes import Table

MARKER = MARKER_KEY.encode()
_ROUTING = {"checkpoint": CHECKPOINT_ROUTING, "session": ("session_id",)}
# A marker as JSON and MessagePack spell it, for a file that no longer parses.
_MARKER_BYTES = re.compile(MARKER + rb".{1,80}?record.{1,8}?([0-9a-f]{32})", re.DOTALL)
_HEADER = re.compile(rb'(?:\xef\xbb\xbf)?(\{"' + MARKER + rb'"[^\n]*)\n?')


@dataclass(frozen=True)
class StoredDocument:
    """A file's content. `holders` are the dicts in it that have a marker, and `records` what those name.

    `kind` is `checkpoint`, `session`, `text` (under a header line), `items` (messages, todos and the like), or
    `damaged`. A damaged file has no content, and its `records` are those that its bytes still show.
    """

    kind: str
    content: Any = field(repr=False)
    holders: list[dict[str, Any]] = field(repr=False)
    records: frozenset[str]

    def open(self, holder: dict[str, Any], records: Records) -> tuple[Contents, bytes | None] | None:
        """Return the contents of a marker's record and its decrypted payload, or `None` if the vault lacks the record.

        Raises `IntegrityError` if either fails authentication.
        """
        marker = read_marker(holder)
        if marker.record is None:
            return Contents([]), None
        record = records.backend.get(marker.record)
        if record is None or (plaintext := records.decrypt(marker.record, record)) is None:
            return None
        contents = decode_contents(plaintext)
        if contents.payload_key is None and marker.payload is None:
            return contents, None
        routing = [self.content.get(name) for name in _ROUTING.get(self.kind, ())]
        return contents, open_payload(contents.payload_key, marker.payload, marker.record, routing)


def parse_stored(data: bytes) -> StoredDocument | None:
    """Tell the format by content, since a file may have any name. Return `None` for somebody else's JSON."""
    try:
        if header := _HEADER.match(data):
            text = data[header.end() :].decode("utf-8", "surrogatepass")
            return stored_document("text", content := json.loads(header[1]) | {"text": text}, [content])
        return document_of(_decode(data))
    except (ValueError, TypeError, RecursionError, VaultError):
        names = _MARKER_BYTES.findall(narrow(data))
        return StoredDocument("damaged", None, [], frozenset(name.decode() for name in names))


def document_of(content: Any) -> StoredDocument | None:
    """Raise `ValueError` or a `VaultError` where the records that `content` names cannot be told."""
    if kind := kind_of(content):
        record_in(content)
        return stored_document(kind, content, [content["metadata" if kind == "checkpoint" else "state"]])
    if looks_like_checkpoint(content):
        raise ValueError
    _open_todo_marker(content)
    items = content if isinstance(content, list) else [content]
    holders = [holder for item in items for holder in _outermost_holders(item)]
    is_history = bool(items) and all(isinstance(item, dict) and {"role", "contents"} <= item.keys() for item in items)
    return stored_document("items", content, holders) if holders or is_history else None


def has_header(data: bytes) -> bool:
    """Whether a file starts as a protected text file does."""
    return _HEADER.match(data) is not None


def narrow(data: bytes) -> bytes:
    """Make the ASCII in a file that was saved as UTF-16 searchable."""
    return data.replace(b"\0", b"") if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else data


def stored_document(kind: str, content: Any, candidates: list[dict[str, Any]]) -> StoredDocument:
    holders = [holder for holder in candidates if has_marker(holder)]
    return StoredDocument(kind, content, holders, frozenset(filter(None, map(record_named_by, holders))))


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
