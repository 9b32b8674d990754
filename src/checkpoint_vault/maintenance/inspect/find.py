"""`find` lists the records that hold a value."""

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator
from pathlib import Path

from ...errors import FormatVersionError, IntegrityError
from ...redaction import record_named_by
from ...vault import Keys, Records
from ..access import Progress, Target, command, pages, unlocked
from ..records import RecordInfo, RecordRow
from ..stored.documents import parse_stored
from ..stored.files import Folder, files_under, read_file, require_folders, skim
from .list import Emit, plaintext_of
from .sought import Sought, Value

PAYLOAD_KEY_SIZE_AT = 8  # where a record's plaintext gives the size of its payload key


@dataclasses.dataclass(frozen=True)
class FindReport:
    """`count` records hold the value. So may `damaged` ones, and the encrypted state of `unsearched` others."""

    records: list[RecordRow]
    count: int
    unsearched: int
    damaged: list[RecordInfo]

    @property
    def ok(self) -> bool:
        return not (self.count or self.unsearched or self.damaged)


@command("find", count="count")
def find(
    vault: Target,
    value: Value,
    folders: Folder | Iterable[Folder] = (),
    *,
    key: Keys | None = None,
    emit: Emit | None = None,
    progress: Progress | None = None,
) -> FindReport:
    """Return the records that hold `value`, a str, bytes or secret: as a secret or inside a copy, encoded too.

    Encrypted state is in the documents, so it is searched only for the files under `folders`.
    """
    sought, roots = Sought(value), require_folders(folders)
    rows: list[RecordRow] = []
    damaged: list[RecordInfo] = []
    count = unsearched = 0
    with unlocked(vault, key) as records:
        searched = dict(verdict for root in roots for verdict in _search_state(root, records, sought))
        for page in pages(records.backend, progress):
            plaintexts = plaintexts_of(records, page, damaged)
            holders = sought.holders(plaintexts) | {id_ for id_ in plaintexts if searched.get(id_)}
            unsearched += sum(
                1
                for id_, text in plaintexts.items()
                if text[PAYLOAD_KEY_SIZE_AT] and id_ not in holders and id_ not in searched
            )
            (emit or rows.extend)(sought.rows((id_, record) for id_, record in page if id_ in holders))
            count += len(holders)
    return FindReport(rows, count, unsearched, sought.infos(damaged))


def plaintexts_of(records: Records, page: Iterable[tuple[str, bytes]], damaged: list[RecordInfo]) -> dict[str, bytes]:
    return {id_: plaintext for id_, record in page if (plaintext := plaintext_of(records, id_, record, damaged))}


def _search_state(root: Path, records: Records, sought: Sought) -> Iterator[tuple[str, bool]]:
    """Yield each record whose encrypted state could be read, with whether that holds the value."""
    for path in files_under(root, records.backend):
        try:
            document = parse_stored(read_file(path)) if skim(path)[1] else None
        except OSError:
            continue
        if document is None:
            continue
        for holder in document.holders:
            with contextlib.suppress(IntegrityError, FormatVersionError):
                opened = document.open(holder, records)
                if opened and opened[1] is not None and (record_id := record_named_by(holder)):
                    yield record_id, sought.is_in_payload(opened[1])
