"""Finds credentials in text, for saves, masks, `scan` and `migrate`. It does not depend on the framework's types."""

from . import limits
from .cache import SUSPICION, Guess, Guesses
from .detector import KNOWN_VALUE, Detect, Detector, Match, Selected
from .embedded import named_texts
from .index import SHORTEST, Index
from .known import KnownValues
from .limits import MAX_DEPTH, TOO_DEEP, TOO_MANY_VALUES, Budget, LimitError, UnreadableError
from .mask import MASK, WITHHELD, Masker, mask
from .names import (
    PAIR_KEYS,
    SECRET_ATTRIBUTES,
    Hint,
    argument_hint,
    attribute_hint,
    hint_of,
    hints_in_mapping,
    hints_in_sequence,
)
from .nodes import Global, Instance, Table
from .objects import Parts
from .pickles import read_pickle
