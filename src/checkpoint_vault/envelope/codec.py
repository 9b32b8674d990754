"""`Codec`: what one store's pickles may hold."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Codec:
    """How one store's documents are pickled, so that the wrapper takes what the bare store takes.

    Attributes:
        allowed: The `"module:qualname"` types that may be loaded, beside those that the framework allows.
        any_class: Also allow every class outside the standard library. That is for a store without an allow-list.
        in_memory: Allow every type, as the pickle never leaves the process. Local classes and lambdas, which pickle
            cannot store, are kept in a list beside the pickle.
        is_session: Encode an object with the framework's session codec, if that codec knows its type.
        keeps_objects: An object that the session codec could not rebuild is pickled, as the store may be keeping it.
        simplify: Returns what the bare store would write for a value that may not be loaded, or the value itself.
        simplify_key: The same for a dict's key.
    """

    allowed: frozenset[str] = frozenset()
    any_class: bool = False
    in_memory: bool = False
    is_session: bool = False
    keeps_objects: bool = False
    simplify: Callable[[Any], object] = lambda value: value
    simplify_key: Callable[[Any], object] = str

    def for_duplicates(self) -> "Codec":
        """Return the codec for a pickle that only serves to duplicate a body within this process."""
        return dataclasses.replace(self, in_memory=True)
