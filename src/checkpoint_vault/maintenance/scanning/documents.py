"""Finds the credentials in one file's bytes, or in a document from any other store."""

import base64
import json
import pickle
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ..._framework import PICKLE_KEY, TYPE_KEY
from ...detect import KNOWN_VALUE, Budget, Detector, Hint, LimitError, Match, UnreadableError, limits
from ...envelope import MARKER_KEY, plain_scalar
from ...errors import raise_detached
from ..stored import Stored
from ..stored.formats import decode_file
from .places import Censor, Place, StepKind
from .visits import Visit, Visitor

SECRET_OBJECT = "secret-object"  # noqa: S105
_NUMBERED = 100  # only this many matches in a text file are reported with a line number


@dataclass(frozen=True, eq=False, repr=False)
class Hit:
    """One credential that was found in a file, with its place in the file.

    `value` is the whole str or bytes, as the application sees it. `credential` is the part that matched. For a value
    that the vault holds, that is the whole text. If `value` is itself JSON or a pickle, `credential` may not be a
    substring of it. Both are empty for a secret object that holds something other than text.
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
    """Yield a `Hit` for each credential in a file's bytes.

    Raises `UnreadableError`, after the last hit, if part of the file could not be searched.
    """
    detector = detector or Detector()
    censor = Censor(detector)
    search = Search(data, detector, censor, may_be_text=may_be_text)
    yield from search.hits
    if search.problem is not None:
        raise_detached(UnreadableError(describe(search.problem, censor)))


def describe(problem: tuple[str, Place | None], censor: Censor) -> str:
    """Return the reason why a search was incomplete, followed by the censored path where that happened, if known."""
    reason, place = problem
    return reason if place is None else f"{reason} (at {censor.path(place)})"


class Search:
    """Searches one file's bytes on construction.

    `hits` holds the credentials found. `problem` is a reason why part of the file could not be searched, or `None`.
    """

    def __init__(self, data: bytes, detector: Detector, censor: Censor, *, may_be_text: bool) -> None:
        self.hits: list[Hit] = []
        self.problem: tuple[str, Place | None] | None = None
        self._detector, self._censor = detector, censor
        # Matches are cached, because a pickle can refer to one long string a million times.
        self._matches: dict[tuple[str | bytes, Hint], list[Match]] = {}
        try:
            self._search(data, may_be_text)
        except LimitError as error:
            self.problem = (str(error), None)
        censor.add(hit.credential for hit in self.hits if hit.kind != KNOWN_VALUE)

    def _search(self, data: bytes, may_be_text: bool) -> None:
        if len(data) > limits.MAX_FILE_BYTES:
            raise LimitError(limits.TOO_LARGE)
        budget = Budget()
        decoded = decode_file(data, budget, may_be_text=may_be_text)
        visitor = Visitor(budget)
        for visit in visitor.texts(decoded.values[0] if len(decoded.values) == 1 else decoded.values):
            self._examine(visit)
        rest = decoded.rest
        for index, match in enumerate(self._matches_in(rest, Hint.NONE)):
            place = _line(rest, match) if index < _NUMBERED and not decoded.problem else None
            self._add(match, rest, place)
        self.problem = (decoded.problem, None) if decoded.problem else next(iter(visitor.problems), None)

    def _examine(self, visit: Visit) -> None:
        value = visit.value
        if not isinstance(value, (str, bytes)):
            if value is not None:
                self._add(Match(SECRET_OBJECT, ""), "", visit.place)
            return
        matches = self._matches_in(value, Hint.SECRET)[:1] if visit.secret else self._matches_in(value, visit.hint)
        for match in matches:
            self._add(match, value, visit.place)

    def _add(self, match: Match, value: str | bytes, place: Place | None) -> None:
        if len(self.hits) >= limits.MAX_HITS:
            raise LimitError(limits.TOO_MANY_HITS)
        self.hits.append(Hit(match.kind, value, match.credential, place, self._censor))

    def _matches_in(self, value: str | bytes, hint: Hint) -> list[Match]:
        if (value, hint) not in self._matches:
            self._matches[value, hint] = self._detector.matches(value, hint)
        return self._matches[value, hint]


def _line(text: str | bytes, match: Match) -> Place | None:
    """Return the line on which the match first occurs in `text`, or `None` if that cannot be told."""
    if not isinstance(text, str) or not isinstance(match.credential, str) or match.kind == KNOWN_VALUE:
        return None
    at = text.find(match.credential)
    return None if at < 0 else Place(None, StepKind.PART, f"line {text.count(chr(10), 0, at) + 1}")


def hits_in(stored: Stored, detector: Detector) -> Iterator[Hit]:
    return find_hits(stored_bytes(stored), detector, may_be_text=stored.kind == "file")


def stored_bytes(stored: Stored) -> bytes:
    """Return the bytes of the document's file or, if it has no file, its data as JSON.

    Raises `UnreadableError` if its store could not load it.
    """
    if isinstance(stored.raw, bytes) and stored.raw:
        return stored.raw
    if stored.problem:
        raise UnreadableError("its store cannot load it")
    return json.dumps(stored_data(stored, stored.content), ensure_ascii=False).encode("utf-8", "backslashreplace")


def stored_data(stored: Stored, value: Any) -> Any:
    """Return `value`, a part of `stored`, as JSON data. Any other object in it is replaced by its pickle."""
    try:
        return value if isinstance(stored.raw, bytes) else _as_json(value)
    except Exception:
        raise UnreadableError("it cannot be pickled for the search") from None


def _as_json(value: Any, key: object = None) -> Any:
    if type(value) is dict and all(type(name) is str for name in value):
        return {name: _as_json(item, name) for name, item in value.items() if (key, name) != (MARKER_KEY, "code")}
    if type(value) is list:
        return list(map(_as_json, value))
    if value is None or isinstance(value, str | int | float):
        return plain_scalar(value)
    return {PICKLE_KEY: base64.b64encode(pickle.dumps(value, 4)).decode(), TYPE_KEY: ""}
