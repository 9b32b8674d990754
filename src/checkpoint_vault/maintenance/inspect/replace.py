"""`replace` puts a new value in place of a wrapped secret."""

import dataclasses
from typing import Unpack

from ...envelope import MAX_SECRET_SIZE
from ...errors import SetupError, raise_detached
from ...vault import Entry, Record, RecordContents, decode_contents, encode_contents, rewrite
from ..access import Target, command
from ..records import Problem, RecordInfo, RecordRow, entries_of, row_of
from ..stored import Folders, Reach, StoreOptions
from .find import Search
from .rows import document_row
from .sought import Sought, Value, bytes_of, texts_of


@dataclasses.dataclass(frozen=True)
class ReplaceReport:
    """The result of `replace`. A row is a document, or a record to which no document in the given stores refers.

    Attributes:
        replaced: Where the secret was replaced, or with `dry_run` would be.
        stale_copies: Where the old value stays: as a plain-text copy, inside another secret, or as a secret beside one
            that already has the new value.
        unsearched: How many stores were not given, and may hold copies of the old value.
        damaged: Records that fail authentication, and may hold the old value.
        findings: The stores and the documents that could not be searched.
    """

    dry_run: bool
    replaced: list[RecordRow]
    stale_copies: list[RecordRow]
    unsearched: int
    damaged: list[RecordInfo]
    findings: list[Problem]

    @property
    def ok(self) -> bool:
        return not (self.stale_copies or self.findings or self.damaged or (self.dry_run and self.replaced))


@command("replace", count="replaced")
def replace(
    vault: Target,
    value: Value,
    new_value: Value,
    folders: Folders = (),
    *,
    dry_run: bool = True,
    **options: Unpack[StoreOptions],
) -> ReplaceReport:
    """Replace each wrapped secret that equals `value` with `new_value`, and search the stores for copies of it.

    Only the vault changes, and workers may keep running. Plain-text copies are never rewritten, because whoever put the
    old value in a text would be given the new one.
    """
    sought, new = Sought(value), bytes_of(new_value, "new_value")
    if sought.equals(new):
        raise SetupError("The new value is the same as the old one. Give another.")
    if len(new) > MAX_SECRET_SIZE:
        raise SetupError("The new value is past the secret size limit of 1 MiB. Give a shorter one.")

    def change(record: Record) -> Record | None:
        contents = decode_contents(record.plaintext) if entries_of(record) else RecordContents([])
        changed = _with_new_value(contents, sought, new)
        return None if changed == contents else dataclasses.replace(record, plaintext=encode_contents(changed))

    with Reach(folders, **options).survey(vault) as survey:
        search, changed, stale = Search(survey, sought), dict[str, RecordRow](), dict[str, RecordRow]()
        for record, stored in search.records():
            if after := change(record):
                changed[record.id] = row_of(record.id, record.label)
                rewrite(survey.records, [] if dry_run else [(record.id, stored)], change)
            if any(_is_stale(entry, sought, new) for entry in entries_of(after or record)):
                stale[record.id] = row_of(record.id, record.label)
        if not dry_run:
            survey.records.backend.compact()
        replaced, copies = list[RecordRow](), list[RecordRow]()
        for document, records, has_copy in search.documents():
            replaced += [document_row(survey, document)] if not records.isdisjoint(changed) else []
            copies += [document_row(survey, document)] if has_copy or not records.isdisjoint(stale) else []
        replaced += (row for record_id, row in changed.items() if record_id not in search.referred_to)
        copies += (row for record_id, row in stale.items() if record_id not in search.referred_to)
        unsearched, damaged, findings = search.gaps()
    return ReplaceReport(
        dry_run, list(map(sought.row, replaced)), list(map(sought.row, copies)), unsearched, damaged, findings
    )


def _with_new_value(contents: RecordContents, sought: Sought, new: bytes) -> RecordContents:
    """Return a record's contents with `new` in place of each secret that equals the sought value."""

    def changed(entry: Entry) -> Entry:
        if not entry.is_secret or not sought.equals(entry.value):
            return entry
        try:
            if entry.is_text:
                new.decode("utf-8", "surrogatepass")
        except UnicodeDecodeError:
            raise_detached(SetupError("The secret is text, and the new value is not UTF-8. Give text."))
        if entry.value == sought.exact:  # a random key may end in a byte that looks like white space
            return dataclasses.replace(entry, value=new)
        # The two differ in white space, as when one came from a file. Keep the white space around the stored secret.
        return dataclasses.replace(entry, value=entry.value.replace(entry.value.strip(), new.strip()))

    entries = list(map(changed, contents.entries))
    changes = {(before.value, after.value) for before, after in zip(contents.entries, entries, strict=True)}
    if len(changes) > len({entry.value for entry in entries}):
        return contents  # two values would become one, and a dict or set of both would lose an item
    return dataclasses.replace(contents, entries=entries)


def _is_stale(entry: Entry, sought: Sought, new: bytes) -> bool:
    """Return True if the entry still holds the old value, other than as part of the new secret."""
    return any(sought.is_in(text) and not (entry.is_secret and text.strip() == new.strip()) for text in texts_of(entry))
