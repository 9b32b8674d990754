"""Values that are known to be secret, and the search for their copies.

A text is decoded in each way that code encodes, and the values are looked for in the results. No value is put in a
regular expression, because `re` would cache it.
"""

import binascii
import hashlib
import html
import logging
import re
import sys
import threading
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from itertools import count, filterfalse, islice, takewhile
from typing import TypeVar

from .._fork import watch_forks
from .._text import utf8
from . import rules

Text = str | bytes
_T = TypeVar("_T")

MAX_SECRETS, MAX_SECRET_BYTES = 16_384, 128 * 2**20
MAX_COPIES, MAX_COPY_BYTES = 4_096, 16 * 2**20
MAX_CACHED = 2**17
_SHORTEST_WORD, _SHORTEST = 4, 8  # shorter values occur by chance: as a word, and inside one
_LONG = 2**16  # bytes; a longer copy is remembered by its fingerprint
_FEW = 32  # so many needles are quicker to look for one by one
_CHUNK = 4096
_WIDE = 15  # so many bytes cover a whole 64-bit word, wherever they start
_HASH_IS_NARROW = sys.hash_info.width < 64

_log = logging.getLogger("checkpoint_vault")
_serials = count(1)
# Results of earlier searches, by fingerprint, so that no text is kept alive.
_searched: dict[int, int] = {}


def fingerprint(text: Text) -> int:
    """64 bits that stand for `text` in this process. Python's keyed hash is kept in the object, so a repeat is free."""
    if _HASH_IS_NARROW:
        return int.from_bytes(hashlib.sha256(utf8(text)).digest()[:8]) + isinstance(text, str)
    return hash(text) + 2 * len(text) + isinstance(text, str)  # texts of different widths can have the same memory


class KnownValues:
    """Secrets and plain copies, each under its own bound. The least recently added go first. Thread-safe."""

    def __init__(self, *, bounded: bool = True) -> None:
        self._secrets = _Recent(MAX_SECRETS, MAX_SECRET_BYTES) if bounded else _Recent(sys.maxsize, sys.maxsize)
        self._copies = _Recent(MAX_COPIES, MAX_COPY_BYTES) if bounded else _Recent(sys.maxsize, sys.maxsize)
        self._longest_copy = _LONG if bounded else sys.maxsize
        # A needle is bytes to find, or the fingerprint of a whole text. Each has its serial and a count of its values.
        self._needles: dict[bytes | int, tuple[int, int]] = {}
        self._index: _Index | None = None
        self._serial = 0
        self._name = hash((next(_serials), fingerprint("known")))
        self._warned = False
        self._lock = threading.Lock()
        watch_forks(self, hold=self._lock)

    def __repr__(self) -> str:
        return f"KnownValues(secrets={len(self._secrets.values)}, copies={len(self._copies.values)})"

    def after_fork(self) -> None:
        """The lock was held around the fork, so the child has nothing to mend."""

    def add_secrets(self, values: Iterable[Text]) -> None:
        """Find these, and their parts, in every spelling. Warns the first time that the bound drops a secret."""
        if self._add(self._secrets, values, _parts) and not self._warned:
            self._warned = True
            _log.warning(
                "More than %d secrets or %d MiB of them were marked, or seen in one scope, so the least recently seen "
                "are forgotten. A plain copy of a forgotten secret is protected only if it looks like a credential. "
                "Use encrypt_state=True, or more scopes and fewer marks.",
                MAX_SECRETS,
                MAX_SECRET_BYTES // 2**20,
            )

    def add_copies(self, values: Iterable[Text]) -> None:
        """Find these whole: inside a text, or as all of one if they are very short or very long."""
        self._add(self._copies, values, self._whole)

    def _whole(self, data: bytes) -> Collection[bytes | int]:
        return (data if _SHORTEST <= len(data) <= self._longest_copy else fingerprint(data),) if data else ()

    def _add(
        self, recent: "_Recent", values: Iterable[Text], split: Callable[[bytes], Collection[bytes | int]]
    ) -> bool:
        """Return whether the bound left a value out."""
        given = {fingerprint(value): value for value in values}
        surplus = max(0, len(given) - recent.most)
        dropped = bool(surplus)
        with self._lock:
            for key, value in islice(given.items(), surplus, None):
                if key in recent.values:
                    recent.values.move_to_end(key)
                    continue
                needles = tuple(split(utf8(value)))
                self._serial += 1
                recent.values[key] = (self._serial, needles)
                recent.size += self._count(needles, 1)
                while len(recent.values) > recent.most or recent.size > recent.most_bytes:
                    recent.size -= self._count(recent.values.popitem(last=False)[1][1], -1)
                    dropped = True
        return dropped

    def _count(self, needles: Collection[bytes | int], change: int) -> int:
        """Count one value more or less for each needle, and return their size."""
        for needle in needles:
            serial, before = self._needles.get(needle, (self._serial, 0))
            self._needles[needle] = (serial, before + change)
            if not before + change:
                del self._needles[needle]
            if self._index and isinstance(needle, bytes) and not (before and before + change):
                (self._index.remove if before else self._index.add)(needle)
        return sum(len(needle) for needle in needles if isinstance(needle, bytes))

    def holds(self, text: Text) -> bool:
        """Whether `text` holds a value. Unlike `holders`, this remembers nothing."""
        return bool(self._needles) and bool(self._search({0: text}, 0))

    def holders(self, texts: Mapping[int, Text], own: dict[int, Text]) -> list[int]:
        """Return the fingerprints of the `texts` that hold a value, and take the secrets known here out of `own`.

        A text that was clean before is searched only for the values that came since.
        """
        serial, name = self._serial, self._name
        if not serial:
            return []
        stale: dict[int, dict[int, Text]] = {}
        for key in texts:
            if (since := _searched.get(key ^ name, 0)) < serial:
                stale.setdefault(since, {})[key] = texts[key]
        found: list[int] = []
        for since, group in stale.items():
            found += (hits := self._search(group, since))
            remember(_searched, {key ^ name: serial for key in group.keys() - hits})
        with self._lock:  # only what was here all through the search
            for key in [key for key in own if self._secrets.values.get(key, (serial + 1,))[0] <= serial]:
                del own[key]
        return found

    def _search(self, texts: Mapping[int, Text], since: int) -> list[int]:
        with self._lock:
            latest = takewhile(lambda item: item[1][0] > since, reversed(self._needles.items()))
            new = [needle for needle, _ in islice(latest, _FEW + 1)]
            if len(new) > _FEW and self._index is None:
                self._index = _Index(needle for needle in self._needles if isinstance(needle, bytes))
        index = self._index if len(new) > _FEW else None
        few = [needle for needle in new if isinstance(needle, bytes)]
        shortest = index.shortest() if index else min(map(len, few), default=0)

        def contains(data: bytes) -> bool:
            if index:
                return any(map(index.search, _decodings(data, shortest)))
            return bool(few) and any(_stands_in(each, needle) for each in _decodings(data, shortest) for needle in few)

        encoded = {key: utf8(text) for key, text in texts.items()}
        found = (
            [key for key, data in encoded.items() if fingerprint(data) in self._needles] if index or new != few else []
        )
        # Most texts are small and clean, and one search of many costs far less than one of each.
        batch: dict[int, bytes] = {}
        size = 0
        for left, (key, data) in zip(range(len(encoded) - 1, -1, -1), encoded.items(), strict=True):
            batch[key], size = data, size + len(data)
            if size > 4 * _CHUNK or not left:
                if len(batch) == 1 or contains(b"\0".join(batch.values())):
                    found += [key for key, data in batch.items() if contains(data)]
                batch, size = {}, 0
        return found


def holders_of(secrets: Mapping[int, Text], texts: Mapping[int, Text]) -> list[int]:
    """As `KnownValues.holders`, for secrets that are not kept. Both mappings are by fingerprint."""
    if not secrets or not texts:
        return []
    known = KnownValues(bounded=False)
    known.add_secrets(secrets.values())
    known._name = hash(tuple(sorted(secrets)))  # the next save with these secrets can use this one's results
    return known.holders(texts, {})


def remember(cache: dict[int, _T], results: Mapping[int, _T]) -> None:
    """Add to a cache, which starts again when it is full."""
    if len(cache) + len(results) > MAX_CACHED:
        cache.clear()
    cache.update(islice(results.items(), MAX_CACHED))


class _Recent:
    """Values by fingerprint, oldest first, each with its serial and its needles."""

    def __init__(self, most: int, most_bytes: int) -> None:
        self.values: OrderedDict[int, tuple[int, tuple[bytes | int, ...]]] = OrderedDict()
        self.most, self.most_bytes, self.size = most, most_bytes, 0


class _Index:
    """Finds any of many needles in a time that does not depend on how many, and takes a new one without a rebuild.

    Data is read as 64-bit words. Wherever a needle of 15 bytes or more stands, it covers whole words, in one of eight
    alignments, so it is filed under one word for each. A shorter needle is filed under one 32-bit word, and for those
    the data is read in all four alignments.
    """

    def __init__(self, needles: Iterable[bytes]) -> None:
        self._filed: dict[int, dict[int, list[bytes]]] = {8: {}, 4: {}}
        for needle in needles:
            self.add(needle)

    def shortest(self) -> int:
        """No needle has fewer bytes."""
        return _SHORTEST_WORD if self._filed[4] else _WIDE

    def add(self, needle: bytes) -> None:
        for filed, words in self._alignments(needle):
            word = next(filterfalse(filed.__contains__, words), None)  # keys of one service share their first words
            filed.setdefault(min(words, key=lambda word: len(filed[word])) if word is None else word, []).append(needle)

    def remove(self, needle: bytes) -> None:
        for filed, words in self._alignments(needle):
            for word in filed.keys() & words:
                filed[word] = [other for other in filed[word] if other != needle]
                if not filed[word]:
                    del filed[word]

    def _alignments(self, needle: bytes) -> list[tuple[dict[int, list[bytes]], Collection[int]]]:
        if len(needle) < _WIDE:
            return [(self._filed[4], [word for shift in range(4) for word in _words(needle, shift, 4)])]
        return [(self._filed[8], _words(needle, shift, 8)) for shift in range(8)]

    def search(self, data: bytes) -> bool:
        spans: dict[bytes, tuple[int, int]] = {}  # each candidate is looked for once, between its first and last sign
        for width, shift in ((8, 0), (4, 0), (4, 1), (4, 2), (4, 3)):
            filed = self._filed[width]
            for at in range(shift, len(data), _CHUNK) if filed else ():
                for word in set(filter(filed.__contains__, _words(data[at : at + _CHUNK], 0, width))):
                    for needle in filed.get(word, ()):
                        first, last = spans.get(needle, (at, at))
                        spans[needle] = (min(first, at), max(last, at))
        return any(
            _stands_in(data, needle, max(0, first - len(needle)), last + _CHUNK + len(needle))
            for needle, (first, last) in spans.items()
        )


def _words(data: bytes, shift: int, width: int) -> Collection[int]:
    view = memoryview(data)[shift : len(data) - (len(data) - shift) % width]
    return view.cast("Q") if width == 8 else view.cast("I")


def _stands_in(data: bytes, needle: bytes, start: int = 0, end: int | None = None) -> bool:
    """Whether `needle` is in `data`; a short one, as a word of its own."""
    while (at := data.find(needle, start, end)) >= 0:
        after = at + len(needle)
        if len(needle) >= _SHORTEST or not (data[at - 1 : at].isalnum() or data[after : after + 1].isalnum()):
            return True
        start = at + 1
    return False


def _parts(secret: bytes) -> Collection[bytes]:
    """The secret without the white space around it, and the pieces of it that travel alone."""
    bare = secret.strip()
    parts = {bare} if len(bare) >= _SHORTEST else {bare, secret}
    if bare.translate(None, rules.NAME_CHARACTERS.encode()):
        parts.update(match[match.lastindex or 0] for pattern in rules.PARTS for match in pattern.finditer(bare))
        parts.update([rules.PERCENT.sub(_unpercent, part) for part in parts if part != bare])
    return [part for part in parts if len(part) >= _SHORTEST_WORD]


def runs(data: bytes, table: bytes, shortest: int) -> Iterator[tuple[int, int]]:
    """Yield where `data` has a long run of what a mask `table` keeps. A regular expression is far slower."""
    mask, run, end = data.translate(table) + b" ", b"x" * shortest, 0
    while (start := mask.find(run, end)) >= 0:
        yield start, (end := mask.find(b" ", start))


def _unpercent(match: re.Match[bytes]) -> bytes:
    return binascii.a2b_hex(match[0][1:])


def _unbackslash(match: re.Match[bytes]) -> bytes:
    if len(match[0]) <= 4:
        return binascii.a2b_hex(match[0][2:]) or match[0][1:].translate(rules.CONTROLS)
    return utf8(binascii.a2b_hex(match[0].translate(None, b"\\uU")).decode("utf-16-be", "surrogatepass"))


def _decodings(data: bytes, shortest: int) -> Iterator[bytes]:
    """Yield `data`, then what it says with JSON, URL or HTML escapes undone, and what its base64 and hex say.

    Most long words could be base64, so only those are decoded that can hold a value of `shortest` bytes.
    """
    yield data
    once = rules.BACKSLASH.sub(_unbackslash, data)
    twice = rules.BACKSLASH.sub(_unbackslash, once)  # JSON inside JSON
    unquoted = rules.PERCENT.sub(_unpercent, twice)
    form = rules.PERCENT.sub(_unpercent, twice.replace(b"+", b" "))
    markup = (rules.ENTITY.sub(lambda match: utf8(html.unescape(match[0].decode())), each) for each in {data, twice})
    yield from {once, twice, unquoted, rules.PERCENT.sub(_unpercent, unquoted), form, *markup} - {data}
    unwrapped = unquoted.translate(None, b"\r\n")
    # Runs are joined by zero bits and decoded from every offset, so each is read in step once.
    long_enough = runs(unwrapped, rules.BASE64_MASK, (4 * shortest + 2) // 3)
    if digits := b"AA".join(unwrapped[start:end] for start, end in long_enough):
        digits = digits.translate(rules.STANDARD_ALPHABET) + b"AAA"
        yield b"\0".join(binascii.a2b_base64(digits[at : len(digits) - (len(digits) - at) % 4]) for at in range(4))
    if digits := b"00".join(unwrapped[start:end] for start, end in runs(unwrapped, rules.HEX_MASK, 2 * shortest)):
        yield b"\0".join(binascii.a2b_hex(digits[at : len(digits) - (len(digits) - at) % 2]) for at in range(2))
