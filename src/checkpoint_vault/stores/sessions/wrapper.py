"""The wrapper around a session store."""

import warnings
from functools import cached_property
from typing import Any

from agent_framework import AgentSession, SessionStore

from ...config.declared import Config
from ...vault import Vaults
from ..options import DetectOption, OnSaveError, Options, Scope
from ..protector import Protector
from ..refresh import Refresh
from ..store import require_methods
from ..wrapper import Wrapper
from .document import SessionDocument, loaded_session
from .store import Sessions

with warnings.catch_warnings(action="ignore"):

    class _Base(SessionStore):
        """A base class that absorbs the warning about subclassing an experimental class, so imports stay quiet."""


class VaultedSessionStore(Wrapper, _Base):
    """A `SessionStore` that keeps secrets in `vault` and gives `store` references to them.

    The options are those of `VaultedCheckpointStorage`. Each `set` deletes the session's previous record.
    """

    def __init__(
        self,
        store: SessionStore,
        vault: Vaults,
        *,
        config: Config | None = None,
        config_only: bool = False,
        encrypt_state: bool = False,
        allow_unencrypted: bool = False,
        scope: Scope = "",
        private_files: bool = True,
        verify_saves: bool = False,
        on_save_error: OnSaveError | None = None,
        detect: DetectOption = None,
        refresh: Refresh | None = None,
        name: str = "",
        durable: bool = False,
    ) -> None:
        require_methods(store, "session store", "get", "set", "delete")
        options = Options.among(locals())
        self._bare = store
        self._validate = getattr(store, "validate_session_id", SessionStore.validate_session_id)
        self._store = Sessions(store, name, private=private_files, durable=durable)
        self._protector = Protector(self._store, vault, options)

    @cached_property
    def storage_path(self) -> Any:
        """The wrapped store's `storage_path`. Raises `AttributeError` if it has none."""
        return self._bare.storage_path  # type: ignore[attr-defined]

    async def get(self, session_id: str) -> AgentSession | None:
        """Return the session as a new object with its secrets restored, or `None` if there is no such session."""
        self._validate(session_id)
        return next(map(loaded_session, await self._protector.now().load(session_id)), None)

    async def set(self, session_id: str, session: AgentSession) -> None:
        """Save the session with references in place of its secrets.

        The new record is written durably first, then the session is stored, and then its previous record is deleted.
        """
        self._validate(session_id)
        await self._protector.now().save(session_id, SessionDocument.to_save(session_id, session))

    async def delete(self, session_id: str) -> None:
        """Delete the session, then its record. Raises `IntegrityError` if it belongs to another scope."""
        self._validate(session_id)
        await self._protector.now().delete(session_id)
