"""Finds which records the stores' documents refer to, and whether that list is complete enough for `gc` to use."""

from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from ...vault import Place
from ..records import Problem, describe_place, is_folder, is_in_place
from ..stored import Source, Stored, Survey
from ..stored.opening import UNOPENED, open_with_nested, problem_of


class Usage:
    """Reads the stores of `survey` once, and collects the ids of the records that their documents refer to.

    `claimed` are the identities that `--store` gave. `leftovers` are temporary files that `gc` is about to remove.

    Attributes:
        used: The ids of the records that the documents refer to.
        findings: Why a store's records have to stay. `is_shown` adds to them.
    """

    def __init__(self, survey: Survey, claimed: Collection[str], leftovers: Collection[Path]) -> None:
        self._survey, self._claimed, self.used = survey, claimed, set[str]()
        self._unread: dict[Source, Problem] = {}
        self._proven = {source for source in survey.sources if is_folder(source.identity)}
        """The stores that have an id file or a document of this vault. Any other could be the wrong, empty database."""
        self._held: set[Place] = set()
        """The places (kind, scope, store) whose key records encrypt at least one of the documents that were read."""
        going = set(map(str, leftovers))
        for source, stored in survey.documents():
            if stored.shown not in going:
                self._add(source, stored)
        self._unread |= {source: source.gap for source in survey.sources if source.gap}
        self.findings = list(self._unread.values())
        self._verdicts: dict[Place, bool | None] = {}
        self._by_kind_and_scope: defaultdict[tuple[str, str] | None, list[Source]] = defaultdict(list)
        for source in survey.sources:
            for key in source.protectors or [None]:
                self._by_kind_and_scope[key].append(source)

    def is_shown(self, place: Place) -> bool | None:
        """Return True if `used` has every record of `place` that is in use, so that `gc` may remove the others.

        Return False if a store of the place could not be read completely, or may be the wrong one. Return `None` if the
        place belongs to none of the given stores.
        """
        if place not in self._verdicts:
            sources = self._stores_of(place)
            # A claimed identity may also be that of a format 1 store inside any session.
            needed = self._unread if place.identity in self._claimed else sources
            verdict = self._unread.keys().isdisjoint(needed) if sources else None
            if verdict and (doubt := self._doubt(place, sources)):
                self.findings.append(doubt)
                verdict = False
            self._verdicts[place] = verdict
        return self._verdicts[place]

    def identities_met(self) -> set[str]:
        """Return the identities that have records, and for which a store was given."""
        return {place.identity for place in self._survey.places if self._stores_of(place)}

    def _add(self, source: Source, stored: Stored) -> None:
        survey = self._survey
        self.used |= stored.records
        if stored.markers and (label := survey.label(stored.markers[-1].records[0])):
            self._proven.add(source)
            self._held.add(label.place)
        problem = Problem("damaged-file", stored.shown, stored.problem) if stored.problem else None
        if self._claimed and not problem:  # format 1 gave a store inside a session no identity of its own
            try:
                self.used.update(id_ for each in open_with_nested(survey, stored) for id_ in each.marker.records)
            except UNOPENED as error:
                problem = problem_of(stored, error)
        if problem and stored.is_live and not survey.is_foreign(source, stored):
            detail = f"{problem.detail} Until then, gc leaves the records of its store."
            self._unread.setdefault(source, Problem(problem.kind, problem.subject, detail))

    def _stores_of(self, place: Place) -> list[Source]:
        if place.identity not in self._claimed:
            # A folder that has lost its id file, and has documents, may be anybody's copy.
            sources = self._survey.stores_at(place) if place.identity else []
            return [source for source in sources if source.identity or source not in self._proven]
        # A folder does not say which kinds and scopes it is for, and other stores may have the same name or none.
        is_plausible = is_folder(place.identity) or place in self._held
        return [*self._by_kind_and_scope[place[:2]], *(self._by_kind_and_scope[None] if is_plausible else ())]

    def _doubt(self, place: Place, sources: list[Source]) -> Problem | None:
        """Return a finding if `sources` may be the wrong stores for the place, such as a copy or an empty database."""
        identity, subject, is_claimed = place.identity, describe_place(place), place.identity in self._claimed
        if is_claimed and is_in_place(identity) and not self._survey.stores_of(place):
            detail = "That folder still exists, so these are copies or other stores. Its records are left. Give it too."
            return Problem("not-reached", subject, detail)
        if is_claimed and not self._proven.isdisjoint(sources):
            return None
        if self._proven.issuperset(sources) or (is_claimed and not is_folder(identity)):
            return None
        if is_folder(identity):
            detail = "The folder has no id file and no document, so its records are left. Check that it is mounted."
        else:
            detail = (
                "It has no document, so it may be the wrong database, and its records are left. If it is the right "
                f"one, add --store {identity}."
            )
        return Problem("empty-store", subject, detail)
