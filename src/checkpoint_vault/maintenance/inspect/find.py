"""`find` lists the records that hold a value."""

import contextlib
import dataclasses
import math
from collections.abc import Iterable, Iterator

from ...errors import FormatVersionError, IntegrityError
from ...redaction import record_named_by
from ...vault import Keys, Records
from ..access import Page, Progress, Target, batches, command, pages
from ..records import RecordInfo, RecordRow, in_scope, scope_of
from ..stored.reach import App, surveyed, with_wrappers
from ..stored.source import Verdict
from ..stored.survey import Survey
from ..stored.walk import FolderPath, require_folders
from .list import Emit, plaintext_of
from .sought import Sought, Value

PAYLOAD_KEY_SIZE_AT = 8  # where a record's plaintext gives the size of its payload key


@dataclasses.dataclass(frozen=True)
class FindReport:
    """The result of `find`: the records that hold the value, and those that could not be searched.

    Attributes:
        records: The records that hold the value. Empty if they were passed to `emit` instead.
        count: How many records hold the value.
        unsearched: How many other records belong to encrypted state that was not searched, and may hold the value.
        damaged: Records that fail authentication, and may hold the value.
    """

    records: list[RecordRow]
    count: int
    unsearched: int
    damaged: list[RecordInfo]

    @property
    def ok(self) -> bool:
        return not (self.count or self.unsearched or self.damaged)


@command("find", count="count", instead="find_storage")
def find(
    vault: Target,
    value: Value,
    folders: FolderPath | Iterable[FolderPath] = (),
    *,
    key: Keys | None = None,
    app: App | None = None,
    scope: str | None = None,
    emit: Emit | None = None,
    progress: Progress | None = None,
) -> FindReport:
    """Find the records that hold `value`, either as a secret or inside a plain-text copy, even in encoded form.

    `value` is a str, bytes or a secret. Encrypted state is stored in the documents, so it is searched only under
    `folders` and in the stores that `app` returns. `scope` limits the search to one scope and its Foundry scopes.
    """
    sought, roots = Sought(value), require_folders(folders)
    with surveyed(vault, key, roots, recursive=True, app=app, scope=scope) as survey:
        every = pages(survey.records.backend, progress)
        if scope is None:
            return _find(survey, sought, every, emit)
        return _find(survey, sought, ([each for each in page if may_be_in(scope, *each)] for page in every), emit)


@command("find", count="count")
async def find_storage(wrapper: object, value: Value) -> FindReport:
    """Find the records of a wrapper's store and scope that hold `value`, searching their encrypted state too.

    This is `find` for a wrapper, or a list of wrappers.
    """
    sought = Sought(value)

    def plan(survey: Survey) -> FindReport:
        named = {id_ for source in survey.sources for stored in source.documents() for id_ in stored.records}
        ids = [id_ for id_, label in survey.labels.items() if id_ in named or survey.owners(label)]
        return _find(survey, sought, batches(survey.records.backend, ids), None)

    return await with_wrappers(wrapper, plan)


def may_be_in(scope: str, record_id: str, record: bytes) -> bool:
    """Return True if the record is in the scope, or if its scope cannot be read."""
    its = scope_of(record_id, record)
    return its is None or in_scope(its, scope)


def plaintexts_of(records: Records, page: Iterable[tuple[str, bytes]], damaged: list[RecordInfo]) -> dict[str, bytes]:
    """Decrypt the records and return their plaintexts by id. Add those that fail authentication to `damaged`."""
    return {id_: plaintext for id_, record in page if (plaintext := plaintext_of(records, id_, record, damaged))}


def _find(survey: Survey, sought: Sought, records: Iterable[Page], emit: Emit | None) -> FindReport:
    rows: list[RecordRow] = []
    damaged: list[RecordInfo] = []
    count = unsearched = 0
    searched = dict(_search_state(survey, sought))
    for page in records:
        plaintexts = plaintexts_of(survey.records, page, damaged)
        holders = sought.holders(plaintexts) | {id_ for id_ in plaintexts if searched.get(id_)}
        encrypted = {id_ for id_, plaintext in plaintexts.items() if plaintext[PAYLOAD_KEY_SIZE_AT]}
        unsearched += sum(not _has_no_document(survey, id_) for id_ in encrypted - holders if id_ not in searched)
        (emit or rows.extend)(sought.rows((id_, record) for id_, record in page if id_ in holders))
        count += len(holders)
    return FindReport(rows, count, unsearched, sought.infos(damaged))


def _search_state(survey: Survey, sought: Sought) -> Iterator[tuple[str, bool]]:
    """Search the documents' encrypted state, and yield (record id, holds the value) for each that can be decrypted."""
    for source in survey.sources:
        for stored in source.documents():
            document = source.read(stored) if stored.records else None
            for holder in document.holders if document else ():
                with contextlib.suppress(IntegrityError, FormatVersionError):
                    opened = document and document.open(holder, survey.records)
                    if opened and opened[1] is not None and (record_id := record_named_by(holder)):
                        yield record_id, sought.is_in_payload(opened[1])


def _has_no_document(survey: Survey, record_id: str) -> bool:
    """Return True if the record's store shows that its document is gone, so there is no encrypted state to search."""
    label = survey.labels.get(record_id)
    verdicts = {owner.verdict(record_id, label, math.inf) for owner in survey.owners(label)} if label else set()
    return bool(verdicts) and verdicts <= {Verdict.DROPPED, Verdict.TRIMMED}
