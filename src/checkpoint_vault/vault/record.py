"""A record's bytes, and the data keys that encrypt them. docs/format.md is the specification."""

import enum
import secrets
import struct
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from .._aead import KEY_SIZE, OVERHEAD, Cipher
from .._text import printable, with_lengths
from ..errors import IntegrityError, raise_detached
from .header import Header, damaged_header, encode_header, newer_format, parse_header, split_header

RECORD_FORMAT = 2
BLOCK = 256
LEAD_SIZE = 12
_MAGIC = b"CVR"
_LEAD = struct.Struct(">3sBI")
_LENGTH = struct.Struct(">I")
_START = {1: struct.Struct(">Q"), 2: struct.Struct(">QQB")}
"""The numbers that start a label, by format."""
_LATEST = 2**47
"""The limit of a label's times, in milliseconds. A later one would not fit a date."""
_ERASED = "erased-"
"""In format 1, an empty record has this before its kind."""


class Role(enum.IntEnum):
    """What a record holds."""

    DOCUMENT = 0
    """The secrets and the payload key of one document of format 1."""
    KEY = 1
    """The key from which the keys of a store's payloads are derived."""
    SECRETS = 2
    """Wrapped secrets and config names."""
    EMPTY = 3
    """Nothing: the record is being removed, or `erase` left it as a tombstone."""


class Place(NamedTuple):
    """One scope's part of one store: what a record was written for.

    `kind` is the kind of document, such as `session`. `identity` tells the store from others, for clean-up only.
    """

    kind: str
    scope: str
    identity: str


class Label(NamedTuple):
    """A record's cleartext description. It is authenticated when the record is decrypted.

    `created` and `marked` are Unix times. `marked` is 0 unless `gc` or `expire` has marked the record for removal.
    `workflow`, `id` and `file` name a document of format 1, and are otherwise empty.
    """

    role: Role
    place: Place
    created: float
    marked: float = 0
    workflow: str = ""
    id: str = ""
    file: str = ""


@dataclass(frozen=True, slots=True)
class Record:
    """A record that is not encrypted: one to be written, or one that was read."""

    id: str
    label: Label
    plaintext: bytes = field(repr=False)

    @property
    def size(self) -> int:
        """How many bytes the record takes in the back end."""
        return LEAD_SIZE + len(_encode_label(self.label)[1]) + len(_padded(self.plaintext)) + OVERHEAD


def new_record_id() -> str:
    return secrets.token_hex(16)


def leads_for(number: int) -> set[bytes]:
    """Return the bytes that start a record under data key `number`, in each format."""
    return {_lead(version, number) for version in _START}


def key_number(record_id: str, record: bytes) -> int:
    """Return the number of the data key that encrypted `record`, after checking its format and checksum."""
    lead = record[: _LEAD.size]
    if record[_LEAD.size : LEAD_SIZE] != _LENGTH.pack(zlib.crc32(lead)) or not lead.startswith(_MAGIC):
        raise damaged_record(record_id)
    _, version, number = _LEAD.unpack(lead)
    if version > RECORD_FORMAT:
        raise newer_format(f"Record {printable(record_id)}", version, RECORD_FORMAT)
    if version not in _START:
        raise damaged_record(record_id)
    return int(number)


def read_label(record_id: str, record: bytes) -> Label:
    """Return a stored record's label, without authenticating it. Raises `IntegrityError` if it is malformed."""
    key_number(record_id, record)
    label, start = record[LEAD_SIZE + 4 : _label_end(record)], _START[_version(record)]
    try:
        created, marked, role = (*start.unpack_from(label), 0, Role.DOCUMENT)[:3]
        texts, at = [], start.size
        for _ in range(6):
            first = at + _LENGTH.size
            at = first + _LENGTH.unpack_from(label, at)[0]
            texts.append(label[first:at].decode("utf-8", "surrogatepass"))
        role = Role(role)
    except (struct.error, ValueError):
        raise_detached(damaged_record(record_id))
    if at != len(label) or max(created, marked) >= _LATEST:
        raise damaged_record(record_id)
    kind, scope, workflow, id_, identity, file = texts
    if kind.startswith(_ERASED):
        kind, role = kind.removeprefix(_ERASED), Role.EMPTY
    return Label(role, Place(kind, scope, identity), created / 1000, marked / 1000, workflow, id_, file)


def _encode_label(label: Label) -> tuple[int, bytes]:
    """Return the record's format, and its label's bytes.

    An unmarked record of a format 1 document stays in format 1, so that 0.3 can read it until its workers are gone.
    """
    version = 1 if label.role is Role.DOCUMENT and not label.marked else RECORD_FORMAT
    numbers = _milliseconds(label.created), _milliseconds(label.marked), label.role
    kind, scope, identity = label.place
    data = _START[version].pack(*numbers[: 1 if version == 1 else 3])
    data += with_lengths(kind, scope, label.workflow, label.id, identity, label.file)
    return version, _LENGTH.pack(len(data)) + data


def _milliseconds(seconds: float) -> int:
    """Convert seconds to whole milliseconds, rounding down so that a time is never stored as later than it was.

    A time that was read from a record converts back to the same number, which `int(seconds * 1000)` does not ensure.
    """
    nearest = round(seconds * 1000)
    return nearest - (nearest / 1000 > seconds)


def _lead(version: int, number: int) -> bytes:
    lead = _LEAD.pack(_MAGIC, version, number)
    # The checksum does not stop tampering. It keeps rotation from trusting a damaged key number, and so destroying
    # the data key that the record really needs.
    return lead + _LENGTH.pack(zlib.crc32(lead))


def _version(record: bytes) -> int:
    return record[len(_MAGIC)]


def _label_end(record: bytes) -> int:
    """Return the offset in `record` where the label ends and the nonce starts."""
    return LEAD_SIZE + 4 + int.from_bytes(record[LEAD_SIZE : LEAD_SIZE + 4], "big")


def _padded(plaintext: bytes) -> bytes:
    return plaintext + bytes(-len(plaintext) % BLOCK)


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
        self._ciphers = {lead: Cipher(key) for number, key in keys.items() for lead in leads_for(number)}
        self._leads = {version: _lead(version, header.primary) for version in _START}
        self._primary = Cipher(self.primary_key)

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

    def encrypt_record(self, record: Record) -> bytes:
        version, label = _encode_label(record.label)
        public = self._leads[version] + label
        return public + self._primary.encrypt(_padded(record.plaintext), self._place(record.id) + public)

    def decrypt_record(self, record_id: str, record: bytes) -> Record:
        plaintext = self._decrypt(record_id, record, self._place(record_id), _label_end(record))
        return Record(record_id, read_label(record_id, record), plaintext)

    def reencrypt_record(self, record_id: str, record: bytes) -> bytes:
        """Return the record encrypted again with the primary data key."""
        place, end = self._place(record_id), _label_end(record)
        plaintext = self._decrypt(record_id, record, place, end)
        public = self._leads[_version(record)] + record[LEAD_SIZE:end]
        return public + self._primary.encrypt(plaintext, place + public)

    def _place(self, record_id: str) -> bytes:
        """Return the associated data that binds a record to this vault and to its id."""
        return self.header.vault_id + record_id.encode("ascii", "replace")

    def _decrypt(self, record_id: str, record: bytes, place: bytes, end: int) -> bytes:
        cipher = self._ciphers.get(record[:LEAD_SIZE])
        plaintext = None if cipher is None else cipher.decrypt(record[end:], place + record[:end])
        if plaintext is None:
            raise damaged_record(record_id)
        return plaintext
