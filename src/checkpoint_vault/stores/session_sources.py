"""Access to sessions in their stored form: through any store, and more exactly through a folder."""

import asyncio
import contextlib
from collections import OrderedDict
from collections.abc import Coroutine
from pathlib import Path

from agent_framework import AgentSession, FileSessionStore, SessionStore
from agent_framework.exceptions import WorkflowCheckpointException

from .._files import sync
from .._framework import session_file_name
from ..errors import VaultError
from ..redaction.marker import record_named_by
from ..vault import Location
from .folder.files import kind_of, read_document, record_in
from .folder.private import after_write, location_in, make_folder_private
from .wrapped import storage_errors

_REMEMBERED = 10_000


class AnyStore:
    """Remembers which record each session named: a store may treat `get` as taking the version that `set` replaces."""

    def __init__(self, store: SessionStore, get_is_harmless: bool = False) -> None:
        self._store = store
        self._remembers = not get_is_harmless
        self._named: OrderedDict[str, str | None] = OrderedDict()

    def validate(self, session_id: str) -> None:
        getattr(self._store, "validate_session_id", SessionStore.validate_session_id)(session_id)

    def location(self, session_id: str) -> Location:
        return Location()

    async def get(self, session_id: str) -> AgentSession | None:
        with storage_errors(f"load session {session_id!r}"):
            stored = await self._store.get(session_id)
        self._remember(session_id, stored)
        return stored

    async def set(self, session_id: str, stored: AgentSession, *, durably: bool) -> None:
        with storage_errors(f"save session {session_id!r}"):
            await self._store.set(session_id, stored)
        self._remember(session_id, stored)

    async def delete(self, session_id: str) -> None:
        with storage_errors(f"delete session {session_id!r}"):
            await self._store.delete(session_id)
        self._named.pop(session_id, None)

    async def named_record(self, session_id: str, *, may_read: bool = True) -> str | None:
        if session_id in self._named or not may_read:
            return self._named.get(session_id)
        with contextlib.suppress(WorkflowCheckpointException):
            stored = await self.get(session_id)
            return None if stored is None else record_named_by(stored.state)
        return None

    def _remember(self, session_id: str, stored: AgentSession | None) -> None:
        self._named.pop(session_id, None)
        if self._remembers:
            with contextlib.suppress(VaultError):
                self._named[session_id] = None if stored is None else record_named_by(stored.state)
            if len(self._named) > _REMEMBERED:
                self._named.popitem(last=False)


class FolderStore(AnyStore):
    def __init__(self, store: FileSessionStore, private: bool) -> None:
        super().__init__(store, get_is_harmless=True)
        self._file_store = store
        self._folder = Path(store.storage_path).resolve()
        self._private = private
        if private:
            make_folder_private(self._folder)

    def location(self, session_id: str) -> Location:
        return location_in(self._folder, session_file_name(self._file_store, session_id))

    async def set(self, session_id: str, stored: AgentSession, *, durably: bool) -> None:
        name = session_file_name(self._file_store, session_id)

        def finish() -> None:
            if self._private:
                after_write(self._folder, name)
            if durably:
                # The store does not sync. A power cut could bring back the old file after its record is gone.
                with contextlib.suppress(FileNotFoundError):
                    sync(self._folder / name)
                sync(self._folder)

        async def write() -> None:
            await AnyStore.set(self, session_id, stored, durably=durably)
            with storage_errors(f"make {name!r} private and durable"):
                await asyncio.to_thread(finish)

        await _to_the_end(write())

    async def delete(self, session_id: str) -> None:
        await _to_the_end(super().delete(session_id))

    async def named_record(self, session_id: str, *, may_read: bool = True) -> str | None:
        def read() -> str | None:
            with contextlib.suppress(OSError, ValueError, VaultError):
                document = read_document(self._folder / session_file_name(self._file_store, session_id))
                return record_in(document) if kind_of(document) == "session" else None
            return None

        return await asyncio.to_thread(read)


async def _to_the_end(work: Coroutine[None, None, None]) -> None:
    """The file store's thread goes on after a cancellation. It must end within this turn, or could undo the next."""
    task = asyncio.create_task(work)
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        while not task.done():
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.wait([task])
        raise
