"""How reports describe records, documents and findings, and helpers that read records for the commands."""

import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..detect import KnownValues
from ..errors import FormatVersionError, IntegrityError
from ..stores import folder_identity
from ..vault import (
    COPY_KINDS,
    Entry,
    Label,
    Place,
    Record,
    Records,
    Role,
    Vault,
    decode_contents,
    key_number,
    memory_of,
    read_label,
    records_of,
)
from .access import Page, iso

UNNAMED = "unnamed"
"""The name that reports and `--store` use for a store whose identity is empty."""
_NAMED = 5
_FOLDER = re.compile(r"(?s).{32}(@.+|-[0-9a-f]+-[0-9a-f]+)")
_ROLES = {Role.DOCUMENT: "format-1", Role.KEY: "key", Role.SECRETS: "secrets", Role.EMPTY: "erased"}
_AGE_UNITS = (("d", 86400), ("h", 3600), ("min", 60))


@dataclass(frozen=True)
class RecordInfo:
    """A record in a report. `record` is its id, and `owner` describes the store or document that it belongs to."""

    record: str
    owner: str


@dataclass(frozen=True)
class RecordRow:
    """One document or record in a listing.

    Attributes:
        record: The record's id. For a document, that of its key record, if it has one.
        id: The document's id. A record of format 2 belongs to no one document, and has none.
        saved: A time in ISO 8601, or `""` if it is not known. `age` is how long ago that was, such as `3d`.
        form: How the document is stored, or what the record holds.
    """

    record: str
    kind: str
    scope: str
    workflow: str
    id: str
    saved: str
    age: str
    form: str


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
    kind, scope, _ = label.place
    form = _ROLES[label.role] + ("-marked" if label.marked and label.role is not Role.EMPTY else "")
    return RecordRow(record_id, kind, scope, label.workflow, label.id, *time_and_age(label.created), form)


def time_and_age(saved: float | None) -> tuple[str, str]:
    if saved is None:
        return "", ""
    seconds = max(0, int(time.time() - saved))
    unit, length = next((each for each in _AGE_UNITS if seconds >= each[1]), ("s", 1))
    return iso(int(saved)), f"{seconds // length}{unit}"


def is_folder(identity: str) -> bool:
    """Return True if a store's identity is that of a folder, as written by format 1 or format 2."""
    return not identity.startswith("name:") and _FOLDER.fullmatch(identity) is not None


def is_in_place(identity: str) -> bool:
    """Return True if `identity` is a folder's, and the folder at the path in it still has the same id file."""
    return is_folder(identity) and identity[32] == "@" and folder_identity(Path(identity[33:])) == identity


def describe_store(kind: str, identity: str) -> str:
    """Return a phrase such as `the history store name:chats`. It has the identity as `--store` takes it."""
    return f"the {kind} store {identity or UNNAMED}"


def describe_place(place: Place) -> str:
    return describe_store(place.kind, place.identity) + (f" in scope {place.scope!r}" if place.scope else "")


def describe(record_id: str, stored: bytes) -> RecordInfo:
    label = label_of(record_id, stored)
    if label is None:
        return RecordInfo(record_id, "unknown")
    return RecordInfo(
        record_id, f"{repr(label.id) if label.id else _ROLES[label.role]} of {describe_place(label.place)}"
    )


def some_of(names: Sequence[str], count: int = 0) -> str:
    """Return the first few `names` as text for a message. `count` is the total, if `names` is already shortened."""
    more = (count or len(names)) - min(_NAMED, len(names))
    return ", ".join(map(repr, names[:_NAMED])) + (f" and {more:,} more" if more else "")


class Tally:
    """Counts documents for one finding, and keeps the names of the first few."""

    def __init__(self) -> None:
        self.count, self._names = 0, list[str]()

    def add(self, name: str) -> None:
        self.count += 1
        self._names += [name] if len(self._names) < _NAMED else []

    def __str__(self) -> str:
        return some_of(self._names, self.count)


def label_of(record_id: str, stored: bytes) -> Label | None:
    """Return a record's label, not yet authenticated, or `None` if it cannot be read."""
    try:
        return read_label(record_id, stored)
    except (IntegrityError, FormatVersionError):
        return None


def selected(page: Page, accepts: Callable[[Label], bool]) -> dict[str, bytes]:
    """Return, by id, the records for which `accepts(label)` is true, and those whose label cannot be read."""
    return {id_: stored for id_, stored in page if (label := label_of(id_, stored)) is None or accepts(label)}


def is_stranded(records: Records, record_id: str, stored: bytes) -> bool:
    """Return True if a rotation has destroyed the record's data key.

    Such a record was written by a save that ran during the rotation, and no document refers to it. The record is read
    again, because a rotation may have re-encrypted it since `stored` was read.
    """
    try:
        number, header = key_number(record_id, stored), records.header
    except (IntegrityError, FormatVersionError):
        return False
    return number < header.primary and number not in header.data_keys and records.backend.get(record_id) == stored


def decrypted(records: Records, page: Iterable[tuple[str, bytes]], damaged: list[RecordInfo]) -> Iterator[Record]:
    """Yield the page's records, decrypted, and add those that are damaged or in an unknown format to `damaged`.

    A record is skipped without a report if it has been deleted, or if a rotation has destroyed its data key.
    """
    for record_id, stored in page:
        try:
            record = records.decrypt(record_id, stored)
        except (IntegrityError, FormatVersionError):
            record = None
            damaged += [] if is_stranded(records, record_id, stored) else [describe(record_id, stored)]
        if record:
            yield record


def entries_of(record: Record) -> list[Entry]:
    """Return the entries of a record. A key record and an empty one have none."""
    return decode_contents(record.plaintext).entries if record.label.role in (Role.SECRETS, Role.DOCUMENT) else []


def known_values(vault: Vault | Records) -> KnownValues:
    """Return the values in the vault's records as a `KnownValues`, to search other text with.

    For a `Vault` object, the values that it remembers are included too. Damaged records are left to `verify`.
    """
    known = KnownValues()
    for index in memory_of(vault).indexes() if isinstance(vault, Vault) else ():
        known.add_all_in(index)
    records = vault if isinstance(vault, Records) else records_of(vault)
    for entries in map(entries_of, decrypted(records, records.backend.walk(), [])):
        known.add_secrets(entry.value for entry in entries if entry.config is None and entry.is_secret)
        copies = [entry for entry in entries if entry.kind in COPY_KINDS]
        texts = (text for entry in copies for text in (entry.guess.credentials if entry.guess else [entry.value]))
        # Skip short texts, such as a guessed password: they also occur by chance in what other runs stored.
        known.add_copies(text for text in texts if len(text) >= 8)
    return known
