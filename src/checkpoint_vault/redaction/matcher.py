"""Tells whether data contains any of many secrets, in time linear in the data."""

from bisect import bisect_right
from collections.abc import Iterable
from itertools import chain, compress, count

from .._text import utf8

SHORTEST = 8
"""Shorter secrets are not searched for: they occur in ordinary text by chance."""

_FEW = 48


def matcher_for(values: Iterable[str | bytes], exactly: Iterable[str | bytes] = ()) -> "Matcher":
    """Match what contains one of `values` or `exactly`. The latter also count when they are short, as a whole value."""
    exactly = list(exactly)
    needles = (utf8(value) for value in chain(values, exactly) if len(value) >= SHORTEST)
    return Matcher(needles, (utf8(value) for value in exactly if len(value) < SHORTEST))


class Matcher:
    """Needles have at least `SHORTEST` bytes. Those in `exactly` may be shorter, and match only a whole value.

    No regular expression is used: `re` would cache the secrets.
    """

    def __init__(self, needles: Iterable[bytes], exactly: Iterable[bytes] = ()) -> None:
        self._exactly = set(exactly)
        # With no needle a prefix of another, only the one sorted just before some data can be its prefix.
        self._needles: list[bytes] = []
        for needle in sorted(set(needles)):
            if not self._needles or not needle.startswith(self._needles[-1]):
                self._needles.append(needle)
        self._starts = set(memoryview(b"".join(needle[:SHORTEST] for needle in self._needles)).cast("Q"))

    def may_occur_in(self, values: bytes) -> bool:
        """Whether `search` could be true for one of many values that were joined or pickled together."""
        return self.search(values) or any(map(values.__contains__, self._exactly))

    def search(self, data: bytes) -> bool:
        if self._exactly and data in self._exactly:
            return True
        if len(data) < SHORTEST:
            return False
        if len(self._needles) <= _FEW:
            return any(map(data.__contains__, self._needles))
        # Eight passes over the data as 64-bit words find, at C speed, each place where a needle's first bytes stand.
        view = memoryview(data)
        for offset in range(SHORTEST):
            words = view[offset : offset + (len(data) - offset) // SHORTEST * SHORTEST].cast("Q")
            for at in compress(count(offset, SHORTEST), map(self._starts.__contains__, words)):
                if self._stands_at(data, at):
                    return True
        return False

    def _stands_at(self, data: bytes, at: int) -> bool:
        needles, size = self._needles, 64
        while True:
            window = data[at : at + size]
            after = bisect_right(needles, window)
            if after and window.startswith(needles[after - 1]):
                return True
            if len(window) < size or after == len(needles) or not needles[after].startswith(window):
                return False
            size *= 2


NOTHING = Matcher([])
