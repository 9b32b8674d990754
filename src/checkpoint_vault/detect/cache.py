"""Remembers the results of searches by a text's fingerprint, so that a conversation's old messages cost nothing."""

import hashlib
import sys
from collections.abc import Mapping
from itertools import islice
from typing import NamedTuple, TypeVar

from .._text import utf8

Text = str | bytes
_T = TypeVar("_T")

MAX_CACHED = 80_000
_MAX_CREDENTIAL_BYTES = 4 * 2**20
_HASH_IS_NARROW = sys.hash_info.width < 64


def fingerprint(text: Text) -> int:
    """Return 64 bits that stand for `text` in this process. Python keeps its keyed hash in the object, for a repeat."""
    if _HASH_IS_NARROW:
        return int.from_bytes(hashlib.sha256(utf8(text)).digest()[:8]) + isinstance(text, str)
    return hash(text) + 2 * len(text) + isinstance(text, str)  # texts of different widths can have the same memory


def remember(cache: dict[int, _T], results: Mapping[int, _T], most: int = 0) -> None:
    """Add to a cache, which starts again when it is full."""
    most = most or MAX_CACHED
    if len(cache) + len(results) > most:
        cache.clear()
    cache.update(islice(results.items(), most))


class Guess(NamedTuple):
    """Why a text moves, where that is not certain.

    It has matches with these `credentials`, or holds a credential that was found elsewhere, or `is_suspicion`.
    """

    credentials: tuple[Text, ...] = ()
    is_suspicion: bool = False

    def __repr__(self) -> str:
        return "<suspicion>" if self.is_suspicion else "<guess>"


SUSPICION = Guess(is_suspicion=True)


class Guesses:
    """What the rules made of earlier texts. A clean one has `None`. It starts again when it is full."""

    def __init__(self) -> None:
        self.results: dict[int, Guess | None] = {}
        self._size = 0

    def add(self, key: int, guess: Guess | None) -> None:
        size = sum(100 + sys.getsizeof(each) for each in guess.credentials) if guess else 0
        if self._size + size > _MAX_CREDENTIAL_BYTES or len(self.results) >= MAX_CACHED:
            self.results.clear()
            self._size = 0
        self.results[key] = guess
        self._size += size
