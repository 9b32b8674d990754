"""The wrapper around a checkpoint storage."""

import contextlib
from collections.abc import Awaitable, Callable
from functools import cached_property
from typing import Any, Unpack

from agent_framework import CheckpointStorage, WorkflowCheckpoint

from ..._framework import fail_runs_with_their_saves, not_to_be_swallowed, require_checkpoint_codec
from ...envelope import Document
from ...errors import VaultError, WorkflowCheckpointException
from ...options import StoreOptions
from ...vault import Vaults
from ..errors import storage_errors
from ..protector import Protector
from ..store import require_methods
from ..wrapper import Wrapper
from .document import CheckpointDocument, checkpoint_of
from .finding import Candidate, all_ids, every_checkpoint, latest_checkpoint
from .store import CheckpointStore, checkpoint_store

_METHODS = ("save", "load", "list_checkpoints", "delete", "get_latest", "list_checkpoint_ids")


class VaultedCheckpointStorage(Wrapper):
    """A `CheckpointStorage` that gives `storage` encrypted checkpoints, and keeps their keys and secrets in `vault`.

    `checkpoint_vault.options.StoreOptions` describes the options. A wrapper is cheap to create.
    """

    _store: CheckpointStore

    load_with_hash: Callable[[str], Awaitable[tuple[WorkflowCheckpoint, str]]]
    """Load a checkpoint, and return it with the hash of its stored form.

    This attribute exists only if the wrapped storage has such a method, because hosts test for its presence.
    """

    def __init__(self, storage: CheckpointStorage, vault: Vaults, **options: Unpack[StoreOptions]) -> None:
        require_methods(storage, "checkpoint storage", *_METHODS)
        require_checkpoint_codec()
        fail_runs_with_their_saves(VaultedCheckpointStorage)
        self._store = checkpoint_store(storage, self._configure(vault, options))
        if callable(getattr(storage, "load_with_hash", None)):
            self.load_with_hash = self._load_with_hash

    @cached_property
    def storage_path(self) -> Any:
        """The wrapped storage's `storage_path`. Raises `AttributeError` if it has none."""
        return self._store.bare.storage_path

    async def save(self, checkpoint: WorkflowCheckpoint) -> str:
        """Save the checkpoint, and return its id. If this fails, so does the workflow's run."""
        with not_to_be_swallowed():
            saved_id: str = await self._now().save(checkpoint.checkpoint_id, CheckpointDocument.of(checkpoint))
        return saved_id

    async def load(self, checkpoint_id: str) -> WorkflowCheckpoint:
        """Return the checkpoint as a new object."""
        return await _load(self._now(), checkpoint_id, None)

    async def list_checkpoints(self, *, workflow_name: str) -> list[WorkflowCheckpoint]:
        """Return the workflow's checkpoints. One that cannot be loaded raises an error, and is not skipped."""
        protector, checkpoints = self._now(), []
        for listed in await every_checkpoint(protector, self._store, workflow_name):
            with contextlib.suppress(_Deleted):
                checkpoints.append(await self._load_listed(protector, workflow_name, listed))
        return checkpoints

    async def get_latest(self, *, workflow_name: str) -> WorkflowCheckpoint | None:
        """Return the workflow's newest checkpoint, or `None` if there is none.

        If the newest checkpoint cannot be loaded, this raises an error. It never falls back to an older checkpoint.
        """
        protector = self._now()
        while latest := await latest_checkpoint(protector, self._store, workflow_name):
            with contextlib.suppress(_Deleted):
                return await self._load_listed(protector, workflow_name, latest)
        return None

    async def list_checkpoint_ids(self, *, workflow_name: str) -> list[str]:
        """Return the ids of the workflow's checkpoints."""
        protector = self._now()
        if protector.is_isolated:
            return [id_ for id_, _ in await every_checkpoint(protector, self._store, workflow_name)]
        return await all_ids(self._store, workflow_name)

    async def delete(self, checkpoint_id: str) -> bool:
        """Delete the checkpoint, and return whether it existed.

        Raises `IntegrityError`, and deletes nothing, if the checkpoint belongs to another scope.
        """
        return await self._now().delete(checkpoint_id)

    async def close(self) -> None:
        """Close the wrapped storage, if it can be closed. The vault stays open."""
        if close := getattr(self._store.bare, "close", None):
            with storage_errors("close"):
                if isinstance(result := close(), Awaitable):
                    await result

    async def __aexit__(self, *error: Any) -> Any:
        return await (super().__aexit__(*error) if hasattr(self._store.bare, "__aexit__") else self.close())

    async def _load_listed(
        self, protector: Protector[str], workflow_name: str, listed: Candidate
    ) -> WorkflowCheckpoint:
        try:
            return await _load(protector, *listed)
        except WorkflowCheckpointException as error:
            is_gone = not isinstance(error, VaultError) and listed[0] not in await all_ids(self._store, workflow_name)
            if is_gone:
                raise _Deleted from None
            raise

    async def _load_with_hash(self, checkpoint_id: str) -> tuple[WorkflowCheckpoint, str]:
        protector = self._now()
        with storage_errors(f"load {protector.owner(checkpoint_id)}"):
            stored, digest = await self._read_with_hash(checkpoint_id)
        return await _load(protector, checkpoint_id, stored), digest

    async def _read_with_hash(self, checkpoint_id: str) -> tuple[WorkflowCheckpoint, str]:
        read: tuple[WorkflowCheckpoint, str] = await self._store.bare.load_with_hash(checkpoint_id)
        return read


async def _load(protector: Protector[str], checkpoint_id: str, stored: WorkflowCheckpoint | None) -> WorkflowCheckpoint:
    read: list[Document] | None = None if stored is None else [CheckpointDocument.loaded(stored, checkpoint_id)]
    [document] = await protector.load(checkpoint_id, read)
    return checkpoint_of(document)


class _Deleted(Exception):
    """A listed checkpoint was deleted before it could be loaded."""
