"""`find` names the documents and the records that hold a value. `replace` uses the same `Search`."""

import dataclasses
from collections.abc import Iterator
from typing import Unpack

from ..._text import utf8
from ...detect import Detector
from ...stores import IN_SESSION
from ...vault import Place, Record, Role, decode_contents
from ..access import Target, command
from ..records import Problem, RecordInfo, RecordRow, decrypted, describe_place, is_in_place, row_of, selected
from ..scanning import hits_in
from ..stored import Folders, Reach, Stored, StoreOptions, Survey, with_wrappers
from ..stored.opening import UNOPENED, open_with_nested, problem_of
from .rows import Emit, Rows, document_row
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


@command("find", count="count")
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


class Search:
    """One search for a value. Iterate over `records()`, then over `documents()`, and then call `gaps()`."""

    def __init__(self, survey: Survey, sought: Sought) -> None:
        self._survey, self._sought = survey, sought
        self.referred_to: set[str] = set()
        """The ids of the records that hold the value and that some document in the searched stores refers to."""
        self._holders: set[str] = set()
        self._damaged: list[RecordInfo] = []
        self._findings: list[Problem] = []
        self._encrypted: set[Place] = set()
        """The places (kind, scope, store) that have a key. `gaps` reports those whose store was not searched."""
        self._nested: set[Place] = set()
        """The places of stores that live inside another document, such as a history inside a session.

        They are searched with that document, so `gaps` does not report them. Format 1 labels do not mark such stores.
        """

    def records(self) -> Iterator[tuple[Record, bytes]]:
        """Yield each record of the command's scopes that holds the value, with its stored bytes."""
        survey = self._survey
        for page in survey.records.backend.pages():
            ours = selected(page, lambda label: survey.works_on(label.place))
            for record in decrypted(survey.records, ours.items(), self._damaged):
                role = record.label.role
                if role is Role.KEY or (role is Role.DOCUMENT and decode_contents(record.plaintext).payload_key):
                    self._encrypted.add(record.label.place)
                if self._sought.is_in_record(record):
                    self._holders.add(record.id)
                    yield record, ours[record.id]

    def documents(self) -> Iterator[tuple[Stored, set[str], bool]]:
        """Yield `(document, records, has_copy)` for each document that holds the value.

        `records` has the ids of the document's records that hold the value. `has_copy` is True if the value is also in
        the document's own data.
        """
        detector = Detector([self._sought.known], detect=False)
        for _, stored in self._survey.own_documents():
            records, has_copy = stored.records & self._holders, False
            try:
                if stored.form != "encrypted":
                    has_copy = any(self._sought.is_in(utf8(hit.value)) for hit in hits_in(stored, detector))
                else:
                    has_copy = self._sought.is_in_any(map(str, (stored.id, *stored.routing.values())))
                for opened in open_with_nested(self._survey, stored):
                    records |= self._holders.intersection(opened.marker.records)
                    if (label := self._survey.label(opened.marker.records[0])) and label.place.kind != stored.kind:
                        self._nested.add(label.place)
                    has_copy = has_copy or (opened.payload is not None and self._sought.is_in_payload(opened.payload))
            except UNOPENED as error:
                self._findings += [problem_of(stored, error)] if stored.is_live else []
            if records or has_copy:
                self.referred_to |= records
                yield stored, records, has_copy

    def gaps(self) -> tuple[int, list[RecordInfo], list[Problem]]:
        """Return the number of stores that were not searched, the damaged records, and all findings."""
        survey = self._survey
        tokens = {source.identity[:32] for source in survey.folders if source.identity}

        def is_searched(place: Place) -> bool:
            has_moved = place.identity[:32] in tokens and not is_in_place(place.identity)
            return has_moved or bool(survey.sources if place.identity == IN_SESSION else survey.stores_of(place))

        missed = [place for place in sorted(self._encrypted - self._nested) if not is_searched(place)]
        detail = "Its encrypted documents were not searched. Give its folder, or --app."
        unreached = [Problem("not-reached", describe_place(place), detail) for place in missed]
        findings = map(self._sought.problem, [*self._findings, *survey.findings, *unreached])
        return len(missed) + sum(bool(it.gap) for it in survey.sources), self._sought.infos(self._damaged), [*findings]
