"""Paths inside a document, and the censor that keeps credentials out of them."""

import enum
from collections.abc import Iterable, Iterator

from ..._text import printable
from ...detect import Detector, KnownValues

_HEAD, _TAIL = 8, 24  # the steps shown of a longer path
_LONGEST_KEY = 80


class StepKind(enum.Enum):
    INDEX = enum.auto()
    ITEM = enum.auto()
    ATTRIBUTE = enum.auto()
    PART = enum.auto()  # a part of an object that has no name in the stored data


class Place:
    """One step down from `parent`. It holds stored keys as they are, so only a `Censor` turns it into text."""

    __slots__ = ("depth", "head", "key", "parent", "step")

    def __init__(self, parent: "Place | None", step: StepKind, key: object) -> None:
        self.parent, self.step = parent, step
        # Any other key would keep its whole pickle alive until the report is written.
        self.key = key if isinstance(key, (str, bytes)) or (isinstance(key, int) and key.bit_length() <= 64) else None
        self.depth: int = parent.depth + 1 if parent else 1
        self.head: Place | None = parent if parent is None or parent.depth <= _HEAD else parent.head


class Censor:
    """Withholds any name that has a credential's shape, holds a vault's value, or holds a credential it was told of."""

    def __init__(self, detector: Detector) -> None:
        self._detector = detector
        self._credentials = KnownValues()
        self._verdicts: dict[str | bytes, bool] = {}

    def add(self, credentials: Iterable[str | bytes]) -> None:
        self._credentials.add_copies(credentials)
        self._verdicts.clear()

    def withholds(self, name: str | bytes) -> bool:
        if name not in self._verdicts:
            self._verdicts[name] = self._credentials.holds(name) or self.recognises(name)
        return self._verdicts[name]

    def recognises(self, name: str | bytes) -> bool:
        """Whether `name` holds a credential on its own evidence, whatever else was found."""
        return bool(self._detector.matches(name))

    def path(self, place: Place | None) -> str:
        if place is None:
            return ""
        if place.depth <= _HEAD + _TAIL:
            return self._text(place, place.depth)
        return f"{self._text(place.head, _HEAD)}...{self._text(place, _TAIL)}"

    def _text(self, place: Place | None, steps: int) -> str:
        return "".join(reversed(list(self._steps(place, steps)))).removeprefix(".")

    def _steps(self, place: Place | None, steps: int) -> Iterator[str]:
        while place is not None and steps:
            yield self._step(place)
            place, steps = place.parent, steps - 1

    def _step(self, place: Place) -> str:
        key = place.key
        if place.step is StepKind.INDEX:
            return f"[{key!r}]"
        if place.step is StepKind.PART:
            return f".<{key!s}>"
        if key is None:
            return "[<object>]"
        if self.withholds(str(key) if isinstance(key, int) else key):
            return "[<withheld>]"
        if isinstance(key, int):
            return f"[{key}]"
        if len(key) > _LONGEST_KEY:
            return f"[{key[:_LONGEST_KEY]!r}...]"
        if isinstance(key, str) and key.isidentifier() and (place.step is StepKind.ATTRIBUTE or place.parent is None):
            return f".{printable(key)}"
        return f"[{key!r}]"
