"""The wrapper around a session store."""

import asyncio
import functools
import warnings
import weakref

from agent_framework import AgentSession, FileSessionStore, SessionStore
from agent_framework.exceptions import WorkflowCheckpointException

from ..config.declared import Config
from ..errors import RecordMissingError, StorageError
from ..redaction.capture import Medium
from ..redaction.marker import record_named_by
from ..vault import Vault
from .protector import OnSaveError, Protector
from .session_codec import SessionCodec
from .session_sources import AnyStore, FolderStore
from .wrapped import inherits, require_methods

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
        in_memory = inherits(store, SessionStore, "get", "set")
        self._is_file_store = inherits(store, FileSessionStore, "set")
        self._protector = Protector(vault, config, config_only, scope, on_save_error)
        medium = Medium.MEMORY if in_memory else Medium.SESSION_JSON if self._is_file_store else Medium.SESSION_UNKNOWN
        self._codec = SessionCodec(self._protector, medium, encrypt_state, allow_unencrypted)
        self._stored = (
            FolderStore(store, private_files) if isinstance(store, FileSessionStore) else AnyStore(store, in_memory)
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
        owner, location = self._codec.owner(session_id), functools.partial(self._stored.location, session_id)
        record = protected.record if protected else None
        async with self._turn(session_id):
            if record:
                await self._protector.commit(*record, owner, location)
            # A record seen in the store has landed, so once this write has too, nothing can name it again.
            superseded = await self._stored.named_record(session_id, may_read=self._may_read_before_set)
            try:
                await self._stored.set(session_id, stored, durably=superseded is not None)
            except StorageError as error:
                # The file store raises these only for a session that it refuses before writing.
                if record and self._is_file_store and isinstance(error.__cause__, TypeError | ValueError):
                    await self._protector.tidy(record[0], owner)
                raise
        if superseded is not None:
            # In a copy of a folder, the superseded record is still the original's.
            await self._protector.tidy(superseded, owner, location)

    def _turn(self, session_id: str) -> asyncio.Lock:
        """Writes to one session take turns, or each would remove the same superseded record and leave the others."""
        return self._turns.setdefault((id(asyncio.get_running_loop()), session_id), asyncio.Lock())
