"""Text in, findings out: the one detector behind saves, `scan` and `migrate`. It knows nothing of the framework."""

from .detector import KNOWN_VALUE, Detector, Finding, class_hint, hint_of, pair_hint
from .known import KnownValues
from .rules import Hint

__all__ = ["KNOWN_VALUE", "Detector", "Finding", "Hint", "KnownValues", "class_hint", "hint_of", "pair_hint"]
