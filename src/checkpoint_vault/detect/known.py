"""Values that are known to be secret, and the search for their copies.

A text is decoded from each common encoding, and the values are looked for in the results. No value is put in a
regular expression, because `re` would cache it.
"""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import count, islice, takewhile

from .._text import utf8
from .cache import Text, fingerprint, remember
from .encodings import NAME_CHARACTERS, decodings, unpercent
from .index import SHORTEST, SHORTEST_WORD, WIDE, Index, last_seen, moments, place_of

_Needle = bytes | int
"""What is searched for: bytes to find inside a text, or the fingerprint of a text that must match as a whole."""

_FEW = 32  # up to this many needles, it is quicker to look for them one by one
_BATCH = 16_384
_VALUE_COST, _NEEDLE_COST = 350, 1150  # bytes in this object's tables and in the index, rounded up from tracemalloc
# Parts of a secret that may be copied on their own, such as a URL's password. The part is the last group that matched.
_PARTS = [
    re.compile(pattern)
    for pattern in (
        rb"(?i)^(?:(?:proxy-)?authorization: *)?(?:bearer|basic|token|api-?key) +(\S+)$",
        rb"://[^\s/:@]{0,256}:(\S{1,256})@",
        rb"://([^\s/:@]{16,1024})@",
        rb"(?i)(?:password|pwd|secret|token|key|sig|signature)[\"']? ?[=:] ?"
        rb"(?:\"([^\"]{1,4096})\"|'([^']{1,4096})'|\{([^}]{1,256})\}|([^\s;&]+))",
        rb"(?i)(?:password|pwd)=([^;\r\n]+)",
        rb"(?m)(?:^|\\n)[ \t]{0,40}([\w+/=.-]{16,})(?=[ \t\r]{0,4}$|\\[rn])",
    )
]

_names = count(1)
_searched: dict[int, int] = {}
"""Cached search results, for each pair of a text and a `KnownValues`.

The result is -1 if the text holds a value. Otherwise it is the serial number of the newest value that was searched for,
so that the next search can skip the older ones.
"""


class KnownValues:
    """A set of secrets and copies to search texts for. Thread-safe.

    It has no size limit of its own: the owner watches `size` and calls `shrink`. Several sets can share an `index`.
    """

    __slots__ = ("_index", "_name", "_needles", "_serial", "_short", "_values", "size")

    def __init__(self, index: Index | None = None) -> None:
        self._index = Index() if index is None else index
        self._values: dict[int, tuple[int, tuple[_Needle, ...], int]] = {}
        """For each value's fingerprint: its serial number, its needles, and when (by `moments`) it was last added."""
        self._needles: dict[_Needle, tuple[int, int]] = {}
        """For each needle: the serial number of the value that first added it, and how many values have it."""
        self._serial = self._short = 0
        self._name = hash((next(_names), fingerprint("known")))
        self.size = 0
        """About how many bytes the values take."""

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return f"KnownValues({len(self)} values)"

    def add_secrets(self, values: Iterable[Text]) -> None:
        """Add secrets to search for, with their parts that may be copied on their own (see `pieces_of`)."""
        self._add(values, pieces_of)

    def add_copies(self, values: Iterable[Text], longest: int = 2**31) -> None:
        """Add texts to search for, without splitting them into parts.

        One that is shorter than `SHORTEST` or longer than `longest` is found only when it is the entire searched text.
        """
        self._add(filter(None, values), lambda data: [data if SHORTEST <= len(data) <= longest else fingerprint(data)])

    def add_all_in(self, index: Index) -> None:
        """Add all the needles of another index to this set."""
        self._add(index.needles(), lambda needle: [needle])

    def shrink(self, size: int) -> None:
        """Forget the values that were least recently added or found, until the others take at most `size` bytes."""
        with self._index.lock:
            if self.size > size:
                used = {
                    key: max([added, *map(last_seen, needles)]) for key, (_, needles, added) in self._values.items()
                }
                for key in sorted(used, key=used.__getitem__):
                    if self.size <= size:
                        break
                    self._count(self._values.pop(key)[1], -1)
                # A dict keeps its memory when items leave it.
                self._values, self._needles = dict(self._values.items()), dict(self._needles.items())

    def detach(self) -> None:
        """Forget all values and leave the shared index, so that later additions to this object do not reach it."""
        with self._index.lock:
            self.shrink(0)
            self._index = Index()

    def holds(self, text: Text) -> bool:
        """Return True if `text` contains a known value. Unlike `holders`, this does not cache the result."""
        return bool(self._needles) and bool(self._search({0: text}, 0))

    def holders(self, texts: Mapping[int, Text], own: dict[int, Text]) -> list[int]:
        """Return the fingerprints of the `texts` that contain a known value.

        Secrets that this search covered are removed from `own`, so that the caller need not search for them again. A
        text that was clean before is searched only for the values added since.
        """
        serial, name = self._serial, self._name
        if not serial:
            return []
        found: list[int] = []
        stale: dict[int, dict[int, Text]] = {}
        for key in texts:
            if (since := _searched.get(key ^ name, 0)) < 0:
                found.append(key)
            elif since < serial:
                stale.setdefault(since, {})[key] = texts[key]
        for since, group in stale.items():
            found += (hits := dict.fromkeys(self._search(group, since)))
            remember(_searched, {key ^ name: -1 if key in hits else serial for key in group})
        with self._index.lock:  # only what was here all through the search
            for key in [key for key in own if self._values.get(key, (serial + 1,))[0] <= serial]:
                del own[key]
        return found

    def _add(self, values: Iterable[Text], split: Callable[[bytes], Collection[_Needle]]) -> None:
        for value in values:
            key = fingerprint(value)
            with self._index.lock:
                if key in self._values:
                    self._values[key] = (*self._values[key][:2], next(moments))
                else:
                    self._serial += 1
                    self._values[key] = (self._serial, needles := tuple(split(utf8(value))), next(moments))
                    self._count(needles, 1)

    def _count(self, needles: Collection[_Needle], change: int) -> None:
        """Update the size, the needle counts and the index for one added (`change=1`) or removed (-1) value."""
        self.size += change * _VALUE_COST
        for needle in needles:
            serial, before = self._needles.get(needle, (self._serial, 0))
            self._needles[needle] = (serial, before + change)
            if not before + change:
                del self._needles[needle]
            if isinstance(needle, bytes):
                self.size += change * (_NEEDLE_COST + len(needle))
                self._short += change * (len(needle) < WIDE)
                (self._index.add if change > 0 else self._index.remove)(needle)

    def _search(self, texts: Mapping[int, Text], since: int) -> list[int]:
        """Return the keys of the `texts` that contain a value. Values up to serial `since` may be skipped."""
        with self._index.lock:
            latest = takewhile(lambda item: item[1][0] > since, reversed(self._needles.items()))
            new = [needle for needle, _ in islice(latest, _FEW + 1)]
        are_many, few = len(new) > _FEW, [needle for needle in new if isinstance(needle, bytes)]
        shortest = (SHORTEST_WORD if self._short else WIDE) if are_many else min(map(len, few), default=0)

        def contains(data: bytes) -> bool:
            if are_many:
                return any(any(self._index.search(each, self._needles)) for each in decodings(data, shortest))
            return bool(few) and any(place_of(one, each) >= 0 for each in decodings(data, shortest) for one in few)

        encoded = {key: utf8(text) for key, text in texts.items()}
        found = [
            key for key, data in encoded.items() if (are_many or new != few) and fingerprint(data) in self._needles
        ]
        # Most texts are small and clean, and one search of many costs far less than one of each.
        batch: dict[int, bytes] = {}
        size = 0
        for left, (key, data) in zip(range(len(encoded) - 1, -1, -1), encoded.items(), strict=True):
            batch[key], size = data, size + len(data)
            if size > _BATCH or not left:
                if len(batch) == 1 or contains(b"\0".join(batch.values())):
                    found += [key for key, data in batch.items() if contains(data)]
                batch, size = {}, 0
        return found


def holders_of(secrets: Mapping[int, Text], texts: Mapping[int, Text]) -> list[int]:
    """Return the fingerprints of the `texts` that contain one of `secrets`, without remembering the secrets.

    Both mappings are keyed by fingerprint.
    """
    if not secrets or not texts:
        return []
    known = KnownValues()
    known.add_secrets(secrets.values())
    known._name = hash(tuple(sorted(secrets)))  # the next save with these secrets can use this one's results
    return known.holders(texts, {})


def pieces_of(secret: bytes) -> Collection[bytes]:
    """Return the byte strings to search for: the stripped secret, and parts that may be copied on their own.

    Examples of such parts are the token after `Bearer` and the password in a URL or connection string.
    """
    bare = secret.strip()
    parts = {bare} if len(bare) >= SHORTEST else {bare, secret}
    if bare.translate(None, NAME_CHARACTERS.encode()):
        parts.update(match[match.lastindex or 0] for pattern in _PARTS for match in pattern.finditer(bare))
        parts.update([unpercent(part) for part in parts if part != bare])
    return [part for part in parts if len(part) >= SHORTEST_WORD]
