"""Session stores as a `Store`: any store, and more exactly the framework's file store."""

import asyncio
import contextlib
import copy
import json
from collections import OrderedDict
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import Any

from agent_framework import AgentSession, FileSessionStore, SessionStore
from agent_framework.exceptions import WorkflowCheckpointException

from ..._framework import session_file_name
from ...errors import VaultError
from ...redaction import Body, Document, JsonCodec, MemoryCodec, ObjectCodec, Refusal, SessionCodec, Snapshot
from ...vault import Location
from ..folder.files import records_in_file
from ..folder.private import Folder, despite_locks, folder_identity, to_the_end
from ..store import Store, inherits, is_plain, record_of

_BODY = ("state", "service_session_id")
_REMEMBERED = 10_000


class SessionDocument(Document):
    holder = "state"

    @classmethod
    def of(cls, session_id: str, session: AgentSession) -> "SessionDocument":
        routing = {"session_id": session_id} | {name: item for name, item in vars(session).items() if name not in _BODY}
        return cls(routing, {name: getattr(session, name) for name in _BODY}, copy.copy(session))

    @classmethod
    def to_save(cls, session_id: str, session: AgentSession) -> "SessionDocument":
        """The dicts and lists in a subclass's own attributes are copied, so that the store is given what was checked.

        Objects stay as they are: a copy made by pickle's rules could lose what the store would have kept.
        """
        session = copy.copy(session)
        with contextlib.suppress(Refusal):  # `redact` meets it again, and names the place
            own = Snapshot({name: item for name, item in vars(session).items() if name not in _BODY}, ObjectCodec())
            for holder, key, seen in own.places:
                holder[key] = seen.original
            vars(session).update(own.body)
        return cls.of(session_id, session)

    def authenticated(self) -> list[object]:
        return [self.source.session_id]

    def stand_in(self, reference: str) -> Body:
        return {"state": {"encrypted": reference}, "service_session_id": None}

    def to_json(self, body: Body) -> bytes:
        session = AgentSession.to_dict(session_of(self, body))
        return json.dumps(session, separators=(",", ":"), allow_nan=False).encode()

    def from_json(self, data: bytes) -> Body:
        session = AgentSession.from_dict(json.loads(data))
        return {name: getattr(session, name) for name in _BODY}


def session_of(document: Document, body: Body | None = None) -> AgentSession:
    session: AgentSession = copy.copy(document.source)
    vars(session).update(body or document.body)
    return session


class AnySessions(Store):
    """Remembers which record each session named: a store may treat `get` as taking the version that `set` replaces."""

    kind = "session"
    overwrites = True

    def __init__(self, store: SessionStore, name: str = "") -> None:
        in_memory = inherits(store, SessionStore, "get", "set")
        self._writes_json = inherits(store, FileSessionStore, "set")
        super().__init__(MemoryCodec() if in_memory else JsonCodec() if self._writes_json else SessionCodec(), name)
        self.may_read_before_set = True
        self._store = store
        self._remembers = not in_memory and not inherits(store, FileSessionStore, "get", "set")
        self._named: OrderedDict[str, set[str]] = OrderedDict()

    async def read(self, id_: Any) -> list[Document]:
        stored = await self._store.get(id_)
        documents: list[Document] = [] if stored is None else [SessionDocument.of(id_, stored)]
        for document in documents:
            document.is_private = self.codec.deep_copies
        self._remember(id_, documents)
        return documents

    async def write(self, id_: Any, documents: list[Document], *, durable: bool) -> None:
        await self._store.set(id_, session_of(documents[0]))
        self._remember(id_, documents)

    async def remove(self, id_: Any) -> bool:
        await self._store.delete(id_)
        self._named.pop(id_, None)
        return True

    async def records_of(self, id_: Any) -> set[str] | None:
        """Another worker may have replaced the session that was last seen here, so the store is asked."""
        seen, now = self._named.get(id_, set()), await super().records_of(id_)
        return (seen or None) if now is None else now

    async def superseded(self, id_: Any) -> Collection[str]:
        if id_ in self._named or not self.may_read_before_set:
            return self._named.get(id_, ())
        return await super().superseded(id_)

    def wrote_nothing(self, error: WorkflowCheckpointException) -> bool:
        # The file store raises these only for a session that it refuses before writing.
        return self._writes_json and isinstance(error.__cause__, TypeError | ValueError)

    def _remember(self, session_id: str, documents: list[Document]) -> None:
        self._named.pop(session_id, None)
        if self._remembers:
            with contextlib.suppress(VaultError):
                self._named[session_id] = set(filter(None, map(record_of, documents)))
            if len(self._named) > _REMEMBERED:
                self._named.popitem(last=False)


class _SessionFiles(AnySessions):
    """Any `FileSessionStore`. Its folder, and a session's usual file if that is there, are kept private."""

    def __init__(self, store: FileSessionStore, name: str, private: bool, durable: bool) -> None:
        super().__init__(store, name)
        session_file_name(store, "check")
        path = Path(store.storage_path).resolve()
        self._files = Folder(lambda: path, private=private, durable=durable)

    async def read(self, id_: Any) -> list[Document]:
        return await despite_locks(partial(super().read, id_))

    async def write(self, id_: Any, documents: list[Document], *, durable: bool) -> None:
        async def write() -> None:
            await despite_locks(partial(AnySessions.write, self, id_, documents, durable=durable))
            await self._files.after_write(session_file_name(self._store, id_), durable=durable)

        # The store's thread goes on after a cancellation. It must end within this turn, or could undo the next.
        await to_the_end(asyncio.create_task(write()))

    async def remove(self, id_: Any) -> bool:
        await to_the_end(asyncio.create_task(despite_locks(partial(super().remove, id_))))
        await self.make_durable(id_)
        return True

    async def make_durable(self, id_: Any) -> None:
        await self._files.make_durable(session_file_name(self._store, id_))


class _SessionFolder(_SessionFiles):
    @property
    def folder(self) -> Path:
        return self._files.path

    @property
    def identity(self) -> str:
        return folder_identity(self.folder)

    def location(self, id_: Any) -> Location:
        return self._files.location(session_file_name(self._store, id_))

    async def records_of(self, id_: Any) -> set[str] | None:
        return await asyncio.to_thread(records_in_file, self.folder / session_file_name(self._store, id_))


def session_store(store: SessionStore, name: str = "", *, private: bool = True, durable: bool = False) -> AnySessions:
    """Raises `SetupError` for a folder that cannot be made `private`."""
    if not isinstance(store, FileSessionStore):
        return AnySessions(store, name)
    return (_SessionFolder if is_plain(store, FileSessionStore) else _SessionFiles)(store, name, private, durable)
