"""The wrapper around a checkpoint storage."""

import contextlib
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from functools import cached_property, partial
from typing import Any, Self

from agent_framework import CheckpointStorage, WorkflowCheckpoint
from agent_framework.exceptions import WorkflowCheckpointException

from ..._framework import require_checkpoint_codec, types_allowed_by
from ...config.declared import Config
from ...errors import SetupError, StorageError, VaultError
from ...redaction import Document
from ...vault import Vaults
from ..options import DetectOption, OnSaveError, Options, Scope
from ..protector import Protector
from ..refresh import Refresh
from ..store import require_methods, storage_errors
from ..wrapper import Wrapper
from .document import CheckpointDocument, checkpoint_of
from .shared import own_checkpoints, own_latest
from .store import Candidate, checkpoint_store

_RACES = 10
_METHODS = ("save", "load", "list_checkpoints", "delete", "get_latest", "list_checkpoint_ids")


class VaultedCheckpointStorage(Wrapper):
    """A `CheckpointStorage` that keeps secrets in `vault` and gives `storage` references to them.

    A wrapper is cheap to create.

    Args:
        storage: Any checkpoint storage.
        vault: An open `Vault`, or `ScopedVaults`.
        config: Credentials that come from configuration: environment variable names, or a mapping from a name to a
            value, a plain or async callable, or a source from `checkpoint_vault.config`. Only the name is stored.
        config_only: Refuse to save a secret that does not come from `config`, instead of storing it encrypted.
        encrypt_state: Encrypt the whole checkpoint, not only its secrets. The routing fields stay readable.
        allow_unencrypted: With `encrypt_state`, still load checkpoints that were saved without it.
        allowed_checkpoint_types: More `"module:qualname"` types that an encrypted state may hold.
        scope: A tenant's id. Another scope cannot open this one's records. With a function that returns the id, one
            wrapper serves all tenants; that needs `encrypt_state`.
        private_files: Keep a file storage's folder 0700 and its files 0600.
        verify_saves: Read each checkpoint back after saving it, for storages that accept data they cannot load.
        on_save_error: Called, or awaited, with the error and the checkpoint id before the error is raised.
        detect: Whether to protect text that only looks like a credential. On by default, unless `config_only` is set.
            `"precise"` protects matches of a rule or a name, but not suspicions, which are weaker guesses. A list of
            regular expressions adds your own patterns.
        refresh: Called, or awaited, at load with each stored secret and its owner. Returns a replacement or `None`.
        name: Distinguishes this storage from others that share the vault. A plain folder needs no name.
        durable: Sync a file storage's file and folder before a save returns.
    """

    load_with_hash: Callable[[str], Awaitable[tuple[WorkflowCheckpoint, str]]]
    """Load a checkpoint, and return it with the hash of its stored form.

    This attribute exists only if the wrapped storage has such a method, because hosts test for its presence.
    """

    def __init__(
        self,
        storage: CheckpointStorage,
        vault: Vaults,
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
        require_methods(storage, "checkpoint storage", *_METHODS)
        allowed = list(allowed_checkpoint_types or ())
        if not all(isinstance(each, str) and ":" in each for each in allowed):
            raise SetupError('`allowed_checkpoint_types` is a list of names such as "my_app.models:MyState".')
        require_checkpoint_codec()
        options = Options.among(locals(), allowed_types=types_allowed_by(storage).union(allowed))
        self._storage = storage
        self._store = checkpoint_store(storage, name, private=private_files, durable=durable)
        self._protector = Protector(self._store, vault, options)
        if callable(getattr(storage, "load_with_hash", None)):
            self.load_with_hash = self._load_with_hash

    @cached_property
    def storage_path(self) -> Any:
        """The wrapped storage's `storage_path`. Raises `AttributeError` if it has none."""
        return self._storage.storage_path  # type: ignore[attr-defined]

    async def save(self, checkpoint: WorkflowCheckpoint) -> str:
        """Save the checkpoint with references in place of its secrets, and return its id.

        The secrets are first written durably to a record in the vault.
        """
        saved_id: str = await self._protector.now().save(checkpoint.checkpoint_id, CheckpointDocument.of(checkpoint))
        return saved_id

    async def load(self, checkpoint_id: str) -> WorkflowCheckpoint:
        """Return the checkpoint as a new object, with its secrets restored."""
        return await _load(self._protector.now(), checkpoint_id, None)

    async def list_checkpoints(self, *, workflow_name: str) -> list[WorkflowCheckpoint]:
        """Return the workflow's checkpoints, with their secrets restored.

        A checkpoint that cannot be loaded raises an error. It is not skipped.
        """
        protector, store, checkpoints = self._protector.now(), self._store, []
        is_shared = protector.options.is_shared
        for listed in await (
            own_checkpoints(protector, store, workflow_name) if is_shared else store.every(workflow_name)
        ):
            with contextlib.suppress(_Deleted):
                checkpoints.append(await self._restore_listed(protector, workflow_name, listed))
        return checkpoints

    async def get_latest(self, *, workflow_name: str) -> WorkflowCheckpoint | None:
        """Return the workflow's newest checkpoint with its secrets restored, or `None` if there is none.

        If the newest checkpoint cannot be loaded, this raises an error. It never falls back to an older checkpoint.
        """
        protector, store, deleted = self._protector.now(), self._store, Counter[str]()
        find = partial(own_latest, protector, store) if protector.options.is_shared else store.latest
        while latest := await find(workflow_name):
            with contextlib.suppress(_Deleted):
                return await self._restore_listed(protector, workflow_name, latest)
            deleted[latest[0]] += 1
            if deleted[latest[0]] > _RACES:
                raise StorageError(
                    f"The wrapped storage keeps giving the deleted checkpoint {latest[0]!r} as its latest. Retry."
                )
        return None

    async def list_checkpoint_ids(self, *, workflow_name: str) -> list[str]:
        """Return the ids of the workflow's checkpoints."""
        if (protector := self._protector.now()).options.is_shared:
            return [id_ for id_, _ in await own_checkpoints(protector, self._store, workflow_name)]
        return await self._store.ids(workflow_name)

    async def delete(self, checkpoint_id: str) -> bool:
        """Delete the checkpoint, then its record, and return whether the checkpoint existed.

        Raises `IntegrityError`, and deletes nothing, if the checkpoint belongs to another scope.
        """
        return await self._protector.now().delete(checkpoint_id)

    async def close(self) -> None:
        """Close the wrapped storage, if it can be closed. The vault stays open."""
        if close := getattr(self._storage, "close", None):
            with storage_errors("close"):
                if isinstance(result := close(), Awaitable):
                    await result

    async def __aenter__(self) -> Self:
        if enter := getattr(self._storage, "__aenter__", None):
            with storage_errors("open"):
                await enter()
        return self

    async def __aexit__(self, *exc_info: Any) -> None:
        if leave := getattr(self._storage, "__aexit__", None):
            with storage_errors("close"):
                await leave(*exc_info)
        else:
            await self.close()

    async def _restore_listed(
        self, protector: Protector[str], workflow_name: str, listed: Candidate
    ) -> WorkflowCheckpoint:
        checkpoint_id, stored = listed
        try:
            return await _load(protector, checkpoint_id, stored)
        except WorkflowCheckpointException as error:
            if not isinstance(error, VaultError) and checkpoint_id not in await self._store.ids(workflow_name):
                raise _Deleted from None
            raise

    async def _load_with_hash(self, checkpoint_id: str) -> tuple[WorkflowCheckpoint, str]:
        protector = self._protector.now()
        while True:
            with storage_errors(f"load checkpoint {checkpoint_id!r}"):
                stored, digest = await self._read_with_hash(checkpoint_id)
            [document] = await protector.load(checkpoint_id, [CheckpointDocument.loaded(stored, checkpoint_id)])
            if document.source is stored:  # otherwise it was overwritten meanwhile, and the hash is out of date
                return checkpoint_of(document), digest

    async def _read_with_hash(self, checkpoint_id: str) -> tuple[WorkflowCheckpoint, str]:
        read: tuple[WorkflowCheckpoint, str] = await self._storage.load_with_hash(checkpoint_id)  # type: ignore[attr-defined]
        return read


async def _load(protector: Protector[str], checkpoint_id: str, stored: WorkflowCheckpoint | None) -> WorkflowCheckpoint:
    read: list[Document] | None = None if stored is None else [CheckpointDocument.loaded(stored, checkpoint_id)]
    [document] = await protector.load(checkpoint_id, read)
    return checkpoint_of(document)


class _Deleted(Exception):
    """A listed checkpoint was deleted before it could be loaded."""
