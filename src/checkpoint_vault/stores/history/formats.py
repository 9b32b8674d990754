"""Reads and writes the two formats of `FileHistoryProvider`'s files: JSON lines, and length-prefixed MessagePack."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec
from agent_framework import FileHistoryProvider

from ..._files import retry_if_locked

_LENGTH_SIZE = 4
_MAX_ENTRY = 64 * 1024 * 1024


def parse_history(provider: FileHistoryProvider, data: bytes, last: int = 0) -> list[dict[str, Any]]:
    """Return the messages as plain data, or only the `last` ones. Raises `ValueError` for a damaged file."""
    if provider.serialization_format == "json":
        lines = [line for line in data.split(b"\n") if line and not line.isspace()]
        messages: list[Any] = list(map(provider.loads, map(bytes.decode, lines[-last:])))
    else:
        messages = list(map(msgspec.msgpack.decode, _entries(data)[-last:]))
    if not all(type(message) is dict and "role" in message for message in messages):
        raise ValueError("An entry of the history is not a message.")
    return messages


def encode_history(provider: FileHistoryProvider, messages: Iterable[dict[str, Any]]) -> bytes:
    """Return the bytes that `provider` would append. Raises `ValueError` for a message that it could not read back."""
    parts = []
    for message in messages:
        if provider.serialization_format == "json":
            dumped = provider.dumps({"type": "message", **message})
            line = dumped.encode() if isinstance(dumped, str) else dumped
            if b"\n" in line or b"\r" in line:
                raise ValueError("The provider's `dumps` must return one line.")
            parts += [line, b"\n"]
        else:
            entry = msgspec.msgpack.encode({"type": "message", **message})
            if len(entry) > _MAX_ENTRY:
                raise ValueError("A message is past the provider's size limit of 64 MiB.")
            parts += [len(entry).to_bytes(_LENGTH_SIZE, "big"), entry]
    return b"".join(parts)


def append_whole(path: Path, data: bytes, mode: int) -> None:
    """Append `data` to a file, normally in one system call, so that other processes' writes do not interleave with it.

    If the write fails partway, the part that was written is removed.
    """
    with retry_if_locked(open)(path, "ab", buffering=0, opener=lambda name, flags: os.open(name, flags, mode)) as file:
        written = 0
        try:
            while written < len(data):
                written += file.write(data[written:])
        except OSError:
            if written:  # half a message, on a full disk, would keep the whole history from loading
                file.truncate(file.tell() - written)
            raise


def _entries(data: bytes) -> list[memoryview]:
    entries, view, at = [], memoryview(data), 0
    while at < len(data):
        start = at + _LENGTH_SIZE
        at = start + int.from_bytes(data[at:start], "big")
        if at > len(data):
            raise ValueError("The history's last entry is cut short.")
        entries.append(view[start:at])
    return entries
