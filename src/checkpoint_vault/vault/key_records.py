"""Key records: finds the key under which one scope's store is saved now, or makes one."""

import contextlib
import secrets
import struct
import time
from collections.abc import Iterator

from .._aead import KEY_SIZE, new_key, sha256
from .._text import with_lengths
from ..errors import IntegrityError
from .header import Header
from .record import Keyset, Label, Place, Record, Role
from .records import Records

_CONTENTS = struct.Struct(f">{KEY_SIZE}s16sI")
"""The key, and the vault id and primary data key under which it was made."""
_PREFIX_SIZE, _RANDOM_SIZE = 10, 6
_PAGE = 4


def key_in(record: Record) -> bytes:
    return record.plaintext[:KEY_SIZE]


def is_current(record: Record, header: Header) -> bool:
    """Return True if the key record was made under this vault's id and its present primary data key.

    Whoever has an earlier data key, or the vault that the record was copied from, may know a key that is not current.
    """
    return _CONTENTS.unpack_from(record.plaintext)[1:] == (header.vault_id, header.primary)


def key_prefix(place: Place) -> str:
    """Return the start of the id of each key record of this place, by which a page of the vault finds them."""
    return sha256(with_lengths(*place))[:_PREFIX_SIZE].hex()


def find_key(records: Records, place: Place) -> Record | None:
    """Return a key record that a save may use, or `None` if the place has none. This call blocks."""
    found = [each for each in _records_from(records, key_prefix(place)) if each.label[:2] == (Role.KEY, place)]
    # The header is read after the records. A worker that was killed may have put one where a rotation had already
    # passed, so that its data key is about to be destroyed. The header then shows that it is not current.
    header = records.refresh().header
    return next((each for each in found if not each.label.marked and is_current(each, header)), None)


def make_key(records: Records, place: Place) -> Record:
    """Write a new key record, and return it once it is durable. Workers that race each make one, and all are valid."""

    def make(keys: Keyset) -> list[Record]:
        contents = _CONTENTS.pack(new_key(), keys.header.vault_id, keys.header.primary)
        return [
            Record(key_prefix(place) + secrets.token_hex(_RANDOM_SIZE), Label(Role.KEY, place, time.time()), contents)
        ]

    return records.write(make)[0]


def _records_from(records: Records, prefix: str) -> Iterator[Record]:
    """Yield the records whose ids start with `prefix`. Those that do not decrypt are left for `verify` to report."""
    after = prefix + "00" * _RANDOM_SIZE
    while page := records.backend.page(after, _PAGE):
        for record_id, stored in page:
            if record_id <= after or not record_id.startswith(prefix):
                return
            after = record_id
            with contextlib.suppress(IntegrityError):
                yield from filter(None, [records.decrypt(record_id, stored)])
