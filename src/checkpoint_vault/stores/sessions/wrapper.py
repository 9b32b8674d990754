"""The wrapper around a session store."""

import warnings
from functools import cached_property
from typing import Any, Unpack

from agent_framework import AgentSession, SessionStore

from ...options import StoreOptions
from ...vault import Vaults
from ..store import require_methods
from ..wrapper import Wrapper
from .document import SessionDocument, loaded_session
from .store import session_store

with warnings.catch_warnings(action="ignore"):

    class _Base(SessionStore):
        """A base class that absorbs the warning about subclassing an experimental class, so imports stay quiet."""


class VaultedSessionStore(Wrapper, _Base):
    """A `SessionStore` that gives `store` encrypted sessions, and keeps their keys and secrets in `vault`.

    `checkpoint_vault.options.StoreOptions` describes the options.
    """

    def __init__(self, store: SessionStore, vault: Vaults, **options: Unpack[StoreOptions]) -> None:
        require_methods(store, "session store", "get", "set", "delete")
        self._validate = getattr(store, "validate_session_id", SessionStore.validate_session_id)
        self._store = session_store(store, self._configure(vault, options))

    @cached_property
    def storage_path(self) -> Any:
        """The wrapped store's `storage_path`. Raises `AttributeError` if it has none."""
        return self._store.bare.storage_path

    async def get(self, session_id: str) -> AgentSession | None:
        """Return the session as a new object, or `None` if there is no such session."""
        self._validate(session_id)
        return next(map(loaded_session, await self._now().load(session_id)), None)

    async def set(self, session_id: str, session: AgentSession) -> None:
        """Save the session. Raises `IntegrityError` if its id is that of another scope's session."""
        self._validate(session_id)
        await self._now().save(session_id, SessionDocument.to_save(session_id, session))

    async def delete(self, session_id: str) -> None:
        """Delete the session. Raises `IntegrityError` if it belongs to another scope."""
        self._validate(session_id)
        await self._now().delete(session_id)
