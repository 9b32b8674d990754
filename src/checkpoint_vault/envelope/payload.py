"""Seals a pickled body into the payload of its marker, and opens it again. docs/format.md is the specification."""

import contextlib
import dataclasses
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

from .._aead import MAX_SIZE, Cipher, derive_key
from .._text import with_lengths
from ..errors import IntegrityError, UnprotectableError, VaultError
from ..vault import BLOCK, Entry
from .codec import Codec
from .document import Body, Document, Owner
from .marker import MARKER_FORMAT, Marker, scope_tag, with_marker
from .pickling import Pickled
from .reach import reached
from .references import changed, equal_keys, reference
from .secrets import value_of
from .unpickling import load

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NO_SLOTS = bytes(4)


@dataclass(repr=False)
class Draft:
    """A document that is ready to be sealed: `pickled` goes into the payload, and `body` is stored beside it."""

    document: Document
    mode: Literal["whole", "readable"]
    ref: str
    body: Body
    pickled: Pickled

    @classmethod
    def whole(cls, document: Document, ref: str, pickled: Pickled) -> "Draft":
        """Return the draft of a document whose whole body is in `pickled`. The store gets only its stand-in."""
        return cls(document, "whole", ref, document.stand_in(reference(ref, 0)), pickled)


def cipher_for(key: bytes, owner: Owner) -> Cipher:
    """Return the cipher of one owner's payloads, under a key that is derived from a key record's."""
    return Cipher(derive_key(key, with_lengths("checkpoint-vault payload", *owner)))


def seal(
    draft: Draft,
    owner: Owner,
    saved: float,
    key: tuple[str, Cipher],
    entries: Sequence[Entry],
    records: Mapping[str, Sequence[Entry]],
) -> Document:
    """Encrypt the draft's pickle into a new marker's payload, and return the document to store, with that marker.

    Args:
        draft: The document, with the pickle to encrypt and the body to store beside the marker.
        owner: The document's kind, scope, workflow and id.
        saved: The Unix time for its marker.
        key: The id of the key record, and the owner's cipher under that record.
        entries: The entry of the secret in each of the pickle's slots.
        records: The secrets records that hold those entries: the entries of each, by its id.
    """
    position = {entry: at for at, entry in enumerate(entry for held in records.values() for entry in held)}
    slots = struct.pack(f">{len(entries) + 1}I", len(entries), *map(position.__getitem__, entries))
    if (size := len(slots) + len(draft.pickled.data)) > MAX_SIZE - BLOCK:
        raise UnprotectableError(f"The {owner} takes {size:,} bytes, which is past the limit of 2 GiB. Split it.")
    ids, code = [key[0], *records], tuple(draft.pickled.code)
    marker = Marker(2, draft.mode, owner.id, scope_tag(owner.scope), int(saved * 1000), ids, draft.ref, b"", code)
    plaintext = b"".join((slots, draft.pickled.data, bytes(-size % BLOCK)))
    marker.payload = key[1].encrypt(plaintext, _associated(marker, draft.document.authenticated()))
    return with_marker(draft.document, draft.body, marker)


def decrypt(marker: Marker, routing: Body, cipher: Cipher) -> tuple[Sequence[int], bytes]:
    """Decrypt a payload. Return the position of each slot's entry among those of the marker's records, and the pickle.

    Raises `IntegrityError` if the payload, its marker or a routing field was changed, or if it has another owner.
    """
    plaintext = cipher.decrypt(marker.payload, _associated(marker, routing))
    if plaintext is None:
        raise IntegrityError(
            "The encrypted state fails authentication: it, its marker or a routing field was changed, or it was copied "
            "from another id. Restore it from a backup. Copy or rename stored data only through the wrapper."
        )
    if plaintext.startswith(_NO_SLOTS):
        return (), plaintext[4:]
    count = int.from_bytes(plaintext[:4])
    if len(plaintext) < 4 + 4 * count:
        raise changed("its payload is malformed")
    return struct.unpack_from(f">{count}I", plaintext, 4), plaintext[4 + 4 * count :]


def entries_in(slots: Sequence[int], entries: Sequence[Entry]) -> list[Entry]:
    """Return the entry of each slot, given the entries of the marker's secrets records in their order."""
    if slots and max(slots) >= len(entries):
        raise changed("a record lacks one of its secrets")
    return [entries[at] for at in slots]


def unpickle(data: bytes, secrets: Sequence[Entry], codec: Codec, code: Sequence[object] = ()) -> Any:
    """Return the value in a payload's pickle, with the secret of each slot. Raises `RestoreError` if that fails."""
    value = load(data, codec, lambda slot: value_of(secrets[slot]), code)
    if len(secrets) > 1 and len({entry.value for entry in secrets}) < len(secrets):
        # Two of them may be keys of one dict. A second load, with distinct values, shows whether an item was lost.
        distinct = [dataclasses.replace(each, value=b"%b%d" % (each.value, at)) for at, each in enumerate(secrets)]
        apart = value
        with contextlib.suppress(VaultError):
            apart = load(data, codec, lambda slot: value_of(distinct[slot]), code)
        if _count_keys(apart) != _count_keys(value):
            raise equal_keys()
    return value


def _count_keys(value: object) -> int:
    return sum(len(part) for part in reached(value) if isinstance(part, dict | set | frozenset))


def _associated(marker: Marker, routing: Body) -> bytes:
    """Return the associated data: the marker's other fields and the routing fields. The owner is bound by the key."""
    records = "".join(marker.records)
    fields = f"{MARKER_FORMAT} {marker.mode} {marker.scope} {marker.time} {marker.ref} {records} "
    start = fields.encode("ascii", "replace")
    return start + with_lengths(*(_by_value(*field) for field in routing.items())) if routing else start


def _by_value(name: str, value: object) -> str:
    """Return the same text for every spelling of a routing field's value, since a database may respell it."""
    if value is None:
        return "n"
    text = str.__str__(value) if isinstance(value, str) else str(value)
    if name == "timestamp":
        with contextlib.suppress(ValueError):
            moment = datetime.fromisoformat(text)
            since = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - _EPOCH
            return f"t{since // timedelta(microseconds=1)}"
    return f"s{int(value) if isinstance(value, float) and value.is_integer() else text}"
