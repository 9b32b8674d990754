"""`list` shows records by their labels."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

from ...errors import FormatVersionError, IntegrityError, SetupError
from ...vault import Keys, Label, Records, original_owner
from ..access import Progress, Target, ago, command, pages, unlocked
from ..kinds import KINDS
from ..records import RecordInfo, RecordRow, describe, in_scope, label_of, row_of

Emit = Callable[[list[RecordRow]], object]
"""A callback that gets the rows a page at a time. The report then omits them, so that memory use stays bounded."""


@dataclass(frozen=True)
class ListReport:
    """The result of `list_records`: the records that pass the filters.

    Attributes:
        records: One row for each such record. Empty if the rows were passed to `emit` instead.
        count: How many records pass the filters.
        damaged: Records that fail authentication, and might have passed the filters.
    """

    records: list[RecordRow]
    count: int
    damaged: list[RecordInfo]

    @property
    def ok(self) -> bool:
        return not self.damaged


@command("list", count="count")
def list_records(
    vault: Target,
    *,
    key: Keys | None = None,
    scope: str | None = None,
    workflow: str | None = None,
    kind: str | None = None,
    older_than: timedelta | None = None,
    emit: Emit | None = None,
    progress: Progress | None = None,
) -> ListReport:
    """List the records whose labels pass every filter that is given.

    Each listed record is authenticated. A `scope` includes its Foundry scopes.
    """
    if kind not in (None, *KINDS):
        raise SetupError(f"`kind` must be one of: {', '.join(KINDS)}.")
    before = float("inf") if older_than is None else ago(older_than, "older_than")

    def matches(label: Label) -> bool:
        is_named = kind in (None, original_owner(label).kind) and workflow in (None, label.owner.workflow)
        return is_named and label.created < before and (scope is None or in_scope(label.owner.scope, scope))

    rows: list[RecordRow] = []
    damaged: list[RecordInfo] = []
    count = 0
    with unlocked(vault, key) as records:
        for page in pages(records.backend, progress):
            found = []
            for record_id, record in page:
                if (label := label_of(record_id, record)) is None:
                    damaged.append(describe(record_id, record))
                elif matches(label) and plaintext_of(records, record_id, record, damaged) is not None:
                    found.append(row_of(record_id, label))
            (emit or rows.extend)(found)
            count += len(found)
    return ListReport(rows, count, damaged)


def plaintext_of(records: Records, record_id: str, record: bytes, damaged: list[RecordInfo]) -> bytes | None:
    """Decrypt a record and return its plaintext.

    Return `None` if the record has just been deleted, or if it fails authentication. In the second case it is also
    added to `damaged`.
    """
    try:
        return records.decrypt(record_id, record)
    except (IntegrityError, FormatVersionError):
        damaged.append(describe(record_id, record))
        return None
