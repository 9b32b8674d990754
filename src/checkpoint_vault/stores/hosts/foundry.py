"""Store providers that wrap a Foundry host's own stores. Each of the host's request scopes gets its own scope."""

import dataclasses
import hashlib
import json
from collections.abc import Iterable
from typing import Any, Self, cast

from agent_framework import AgentSession, CheckpointStorage, InMemoryCheckpointStorage, SessionStore, WorkflowCheckpoint

from ..._extras import needs_extra
from ..._framework import encode_checkpoint_value, types_allowed_by
from ..._text import printable
from ...config.declared import Config, declare
from ...detect import Detector
from ...errors import SetupError, StorageError, UnprotectableError, raise_detached
from ...redaction import ObjectCodec, Policy, Refusal, without_secrets
from ...vault import Vaults
from ..checkpoints.document import CheckpointDocument
from ..checkpoints.wrapper import VaultedCheckpointStorage
from ..options import DetectOption, OnSaveError, Options, Scope, scope_now
from ..refresh import Refresh
from ..sessions.wrapper import VaultedSessionStore
from ..wrapper import ShowsOptions, protector_of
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


class VaultedCheckpointStoreProvider(ShowsOptions, ContextScopedStoreProvider[CheckpointStorage]):
    """A store provider that wraps each checkpoint storage from `provider`, by default the host's own provider.

    Pass it to a Foundry host as `checkpoint_store_provider=`. The options are those of `VaultedCheckpointStorage`.
    Records are bound to `scope` and to the host's user and sandbox. `allowed_checkpoint_types` is also given to the
    default provider.
    """

    def __new__(cls, vault: Vaults, provider: object = None, **options: Any) -> Self:
        # Hosts choose by `isinstance` which methods to call, so the wrapper has to be of the same kind as `provider`.
        native = cls is VaultedCheckpointStoreProvider and isinstance(provider, CheckpointStoreProvider | None)
        return cast(Self, object.__new__(_NativeProvider if native else cls))

    def __init__(
        self,
        vault: Vaults,
        provider: ContextScopedStoreProvider[CheckpointStorage] | None = None,
        *,
        config: Config | None = None,
        config_only: bool = False,
        encrypt_state: bool = False,
        allow_unencrypted: bool = False,
        allowed_checkpoint_types: Iterable[str] | None = None,
        scope: Scope = "",
        private_files: bool = True,
        verify_saves: bool = False,
        on_save_error: OnSaveError | None = None,
        detect: DetectOption = None,
        refresh: Refresh | None = None,
        name: str = "",
        durable: bool = False,
    ) -> None:
        allowed = list(allowed_checkpoint_types or ())
        self._vault, self._scope = vault, scope
        self._options: dict[str, Any] = {
            "config": None if config is None else declare(config),
            "config_only": config_only,
            "encrypt_state": encrypt_state,
            "allow_unencrypted": allow_unencrypted,
            "allowed_checkpoint_types": allowed,
            "private_files": private_files,
            "verify_saves": verify_saves,
            "on_save_error": on_save_error,
            "detect": detect,
            "refresh": refresh,
            "name": name,
            "durable": durable,
        }
        # A wrong option fails now, not at the first request.
        trial = VaultedCheckpointStorage(InMemoryCheckpointStorage(), vault, scope=scope, **self._options)
        self._protector = protector_of(trial)
        self._provider = CheckpointStoreProvider(allowed_checkpoint_types=allowed) if provider is None else provider
        _require_provider(self._provider)

    def get_store(
        self, *, config: AgentConfig, context_id: str, platform_context: FoundryAgentRequestContext
    ) -> CheckpointStorage:
        """Return the provider's store for this request, wrapped."""
        host_scope = _host_scope(config, platform_context)
        store = self._provider.get_store(config=config, context_id=context_id, platform_context=platform_context)
        return self._wrap(store, host_scope, context_id)

    def _wrap(self, store: CheckpointStorage, scope: FoundryRequestScope | None, context_id: str) -> CheckpointStorage:
        # Each context has its own store. A separate name keeps one context's store from owning another's records.
        options = self._options | {"name": f"{self._options['name']}/{context_id}"}
        return _TurnStorage(store, self._vault, scope=_label(self._scope, scope), **options)


class _NativeProvider(VaultedCheckpointStoreProvider, CheckpointStoreProvider):
    """The variant of `VaultedCheckpointStoreProvider` for a provider that is a `CheckpointStoreProvider`."""

    _provider: CheckpointStoreProvider

    def get_store_for_scope(
        self, *, scope: FoundryRequestScope | None, context_id: str, platform_context: FoundryAgentRequestContext
    ) -> CheckpointStorage:
        """Return the provider's store for a scope that the host has validated, wrapped."""
        store = self._provider.get_store_for_scope(
            scope=scope, context_id=context_id, platform_context=platform_context
        )
        return self._wrap(store, scope, context_id)

    def validate_checkpoint_value(self, value: object) -> None:
        """Check that an input or a reply could be stored under the allow-list.

        Its secrets are taken out first, because the host's own check would refuse them.
        """
        document = CheckpointDocument({}, {"input": {"value": value}, "metadata": {}})
        detector = Detector(detect=False)
        policy = Policy(
            codec=ObjectCodec(),
            detector=detector,
            certain=detector,
            encrypt_state=self._options["encrypt_state"],
            allowed_types=[*types_allowed_by(self._provider), *self._options["allowed_checkpoint_types"]],
        )
        try:
            stored = without_secrets(document, policy)
        except Refusal as refusal:  # give no path: no detection has run, and a dict key may be a secret
            raise_detached(UnprotectableError(printable(f"A value in the input or reply {refusal}")))
        self._provider.validate_checkpoint_value(stored)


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
        # The framework only logs a failed save. The host would report success, and keep an older checkpoint.
        if self._failure is not None:
            raise StorageError(f"This turn's newest checkpoint was not saved. {self._failure}") from self._failure
        return await self._load_with_hash(checkpoint_id)

    async def _read_with_hash(self, checkpoint_id: str) -> tuple[WorkflowCheckpoint, str]:
        if callable(getattr(self._storage, "load_with_hash", None)):
            return await super()._read_with_hash(checkpoint_id)
        # Use the host's own formula, but on the stored form. The host would hash the restored checkpoint, without salt.
        # Guesses at a secret could be tested against that hash, and a changed config value would invalidate it.
        stored = await self._storage.load(checkpoint_id)
        text = json.dumps(encode_checkpoint_value(stored.to_dict()), sort_keys=True)
        return stored, hashlib.sha256(text.encode()).hexdigest()


class VaultedSessionStoreProvider(ShowsOptions, StoreProvider[SessionStore]):
    """A store provider that wraps each session store from `provider`, by default the Responses host's provider.

    Pass it to a Foundry host as `agent_session_store_provider=`. The options are those of `VaultedSessionStore`. The
    Invocations host keeps its sessions in `AgentSessionStoreProvider(store_name="invocation_sessions")`. Pass that as
    `provider` to keep using them.
    """

    def __init__(
        self,
        vault: Vaults,
        provider: StoreProvider[SessionStore] | None = None,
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
        self._vault, self._scope = vault, scope
        self._options: dict[str, Any] = {
            "config": None if config is None else declare(config),
            "config_only": config_only,
            "encrypt_state": encrypt_state,
            "allow_unencrypted": allow_unencrypted,
            "private_files": private_files,
            "verify_saves": verify_saves,
            "on_save_error": on_save_error,
            "detect": detect,
            "refresh": refresh,
            "name": name,
            "durable": durable,
        }
        self._protector = protector_of(VaultedSessionStore(SessionStore(), vault, scope=scope, **self._options))
        self._provider = AgentSessionStoreProvider() if provider is None else provider
        _require_provider(self._provider)

    def get_store(self, *, config: AgentConfig, platform_context: FoundryAgentRequestContext) -> SessionStore:
        """Return the provider's store for this request, wrapped."""
        label = _label(self._scope, _host_scope(config, platform_context))
        store = self._provider.get_store(config=config, platform_context=platform_context)
        if not isinstance(store, FoundryAgentSessionStore):
            return VaultedSessionStore(store, self._vault, scope=label, **self._options)
        wrapper = _VersionedSessions(store, self._vault, scope=label, **self._options)
        if self._options["verify_saves"] or callable(label):
            # Read through a second store. A read makes a store treat that version as the one it may overwrite, even if
            # another request wrote it.
            second = self._provider.get_store(config=config, platform_context=platform_context)
            verifier = VaultedSessionStore(second, self._vault, scope=label, **self._options)
            protector_of(wrapper).verifier = protector_of(verifier).store
        return wrapper


class _VersionedSessions(VaultedSessionStore):
    """The wrapper for a `FoundryAgentSessionStore`. It preserves that store's detection of conflicting writes."""

    def __init__(self, store: SessionStore, vault: Vaults, **options: Any) -> None:
        super().__init__(store, vault, **options)
        # Looking up the superseded record would turn the store's "create" into "overwrite".
        self._store.may_read_before_set = False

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


class VaultedApprovalStoreProvider(ShowsOptions, StoreProvider[FunctionApprovalStore]):
    """A store provider that wraps each approval store from `provider`, by default the host's own provider.

    Pass it to a Foundry host as `function_approval_store_provider=`. The options are those of `VaultedSessionStore`,
    except `private_files` and `durable`.
    """

    def __init__(
        self,
        vault: Vaults,
        provider: StoreProvider[FunctionApprovalStore] | None = None,
        *,
        config: Config | None = None,
        config_only: bool = False,
        encrypt_state: bool = False,
        allow_unencrypted: bool = False,
        scope: Scope = "",
        verify_saves: bool = False,
        on_save_error: OnSaveError | None = None,
        detect: DetectOption = None,
        refresh: Refresh | None = None,
        name: str = "",
    ) -> None:
        self._vault, self._name = vault, name
        self._options = Options.among(locals(), config=None if config is None else declare(config))
        self._protector = protector_of(VaultedApprovalStore(None, vault, self._options, name))
        self._provider = FunctionApprovalStoreProvider() if provider is None else provider
        _require_provider(self._provider)

    def get_store(self, *, config: AgentConfig, platform_context: FoundryAgentRequestContext) -> FunctionApprovalStore:
        """Return the provider's store for this request, wrapped."""
        label = _label(self._options.scope, _host_scope(config, platform_context))
        store = self._provider.get_store(config=config, platform_context=platform_context)
        return VaultedApprovalStore(store, self._vault, dataclasses.replace(self._options, scope=label), self._name)


def _host_scope(config: AgentConfig, context: FoundryAgentRequestContext) -> FoundryRequestScope | None:
    return FoundryRequestScope.from_context(config, context) if config.is_hosted else None


def _label(scope: Scope, host_scope: FoundryRequestScope | None) -> Scope:
    """Return the scope for one request's wrapper, built from the `scope` option and the host's request scope.

    Stored records are bound to this text, so it is part of the storage format. If `scope` is a function, the result is
    a function too, because tenants may then share the host's store.
    """
    label = f"{scope_now(scope)}/foundry/{'local' if host_scope is None else host_scope.storage_key}"
    return (lambda: label) if callable(scope) else label


def _require_provider(provider: object) -> None:
    if isinstance(provider, type) or not callable(getattr(provider, "get_store", None)):
        raise SetupError("`provider` must be a store provider object, with get_store(). Leave it out for the host's.")
