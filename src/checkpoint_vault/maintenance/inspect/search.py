"""Searches the vault and the stores for a value, for `find` and `replace`."""

from collections.abc import Iterator

from ..._text import utf8
from ...detect import Detector, UnreadableError
from ...stores import IN_SESSION
from ...vault import Place, Record, Role, decode_contents
from ..records import Problem, RecordInfo, decrypted, describe_place, is_in_place, selected
from ..scanning import hits_in
from ..stored import Stored, Survey
from ..stored.opening import UNOPENED, open_with_nested, problem_of
from .sought import Sought


class Search:
    """One search. Go through `records`, then through `documents`, and then ask for the `gaps`."""

    def __init__(self, survey: Survey, sought: Sought) -> None:
        self._survey, self._sought = survey, sought
        self.referred_to: set[str] = set()
        """The records that hold the value, and to which a document that was read refers."""
        self._holders: set[str] = set()
        self._damaged: list[RecordInfo] = []
        self._findings: list[Problem] = []
        self._encrypted: set[Place] = set()
        """The places that have encrypted documents, which only their stores can show."""
        self._nested: set[Place] = set()
        """The places of the stores that were found inside documents. Format 1 does not label them as such."""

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
        """Yield each document that holds the value, the records through which it does, and whether it has a copy."""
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
                if stored.problem:
                    raise UnreadableError(stored.problem)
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
