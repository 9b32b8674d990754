"""Finds the credentials in one file's bytes."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..._text import utf8
from ...detect import KNOWN_VALUE, Budget, Detector, Finding, Hint, LimitError, UnreadableError, limits
from ...errors import raise_detached
from ..stored.formats import decode_file
from .places import Censor, Place, StepKind
from .search import Visit, Search, may_embed

SECRET_OBJECT = "secret-object"  # noqa: S105
_BY_NAME = (SECRET_OBJECT, "named-value", "assignment")
_NUMBERED = 100  # findings in a text file that are given their line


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


def find_hits(data: bytes, detector: Detector | None = None, *, may_be_text: bool = False) -> Iterator[Hit]:
    """Yield every hit in a file's bytes. If some of it could not be searched, then raise `UnreadableError`."""
    detector = detector or Detector()
    censor = Censor(detector)
    search = Search(data, detector, censor, may_be_text=may_be_text)
    yield from search.hits
    if search.problem is not None:
        raise_detached(UnreadableError(describe(search.problem, censor)))


def describe(problem: tuple[str, Place | None], censor: Censor) -> str:
    reason, place = problem
    return reason if place is None else f"{reason} (at {censor.path(place)})"


class Search:
    """The search of one file: its hits, and the first thing that kept it from being whole."""

    def __init__(self, data: bytes, detector: Detector, censor: Censor, *, may_be_text: bool) -> None:
        self.hits: list[Hit] = []
        self.problem: tuple[str, Place | None] | None = None
        self._detector, self._censor = detector, censor
        self._hits_left = limits.MAX_HITS
        # A pickle can name one long string a million times.
        self._findings: dict[tuple[str | bytes, Hint], list[Finding]] = {}
        # In JSON text and pickled bytes, a shape is reported at the text, and a named value at its name.
        self._at_holder: set[tuple[str | bytes, bytes]] = set()
        self._at_name: set[tuple[str | bytes, bytes]] = set()
        self._awaiting_name: list[Hit] = []
        try:
            self._search(data, may_be_text)
        except LimitError as error:
            self.problem = (str(error), None)
        self.hits += [hit for hit in self._awaiting_name if _identity(hit) not in self._at_name]
        censor.add(hit.credential for hit in self.hits if hit.kind != KNOWN_VALUE)

    def _search(self, data: bytes, may_be_text: bool) -> None:
        if len(data) > limits.MAX_FILE_BYTES:
            raise LimitError(limits.TOO_LARGE)
        budget = Budget()
        decoded = decode_file(data, budget, may_be_text=may_be_text)
        walk = Search(budget, lambda text: bool(self._findings_in(text, Hint.NONE)))
        for visit in walk.texts(decoded.records[0] if len(decoded.records) == 1 else decoded.records):
            self._examine(visit)
        rest = decoded.rest
        for index, finding in enumerate(self._findings_in(rest, Hint.NONE)):
            place = _line(rest, finding) if index < _NUMBERED and not decoded.problem else None
            self.hits.append(self._hit(Visit(rest, place), rest, finding))
        self.problem = (decoded.problem, None) if decoded.problem else next(iter(walk.problems), None)

    def _examine(self, visit: Visit) -> None:
        value = visit.value
        if not isinstance(value, (str, bytes)):
            if value is not None:
                self.hits.append(self._hit(visit, "", Finding(SECRET_OBJECT, "")))
            return
        findings = self._findings_in(value, Hint.SECRET)[:1] if visit.secret else self._findings_in(value, visit.hint)
        for finding in findings:
            hit = self._hit(visit, value, finding)
            if visit.holder is not None:
                if _identity(hit) in self._at_holder:
                    continue
                self._at_name.add(_identity(hit))
            elif may_embed(value) and not visit.secret:
                if finding.kind in _BY_NAME:
                    self._awaiting_name.append(hit)
                    continue
                self._at_holder.add(_identity(hit))
            self.hits.append(hit)

    def _hit(self, visit: Visit, value: str | bytes, finding: Finding) -> Hit:
        self._hits_left -= 1
        if self._hits_left < 0:
            raise LimitError(limits.TOO_MANY_HITS)
        return Hit(finding.kind, visit.holder or value, finding.credential, visit.place, self._censor)

    def _findings_in(self, value: str | bytes, hint: Hint) -> list[Finding]:
        if (value, hint) not in self._findings:
            self._findings[value, hint] = self._detector.matches(value, hint)
        return self._findings[value, hint]


def _identity(hit: Hit) -> tuple[str | bytes, bytes]:
    return hit.value, b"" if hit.kind == KNOWN_VALUE else utf8(hit.credential)


def _line(text: str | bytes, finding: Finding) -> Place | None:
    if not isinstance(text, str) or not isinstance(finding.credential, str) or finding.kind == KNOWN_VALUE:
        return None
    at = text.find(finding.credential)
    return None if at < 0 else Place(None, StepKind.PART, f"line {text.count(chr(10), 0, at) + 1}")
