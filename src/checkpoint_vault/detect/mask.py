"""Replaces the credentials in a text with `[REDACTED]`, for logs and traces. The original cannot be recovered."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import AnyStr

from .._text import utf8
from .cache import Text
from .detector import Detector
from .encodings import decodings
from .index import SHORTEST, Index
from .known import pieces_of
from .names import Hint
from .needles import Needles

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
_CUT_MARK = re.compile(rb"(?:\.\.\.|\\+(?:u[0-9a-f]{0,3})?|%[0-9A-F]?)$")  # an ellipsis, or half an escape
_SHORTEST_CUT_WORD = 12  # `postgresql` starts many a secret, and is harmless
_NAME = re.compile(rb"[A-Za-z_]+")
_detector = Detector()


def mask(text: str, indexes: Sequence[Index]) -> str:
    """Return `text` with `MASK` in place of each credential, or `WITHHELD` if anything fails. See `Masker`."""
    try:
        return Masker(indexes, [(text, Hint.NONE)]).mask(text)
    except Exception:
        return WITHHELD


class Masker:
    """Masks texts that belong together, such as the parts of one log record. Each is given with its hint.

    It hides each match, each suspected value, and each value of 8 bytes or more in the `indexes`. A value found in one
    text is hidden in all, except a suspected value that could be a name or an ordinary word.

    Attributes:
        suspected: The values that might be credentials. The caller should mask any field that equals one of them.
    """

    def __init__(self, indexes: Sequence[Index], texts: Iterable[tuple[Text, Hint]]) -> None:
        self._indexes = indexes
        self._matched: set[Text] = set()
        self._suspected_in: dict[Text, set[Text]] = {}
        for text, hint in set(texts):
            self._matched.update(each.credential for each in _detector.matches(text, hint))
            self._suspected_in.setdefault(text, set()).update(_detector.suspected(text, hint))
        self.suspected = set[Text]().union(*self._suspected_in.values())
        unusual = (each for each in self.suspected if not _NAME.fullmatch(utf8(each)))
        self._everywhere = _needles(self._matched), _needles(unusual)

    def mask(self, text: AnyStr) -> AnyStr:
        """Return `text` itself if it holds no credential, and otherwise a masked copy."""
        data = utf8(text)
        words = (each for each in self._suspected_in.get(text, ()) if each != text and _NAME.fullmatch(utf8(each)))
        # Each kind is looked for in the original. To mask a guess first could break an encoded secret that it is in.
        kinds = (*self._everywhere, _needles(words), Needles(self._known_in(data)))
        places = [(0, len(data))] if text in self._matched else [at for each in kinds for at in _places(each, data)]
        if not places:
            return text
        masked = _replace(data, places)
        return masked.decode("utf-8", "surrogatepass") if isinstance(text, str) else masked

    def _known_in(self, data: bytes) -> Iterator[bytes]:
        """Yield the known values in `data`, and the start of one that a length limit has cut off at the end."""
        indexes = [each for each in self._indexes if each]
        forms = {data, data[:-8] + _CUT_MARK.sub(b"", data[-8:])} if indexes and len(data) >= SHORTEST else ()
        for decoded in (each for form in forms for each in decodings(form, SHORTEST)):
            for index in indexes:
                yield from (each for each in index.search(decoded) if len(each) >= SHORTEST)
                yield from (
                    each for each in index.cut_off(decoded) if len(each) >= _SHORTEST_CUT_WORD or not each.isalpha()
                )


def _needles(credentials: Iterable[Text]) -> Needles:
    return Needles(piece for each in credentials for piece in pieces_of(utf8(each)) if piece not in MASK.encode())


def _places(needles: Needles, data: bytes) -> list[tuple[int, int]]:
    """Return the start and end of each plain copy of a needle, and of the smallest piece around each encoded one."""

    def holds(piece: bytes) -> bool:
        return any(any(needles.places(each)) for each in decodings(piece, min(SHORTEST, needles.shortest)))

    if not needles:
        return []
    places = list(needles.places(data))
    for pieces in _PIECES:
        if not holds(data := _replace(data, places, blank=True)):
            break
        places += [piece.span() for piece in pieces.finditer(data) if holds(piece[0])]
    return places


def _replace(data: bytes, places: list[tuple[int, int]], *, blank: bool = False) -> bytes:
    """Replace each range in `places` with `MASK`, or with zero bytes if `blank`. Overlapping ranges are merged."""
    merged: list[list[int]] = []
    for start, end in sorted(places):
        if merged and start < merged[-1][1]:
            merged[-1][1] = max(merged[-1][1], end)
        else:
            merged.append([start, end])
    parts, done = list[bytes](), 0
    for start, end in merged:
        parts += data[done:start], bytes(end - start) if blank else MASK.encode()
        done = end
    return b"".join([*parts, data[done:]])
