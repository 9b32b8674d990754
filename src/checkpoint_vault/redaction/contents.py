"""A record's plaintext, which is JSON. docs/format.md is its specification."""

import base64
import json
from dataclasses import dataclass, field
from typing import Any

from ..errors import IntegrityError, raise_detached
from .entries import KINDS, Entry


@dataclass(frozen=True)
class Contents:
    """`placed` counts the slots that stand in the stored data itself, so that a lost reference is noticed."""

    entries: list[Entry]
    placed: int = 0
    payload_key: bytes | None = field(default=None, repr=False)

    @property
    def config_names(self) -> set[str]:
        return {entry.config for entry in self.entries if entry.config is not None}


def to_base64(data: bytes) -> str:
    return base64.b64encode(data).decode("ascii")


def from_base64(text: str) -> bytes:
    """Raise `ValueError` for all but the one canonical spelling, so that no changed character goes unnoticed."""
    data = base64.b64decode(text, validate=True)
    if (spare := len(data) % 3) and to_base64(data[-spare:]) != text[-4:]:
        raise ValueError
    return data


def encode_contents(contents: Contents) -> bytes:
    document: dict[str, object] = {"entries": [_describe(entry) for entry in contents.entries]}
    if contents.payload_key is not None:
        document["payload_key"] = to_base64(contents.payload_key)
    return json.dumps(document | {"placed": contents.placed}, separators=(",", ":")).encode()


def decode_contents(plaintext: bytes) -> Contents:
    try:
        document = json.loads(plaintext)
        key = from_base64(document["payload_key"]) if "payload_key" in document else None
        return Contents([_parse(entry) for entry in document["entries"]], int(document["placed"]), key)
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError):
        raise_detached(
            IntegrityError("A record decrypts to something that is not a list of entries. Restore a backup.")
        )


def _describe(entry: Entry) -> dict[str, object]:
    # Base64, because JSON would join two lone surrogates into one character.
    described: dict[str, object] = {"type": entry.kind}
    described |= {"value": to_base64(entry.value)} if entry.config is None else {"config": entry.config}
    if entry.subclass is not None:
        described |= {"class": entry.subclass, "attributes": {name: item for name, _, item in entry.attributes}}
    if entry.position is not None:
        described["position"] = entry.position
    return described


def _parse(described: dict[str, Any]) -> Entry:
    config, subclass, position = described.get("config"), described.get("class"), described.get("position")
    if described["type"] not in KINDS or not isinstance(config, str | None) or not isinstance(subclass, str | None):
        raise ValueError
    return Entry(
        described["type"],
        from_base64(described["value"]) if config is None else b"",
        config,
        subclass,
        tuple((name, type(item).__name__, item) for name, item in described.get("attributes", {}).items()),
        None if position is None else (int(position[0]), int(position[1])),
    )
