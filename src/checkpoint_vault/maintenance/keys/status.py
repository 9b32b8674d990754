"""`status` describes a vault without its key."""

import time
from collections import Counter
from dataclasses import dataclass

from ...errors import IntegrityError
from ...vault import HEADER_FORMAT, Header, key_number, parse_header
from ..access import Target, backend_of, command, iso


@dataclass(frozen=True)
class RootKeyInfo:
    """A root key as reports show it, without the key itself. `added` is a time in ISO 8601."""

    id: str
    name: str
    added: str


@dataclass(frozen=True)
class DataKeyInfo:
    """A data key as `status` shows it.

    `records` counts the records that are encrypted under it. The `primary` key is the one that encrypts new records.
    """

    number: int
    created: str
    age_seconds: int
    records: int
    primary: bool


@dataclass(frozen=True)
class StatusReport:
    """The result of `status`: the vault's keys and record counts.

    None of this is authenticated, because `status` uses no key. `other_records` counts the records that are damaged, or
    are encrypted under a data key that the vault does not have.
    """

    location: str
    format: int
    vault_id: str
    root_keys: list[RootKeyInfo]
    data_keys: list[DataKeyInfo]
    records: int
    other_records: int
    ok = True


@command("status", count="records")
def status(vault: Target) -> StatusReport:
    """Describe the vault's keys and count its records. Needs no key."""
    with backend_of(vault) as backend:
        header = parse_header(backend.require_header())
        counts = Counter(_number_or_none(record_id, record) for record_id, record in backend.walk())
    now = int(time.time())
    data_keys = [
        DataKeyInfo(number, iso(created), max(0, now - created), counts[number], number == header.primary)
        for number, created in sorted(header.data_keys.items())
    ]
    other = counts.total() - sum(key.records for key in data_keys)
    return StatusReport(
        str(backend), HEADER_FORMAT, header.vault_id.hex(), root_keys_of(header), data_keys, counts.total(), other
    )


def root_keys_of(header: Header) -> list[RootKeyInfo]:
    return [RootKeyInfo(key.id, key.name, iso(key.added)) for key in header.root_keys]


def _number_or_none(record_id: str, record: bytes) -> int | None:
    try:
        return key_number(record_id, record)
    except IntegrityError:
        return None
