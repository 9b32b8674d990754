"""Decodes a file by its content: JSON, JSON lines, MessagePack, length-prefixed MessagePack values, or text."""

import json
import re
from dataclasses import dataclass, field

import msgspec

from ..._framework import PICKLE_KEY
from ..._text import decode_saved
from ...detect import TOO_DEEP, TOO_MANY_VALUES, Budget, LimitError, Table
from ...envelope import MARKER_KEY

_JSON = json.JSONDecoder(object_pairs_hook=lambda pairs: Table([*pairs]), strict=False)
_STRING = re.compile(r'"[^"]*"?')
_MARKER_TEXT = re.compile(rf'\{{ ?"{MARKER_KEY}"')
_GAP = re.compile(r"[\s\ufeff]*")

# MessagePack's lead bytes: those followed by a fixed number of bytes, and those followed by a length of some width.
_FIXED = dict(zip(range(0xCA, 0xD9), (4, 8, 1, 2, 4, 8, 1, 2, 4, 8, 2, 3, 5, 9, 17), strict=True))
_WIDTH = dict(zip(b"\xc4\xc5\xc6\xc7\xc8\xc9\xd9\xda\xdb\xdc\xdd\xde\xdf", (1, 2, 4) * 3 + (2, 4) * 2, strict=True))


@dataclass(repr=False)
class Decoded:
    """The result of decoding a file: the values that were read, and what was left over.

    `values` are the file's top-level JSON or MessagePack values. `rest` is the file's plain text
    or, if `problem` says why decoding stopped, the part that could not be decoded.
    """

    values: list[object] = field(default_factory=list)
    problem: str = ""
    rest: str | bytes = ""


def decode_file(data: bytes, budget: Budget, *, may_be_text: bool = False) -> Decoded:
    """Detect a file's format from its bytes, and decode as much of it as possible.

    With `may_be_text`, text that is not JSON is returned as `rest`, and does not count as a problem.
    """
    if data and (0x80 <= data[0] <= 0x9F or 0xDC <= data[0] <= 0xDF):
        return _msgpack(data, budget, prefixed=False)
    if len(data) > 4 and data[0] <= 4 and data[4] >= 0x80:
        return _msgpack(data, budget, prefixed=True)
    try:
        text = decode_saved(data)
    except UnicodeDecodeError:
        decoded = decode_json(decode_saved(data, "replace"), budget)
        decoded.problem = "it is not UTF-8, UTF-16 with a byte order mark, or MessagePack"
        return decoded
    if _MARKER_TEXT.match(text):  # a protected memory file starts with a marker line
        first, _, rest = text.partition("\n")
        if values := marker_text(first, budget):
            return Decoded(values, rest=rest)
    decoded = decode_json(text, budget)
    # Damaged JSON with a pickle in it is never treated as plain text, or the pickle would go unsearched.
    return Decoded(rest=text) if decoded.problem and may_be_text and f'"{PICKLE_KEY}"' not in text else decoded


def marker_text(text: str, budget: Budget) -> list[object]:
    """Decode text that is a JSON object with a marker and nothing else. Return an empty list for any other text."""
    if not _MARKER_TEXT.match(text):
        return []
    budget.unpack(len(text))
    decoded = decode_json(text, budget)
    alone = all(isinstance(value, Table) and len(value.pairs) == 1 for value in decoded.values)
    return decoded.values if alone and not decoded.problem else []


def decode_json(text: str, budget: Budget) -> Decoded:
    """Decode one JSON object or array, or several in a row, as far as they go."""
    # Counted first because the parser cannot be stopped, and two characters can cost it a hundred bytes.
    if _punctuation(text) > budget.values and _punctuation(_without_strings(text, budget)) > budget.values:
        raise LimitError(TOO_MANY_VALUES)
    values: list[object] = []
    position = _skip_gap(text, 0)
    while position < len(text):
        budget.spend(1)
        try:
            value, end = _JSON.raw_decode(text, position)
        except RecursionError:
            return Decoded(values, TOO_DEEP, text[position:])
        except ValueError as error:
            line = f" at line {error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
            return Decoded(values, f"it is not valid JSON{line}", text[position:])
        if not isinstance(value, (Table, list)):
            return Decoded(values, "it is not a JSON object or array", text[position:])
        values.append(value)
        position = _skip_gap(text, end)
    return Decoded(values, "" if values else "it is empty")


def _without_strings(text: str, budget: Budget) -> str:
    return _STRING.sub("", text.replace("\\\\", "").replace('\\"', ""), budget.values)


def _punctuation(text: str) -> int:
    return text.count(",") + text.count("[") + text.count("{")


def _skip_gap(text: str, position: int) -> int:
    gap = _GAP.match(text, position)
    return gap.end() if gap else position


def _msgpack(data: bytes, budget: Budget, *, prefixed: bool) -> Decoded:
    values: list[object] = []
    position = 0
    while position < len(data):
        start = position + 4 * prefixed
        end = start + int.from_bytes(data[position:start]) if prefixed else len(data)
        encoded = data[start:end]
        try:
            _count_msgpack(encoded, budget)
            values.append(msgspec.msgpack.decode(encoded, ext_hook=lambda _, content: bytes(content)))
        except RecursionError:
            return Decoded(values, TOO_DEEP, data[position:])
        except (msgspec.DecodeError, IndexError, OverflowError, TypeError, ValueError):
            return Decoded(values, "it is not valid MessagePack", data[position:])
        position = end
    return Decoded(values, "its last entry is cut short" if position > len(data) else "")


def _count_msgpack(data: bytes, budget: Budget) -> None:
    """Count the values in MessagePack data against the budget, without building them.

    This runs before msgspec decodes the data, because a single byte can become a whole list in memory.
    """
    position, pending = 0, 1
    budget.spend(1)
    while pending:
        lead = data[position]
        width = _WIDTH.get(lead, 0)
        length = int.from_bytes(data[position + 1 : position + 1 + width])
        position += 1 + width + _FIXED.get(lead, 0)
        pending -= 1
        if 0x80 <= lead <= 0x9F or 0xDC <= lead <= 0xDF:
            is_map = lead <= 0x8F or lead >= 0xDE
            inside = (length if width else lead & 0x0F) * (2 if is_map else 1)
            if inside > len(data):
                raise IndexError
            budget.spend(inside)
            pending += inside
        elif 0xA0 <= lead <= 0xBF:
            position += lead & 0x1F
        else:
            position += length + (0xC7 <= lead <= 0xC9)
