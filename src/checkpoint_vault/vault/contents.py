"""The plaintext of a record that holds secrets: a list of entries. docs/format.md is the specification."""

import json
import struct
from dataclasses import dataclass, field
from typing import Any

from .._text import utf8
from ..detect import SUSPICION, Guess
from ..errors import IntegrityError, raise_detached

SECRET_KINDS = ("SecretString", "SecretStr", "SecretBytes")
COPY_KINDS = ("str", "bytes")
PACKED = "packed"
ENCODED = "encoded"
_KINDS = (*SECRET_KINDS, *COPY_KINDS, PACKED, ENCODED)
"""The kinds of entry, each stored as its index. Only format 1 has others than `SECRET_KINDS`."""

_START = struct.Struct(">IIB")
_ENTRY = struct.Struct(">BII")


@dataclass(frozen=True, slots=True)
class Entry:
    """One item in a record: a wrapped secret or, in format 1, also a copy of one or an object that holds one.

    If `config` is set, the value is not stored. A load reads it from that config name.
    """

    kind: str
    value: bytes = field(default=b"", repr=False)
    config: str | None = None
    subclass: str | None = None
    attributes: tuple[tuple[str, str, Any], ...] = field(default=(), repr=False)
    position: tuple[int, int] | None = None
    guess: Guess | None = None
    """Set if the text was moved because of a guess, so that it is still treated as a guess after a load."""

    @property
    def is_secret(self) -> bool:
        return self.kind in SECRET_KINDS

    @property
    def is_text(self) -> bool:
        return self.kind not in ("bytes", "SecretBytes")


@dataclass(slots=True)
class RecordContents:
    """The decrypted contents of a record.

    Only format 1 uses `placed`, the number of distinct references in the stored document, and `payload_key`.
    """

    entries: list[Entry]
    placed: int = 0
    payload_key: bytes | None = field(default=None, repr=False)


def encode_contents(contents: RecordContents) -> bytes:
    key = contents.payload_key or b""
    parts = [_START.pack(len(contents.entries), contents.placed, len(key)), key]
    for entry in contents.entries:
        details = _details(entry)
        parts += _ENTRY.pack(_KINDS.index(entry.kind), len(entry.value), len(details)), entry.value, details
    return b"".join(parts)


def decode_contents(plaintext: bytes) -> RecordContents:
    try:
        count, placed, key_size = _START.unpack_from(plaintext)
        at = _START.size + key_size
        key, entries = plaintext[_START.size : at], []
        for _ in range(count):
            kind, value_size, details_size = _ENTRY.unpack_from(plaintext, at)
            start, middle = at + _ENTRY.size, at + _ENTRY.size + value_size
            at = middle + details_size
            entries.append(_entry(_KINDS[kind], plaintext[start:middle], plaintext[middle:at]))
        if plaintext.count(0, at) != len(plaintext) - at:  # only zeros, the padding, may follow
            raise ValueError
    except (struct.error, ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError):
        raise_detached(IntegrityError("A record decrypts, but its contents are malformed. Restore it from a backup."))
    return RecordContents(entries, placed, key or None)


def _details(entry: Entry) -> bytes:
    details: dict[str, object] = {}
    if entry.config is not None:
        details["config"] = entry.config
    if entry.subclass is not None:
        details |= {"class": entry.subclass, "attributes": {name: item for name, _, item in entry.attributes}}
    if entry.position is not None:
        details["position"] = entry.position
    if entry.guess is not None:
        credentials = [utf8(each).decode("latin-1") for each in entry.guess.credentials]
        details["guess"] = "suspicion" if entry.guess.is_suspicion else credentials
    if not details:
        return b""
    # Not escaped, because JSON would join two escaped lone surrogates into one character.
    return json.dumps(details, separators=(",", ":"), ensure_ascii=False).encode("utf-8", "surrogatepass")


def _entry(kind: str, value: bytes, encoded_details: bytes) -> Entry:
    if not encoded_details:
        return Entry(kind, value)
    details: dict[str, Any] = json.loads(encoded_details.decode("utf-8", "surrogatepass"))
    config, subclass, position = details.get("config"), details.get("class"), details.get("position")
    if not isinstance(config, str | None) or not isinstance(subclass, str | None):
        raise ValueError
    attributes = tuple((name, type(item).__name__, item) for name, item in details.get("attributes", {}).items())
    if any(isinstance(item, dict | list) for _, _, item in attributes):
        raise ValueError
    position = (int(position[0]), int(position[1])) if position else None
    return Entry(kind, value, config, subclass, attributes, position, _guess(details.get("guess")))


def _guess(stored: Any) -> Guess | None:
    if isinstance(stored, list):
        return Guess(tuple(each.encode("latin-1") for each in stored))
    return None if stored is None else SUSPICION
