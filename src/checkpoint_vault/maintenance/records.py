"""How reports describe records and findings, and helpers that read the records' labels and values."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..detect import KnownValues
from ..errors import FormatVersionError, IntegrityError
from ..vault import (
    COPY_KINDS,
    FOUNDRY_SUFFIX,
    Label,
    Records,
    Role,
    Vault,
    decode_contents,
    memory_of,
    read_label,
    records_of,
)
from .access import iso

_NAMED = 5


@dataclass(frozen=True)
class RecordInfo:
    """A short description of a record in a report: the record's id, and the document that it was written for.

    `owner` comes from the record's label, and reads like `checkpoint 'c1' of workflow 'w'`.
    """

    record: str
    owner: str


@dataclass(frozen=True, slots=True)
class RecordRow:
    """One record in a listing, with the parts of its label as separate fields.

    `record` is the record's id, `id` is its document's id, and `saved` is a time in ISO 8601.
    """

    record: str
    kind: str
    scope: str
    workflow: str
    id: str
    saved: str


@dataclass(frozen=True)
class Problem:
    """A finding: one item in a command's report that needs attention.

    Attributes:
        kind: The type of finding, such as `damaged-record` or `damaged-file`.
        subject: What the finding is about, such as a record id, a path or a document's id.
        detail: What is wrong, and usually what to do about it.
    """

    kind: str
    subject: str
    detail: str


def row_of(record_id: str, label: Label) -> RecordRow:
    return RecordRow(record_id, *label.owner, iso(int(label.created)))


def in_scope(its: str, scope: str) -> bool:
    """Return True if the scope `its` is `scope`, or a scope that the Foundry providers derive from `scope`."""
    return its == scope or its.startswith(scope + FOUNDRY_SUFFIX)


def some_of(names: Sequence[str]) -> str:
    """Return text for a message that lists the first few names, and says how many more there are."""
    more = f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else ""
    return ", ".join(map(repr, names[:_NAMED])) + more


def scope_of(record_id: str, record: bytes) -> str | None:
    """Return the scope in a record's label, not yet authenticated, or `None` if it cannot be read."""
    try:
        return read_scope(record_id, record)
    except (IntegrityError, FormatVersionError):
        return None


def label_of(record_id: str, record: bytes) -> Label | None:
    """Return a record's label, not yet authenticated, or `None` if it cannot be read."""
    try:
        return read_label(record_id, record)
    except (IntegrityError, FormatVersionError):
        return None


def describe(record_id: str, record: bytes) -> RecordInfo:
    label = label_of(record_id, record)
    return RecordInfo(record_id, str(label.place) if label else "unknown")


def known_values(vault: Vault | Records) -> KnownValues:
    """Decrypt the vault's records, and return the values in them as a `KnownValues` to search other text with.

    The values are the secrets, their plain-text copies, and the credentials that the detector found. For a `Vault`
    object, the values that it remembers are included too. Damaged records are skipped; `verify` reports them.
    """
    known = KnownValues()
    for index in memory_of(vault).indexes() if isinstance(vault, Vault) else ():
        known.add_all_in(index)
    records = vault if isinstance(vault, Records) else records_of(vault)
    for record_id, record in records.backend.walk():
        try:
            plaintext = records.decrypt(record_id, record)
            entries = decode_contents(plaintext).entries if plaintext is not None else []
        except IntegrityError:
            continue
        known.add_secrets(entry.value for entry in entries if entry.config is None and entry.kind in BASES)
        copies = [entry for entry in entries if entry.kind in COPY_KINDS]
        texts = (text for entry in copies for text in (entry.guess.credentials if entry.guess else [entry.value]))
        # Skip short texts, such as a guessed password: they also occur by chance in what other runs stored.
        known.add_copies(text for text in texts if len(text) >= 8)
    return known
