"""The header's byte format. docs/format.md is its specification."""

import base64
import json
import struct
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from .._text import printable
from ..errors import FormatVersionError, IntegrityError

HEADER_FORMAT = 1
_CONTEXT_FORMAT = 1
"""Every wrapped key is bound to this number, so changing it would lock all existing vaults."""
MAX_ROOT_KEYS = 16
MAX_WRAPPED_SIZE = 4096
_MAX_SIZE = 1024 * 1024
_MAGIC = b"CVH"
_LEAD = struct.Struct(">3sBI")


@dataclass(frozen=True)
class RootKeyEntry:
    """One root key's entry in the header. `wrapped` is the primary data key, wrapped by that root key."""

    id: str
    name: str
    added: int
    wrapped: bytes = field(repr=False)

    def __str__(self) -> str:
        return printable(f"{self.name} (id {self.id})")


@dataclass(frozen=True)
class Header:
    """The public part of the vault's header, which can be read without a key.

    `data_keys` maps each data key's number to its creation time.
    """

    vault_id: bytes
    root_keys: tuple[RootKeyEntry, ...]
    data_keys: dict[int, int]

    @property
    def primary(self) -> int:
        """The number of the data key that encrypts new records."""
        return max(self.data_keys)

    @property
    def context(self) -> bytes:
        """The associated data that key providers use to wrap and unwrap the primary data key."""
        return f"checkpoint-vault/{_CONTEXT_FORMAT}/{self.vault_id.hex()}/{self.primary}".encode()


def encode_header(header: Header, seal: Callable[[bytes], bytes]) -> bytes:
    """Return the header's stored bytes: the public part, the encrypted part and a checksum.

    `seal` is given the public part, and returns the encrypted part, which authenticates it.
    """
    description = {
        "vault_id": header.vault_id.hex(),
        "root_keys": [
            {"id": key.id, "name": key.name, "added": key.added, "wrapped": base64.b64encode(key.wrapped).decode()}
            for key in header.root_keys
        ],
        "data_keys": [{"number": number, "created": created} for number, created in sorted(header.data_keys.items())],
    }
    text = json.dumps(description, separators=(",", ":")).encode()
    public = _LEAD.pack(_MAGIC, HEADER_FORMAT, len(text)) + text
    body = public + seal(public)
    return body + zlib.crc32(body).to_bytes(4, "big")


def split_header(raw: bytes) -> tuple[bytes, bytes]:
    """Check the stored header's checksum and format, and return its public part and its encrypted part."""
    # The checksum does not stop tampering. It only distinguishes damage from a wrong key or a newer format.
    if not _LEAD.size + 4 <= len(raw) <= _MAX_SIZE or zlib.crc32(raw[:-4]).to_bytes(4, "big") != raw[-4:]:
        raise damaged_header()
    magic, version, length = _LEAD.unpack_from(raw)
    if magic == _MAGIC and version > HEADER_FORMAT:
        raise newer_format("The vault's header", version, HEADER_FORMAT)
    end = _LEAD.size + length
    if magic != _MAGIC or version != HEADER_FORMAT or end > len(raw) - 4:
        raise damaged_header()
    return raw[:end], raw[end:-4]


def parse_header(raw: bytes) -> Header:
    public, _ = split_header(raw)
    try:
        description = json.loads(public[_LEAD.size :])
        header = Header(
            bytes.fromhex(description["vault_id"]),
            tuple(_root_key(key) for key in description["root_keys"]),
            {_bounded(key["number"], 2**32): _bounded(key["created"], 2**37) for key in description["data_keys"]},
        )
    except (ValueError, TypeError, KeyError, RecursionError):
        raise damaged_header() from None
    if len(header.vault_id) != 16 or not header.data_keys or not 0 < len(header.root_keys) <= MAX_ROOT_KEYS:
        raise damaged_header()
    return header


def damaged_header() -> IntegrityError:
    return IntegrityError("The vault's header is damaged or was changed. Restore the vault from a backup.")


def newer_format(what: str, version: int, known: int) -> FormatVersionError:
    return FormatVersionError(
        f"{what} has format {version}, and this release reads format {known}. Upgrade checkpoint-vault."
    )


def _root_key(key: dict[str, Any]) -> RootKeyEntry:
    wrapped = base64.b64decode(key["wrapped"], validate=True)
    if len(wrapped) > MAX_WRAPPED_SIZE or not isinstance(key["id"], str) or not isinstance(key["name"], str):
        raise ValueError
    return RootKeyEntry(key["id"], key["name"], _bounded(key["added"], 2**37), wrapped)


def _bounded(value: object, limit: int) -> int:
    if type(value) is not int or not 0 <= value < limit:
        raise ValueError
    return value
