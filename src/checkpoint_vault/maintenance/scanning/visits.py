"""Finds every piece of text in a decoded document, including those in its pickles and in format 1 markers."""

import base64
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ..._framework import PICKLE_KEY, TYPE_KEY
from ...detect import (
    MAX_DEPTH,
    TOO_DEEP,
    Budget,
    Hint,
    Instance,
    LimitError,
    Parts,
    Table,
    UnreadableError,
    hints_in_mapping,
    hints_in_sequence,
    read_pickle,
)
from ...envelope import MARKER_FORMAT, MARKER_KEY
from ..stored.formats import marker_text
from .places import Place, StepKind

_WANTED = (str, bytes, list, tuple, dict, Table, Instance)
_RECORD_ID = re.compile(r"[0-9a-f]{32}")
_BASE64 = re.compile(r"[A-Za-z0-9+/]*={0,2}")


class Visit(NamedTuple):
    """A value that the walk has reached, with its place and a `hint` of whether its name suggests a secret."""

    value: object
    place: Place | None = None
    hint: Hint = Hint.NONE
    pickled: bool = False  # `value` is inside a pickle
    secret: bool = False  # `value` is the content of a secret object

    def down(self, value: object, step: StepKind, key: object, hint: Hint = Hint.NONE) -> "Visit":
        return Visit(value, Place(self.place, step, key), hint, self.pickled)


class Visitor:
    """Walks a decoded document and yields the texts in it.

    The walk is breadth first, so an object that a pickle shares is searched once, at its shortest path.

    An application's text that is itself JSON or a pickle is yielded whole. The detector looks inside it, as it does for
    a save.
    """

    def __init__(self, budget: Budget) -> None:
        self.problems: list[tuple[str, Place | None]] = []
        self._budget = budget
        self._seen: dict[tuple[int, Hint], object] = {}  # holding the object keeps its id from being used again

    def texts(self, document: object) -> Iterator[Visit]:
        """Yield every str and bytes, keys included, and the content of every secret object."""
        queue = deque([Visit(document)])
        while queue:
            for visit in self._children(queue.popleft()):
                if visit.place is not None and visit.place.depth > MAX_DEPTH:
                    raise LimitError(TOO_DEEP)
                if marker := self._marker_in(visit):
                    queue.extend(Visit(value, visit.place) for value in marker)
                elif visit.secret or isinstance(visit.value, (str, bytes)):
                    yield visit
                elif visit.value:
                    queue.append(visit)

    def _marker_in(self, visit: Visit) -> list[object]:
        """Decode a marker that is written as JSON text, as in a todo item. Return an empty list for any other value.

        Such a text is searched field by field and not whole, so that its encrypted payload is skipped.
        """
        is_plain = not visit.secret and visit.hint < Hint.LIKELY
        return marker_text(visit.value, self._budget) if is_plain and isinstance(visit.value, str) else []

    def _is_new(self, value: object, hint: Hint = Hint.NONE) -> bool:
        known = len(self._seen)
        self._seen[id(value), hint] = value
        return len(self._seen) > known

    def _children(self, at: Visit) -> Iterable[Visit]:
        value = at.value
        if at.pickled and not self._is_new(value, at.hint if isinstance(value, list) else Hint.NONE):
            return ()
        if isinstance(value, (list, tuple)):
            return self._sequence(at, value)
        if isinstance(value, (Table, dict)):
            return self._table(at, value if isinstance(value, Table) else Table(list(value.items())))
        return self._instance(at, value) if isinstance(value, Instance) else ()

    def _sequence(self, at: Visit, items: Sequence[object]) -> Iterator[Visit]:
        self._budget.spend(len(items))
        for index, (item, hint) in enumerate(zip(items, hints_in_sequence(items, at.hint), strict=True)):
            if isinstance(item, _WANTED):
                yield at.down(item, StepKind.INDEX, index, hint)

    def _pairs(self, at: Visit, pairs: Sequence[tuple[object, object]], step: StepKind) -> Iterator[Visit]:
        self._budget.spend(len(pairs))
        for (key, value), hint in zip(pairs, hints_in_mapping(pairs, at.hint), strict=True):
            if isinstance(key, _WANTED):
                yield at.down(key, StepKind.PART, "key")
            if isinstance(value, _WANTED):
                yield at.down(value, step, key, hint)

    def _table(self, at: Visit, table: Table) -> Iterator[Visit]:
        pairs = table.pairs
        encoded = table.get(PICKLE_KEY)
        # Inside a pickle, a dict with these keys is the application's own, and may not hold a valid pickle.
        if encoded is not None and table.get(TYPE_KEY) is not None and not at.pickled:
            if roots := self._unpickle(at, encoded):
                yield from _roots(at, roots)
                pairs = [pair for pair in pairs if pair[1] is not encoded]
        elif _is_marker(at.place, table):
            yield from self._marker(at, table)
            return
        yield from self._pairs(at, pairs, StepKind.ITEM)

    def _marker(self, at: Visit, marker: Table) -> Iterator[Visit]:
        """Yield a marker's fields, and the contents of the pickles in its `packs`, which format 1 wrote.

        A well-formed payload or id is skipped, because it would look like a random token.
        """
        if marker.get("format") not in (1, MARKER_FORMAT):
            self.problems.append(("a marker has an unknown format; upgrade checkpoint-vault", at.place))
        packs = marker.get("packs")
        others = [
            (key, value)
            for key, value in marker.pairs
            if not (key == "payload" and isinstance(value, str) and _BASE64.fullmatch(value))
            and not (key in ("record", "records", "scope", "ref") and _are_ids(value))
            and not (key == "packs" and value is packs and isinstance(packs, list))
        ]
        yield from self._pairs(at, others, StepKind.ITEM)
        for index, pack in enumerate(packs if isinstance(packs, list) else ()):
            self._budget.spend(1)
            inside = at.down(packs, StepKind.ITEM, "packs").down(pack, StepKind.INDEX, index)
            types = self._field(self._field(pack, "types"), PICKLE_KEY)
            classes = None if types is None else next(iter(self._unpickle(inside, types)), None)
            roots = self._unpickle(inside, self._field(pack, "pickle"), classes if isinstance(classes, list) else ())
            yield from _roots(inside, roots)

    def _field(self, mapping: object, name: str) -> object:
        if isinstance(mapping, Table):
            self._budget.spend(len(mapping.pairs))
        return mapping.get(name) if isinstance(mapping, (Table, dict)) else None

    def _instance(self, at: Visit, instance: Instance) -> Iterator[Visit]:
        parts = Parts(instance, self._budget)
        for value in parts.secret:
            yield at._replace(value=value, secret=True)
        yield from self._pairs(at, parts.attributes, StepKind.ATTRIBUTE)
        yield from self._pairs(at, instance.pairs, StepKind.ITEM)
        yield from self._sequence(at, instance.items)
        # A subclass of str or tuple is allocated from its content, so the name above it still applies.
        yield at.down(parts.arguments, StepKind.PART, "args", at.hint if parts.allocated else Hint.NONE)
        yield at.down(instance.keywords, StepKind.PART, "kwargs")
        yield at.down(parts.maker, StepKind.PART, "class")
        for state in parts.unnamed:
            yield at.down(state, StepKind.PART, "state")

    def _unpickle(self, at: Visit, encoded: object, classes: Sequence[object] = ()) -> list[object]:
        """Parse a pickle, given as bytes or base64, without running it, and return its top-level objects.

        If it cannot be parsed, return an empty list and add an entry to `problems`.
        """
        self._budget.unpack(len(encoded) if isinstance(encoded, str) else 0)
        try:
            if isinstance(encoded, str):
                encoded = base64.b64decode("".join(encoded.split()), validate=True)
            if isinstance(encoded, bytes):
                return read_pickle(encoded, self._budget, classes)
        except LimitError:
            raise
        except (UnreadableError, ValueError):
            pass
        self.problems.append(("a pickle is damaged", at.place))
        return []


def _roots(at: Visit, roots: list[object]) -> Iterator[Visit]:
    if roots:
        at = at._replace(pickled=True)
        yield at._replace(value=roots[0])
        yield at.down(roots[1:], StepKind.PART, "discarded")


def _are_ids(value: object) -> bool:
    """Return True for a well-formed record id, or a list of them."""
    return all(
        isinstance(each, str) and _RECORD_ID.fullmatch(each) for each in (value if isinstance(value, list) else [value])
    )


def _is_marker(place: Place | None, table: Table) -> bool:
    """Return True if `table`, found at `place`, is a document's marker.

    It must be under the marker key. With a well-formed record id it counts at any depth. Without one, it counts only if
    its format is unknown and it is where a wrapper puts markers.
    """
    if place is None or place.key != MARKER_KEY or (records := table.get("records") or table.get("record")) is None:
        return False
    if table.get("format") in (1, MARKER_FORMAT):
        return _are_ids(records)
    if place.parent is None or _are_ids(records):
        return True
    # A checkpoint's `metadata` or a session's `state`, alone in the file or in an exported list.
    above = place.parent.parent
    return place.parent.key in ("metadata", "state") and (above is None or above.step is StepKind.INDEX)
