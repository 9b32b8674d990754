"""Session stores as a `Store`."""

import asyncio
import contextlib
from collections import OrderedDict
from collections.abc import Collection
from pathlib import Path

from agent_framework import AgentSession, FileSessionStore, SessionStore
from agent_framework.exceptions import WorkflowCheckpointException

from ..._framework import session_file_name
from ...errors import VaultError
from ...redaction import Document, JsonCodec, MemoryCodec, SessionCodec
from ..folder.files import kind_of, parse_document, records_in_file
from ..folder.folder import Folder
from ..folder.plain import is_plain, only_file
from ..store import Store, inherits, record_of
from .document import SessionDocument, session_of

_REMEMBERED = 10_000


class Sessions(Store[str]):
    """The `Store` for any session store.

    It remembers which record each session last referred to, so that a `set` does not need a `get` first. An extra `get`
    could do harm, because a store may note the version that it returns as the one that the next `set` replaces.

    Raises `SetupError` if `private` is set and the store's folder cannot be made private.
    """

    kind = "session"
    overwrites = True

    def __init__(self, store: SessionStore, name: str, *, private: bool, durable: bool) -> None:
        files = None
        if isinstance(store, FileSessionStore):
            session_file_name(store, "check")
            path, plain = Path(store.storage_path).resolve(), is_plain(store, FileSessionStore, _probe)
            files = Folder(lambda: path, is_plain=plain, private=private, durable=durable)
        in_memory = inherits(store, SessionStore, "get", "set")
        self._writes_json = inherits(store, FileSessionStore, "set")
        codec = MemoryCodec() if in_memory else JsonCodec() if self._writes_json else SessionCodec()
        super().__init__(codec, name, files)
        self.may_read_before_set = True
        self._store = store
        self._remembers = not in_memory and not inherits(store, FileSessionStore, "get", "set")
        self._last_records: OrderedDict[str, set[str]] = OrderedDict()

    def file_of(self, key: str) -> str:
        return session_file_name(self._store, key)

    async def _read(self, key: str) -> list[Document]:
        stored = await self._store.get(key)
        documents: list[Document] = [] if stored is None else [SessionDocument.of(key, stored)]
        for document in documents:
            document.is_private = self.codec.deep_copies
        self._remember(key, documents)
        return documents

    async def _write(self, key: str, documents: list[Document], durable: bool) -> str:
        await self._store.set(key, session_of(documents[0]))
        self._remember(key, documents)
        return key

    async def _remove(self, key: str) -> bool:
        await self._store.delete(key)
        self._last_records.pop(key, None)
        return True

    async def records_of(self, key: str) -> set[str] | None:
        if self.folder is not None:
            return await asyncio.to_thread(records_in_file, self.folder / self.file_of(key))
        # Another worker may have replaced the session that was last seen here, so the store is asked.
        seen, now = self._last_records.get(key, set()), await super().records_of(key)
        return (seen or None) if now is None else now

    async def superseded(self, key: str) -> Collection[str]:
        if key in self._last_records or not self.may_read_before_set:
            return self._last_records.get(key, ())
        return await super().superseded(key)

    def wrote_nothing(self, error: WorkflowCheckpointException) -> bool:
        # The file store raises these only for a session that it refuses before writing.
        return self._writes_json and isinstance(error.__cause__, TypeError | ValueError)

    def _remember(self, session_id: str, documents: list[Document]) -> None:
        self._last_records.pop(session_id, None)
        if self._remembers:
            with contextlib.suppress(VaultError):
                self._last_records[session_id] = set(filter(None, map(record_of, documents)))
            if len(self._last_records) > _REMEMBERED:
                self._last_records.popitem(last=False)


async def _probe(folder: Path) -> bool:
    """Return True if `FileSessionStore` writes a sample session under the name and in the form expected."""
    store, sample = FileSessionStore(folder), AgentSession(session_id="sample")
    sample.state["n"] = 1
    await store.set("sample", sample)
    name, data = only_file(folder)
    stored = parse_document(data, ".json")
    return (name, kind_of(stored), stored["state"]) == (session_file_name(store, "sample"), "session", {"n": 1})
