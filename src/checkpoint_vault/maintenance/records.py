"""Records as reports name them."""

import contextlib
from dataclasses import dataclass

from ..detect import KnownValues
from ..errors import FormatVersionError, IntegrityError
from ..redaction import BASES, COPIES, decode_contents
from ..vault import Label, Vault, read_label, records_of


@dataclass(frozen=True)
class RecordInfo:
    """`owner` is what the record's label says, such as `checkpoint 'c1' of workflow 'w'`."""

    record: str
    owner: str


def label_of(record_id: str, record: bytes) -> Label | None:
    with contextlib.suppress(IntegrityError, FormatVersionError):
        return read_label(record_id, record)
    return None


def describe(record_id: str, record: bytes) -> RecordInfo:
    label = label_of(record_id, record)
    return RecordInfo(record_id, str(label.owner) if label else "unknown")


def known_values(vault: Vault) -> KnownValues:
    """The secrets and copies that the vault holds. Records that `verify` would name are left out."""
    known = KnownValues(bounded=False)
    records = records_of(vault)
    for record_id, record in records.backend.walk():
        try:
            plaintext = records.decrypt(record_id, record)
            entries = decode_contents(plaintext).entries if plaintext is not None else []
        except IntegrityError:
            continue
        known.add_secrets(entry.value for entry in entries if entry.config is None and entry.kind in BASES)
        # A short copy, such as a guessed password, also occurs by chance in what other runs stored.
        known.add_copies(entry.value for entry in entries if entry.kind in COPIES and len(entry.value) >= 8)
    return known
