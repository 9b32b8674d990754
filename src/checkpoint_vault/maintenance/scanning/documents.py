"""Finds the credentials in one file's bytes."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from ..._text import utf8
from ...errors import raise_detached
from ...redaction.matcher import Matcher
from ...redaction.references import is_reference
from . import limits
from .formats import decode_file
from .limits import Budget, LimitError, UnreadableError
from .names import Hint, named_credential
from .places import Censor, Place
from .shapes import find_shapes
from .walk import Visit, Walk

SECRET_OBJECT = "secret-object"  # noqa: S105
NAMED_VALUE = "named-value"
VAULT_VALUE = "vault-value"

_Match = tuple[str, str | bytes]  # a kind and a credential


@dataclass(frozen=True, eq=False, repr=False)
class Hit:
    """One credential in a file.

    `value` is the whole str or bytes as the application sees it. `credential` is the part that matched: all of the
    text for a vault's value, and not always a substring of `value` if that is itself JSON or a pickle. Both are
    empty for a secret object that holds something other than text.
    """

    kind: str
    value: str | bytes
    credential: str | bytes
    place: Place | None
    _censor: Censor

    @property
    def path(self) -> str:
        return self._censor.path(self.place)

    def __repr__(self) -> str:
        return f"Hit(path={self.path!r}, kind={self.kind!r})"


def find_hits(data: bytes, matcher: Matcher | None = None) -> Iterator[Hit]:
    """Yield every hit in a file's bytes. If some of it could not be searched, then raise `UnreadableError`."""
    censor = Censor(matcher)
    search = Search(data, matcher, censor)
    yield from search.hits
    if search.problem is not None:
        raise_detached(UnreadableError(describe(search.problem, censor)))


def describe(problem: tuple[str, Place | None], censor: Censor) -> str:
    reason, place = problem
    return reason if place is None else f"{reason} (at {censor.path(place)})"


class Search:
    """The search of one file: its hits, and the first thing that kept it from being whole."""

    def __init__(self, data: bytes, matcher: Matcher | None, censor: Censor) -> None:
        self.hits: list[Hit] = []
        self.problem: tuple[str, Place | None] | None = None
        self._matcher, self._censor = matcher, censor
        self._hits_left = limits.MAX_HITS
        # A pickle can name one long string a million times.
        self._matches: dict[tuple[str | bytes, Hint], list[_Match]] = {}
        self._in_holder: dict[str | bytes, set[str | bytes]] = {}
        try:
            self._search(data)
        except LimitError as error:
            self.problem = (str(error), None)
        for credential in {hit.credential for hit in self.hits if hit.kind != VAULT_VALUE}:
            censor.add(credential)

    def _search(self, data: bytes) -> None:
        if len(data) > limits.MAX_FILE_BYTES:
            raise LimitError(limits.TOO_LARGE)
        budget = Budget()
        decoded = decode_file(data, budget)
        walk = Walk(budget)
        for visit in walk.texts(decoded.records[0] if len(decoded.records) == 1 else decoded.records):
            self._examine(visit)
        if decoded.problem:
            self._examine(Visit(decoded.rest))
            self.problem = (decoded.problem, None)
        elif walk.problems:
            self.problem = walk.problems[0]

    def _examine(self, visit: Visit) -> None:
        value = visit.value
        if not isinstance(value, (str, bytes)):
            if value is not None:
                self._add(visit, "", (SECRET_OBJECT, ""))
        elif visit.secret:
            if value and not (isinstance(value, str) and is_reference(value)):
                self._add(visit, value, (SECRET_OBJECT, value))
        else:
            for match in self._matches_in(value, visit.hint):
                if visit.holder is None or not self._already_found(match, visit.holder):
                    self._add(visit, value, match)
                else:
                    self._spend_hit()

    def _already_found(self, match: _Match, holder: str | bytes) -> bool:
        """Whether searching `holder` as plain text gave this match."""
        if holder not in self._in_holder:
            found = self._matches_in(holder, Hint.NONE)
            self._in_holder[holder] = {kind if kind == VAULT_VALUE else credential for kind, credential in found}
        kind, credential = match
        return (kind if kind == VAULT_VALUE else credential) in self._in_holder[holder]

    def _add(self, visit: Visit, value: str | bytes, match: _Match) -> None:
        self._spend_hit()
        self.hits.append(Hit(match[0], visit.holder or value, match[1], visit.place, self._censor))

    def _spend_hit(self) -> None:
        self._hits_left -= 1
        if self._hits_left < 0:
            raise LimitError(limits.TOO_MANY_HITS)

    def _matches_in(self, value: str | bytes, hint: Hint) -> list[_Match]:
        if (value, hint) not in self._matches:
            self._matches[value, hint] = self._match(value, hint)
        return self._matches[value, hint]

    def _match(self, value: str | bytes, hint: Hint) -> list[_Match]:
        text = value if isinstance(value, str) else value.decode("latin-1")
        if is_reference(text):
            return []
        found = list(islice(find_shapes(text), limits.MAX_HITS + 1))
        if len(found) > limits.MAX_HITS:
            raise LimitError(limits.TOO_MANY_HITS)
        if not found and hint and (credential := named_credential(text, hint)):
            found.append((NAMED_VALUE, credential))
        matches: list[_Match] = [
            (kind, part if isinstance(value, str) else part.encode("latin-1")) for kind, part in dict.fromkeys(found)
        ]
        if self._matcher is not None and self._matcher.search(utf8(value)):
            matches.append((VAULT_VALUE, value))
        return matches
