"""Records as reports name them."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..detect import KnownValues
from ..errors import FormatVersionError, IntegrityError
from ..redaction import BASES, COPY_KINDS, decode_contents
from ..vault import FOUNDRY_SUFFIX, CheckedBackend, Label, Records, Vault, memory_of, read_label, read_scope, records_of
from .access import iso

_NAMED = 5


@dataclass(frozen=True)
class RecordInfo:
    """`owner` is what the record's label says, such as `checkpoint 'c1' of workflow 'w'`."""

    record: str
    owner: str


@dataclass(frozen=True, slots=True)
class RecordRow:
    """A record's label, as fields. `id` is its owner's, and `saved` is a time in ISO 8601."""

    record: str
    kind: str
    scope: str
    workflow: str
    id: str
    saved: str


@dataclass(frozen=True)
class Problem:
    """A finding, such as `damaged-record` or `damaged-file`. `subject` is a record id, a path or a document's id."""

    kind: str
    subject: str
    detail: str


def row_of(record_id: str, label: Label) -> RecordRow:
    return RecordRow(record_id, *label.owner, iso(int(label.created)))


def in_scope(its: str, scope: str) -> bool:
    """Whether `its` is `scope`, or a scope that the Foundry providers derive from it."""
    return its == scope or its.startswith(scope + FOUNDRY_SUFFIX)


def some_of(names: Sequence[str]) -> str:
    """Return the first few names, and how many more there are."""
    more = f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else ""
    return ", ".join(map(repr, names[:_NAMED])) + more


def scope_of(record_id: str, record: bytes) -> str | None:
    try:
        return read_scope(record_id, record)
    except (IntegrityError, FormatVersionError):
        return None


def label_of(record_id: str, record: bytes) -> Label | None:
    try:
        return read_label(record_id, record)
    except (IntegrityError, FormatVersionError):
        return None


def stored_label(backend: CheckedBackend, record_id: str) -> Label | None:
    """Return the label, not yet authenticated, or `None` if the record is missing or the label cannot be read."""
    record = backend.get(record_id)
    return None if record is None else label_of(record_id, record)


def describe(record_id: str, record: bytes) -> RecordInfo:
    label = label_of(record_id, record)
    return RecordInfo(record_id, str(label.owner) if label else "unknown")


def known_values(vault: Vault | Records) -> KnownValues:
    """Return the secrets, copies and found credentials in the vault's records, and all that a `Vault` object knows.

    Records that `verify` would name are left out.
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
        # A short one, such as a guessed password, also occurs by chance in what other runs stored.
        known.add_copies(text for text in texts if len(text) >= 8)
    return known
