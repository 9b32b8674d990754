"""The record's byte format. docs/format.md is its specification."""

import secrets
import struct
import time
import zlib
from dataclasses import dataclass, field
from typing import NamedTuple

from .._aead import OVERHEAD
from .._text import printable, utf8
from ..errors import IntegrityError
from .header import FORMAT, newer_format

BLOCK = 256
LEAD_SIZE = 12
_MAGIC = b"CVR"
_LEAD = struct.Struct(">3sBI")
_LENGTH = struct.Struct(">I")
_CREATED = struct.Struct(">Q")


class Owner(NamedTuple):
    """What a record belongs to. No other owner can open it."""

    kind: str
    scope: str
    workflow: str
    id: str

    def __str__(self) -> str:
        workflow = f" of workflow {self.workflow!r}" if self.workflow else ""
        scope = f" in scope {self.scope!r}" if self.scope else ""
        return printable(f"{self.kind} {self.id!r}{workflow}{scope}")


class Location(NamedTuple):
    """The folder and file that the owner was written to; empty for other storages. `gc` judges only by these."""

    folder: str = ""
    file: str = ""


class Label(NamedTuple):
    """A record's cleartext description. It is authenticated when the record is decrypted."""

    created: float
    owner: Owner
    location: Location


@dataclass(frozen=True)
class Draft:
    """A record that is not yet encrypted."""

    id: str
    label: bytes
    plaintext: bytes = field(repr=False)

    @property
    def size(self) -> int:
        return LEAD_SIZE + len(self.label) + len(self.plaintext) + OVERHEAD


def new_record_id() -> str:
    return secrets.token_hex(16)


def draft_record(record_id: str, owner: Owner, location: Location, plaintext: bytes) -> Draft:
    label = _CREATED.pack(time.time_ns() // 1_000_000)
    for text in map(utf8, (*owner, *location)):
        label += _LENGTH.pack(len(text)) + text
    return Draft(record_id, _LENGTH.pack(len(label)) + label, plaintext + bytes(-len(plaintext) % BLOCK))


def lead_for(number: int) -> bytes:
    """The first bytes of every record under data key `number`."""
    lead = _LEAD.pack(_MAGIC, FORMAT, number)
    # The checksum is no defence. It stops rotation from trusting a damaged key number and destroying the true key.
    return lead + _LENGTH.pack(zlib.crc32(lead))


def key_number(record_id: str, record: bytes) -> int:
    lead = record[: _LEAD.size]
    if record[_LEAD.size : LEAD_SIZE] != _LENGTH.pack(zlib.crc32(lead)) or not lead.startswith(_MAGIC):
        raise damaged_record(record_id)
    _, version, number = _LEAD.unpack(lead)
    if version > FORMAT:
        raise newer_format(f"Record {printable(record_id)}", version)
    if version != FORMAT:
        raise damaged_record(record_id)
    return int(number)


def label_end(record: bytes) -> int:
    """Where the nonce starts."""
    return LEAD_SIZE + 4 + int.from_bytes(record[LEAD_SIZE : LEAD_SIZE + 4], "big")


def read_label(record_id: str, record: bytes) -> Label:
    key_number(record_id, record)
    label = record[LEAD_SIZE + 4 : label_end(record)]
    try:
        (created,) = _CREATED.unpack_from(label)
        texts, at = [], _CREATED.size
        for _ in range(len(Owner._fields) + len(Location._fields)):
            start = at + _LENGTH.size
            at = start + _LENGTH.unpack_from(label, at)[0]
            texts.append(label[start:at].decode("utf-8", "surrogatepass"))
    except (struct.error, UnicodeDecodeError):
        raise damaged_record(record_id) from None
    if at != len(label):
        raise damaged_record(record_id)
    return Label(created / 1000, Owner(*texts[:4]), Location(*texts[4:]))


def damaged_record(record_id: str) -> IntegrityError:
    return IntegrityError(
        f"Record {printable(record_id)} fails authentication: it is damaged, was changed, or comes from another place. "
        "Run `checkpoint-vault verify`, and restore the vault from a backup."
    )
