"""The wrapper around a session store."""

import asyncio
import contextlib
import warnings
import weakref
from collections import OrderedDict
from pathlib import Path

from agent_framework import AgentSession, FileSessionStore, SessionStore
from agent_framework.exceptions import WorkflowCheckpointException

from .._files import sync
from .._framework import session_file_name
from ..config.declared import Config
from ..errors import RecordMissingError, VaultError
from ..redaction.capture import Medium
from ..redaction.marker import record_named_by
from ..vault.record import Home
from ..vault.vault import Vault
from .folder import after_write, home_in, make_folder_private
from .protector import OnSaveError, Protector
from .session_codec import SessionCodec
from .stored_files import is_stored_data, kind_of, read_document, record_in
from .wrapped import require_methods, storage_errors

_REMEMBERED = 10_000

with warnings.catch_warnings(action="ignore"):

    class _Base(SessionStore):
        """Takes the framework's warning about subclassing an experimental class, which would show at every import."""


class VaultedSessionStore(_Base):
    """A `SessionStore` that keeps secrets in `vault` and gives `store` references to them.

    The options are those of `VaultedCheckpointStorage`. Each `set` removes the record that it supersedes.
    """

    _may_read_before_set = True

    def __init__(
        self,
        store: SessionStore,
        vault: Vault,
        *,
        config: Config | None = None,
        config_only: bool = False,
        encrypt_state: bool = False,
        allow_unencrypted: bool = False,
        scope: str = "",
        private_files: bool = True,
        verify_saves: bool = False,
        on_save_error: OnSaveError | None = None,
    ) -> None:
        require_methods(store, "session store", "get", "set", "delete")
        in_memory = getattr(type(store), "set", None) is SessionStore.set
        self._protector = Protector(vault, config, config_only, scope, on_save_error)
        medium = Medium.MEMORY if in_memory else Medium.SESSION_CODEC
        self._codec = SessionCodec(self._protector, medium, encrypt_state, allow_unencrypted)
        self._stored = (
            _FolderStore(store, private_files) if isinstance(store, FileSessionStore) else _AnyStore(store, in_memory)
        )
        self._verify_saves = verify_saves
        self._turns: weakref.WeakValueDictionary[tuple[int, str], asyncio.Lock] = weakref.WeakValueDictionary()

    async def get(self, session_id: str) -> AgentSession | None:
        """Return a copy of the session with its secrets back, or `None` if there is none."""
        self._stored.validate(session_id)
        stored = await self._stored.get(session_id)
        while stored is not None:
            try:
                return await self._codec.restore(stored, session_id)
            except RecordMissingError:
                # Another turn may have superseded it since it was read.
                missing = record_named_by(stored.state)
                stored = await self._stored.get(session_id)
                if stored is not None and record_named_by(stored.state) == missing:
                    raise
        return None

    async def set(self, session_id: str, session: AgentSession) -> None:
        """Make the record durable, store the session with references, then remove the superseded record."""
        self._stored.validate(session_id)
        try:
            await self._set(session_id, session)
            if self._verify_saves:
                await self.get(session_id)
        except WorkflowCheckpointException as error:
            await self._protector.report(error, session_id)
            raise

    async def delete(self, session_id: str) -> None:
        """Delete the session, then its record."""
        self._stored.validate(session_id)
        async with self._turn(session_id):
            record_id = await self._stored.named_record(session_id)
            await self._stored.delete(session_id)
        if record_id is not None:
            await self._protector.discard(record_id, self._codec.owner(session_id))

    async def _set(self, session_id: str, session: AgentSession) -> None:
        stored, protected = await self._codec.protect(session_id, session)
        owner = self._codec.owner(session_id)
        async with self._turn(session_id):
            home = None
            if protected and protected.record:
                home = await self._stored.home(session_id)
                await self._protector.commit(*protected.record, owner, home)
            # A record seen in the store has landed, so once this write has too, nothing can name it again.
            superseded = await self._stored.named_record(session_id, may_read=self._may_read_before_set)
            await self._stored.set(session_id, stored, durably=superseded is not None)
        if superseded is not None:
            # In a copy of a folder, the superseded record is still the original's.
            await self._protector.tidy(superseded, owner, (home or await self._stored.home(session_id)).folder)

    def _turn(self, session_id: str) -> asyncio.Lock:
        """Writes to one session take turns, or each would remove the same superseded record and leave the others."""
        return self._turns.setdefault((id(asyncio.get_running_loop()), session_id), asyncio.Lock())


class _AnyStore:
    """Remembers which record each session named: a store may treat `get` as taking the version that `set` replaces."""

    def __init__(self, store: SessionStore, get_is_harmless: bool = False) -> None:
        self._store = store
        self._remembers = not get_is_harmless
        self._named: OrderedDict[str, str | None] = OrderedDict()

    def validate(self, session_id: str) -> None:
        getattr(self._store, "validate_session_id", SessionStore.validate_session_id)(session_id)

    async def home(self, session_id: str) -> Home:
        return Home()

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


class _FolderStore(_AnyStore):
    def __init__(self, store: FileSessionStore, private: bool) -> None:
        super().__init__(store, get_is_harmless=True)
        self._file_store = store
        self._folder = Path(store.storage_path).resolve()
        self._private = private
        if private:
            make_folder_private(self._folder)

    async def home(self, session_id: str) -> Home:
        return await asyncio.to_thread(home_in, self._folder, session_file_name(self._file_store, session_id))

    async def set(self, session_id: str, stored: AgentSession, *, durably: bool) -> None:
        name = session_file_name(self._file_store, session_id)

        def finish() -> None:
            if self._private:
                after_write(self._folder, name, is_stored_data)
            if durably:
                # The store does not sync. A power cut could bring back the old file after its record is gone.
                with contextlib.suppress(FileNotFoundError):
                    sync(self._folder / name)
                sync(self._folder)

        async def write() -> None:
            await _AnyStore.set(self, session_id, stored, durably=durably)
            with storage_errors(f"make {name!r} private and durable"):
                await asyncio.to_thread(finish)

        # The store's write goes on after a cancellation, so what follows it must too.
        await asyncio.shield(write())

    async def named_record(self, session_id: str, *, may_read: bool = True) -> str | None:
        def read() -> str | None:
            with contextlib.suppress(OSError, ValueError, VaultError):
                document = read_document(self._folder / session_file_name(self._file_store, session_id))
                return record_in(document) if kind_of(document) == "session" else None
            return None

        return await asyncio.to_thread(read)
