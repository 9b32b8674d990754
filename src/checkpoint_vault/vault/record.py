"""A record's bytes, and the data keys that encrypt them. docs/format.md is the specification."""

import secrets
import struct
import time
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from .._aead import KEY_SIZE, OVERHEAD, Cipher
from .._text import printable
from ..errors import IntegrityError, raise_detached
from .header import Header, damaged_header, encode_header, newer_format, parse_header, split_header

RECORD_FORMAT = 1
BLOCK = 256
LEAD_SIZE = 12
_MAGIC = b"CVR"
_LEAD = struct.Struct(">3sBI")
_LENGTH = struct.Struct(">I")
_CREATED = struct.Struct(">Q")
OWNER_START = LEAD_SIZE + _LENGTH.size + _CREATED.size


class Owner(NamedTuple):
    """Identifies the document that a record belongs to. Reading the record for any other owner fails."""

    kind: str
    scope: str
    workflow: str
    id: str

    def __str__(self) -> str:
        workflow = f" of workflow {self.workflow!r}" if self.workflow else ""
        scope = f" in scope {self.scope!r}" if self.scope else ""
        return printable(f"{self.kind} {self.id!r}{workflow}{scope}")


class Location(NamedTuple):
    """Where a record's document was written, which `gc` uses to look for it.

    `folder` is the identity of the store. `file` is the document's file, if that store is a folder.
    """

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


def draft_record(
    record_id: str, owner: Owner, location: Location, plaintext: bytes, created: float | None = None
) -> Draft:
    """Encode a record's label and pad its plaintext to a multiple of `BLOCK`. `created` defaults to now."""
    milliseconds = time.time_ns() // 1_000_000 if created is None else round(created * 1000)
    label = _CREATED.pack(milliseconds) + label_texts((*owner, *location))
    return Draft(record_id, _LENGTH.pack(len(label)) + label, plaintext + bytes(-len(plaintext) % BLOCK))


def label_texts(texts: Iterable[str]) -> bytes:
    """Encode texts for a label, each preceded by its length.

    The encoding is unambiguous, so comparing a record's bytes at `OWNER_START` is enough to check its owner.
    """
    encoded = (text.encode("utf-8", "surrogatepass") for text in texts)
    return b"".join(_LENGTH.pack(len(data)) + data for data in encoded)


def lead_for(number: int) -> bytes:
    """Return the bytes that start every record encrypted with data key `number`."""
    lead = _LEAD.pack(_MAGIC, RECORD_FORMAT, number)
    # The checksum does not stop tampering. It keeps rotation from trusting a damaged key number, and so destroying
    # the data key that the record really needs.
    return lead + _LENGTH.pack(zlib.crc32(lead))


def key_number(record_id: str, record: bytes) -> int:
    """Return the number of the data key that encrypted `record`, after checking its format and checksum."""
    lead = record[: _LEAD.size]
    if record[_LEAD.size : LEAD_SIZE] != _LENGTH.pack(zlib.crc32(lead)) or not lead.startswith(_MAGIC):
        raise damaged_record(record_id)
    _, version, number = _LEAD.unpack(lead)
    if version > RECORD_FORMAT:
        raise newer_format(f"Record {printable(record_id)}", version, RECORD_FORMAT)
    if version != RECORD_FORMAT:
        raise damaged_record(record_id)
    return int(number)


def label_end(record: bytes) -> int:
    """Return the offset in `record` where the label ends and the nonce starts."""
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
        raise_detached(damaged_record(record_id))
    if at != len(label):
        raise damaged_record(record_id)
    return Label(created / 1000, Owner(*texts[:4]), Location(*texts[4:]))


def read_scope(record_id: str, record: bytes) -> str:
    """Return only the scope from a record's label. This takes a third of the time of `read_label`."""
    key_number(record_id, record)
    try:
        at = OWNER_START + _LENGTH.size + _LENGTH.unpack_from(record, OWNER_START)[0]  # past the kind
        start = at + _LENGTH.size
        return record[start : start + _LENGTH.unpack_from(record, at)[0]].decode("utf-8", "surrogatepass")
    except (struct.error, UnicodeDecodeError):
        raise_detached(damaged_record(record_id))


def damaged_record(record_id: str) -> IntegrityError:
    return IntegrityError(
        f"Record {printable(record_id)} fails authentication: it is damaged, was changed, or comes from another place. "
        "Run `checkpoint-vault verify`, and restore the vault from a backup."
    )


class Keyset:
    """An unlocked header with its data keys, which encrypts and decrypts records. Immutable.

    Root keys wrap the primary data key, which in turn encrypts the older data keys inside the header.
    """

    def __init__(self, raw: bytes, header: Header, keys: Mapping[int, bytes]) -> None:
        self.raw = raw
        self.header = header
        self.keys = keys
        self.primary_key = keys[header.primary]
        self._ciphers = {lead_for(number): Cipher(key) for number, key in keys.items()}
        self._lead = lead_for(header.primary)
        self._primary = self._ciphers[self._lead]

    @classmethod
    def build(cls, header: Header, keys: Mapping[int, bytes]) -> "Keyset":
        """Encode `header` and return its keyset. Only the `keys` that `header` lists are kept."""
        keys = {number: keys[number] for number in sorted(header.data_keys)}
        *older, primary = keys.values()
        raw = encode_header(header, lambda public: Cipher(primary).encrypt(b"".join(older), public))
        return cls(raw, header, keys)

    @classmethod
    def open(cls, raw: bytes, primary_key: bytes) -> "Keyset":
        """Decrypt the stored header `raw` with the primary data key. Raises `IntegrityError` if that fails."""
        header = parse_header(raw)
        public, sealed = split_header(raw)
        older = Cipher(primary_key).decrypt(sealed, public) if len(primary_key) == KEY_SIZE else None
        if older is None or len(older) != KEY_SIZE * (len(header.data_keys) - 1):
            raise damaged_header()
        keys = [older[at : at + KEY_SIZE] for at in range(0, len(older), KEY_SIZE)] + [primary_key]
        return cls(raw, header, dict(zip(sorted(header.data_keys), keys, strict=True)))

    def holds_key_of(self, record: bytes) -> bool:
        return record[:LEAD_SIZE] in self._ciphers

    def encrypt_record(self, draft: Draft) -> bytes:
        public = self._lead + draft.label
        return public + self._primary.encrypt(draft.plaintext, self._place(draft.id) + public)

    def decrypt_record(self, record_id: str, record: bytes) -> bytes:
        return self._decrypt(record_id, record, self._place(record_id), label_end(record))

    def reencrypt_record(self, record_id: str, record: bytes) -> bytes:
        """Return the record encrypted again with the primary data key."""
        place, end = self._place(record_id), label_end(record)
        public = self._lead + record[LEAD_SIZE:end]
        return public + self._primary.encrypt(self._decrypt(record_id, record, place, end), place + public)

    def _place(self, record_id: str) -> bytes:
        """Return the associated data that binds a record to this vault and to its id."""
        return self.header.vault_id + record_id.encode("ascii", "replace")

    def _decrypt(self, record_id: str, record: bytes, place: bytes, end: int) -> bytes:
        cipher = self._ciphers.get(record[:LEAD_SIZE])
        plaintext = None if cipher is None else cipher.decrypt(record[end:], place + record[:end])
        if plaintext is None:
            raise damaged_record(record_id)
        return plaintext
