"""A record's plaintext. docs/format.md is its specification."""

import json
import struct
from dataclasses import dataclass, field
from typing import Any

from ..errors import IntegrityError, raise_detached
from .entries import KINDS, Entry

_START = struct.Struct(">IIB")
_ENTRY = struct.Struct(">BII")


@dataclass(frozen=True)
class Contents:
    """`placed` counts the slots that stand in the stored data itself, so that a lost reference is noticed."""

    entries: list[Entry]
    placed: int = 0
    payload_key: bytes | None = field(default=None, repr=False)

    @property
    def config_names(self) -> set[str]:
        return {entry.config for entry in self.entries if entry.config is not None}


def encode_contents(contents: Contents) -> bytes:
    key = contents.payload_key or b""
    parts = [_START.pack(len(contents.entries), contents.placed, len(key)), key]
    for entry in contents.entries:
        details = _details(entry)
        parts += _ENTRY.pack(KINDS.index(entry.kind), len(entry.value), len(details)), entry.value, details
    return b"".join(parts)


def decode_contents(plaintext: bytes) -> Contents:
    try:
        count, placed, key_size = _START.unpack_from(plaintext)
        at = _START.size + key_size
        key, entries = plaintext[_START.size : at], []
        for _ in range(count):
            kind, value_size, details_size = _ENTRY.unpack_from(plaintext, at)
            start, middle = at + _ENTRY.size, at + _ENTRY.size + value_size
            at = middle + details_size
            entries.append(_entry(KINDS[kind], plaintext[start:middle], plaintext[middle:at]))
        if at > len(plaintext) or any(plaintext[at:]):
            raise ValueError
    except (struct.error, ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError):
        raise_detached(IntegrityError("A record decrypts to something other than entries. Restore it from a backup."))
    return Contents(entries, placed, key or None)


def _details(entry: Entry) -> bytes:
    details: dict[str, object] = {}
    if entry.config is not None:
        details["config"] = entry.config
    if entry.subclass is not None:
        details |= {"class": entry.subclass, "attributes": {name: item for name, _, item in entry.attributes}}
    if entry.position is not None:
        details["position"] = entry.position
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
    return Entry(kind, value, config, subclass, attributes, position and (int(position[0]), int(position[1])))
