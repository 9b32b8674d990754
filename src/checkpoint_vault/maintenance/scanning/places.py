"""Paths inside a document, and the censor that keeps credentials out of them."""

import enum
from collections.abc import Iterable

from ..._text import printable
from ...detect import Detector, KnownValues

_SHOWN_STEPS = 32  # of a longer path, only the last steps are shown
_LONGEST_KEY = 80


class StepKind(enum.Enum):
    INDEX = enum.auto()
    ITEM = enum.auto()
    ATTRIBUTE = enum.auto()
    PART = enum.auto()  # a part of an object that has no name in the stored data


class Place:
    """A position inside a document, as one step down from `parent`.

    It holds the stored keys unchanged, and a key can be a secret. So use only a `Censor` to turn it into text.
    """

    __slots__ = ("depth", "key", "parent", "step")

    def __init__(self, parent: "Place | None", step: StepKind, key: object) -> None:
        self.parent, self.step = parent, step
        # Any other key would keep its whole pickle alive until the report is written.
        self.key = key if isinstance(key, (str, bytes)) or (isinstance(key, int) and key.bit_length() <= 64) else None
        self.depth: int = parent.depth + 1 if parent else 1


class Censor:
    """Formats paths for a report, and withholds each name in them that could reveal a secret.

    A name is withheld if it looks like a credential, or contains a value from the vault or one passed to `add`.
    """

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
        """Return True if the detector finds a credential in `name`. Credentials passed to `add` are not considered."""
        return bool(self._detector.matches(name))

    def path(self, place: Place | None) -> str:
        steps: list[str] = []
        while place is not None and len(steps) < _SHOWN_STEPS:
            steps.append(self._step(place))
            place = place.parent
        return ("..." if place else "") + "".join(reversed(steps)).removeprefix(".")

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
