"""The `Store` for an unmodified `FileHistoryProvider`, which appends under the folder's lock and mends a torn end."""

import asyncio
import io
import logging
import os
import sys
import time
from pathlib import Path
from typing import BinaryIO, ClassVar

from agent_framework import FileHistoryProvider, Message

from ..._files import flush, retry_if_locked, write_new
from ..._framework import plain_file_of, replay_window
from ..._text import printable
from ...envelope import MARKER_KEY, Body, Document, Marker
from ..folder.folder import torn_file_of
from ..folder.formats import open_regular
from ..folder.plain import only_file
from ..folder.store import FolderStore
from ..guard import Guard
from ..store import claim_of
from .formats import HistoryFormat
from .messages import MessageDocument, stored_message
from .store import Conversation, History

logger = logging.getLogger("checkpoint_vault")

_FIRST_READ = 2**15
_TIME_TO_FINISH = 0.05
"""Seconds for a worker without the wrapper, which takes no lock, to finish what looks like a torn end."""


class HistoryFolder(FolderStore[Conversation], History):
    """The `Store` for an unmodified `FileHistoryProvider`. It reads and appends to the files directly.

    The provider's own append is slow, because it builds a `Message` for every line of the file.
    """

    replaces: ClassVar = {"read": "get_messages", "write": "save_messages"}
    reads_end_alone = True

    @property
    def _format(self) -> HistoryFormat:
        return HistoryFormat(self.bare.serialization_format == "json", self.bare.loads, self.bare.dumps)

    def path_of(self, key: Conversation) -> Path:
        return plain_file_of(self.bare, key.id)

    def parse(self, key: Conversation, data: bytes) -> list[Document]:
        return list(map(stored_message, self._format.parse(data)[0]))

    def encode(self, documents: list[Document]) -> bytes:
        return self._format.encode(document.body for document in documents)

    async def read_end(self, key: Conversation, count: int) -> list[Document]:
        return await asyncio.to_thread(self._read_file, key, replay_window(count))

    def _read_file(self, key: Conversation, last: int = 0) -> list[Document]:
        """Return the `last` messages, or all. It takes no lock, so that a read-only folder can be read."""
        path, before = self.path_of(key), None
        while True:
            try:
                with open_regular(path) as file:
                    _, data = self._end_of(file, last)
                return list(map(stored_message, self._format.parse(data, last)[0]))
            except FileNotFoundError:
                return []
            except ValueError:
                if data == before:  # otherwise a torn end may have been replaced in the middle of the read
                    raise
                before = data

    def _end_of(self, file: BinaryIO, last: int) -> tuple[int, bytes]:
        """Return an offset at which a message starts, and the bytes from there on: at least the `last` messages."""
        size, window = os.fstat(file.fileno()).st_size, _FIRST_READ if self._format.is_json and last else sys.maxsize
        while (start := size - window) > 0:
            file.seek(start)
            cut, *lines = io.BytesIO(file.read()).readlines() or [b""]
            if sum(line.endswith((b"}\n", b"}\r\n")) for line in lines) >= last:
                return start + len(cut), b"".join(lines)
            window *= 4
        file.seek(0)
        return 0, file.read()

    def _write_file(self, key: Conversation, data: bytes, guard: Guard | None) -> None:
        path = self.path_of(key)
        if not data and not path.exists():
            return
        with self.files.locked():
            if not os.path.lexists(path):
                write_new(path, b"", inherit=not self.files.private)
            file = retry_if_locked(open)(path, "a+b", buffering=0)
            try:
                self._add(file, self._make_ready(file, path, key, guard) + data)
            except BaseException:
                file.close()
                raise
        with file:
            if self.files.durable:  # even with nothing new: a replay acknowledges what a killed worker never synced
                flush(file.fileno())
        self.files.finish(path, is_synced=True)

    def _make_ready(self, file: BinaryIO, path: Path, key: Conversation, guard: Guard | None) -> bytes:
        """Prepare the file for an append: check its scope, and move a half-written last message to a separate file.

        Return the bytes to write before the new messages: a newline if the last JSON line lacks one, or else nothing.
        """
        before = None
        while True:
            start, end = self._end_of(file, 1)
            messages, size = self._format.parse(end, 1)
            if size == len(end) or end == before:
                break
            before = end
            time.sleep(_TIME_TO_FINISH)
        # The history was loaded just now. This finds another scope that has made it since.
        if guard:
            guard.check(key.id, _markers_of(messages) or self._all_markers(file))
        if size < len(end):
            _keep_aside(path, end[size:], private=self.files.private)
            file.truncate(start + size)
        return b"\n" if self._format.is_json and end[:size][-1:] not in (b"", b"\n") else b""

    def _all_markers(self, file: BinaryIO) -> list[Marker]:
        data = self._end_of(file, 0)[1]
        return _markers_of(self._format.parse(data)[0]) if MARKER_KEY.encode() in data else []

    @staticmethod
    def _add(file: BinaryIO, data: bytes) -> None:
        """Append all of `data` or, if the disk is full, none of it."""
        written = 0
        try:
            while written < len(data):
                written += file.write(data[written:])
        except OSError:
            if written:
                file.truncate(file.tell() - written)
            raise


def _markers_of(messages: list[Body]) -> list[Marker]:
    claims = (claim_of(message.get(MessageDocument.holder)) for message in messages)
    return [claim for claim in claims if isinstance(claim, Marker)]


def _keep_aside(path: Path, torn: bytes, *, private: bool) -> None:
    if not os.path.lexists(aside := torn_file_of(path)):
        write_new(aside, b"", inherit=not private)
    with open(aside, "ab") as file:
        file.write(torn + b"\n")
        file.flush()
        flush(file.fileno())
    logger.warning(
        "The history %s ended in %d bytes of a save that never finished. They were moved to %s.",
        printable(str(path)),
        len(torn),
        printable(aside.name),
    )


async def probe(folder: Path) -> bool:
    """Return True if `FileHistoryProvider` writes sample messages as expected, in both of its formats."""
    sample = [Message("user", ["é"]), Message("assistant", ["two"])]
    for provider in (
        FileHistoryProvider(folder / "a"),
        FileHistoryProvider(folder / "b", serialization_format="msgpack"),
    ):
        await provider.save_messages("sample", sample)
        path = plain_file_of(provider, "sample")
        name, data = only_file(path.parent)
        messages, _ = HistoryFormat(provider.serialization_format == "json").parse(data)
        if name != path.name or messages != [each.to_dict() for each in sample]:
            return False
    return True
