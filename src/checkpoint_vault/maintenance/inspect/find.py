"""`find` names the documents and the records that hold a value."""

import dataclasses
from typing import Unpack

from ..access import Target, command
from ..records import Problem, RecordInfo, RecordRow, row_of
from ..stored import Folders, Reach, StoreOptions, Survey, with_wrappers
from .rows import Emit, Rows, document_row
from .search import Search
from .sought import Sought, Value


@dataclasses.dataclass(frozen=True)
class FindReport:
    """The result of `find`.

    Attributes:
        records: A row for each document that holds the value. A record that holds it gets a row of its own if no
            document in the given stores refers to it. Empty if the rows were passed to `emit` instead.
        count: How many rows there are.
        unsearched: How many stores were not searched, and may hold the value.
        damaged: Records that fail authentication, and may hold the value.
        findings: The stores and the documents that could not be searched.
    """

    records: list[RecordRow]
    count: int
    unsearched: int
    damaged: list[RecordInfo]
    findings: list[Problem]

    @property
    def ok(self) -> bool:
        return not (self.count or self.findings or self.damaged)


@command("find", count="count", instead="find_storage")
def find(
    vault: Target, value: Value, folders: Folders = (), *, emit: Emit | None = None, **options: Unpack[StoreOptions]
) -> FindReport:
    """Find `value` in the vault, under `folders`, and in the stores that `app` returns.

    `value` is a str, bytes or a secret. It is found as a wrapped secret or inside other text, even in encoded form,
    whether the document is encrypted or not.
    """
    sought = Sought(value)
    with Reach(folders, **options).survey(vault) as survey:
        return _find(survey, sought, emit)


@command("find", count="count")
async def find_storage(wrapper: object, value: Value) -> FindReport:
    """Do what `find` does, for the store and the scope of a wrapper, or of each wrapper in a list."""
    sought = Sought(value)
    return await with_wrappers(wrapper, lambda survey: _find(survey, sought, None))


def _find(survey: Survey, sought: Sought, emit: Emit | None) -> FindReport:
    search, rows = Search(survey, sought), Rows(emit)
    holders = {record.id: record.label for record, _ in search.records()}
    for stored, _, _ in search.documents():
        rows.add(sought.row(document_row(survey, stored)))
    for record_id in (each for each in holders if each not in search.referred_to):
        rows.add(sought.row(row_of(record_id, holders[record_id])))
    rows.flush()
    return FindReport(rows.kept, rows.count, *search.gaps())
