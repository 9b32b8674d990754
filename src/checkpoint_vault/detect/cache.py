"""Caches search results by a text's fingerprint, so that a conversation's old messages are not searched again."""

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
    """Return a hash of about 64 bits that identifies `text` within this process.

    It is built on Python's keyed `hash`, which is cached in the object, so a repeated call is cheap.
    """
    if _HASH_IS_NARROW:
        return int.from_bytes(hashlib.sha256(utf8(text)).digest()[:8]) + isinstance(text, str)
    return hash(text) + 2 * len(text) + isinstance(text, str)  # texts of different widths can have the same memory


def remember(cache: dict[int, _T], results: Mapping[int, _T], most: int = 0) -> None:
    """Add `results` to `cache`, emptying it first if it would exceed `most` items (by default `MAX_CACHED`)."""
    most = most or MAX_CACHED
    if len(cache) + len(results) > most:
        cache.clear()
    cache.update(islice(results.items(), most))


class Guess(NamedTuple):
    """Why a text that is not certain to hold a secret must be encrypted.

    `credentials` has the credentials that the rules matched in the text. `is_suspicion` is True if the text only might
    hold one. With neither, there is another reason: for example, the text holds a credential that matched elsewhere.
    """

    credentials: tuple[Text, ...] = ()
    is_suspicion: bool = False

    def __repr__(self) -> str:
        return "<suspicion>" if self.is_suspicion else "<guess>"


SUSPICION = Guess(is_suspicion=True)


class Guesses:
    """A cache of the rules' result for each text: a `Guess`, or `None` if it is clean. It is emptied when full."""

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
