"""Key records: finds the key under which one scope's store is saved now, or makes one."""

import contextlib
import hmac
import secrets
import struct
import time
from collections.abc import Iterator

from .._aead import KEY_SIZE, derive_key, new_key, sha256
from .._text import with_lengths
from ..errors import IntegrityError
from .header import Header
from .record import Keyset, Label, Place, Record, Role
from .records import Records

_CONTENTS = struct.Struct(f">{KEY_SIZE}s16sI{KEY_SIZE}s")
"""The key, the vault id and the number of the primary data key under which it was made, and a proof of that."""
_PREFIX_SIZE, _RANDOM_SIZE = 10, 6
_FIRST_PAGE = 4


def key_in(record: Record) -> bytes:
    return record.plaintext[:KEY_SIZE]


def is_current(record: Record, keys: Keyset) -> bool:
    """Return True if the key record was made under this vault's id and its present primary data key.

    Whoever has an earlier data key, or the vault that the record was copied from, may know a key that is not current.
    """
    return hmac.compare_digest(record.plaintext[: _CONTENTS.size], _contents(key_in(record), keys))


def is_still_current(record: Record, header: Header) -> bool:
    """Return True if the key record names this header's vault id and primary data key.

    This is quicker than `is_current` because it authenticates nothing, so use it only on a record that passed that.
    """
    return _CONTENTS.unpack_from(record.plaintext)[1:3] == (header.vault_id, header.primary)


def key_prefix(place: Place) -> str:
    """Return the prefix of the ids of this place's key records, so that they can be found without a full listing."""
    return sha256(with_lengths(*place))[:_PREFIX_SIZE].hex()


def find_key(records: Records, place: Place, last_used: str | None) -> Record | None:
    """Return a key record that a save may use, or `None` if the place has none. This call blocks.

    The record with the id `last_used` is tried first, because a place gains a key at each rotation.
    """
    if last_used is not None:
        with contextlib.suppress(IntegrityError):
            if record := _first_usable(records, place, list(records.read([last_used]).values())):
                return record
    return _first_usable(records, place, list(_records_from(records, key_prefix(place))))


def make_key(records: Records, place: Place) -> Record:
    """Write a new key record, and return it once it is durable. Workers that race each make one, and all are valid."""

    def make(keys: Keyset) -> list[Record]:
        record_id = key_prefix(place) + secrets.token_hex(_RANDOM_SIZE)
        return [Record(record_id, Label(Role.KEY, place, time.time()), _contents(new_key(), keys))]

    return records.write(make)[0]


def _first_usable(records: Records, place: Place, found: list[Record]) -> Record | None:
    # The header is read after the records. A worker that was killed may have put one where a rotation had already
    # passed, so that its data key is about to be destroyed. The header then shows that it is not current.
    keys = records.refresh()
    for record in found:
        if record.label[:2] == (Role.KEY, place) and not record.label.marked and is_current(record, keys):
            return record
    return None


def _contents(key: bytes, keys: Keyset) -> bytes:
    """Return the plaintext of a new key record: `key`, the vault's id, the primary data key's number, and a proof.

    The proof is derived from `key` and the primary data key. Without it, someone who has an earlier data key could
    plant a record with a key of their choice and the next data key's number. A rotation would re-encrypt that record,
    and saves would then use its key.
    """
    proof = derive_key(keys.primary_key, b"checkpoint-vault key record" + key)
    return _CONTENTS.pack(key, keys.header.vault_id, keys.header.primary, proof)


def _records_from(records: Records, prefix: str) -> Iterator[Record]:
    """Yield the records whose ids start with `prefix`. Those that do not decrypt are left for `verify` to report."""
    after, limit = prefix + "00" * _RANDOM_SIZE, _FIRST_PAGE
    while page := records.backend.page(after, limit):
        limit *= 2
        for record_id, stored in page:
            if record_id <= after or not record_id.startswith(prefix):
                return
            after = record_id
            with contextlib.suppress(IntegrityError):
                yield from filter(None, [records.decrypt(record_id, stored)])
