"""Replaces the credentials in a text, for logs and traces. Unlike a save's redaction, this cannot be undone."""

import re
from collections.abc import Collection, Iterator, Sequence

from .._text import utf8
from .cache import Text
from .detector import Detector
from .encodings import decodings
from .index import SHORTEST, SHORTEST_WORD, Index, place_of
from .known import pieces_of

MASK = "[REDACTED]"
WITHHELD = "<withheld: this text could not be masked>"

# The pieces in which an encoded copy is looked for, from the smallest to the whole text.
_PIECES = [
    re.compile(pattern)
    for pattern in (
        rb"[\w+/%.~-]{8,}={0,2}",
        rb"(?<![\w+/=-])(?:[\w+/=-]{40,}(?:\r?\n|\\r?\\?n))+[\w+/=-]*",  # base64 in lines
        rb"(?:\\.|[^\s\"',\\])+",
        rb"\S+",
        rb"(?:\\.|[^\n\"\\])+",
        rb"[^\n]+",
        rb"(?s).+",
    )
]
_detector = Detector()


def mask(text: str, indexes: Sequence[Index], also: Collection[Text] = ()) -> str:
    """Return `text` with `MASK` in place of each match, and of each value of 8 bytes or more in the `indexes`.

    `also` has more credentials to mask, which were found near the text. For an encoded copy, the smallest piece of text
    that contains it is masked. If anything fails, the result is `WITHHELD`.
    """
    try:
        if text in also:
            return MASK
        data = utf8(text)
        credentials = [*also, *(each.credential for each in _detector.matches(text))]
        found = {part for each in credentials for part in pieces_of(utf8(each))}
        shortest = SHORTEST_WORD if any(len(each) < SHORTEST for each in found) else SHORTEST
        needles = found.union(*(_known_in(each, indexes) for each in decodings(data, SHORTEST)))
        if not needles:
            return text
        data = _replace(data, needles)
        # Most are gone now. For the others, the search below is repeated for each piece.
        left = {each for decoded in decodings(data, shortest) for each in needles if place_of(each, decoded) >= 0}
        left = {each for each in left if each not in MASK.encode()}

        def holds(piece: bytes) -> bool:
            return any(place_of(each, decoded) >= 0 for decoded in decodings(piece, shortest) for each in left)

        for pieces in _PIECES:
            if left and holds(data):
                data = pieces.sub(lambda piece: MASK.encode() if holds(piece[0]) else piece[0], data)
        return data.decode("utf-8", "surrogatepass")
    except Exception:
        return WITHHELD


def _known_in(data: bytes, indexes: Sequence[Index]) -> Iterator[bytes]:
    return (needle for index in indexes for needle in index.search(data) if len(needle) >= SHORTEST)


def _replace(data: bytes, needles: set[bytes]) -> bytes:
    """Replace every occurrence. Needles that overlap become one mask, so that no end of either is left."""
    spans = []
    for needle in needles:
        at = -1
        while (at := place_of(needle, data, at + 1)) >= 0:
            spans.append((at, at + len(needle)))
    parts, done = list[bytes](), 0
    for start, end in sorted(spans):
        if start >= done:
            parts += data[done:start], MASK.encode()
        done = max(done, end)
    return b"".join([*parts, data[done:]])
