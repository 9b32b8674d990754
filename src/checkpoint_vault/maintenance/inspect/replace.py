"""`replace` puts a new value in place of a wrapped secret."""

import dataclasses

from ...errors import SetupError, raise_detached
from ...redaction import MAX_SECRET_SIZE, Entry, RecordContents, decode_contents, encode_contents
from ...vault import Keys, Label, rewrite
from ..access import Progress, Target, command, pages, unlocked
from ..records import RecordInfo, RecordRow
from .find import PAYLOAD_KEY_SIZE_AT, may_be_in, plaintexts_of
from .sought import Sought, Value, bytes_of, texts_of


@dataclasses.dataclass(frozen=True)
class ReplaceReport:
    """The result of `replace`: where the secret was replaced, and where the old value may remain.

    Attributes:
        replaced: The records in which the secret was replaced, or with `dry_run` would be.
        stale_copies: The records that keep the old value: as a plain-text copy, inside another secret, or as a secret
            beside one that already has the new value.
        unsearched: How many records belong to encrypted state, which is not searched and may hold the old value.
        damaged: Records that fail authentication, and may hold the old value.
    """

    dry_run: bool
    replaced: list[RecordRow]
    stale_copies: list[RecordRow]
    unsearched: int
    damaged: list[RecordInfo]

    @property
    def ok(self) -> bool:
        return not (self.stale_copies or self.unsearched or self.damaged or (self.dry_run and self.replaced))


@command("replace", count="replaced")
def replace(
    vault: Target,
    value: Value,
    new_value: Value,
    *,
    key: Keys | None = None,
    scope: str | None = None,
    dry_run: bool = True,
    progress: Progress | None = None,
) -> ReplaceReport:
    """Replace each wrapped secret that equals `value` with `new_value`, in the vault's records.

    No document changes, and workers may keep running. Plain-text copies are never rewritten, because whoever put the
    old value in a text would be given the new one.
    """
    sought, new = Sought(value), bytes_of(new_value, "new_value")
    if sought.equals(new):
        raise SetupError("The new value is the same as the old one. Give another.")
    if len(new) > MAX_SECRET_SIZE:
        raise SetupError("The new value is past the secret size limit of 1 MiB. Give a shorter one.")

    def change(label: Label, plaintext: bytes) -> tuple[Label, bytes] | None:
        contents = decode_contents(plaintext)
        changed = _with_new_value(contents, sought, new)
        return None if changed == contents else (label, encode_contents(changed))

    replaced: list[RecordRow] = []
    stale: list[RecordRow] = []
    damaged: list[RecordInfo] = []
    unsearched = 0
    with unlocked(vault, key) as records:
        for page in pages(records.backend, progress):
            stored = {id_: record for id_, record in page if scope is None or may_be_in(scope, id_, record)}
            plaintexts = plaintexts_of(records, stored.items(), damaged)
            unsearched += sum(1 for plaintext in plaintexts.values() if plaintext[PAYLOAD_KEY_SIZE_AT])
            due = []
            for row in sought.rows((id_, stored[id_]) for id_ in sorted(sought.holders(plaintexts))):
                contents = decode_contents(plaintexts[row.record])
                if (changed := _with_new_value(contents, sought, new)) != contents:
                    replaced.append(row)
                    due.append((row.record, stored[row.record]))
                if any(_is_stale(entry, sought, new) for entry in changed.entries):
                    stale.append(row)
            if not dry_run:
                rewrite(records, due, change)
        if not dry_run:
            records.backend.compact()
    return ReplaceReport(dry_run, replaced, stale, unsearched, sought.infos(damaged))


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
