"""Reads and writes the two formats of `FileHistoryProvider`'s files: JSON lines, and length-prefixed MessagePack.

A crash in the middle of an append leaves a *torn end*: the start of a message that was never acknowledged. A reader
sees the same while another process appends. So a torn end is left out, and damage anywhere else is an error.
"""

import contextlib
import io
import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import msgspec

_LENGTH_SIZE = 4
_MAX_ENTRY = 64 * 1024 * 1024
_ZEROS_IN_A_NUMBER = 8
_SHORT_MAP, _FIRST_PAIR = 0x80, b"\xa4type\xa7message"
"""Every entry starts as a map of under 16 pairs, with this one first."""
_ENTRY_START = re.compile(rb"[\0-\4]...[\x80-\x8f]" + _FIRST_PAIR, re.DOTALL)
_ZEROED_PAYLOAD = re.compile(rb"\xa7payload(?:\xda..|\xdb....)[A-Za-z0-9+/=]*\0+\Z", re.DOTALL)
_JSON = json.JSONDecoder()


def _loads(line: str) -> Any:
    try:
        return msgspec.json.decode(line)
    except msgspec.DecodeError:  # msgspec is several times faster than json, but refuses NaN
        return json.loads(line)


def _dumps(message: Any) -> str:
    return json.dumps(message, ensure_ascii=False, separators=(",", ":"))


@dataclass(frozen=True)
class HistoryFormat:
    """One of the two formats. `loads` and `dumps` are a provider's functions for one line of JSON."""

    is_json: bool
    loads: Callable[[str], Any] = _loads
    dumps: Callable[[Any], str | bytes] = _dumps

    def parse(self, data: bytes, last: int = 0) -> tuple[list[dict[str, Any]], int]:
        """Return the messages as plain data, or only the `last` ones, and the size of `data` without a torn end.

        Raises `ValueError` if the file is damaged.
        """
        try:
            if self.is_json:
                lines, size = self._lines(data)
                messages: list[Any] = list(map(self.loads, map(bytes.decode, lines[-last:])))
            else:
                entries, size = _entries(data)
                messages = list(map(msgspec.msgpack.decode, entries[-last:]))
        except RecursionError as error:
            raise ValueError("An entry of the history is nested too deeply.") from error
        except (msgspec.DecodeError, TypeError):
            messages = [None]
        if not all(type(message) is dict and "role" in message for message in messages):
            raise ValueError("An entry of the history is not a message.")
        return messages, size

    def encode(self, messages: Iterable[dict[str, Any]]) -> bytes:
        """Return the bytes that the provider would append. Raises `ValueError` for a message that it could not read."""
        parts = []
        for message in messages:
            if self.is_json:
                dumped = self.dumps({"type": "message", **message})
                line = dumped.encode() if isinstance(dumped, str) else dumped
                if b"\n" in line or b"\r" in line:
                    raise ValueError("The provider's `dumps` must return one line.")
                parts += [line, b"\n"]
            else:
                entry = msgspec.msgpack.encode({"type": "message", **message})
                if len(entry) > _MAX_ENTRY:
                    raise ValueError("A message is past the provider's size limit of 64 MiB.")
                parts += [len(entry).to_bytes(_LENGTH_SIZE), entry]
        return b"".join(parts)

    def _lines(self, data: bytes) -> tuple[list[bytes], int]:
        end = data[data.rfind(b"\n") + 1 :]
        # This is quicker than `data.split`.
        lines = [line[:-1] for line in io.BytesIO(data) if line[-1:] == b"\n" and not line.isspace()]
        if not (line := end.rstrip(b"\0").strip(b" \t\r")):  # after a power cut, a file can end in zeros
            return lines, len(data) - len(end)
        with contextlib.suppress(ValueError, TypeError, msgspec.DecodeError):
            self.loads(line.decode())
            return [*lines, line], len(data.rstrip(b"\0"))  # only its line end is missing
        if not line.startswith((b"{", b"\0")) or _starts_with_json(line):
            raise ValueError("The history's last line is damaged.")
        return lines, len(data) - len(end)


def _starts_with_json(line: bytes) -> bool:
    try:
        _JSON.raw_decode(line.decode(errors="replace"))
    except ValueError:
        return False
    return True


def _entries(data: bytes) -> tuple[list[memoryview], int]:
    entries, view, at = list[memoryview](), memoryview(data), 0
    # After a power cut, a file can end in zeros. A few are no sign of that, since a number can be written so.
    last_written = len(data.rstrip(b"\0")) + _ZEROS_IN_A_NUMBER
    while (start := at + _LENGTH_SIZE) <= len(data):
        end = start + (length := int.from_bytes(data[at:start]))
        if not length or end > len(data) or (end > last_written and not _is_whole(data[start:end])):
            if length > _MAX_ENTRY or not _is_cut_short(data[start:], length):
                raise ValueError("The length of an entry of the history is damaged.")
            break
        entries.append(view[start : (at := end)])
    return entries, at


def _is_whole(entry: bytes) -> bool:
    """Return True if `entry` is one complete MessagePack map.

    A crash can leave zeros in place of an entry's last bytes. So an entry that decodes is still refused if its payload
    ends in zeros.
    """
    try:
        msgspec.msgpack.decode(entry, type=dict[str, Any])
    except (msgspec.DecodeError, ValueError):
        return False
    return not _ZEROED_PAYLOAD.search(entry)


def _is_cut_short(rest: bytes, length: int) -> bool:
    """Return True if `rest` is the start of one entry and nothing more, apart from zeros."""
    if not (written := rest.rstrip(b"\0")):
        return True
    starts_well = written[0] & 0xF0 == _SHORT_MAP and _FIRST_PAIR.startswith(written[1 : len(_FIRST_PAIR) + 1])
    if not length or not starts_well or _ENTRY_START.search(written) or _is_whole(rest):
        return False
    try:
        msgspec.msgpack.decode(written)
    except msgspec.DecodeError as error:
        return "truncated" in str(error)
    return False
