"""The marker of format 1."""

import re
from dataclasses import dataclass
from typing import Any

import msgspec

from ..._aead import sha256
from ..._text import utf8

_RECORD_ID = re.compile(r"[0-9a-f]{32}")


@dataclass(repr=False)
class Format1Marker:
    """A marker of format 1. `fields` is the marker as it is stored.

    `records` has the id of the document's own record. It is empty if the marker only says that what looks like a
    reference in the document is the application's own data.
    """

    fields: dict[str, Any]
    records: list[str]
    payload: bytes | None
    format = 1

    @property
    def is_whole(self) -> bool:
        return self.payload is not None

    def is_of(self, scope: str) -> bool | None:
        """Return whether the marker has this scope's tag, or `None` if it has no tag."""
        if "scope" not in self.fields or not self.records:
            return None
        return bool(self.fields["scope"] == sha256(utf8(self.records[0] + scope))[:16].hex())


def read_format1_marker(fields: dict[str, Any]) -> Format1Marker:
    """Parse a marker. Raises `ValueError` or a similar error if it is malformed."""
    record, payload = fields["record"], msgspec.convert(fields["payload"], bytes) if "payload" in fields else None
    if not (_RECORD_ID.fullmatch(record) if record is not None else payload is None and "packs" not in fields):
        raise ValueError
    return Format1Marker(fields, [record] if record else [], payload)
