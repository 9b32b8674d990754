"""Finds every occurrence of many byte strings in a text. The time depends on the text's size, not on their number."""

from collections.abc import Iterable, Iterator

from .index import SHORTEST, SHORTEST_WORD
from .limits import LimitError

_FEW = 32  # up to this many different starts, it is quicker to look for them one by one
_COMPARISON, _WORK_PER_BYTE = 200, 2000  # the cost of a comparison beyond its length, and the limit, in bytes


class Needles:
    """A fixed set of byte strings, each of `SHORTEST_WORD` bytes or more. One under `SHORTEST` must be a whole word.

    Unlike an `Index`, it is quick to build, and says where each needle is.
    """

    def __init__(self, needles: Iterable[bytes]) -> None:
        self._needles = set(needles)
        self._lengths: dict[bytes, set[int]] = {}
        for needle in self._needles:
            self._lengths.setdefault(needle[:SHORTEST_WORD], set()).add(len(needle))
        self.shortest = min(map(len, self._needles), default=SHORTEST)

    def __len__(self) -> int:
        return len(self._needles)

    def places(self, data: bytes) -> Iterator[tuple[int, int]]:
        """Yield the start and end of each occurrence. Raises `LimitError` if repetitive data needs too much work."""
        work = _WORK_PER_BYTE * (len(data) + 1000)
        for start in self._starts(data):
            for length in self._lengths[data[start : start + SHORTEST_WORD]]:
                if (work := work - _COMPARISON - length) < 0:
                    raise LimitError("it is too repetitive to be searched")
                if (end := start + length) <= len(data) and data[start:end] in self._needles:
                    is_inside_word = data[start - 1 : start].isalnum() or data[end : end + 1].isalnum()
                    if length >= SHORTEST or not is_inside_word:
                        yield start, end

    def _starts(self, data: bytes) -> Iterator[int]:
        if len(self._lengths) > _FEW:
            yield from (at for at in range(len(data)) if data[at : at + SHORTEST_WORD] in self._lengths)
            return
        for first_bytes in self._lengths:
            at = -1
            while (at := data.find(first_bytes, at + 1)) >= 0:
                yield at
