"""Text in, findings out: the one detector behind saves, `scan` and `migrate`. It knows nothing of the framework."""

from . import limits
from .detector import KNOWN_VALUE, Detector, Finding, class_hint, hint_of, pair_hint
from .known import KnownValues
from .limits import MAX_DEPTH, TOO_DEEP, TOO_MANY_VALUES, Budget, LimitError, UnreadableError
from .nodes import Global, Instance, Table
from .objects import Parts
from .pickles import read_pickle
from .rules import Hint

__all__ = [
    "KNOWN_VALUE",
    "MAX_DEPTH",
    "TOO_DEEP",
    "TOO_MANY_VALUES",
    "Budget",
    "Detector",
    "Finding",
    "Global",
    "Hint",
    "Instance",
    "KnownValues",
    "LimitError",
    "Parts",
    "Table",
    "UnreadableError",
    "class_hint",
    "hint_of",
    "limits",
    "pair_hint",
    "read_pickle",
]
