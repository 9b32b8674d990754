"""Store providers that wrap a Foundry host's own stores. Each of the host's request scopes gets its own scope."""

import hashlib
import json
from collections.abc import Callable
from typing import Any, Self, TypeVar, Unpack, cast

from agent_framework import AgentSession, CheckpointStorage, SessionStore, WorkflowCheckpoint

from ..._extras import needs_extra
from ..._framework import encode_checkpoint_value, require_checkpoint_codec
from ..._text import printable
from ...envelope import Refusal, dump
from ...errors import SetupError, StorageError, UnprotectableError, raise_detached
from ...options import StoreOptions
from ...vault import FOUNDRY_SUFFIX, Vaults
from ..checkpoints.store import checkpoint_codec
from ..checkpoints.wrapper import VaultedCheckpointStorage
from ..sessions.wrapper import VaultedSessionStore
from ..wrapper import ShowsOptions, Wrapper
from .approvals import VaultedApprovalStore

with needs_extra("foundry", "Foundry hosting"):
    from agent_framework_foundry_hosting import (
        AgentSessionStoreProvider,
        CheckpointStoreProvider,
        ContextScopedStoreProvider,
        FoundryAgentSessionStore,
        FoundryRequestScope,
        FunctionApprovalStore,
        FunctionApprovalStoreProvider,
        StoreProvider,
    )
    from azure.ai.agentserver.core import AgentConfig, FoundryAgentRequestContext
    from azure.ai.agentserver.core.storage import FoundryStorageConflictError, FoundryStoragePreconditionError

W = TypeVar("W", bound=Wrapper)


class _Provider(ShowsOptions):
    """The base of the three providers: it wraps each store that the host's `_provider` gives for a request."""

    _provider: Any

    def _set_up(self, vault: Vaults, provider: object, options: StoreOptions) -> None:
        self._configure(vault, options)
        if isinstance(provider, type) or not callable(getattr(provider, "get_store", None)):
            raise SetupError(
                "`provider` must be a store provider object, with get_store(). Leave it out for the host's."
            )
        self._provider = provider

    def _wrap(self, wrapper_type: Callable[..., W], store: object, host_scope: FoundryRequestScope | None) -> W:
        """Return one request's wrapper, whose scope is the application's present one followed by the host's.

        A payload's key is derived from that combined scope, so a change to its spelling would make stored documents
        unreadable.
        """
        scope = self._settings.scope_now()
        # It stays a function if it was one, because tenants may then share the host's store.
        options = self._settings.as_options() | {"scope": (lambda: scope) if callable(self._settings.scope) else scope}
        wrapper = wrapper_type(store, self._vaults, **options)
        wrapper._suffix = FOUNDRY_SUFFIX + ("local" if host_scope is None else host_scope.storage_key)
        return wrapper


class VaultedCheckpointStoreProvider(_Provider, ContextScopedStoreProvider[CheckpointStorage]):
    """A store provider that wraps each checkpoint storage from `provider`, by default the host's own provider.

    Pass it to a Foundry host as `checkpoint_store_provider=`. Checkpoints are bound to `scope` and to the host's user
    and sandbox. `allowed_checkpoint_types` is also given to the default provider.
    """

    def __new__(cls, vault: Vaults, provider: object = None, **options: Any) -> Self:
        # Hosts choose by `isinstance` which methods to call, so the wrapper has to be of the same kind as `provider`.
        native = cls is VaultedCheckpointStoreProvider and isinstance(provider, CheckpointStoreProvider | None)
        return cast(Self, object.__new__(_NativeProvider if native else cls))

    def __init__(
        self,
        vault: Vaults,
        provider: ContextScopedStoreProvider[CheckpointStorage] | None = None,
        **options: Unpack[StoreOptions],
    ) -> None:
        require_checkpoint_codec()
        if provider is None:
            options["allowed_checkpoint_types"] = allowed = list(options.get("allowed_checkpoint_types") or ())
            provider = CheckpointStoreProvider(allowed_checkpoint_types=allowed)
        self._set_up(vault, provider, options)

    def get_store(
        self, *, config: AgentConfig, context_id: str, platform_context: FoundryAgentRequestContext
    ) -> CheckpointStorage:
        """Return the provider's store for this request, wrapped."""
        host_scope = _host_scope(config, platform_context)
        store = self._provider.get_store(config=config, context_id=context_id, platform_context=platform_context)
        return self._wrap(_TurnStorage, store, host_scope)


class _NativeProvider(VaultedCheckpointStoreProvider, CheckpointStoreProvider):
    """The variant of `VaultedCheckpointStoreProvider` for a provider that is a `CheckpointStoreProvider`."""

    def get_store_for_scope(
        self, *, scope: FoundryRequestScope | None, context_id: str, platform_context: FoundryAgentRequestContext
    ) -> CheckpointStorage:
        """Return the provider's store for a scope that the host has validated, wrapped."""
        store = self._provider.get_store_for_scope(
            scope=scope, context_id=context_id, platform_context=platform_context
        )
        return self._wrap(_TurnStorage, store, scope)

    def validate_checkpoint_value(self, value: object) -> None:
        """Check that an input or a reply could be stored under the allow-list.

        The host's own check would refuse a wrapped secret, so it is used only for a value that stays readable.
        """
        try:
            pickled = dump({"value": value}, checkpoint_codec(self._provider, self._settings))
        except Refusal as refusal:  # give no path: no detection has run, and a dict key may be a secret
            raise_detached(UnprotectableError(printable(f"A value in the input or reply {refusal}")))
        if not pickled.secrets and (self._settings.write_unprotected or not self._settings.encrypt_state):
            self._provider.validate_checkpoint_value(value)


class _TurnStorage(VaultedCheckpointStorage):
    """The checkpoint wrapper for one request. After a failed save, its `load_with_hash` raises `StorageError`.

    A host calls `load_with_hash` to bind its answer to the last checkpoint saved.
    """

    def __init__(self, storage: CheckpointStorage, vault: Vaults, **options: Any) -> None:
        super().__init__(storage, vault, **options)
        self._failure: Exception | None = None
        self.load_with_hash = self._load_for_binding

    async def save(self, checkpoint: WorkflowCheckpoint) -> str:
        try:
            saved_id = await super().save(checkpoint)
        except Exception as error:
            self._failure = error
            raise
        self._failure = None
        return saved_id

    async def _load_for_binding(self, checkpoint_id: str) -> tuple[WorkflowCheckpoint, str]:
        # The host would otherwise report success, and keep an older checkpoint.
        if self._failure is not None:
            raise StorageError(f"This turn's newest checkpoint was not saved. {self._failure}") from self._failure
        return await self._load_with_hash(checkpoint_id)

    async def _read_with_hash(self, checkpoint_id: str) -> tuple[WorkflowCheckpoint, str]:
        if callable(getattr(self._store.bare, "load_with_hash", None)):
            return await super()._read_with_hash(checkpoint_id)
        # Use the host's own formula, but on the stored form. The host would hash the restored checkpoint, without salt.
        # Guesses at a secret could be tested against that hash, and a changed config value would invalidate it.
        stored = await self._store.bare.load(checkpoint_id)
        text = json.dumps(encode_checkpoint_value(stored.to_dict()), sort_keys=True)
        return stored, hashlib.sha256(text.encode()).hexdigest()


class VaultedSessionStoreProvider(_Provider, StoreProvider[SessionStore]):
    """A store provider that wraps each session store from `provider`, by default the Responses host's provider.

    Pass it to a Foundry host as `agent_session_store_provider=`. The Invocations host keeps its sessions in
    `AgentSessionStoreProvider(store_name="invocation_sessions")`. Pass that as `provider` to keep using them.
    """

    def __init__(
        self, vault: Vaults, provider: StoreProvider[SessionStore] | None = None, **options: Unpack[StoreOptions]
    ) -> None:
        self._set_up(vault, AgentSessionStoreProvider() if provider is None else provider, options)

    def get_store(self, *, config: AgentConfig, platform_context: FoundryAgentRequestContext) -> SessionStore:
        """Return the provider's store for this request, wrapped."""
        host_scope = _host_scope(config, platform_context)
        store = self._provider.get_store(config=config, platform_context=platform_context)
        if not isinstance(store, FoundryAgentSessionStore):
            return self._wrap(VaultedSessionStore, store, host_scope)
        wrapper = self._wrap(_VersionedSessions, store, host_scope)
        # A read makes this store treat that version as the one it may overwrite, even if another request wrote it. So
        # the wrapper's own reads go through a second store.
        second = self._provider.get_store(config=config, platform_context=platform_context)
        wrapper._store.inspector = self._wrap(VaultedSessionStore, second, host_scope)._store
        return wrapper


class _VersionedSessions(VaultedSessionStore):
    """The wrapper for a `FoundryAgentSessionStore`. It lets that store's error for conflicting writes through."""

    async def set(self, session_id: str, session: AgentSession) -> None:
        try:
            return await super().set(session_id, session)
        except StorageError as error:
            conflict = error.__cause__
            if not conflict or not isinstance(
                conflict.__cause__, FoundryStorageConflictError | FoundryStoragePreconditionError
            ):
                raise
        # The Responses host recognises a conflict by this error's type and text.
        raise conflict


class VaultedApprovalStoreProvider(_Provider, StoreProvider[FunctionApprovalStore]):
    """A store provider that wraps each approval store from `provider`, by default the host's own provider.

    Pass it to a Foundry host as `function_approval_store_provider=`.
    """

    def __init__(
        self,
        vault: Vaults,
        provider: StoreProvider[FunctionApprovalStore] | None = None,
        **options: Unpack[StoreOptions],
    ) -> None:
        self._set_up(vault, FunctionApprovalStoreProvider() if provider is None else provider, options)

    def get_store(self, *, config: AgentConfig, platform_context: FoundryAgentRequestContext) -> FunctionApprovalStore:
        """Return the provider's store for this request, wrapped."""
        host_scope = _host_scope(config, platform_context)
        store = self._provider.get_store(config=config, platform_context=platform_context)
        return self._wrap(VaultedApprovalStore, store, host_scope)


def _host_scope(config: AgentConfig, context: FoundryAgentRequestContext) -> FoundryRequestScope | None:
    return FoundryRequestScope.from_context(config, context) if config.is_hosted else None
