"""Finds any of many byte strings, called needles, in a time that does not depend on how many there are."""

import threading
from collections import OrderedDict
from collections.abc import Collection, Container, Iterator
from itertools import count, filterfalse

from .._fork import watch_forks

SHORTEST_WORD, SHORTEST = 4, 8
"""The shortest needles, in bytes, that are matched: as a whole word, and anywhere. Shorter ones occur by chance."""
WIDE = 15
"""The length from which a needle is indexed by 64-bit words: wherever it starts, it covers a whole aligned one."""
_CHUNK = 4096
_LONGEST_CUT = 2**14
_MAX_SEEN = 2**14

moments = count(1)
"""A counter that serves as a clock for when values were added and found, so that the stalest are forgotten first."""
_seen: OrderedDict[int, int] = OrderedDict()
"""For each needle's hash, the value of `moments` when a search last found it.

All indexes share this table, because a mask may find a needle in a mirror (see `Index.mirror_to`) instead of in the
index that it was added to.
"""


class _Lock:
    """The lock that all indexes share, because a change to one index may also change its mirrors."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        watch_forks(self, hold=self.lock)

    def after_fork(self) -> None:
        """Do nothing. The forking thread held `lock`, so no other thread was halfway through a change of an index."""


_SHARED = _Lock()


class Index:
    """A searchable set of byte strings ("needles") that can be added and removed without a rebuild.

    All scopes of a vault share one index, so that a mask searches them all at once.

    A search splits the data into 8-byte words, and looks each up in a dict of needles. A needle of 15 bytes or more
    always covers a whole word, but which of its bytes form that word depends on where it starts. So the dict lists it
    under eight words, one for each alignment. A shorter needle is listed under one 4-byte word, and the search looks
    up the 4 bytes at every offset of the data.

    Hold `lock` to call `add` or `remove`. A search takes no lock, so logs can be masked while `lock` is held.
    """

    lock = _SHARED.lock

    def __init__(self) -> None:
        self._filed: dict[int, dict[int, tuple[bytes, ...]]] = {8: {}, 4: {}}
        self._needles: dict[bytes, tuple[int, ...]] = {}
        """For each needle: how often it was added, and then the words that it is filed under."""
        self._mirrors: list[Index] = []

    def __len__(self) -> int:
        return len(self._needles)

    def needles(self) -> list[bytes]:
        with self.lock:
            return list(self._needles)

    def mirror_to(self, mirror: "Index") -> None:
        """Keep all of this index's needles in `mirror` too, from now on."""
        with self.lock:
            self._mirrors.append(mirror)
            for needle in self._needles:
                mirror.add(needle)

    def add(self, needle: bytes) -> None:
        added, *chosen = self._needles.get(needle, (0,))
        filed, alone = self._filed[_width(needle)], (needle,)
        for words in () if added else _alignments(needle):
            word = next(filterfalse(filed.__contains__, words), None)  # keys of one service share their first words
            chosen.append(word := min(words, key=lambda word: len(filed[word])) if word is None else word)
            filed[word] = filed.get(word, ()) + alone
        self._needles[needle] = (added + 1, *chosen)
        for mirror in () if added else self._mirrors:
            mirror.add(needle)

    def remove(self, needle: bytes) -> None:
        added, *chosen = self._needles.pop(needle)
        if added > 1:
            self._needles[needle] = (added - 1, *chosen)
            return
        for mirror in self._mirrors:
            mirror.remove(needle)
        filed = self._filed[_width(needle)]
        for word in set(chosen):
            if others := tuple(other for other in filed[word] if other != needle):
                filed[word] = others
            else:
                del filed[word]

    def search(self, data: bytes, among: Container[object] | None = None) -> Iterator[bytes]:
        """Yield the needles that occur in `data`. If `among` is given, yield only needles that are also in it."""
        for needle, (first, last) in self._candidates(data, among).items():
            if place_of(needle, data, max(0, first - len(needle)), last + _CHUNK + len(needle)) >= 0:
                _seen.pop(key := hash(needle), None)
                _seen[key] = next(moments)
                if len(_seen) > _MAX_SEEN:
                    _seen.popitem(last=False)
                yield needle

    def cut_off(self, data: bytes) -> Iterator[bytes]:
        """Yield each suffix of `data`, of `SHORTEST` bytes or more, that is the beginning of a needle.

        This finds a secret that a length limit has cut short. A suffix is found only if it includes the word under
        which the needle is indexed, which is normally its first word that no other needle had. So only a prefix that
        needles share, such as `sk-proj-`, and less than one word after it, can be missed.
        """
        # The last words are repeated 25 bytes apart, so that they are read in all eight alignments.
        for needle in self._candidates(data[-_LONGEST_CUT:] + data[-24:].rjust(25) * 8, None):
            at = max(-1, len(data) - len(needle))
            while (at := data.find(needle[:SHORTEST], at + 1)) >= 0:
                if needle.startswith(data[at:]):
                    yield data[at:]
                    break

    def _candidates(self, data: bytes, among: Container[object] | None) -> dict[bytes, tuple[int, int]]:
        """Return the needles that may occur in `data`, because they are indexed under one of its words.

        Each maps to the offsets of the first and the last chunk of `data` that has such a word.
        """
        spans: dict[bytes, tuple[int, int]] = {}
        for width, shift in ((8, 0), (4, 0), (4, 1), (4, 2), (4, 3)):
            filed = self._filed[width]
            for at in range(shift, len(data), _CHUNK) if filed else ():
                for word in set(filter(filed.__contains__, _words(data[at : at + _CHUNK], 0, width))):
                    for needle in filed.get(word, ()):
                        if among is None or needle in among:
                            first, last = spans.get(needle, (at, at))
                            spans[needle] = (min(first, at), max(last, at))
        return spans


def last_seen(needle: object) -> int:
    """Return the value of the `moments` counter when a search last found `needle`, or 0 if none is recorded."""
    return _seen.get(hash(needle), 0)


def place_of(needle: bytes, data: bytes, start: int = 0, end: int | None = None) -> int:
    """Return the position of `needle` in `data`, or -1. A needle shorter than `SHORTEST` must be a whole word."""
    while (at := data.find(needle, start, end)) >= 0:
        after = at + len(needle)
        if len(needle) >= SHORTEST or not (data[at - 1 : at].isalnum() or data[after : after + 1].isalnum()):
            return at
        start = at + 1
    return -1


def _width(needle: bytes) -> int:
    return 4 if len(needle) < WIDE else 8


def _alignments(needle: bytes) -> list[Collection[int]]:
    if len(needle) < WIDE:
        return [[word for shift in range(4) for word in _words(needle, shift, 4)]]
    return [_words(needle, shift, 8) for shift in range(8)]


def _words(data: bytes, shift: int, width: int) -> Collection[int]:
    view = memoryview(data)[shift : len(data) - (len(data) - shift) % width]
    return view.cast("Q") if width == 8 else view.cast("I")
