"""The wrapper around a checkpoint storage."""

import contextlib
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Self

from agent_framework import CheckpointStorage, FileCheckpointStorage, InMemoryCheckpointStorage, WorkflowCheckpoint
from agent_framework.exceptions import WorkflowCheckpointException

from .._framework import types_allowed_by
from ..config.declared import Config
from ..errors import RecordMissingError, SetupError, StorageError, VaultError
from ..redaction.capture import Medium
from ..redaction.marker import record_named_by
from ..vault import Vault
from .checkpoint_codec import CheckpointCodec
from .checkpoint_sources import access_to
from .protector import OnSaveError, Protector
from .wrapped import inherits, require_methods, storage_errors

_RACES = 10
_METHODS = ("save", "load", "list_checkpoints", "delete", "get_latest", "list_checkpoint_ids")


class VaultedCheckpointStorage:
    """A `CheckpointStorage` that keeps secrets in `vault` and gives `storage` references to them. Cheap to build.

    Args:
        storage: Any checkpoint storage.
        vault: An open `Vault`.
        config: Credentials that come from configuration: environment variable names, or a mapping from a name to a
            value, a plain or async callable, or a source from `checkpoint_vault.config`. Only the name is kept.
        config_only: Refuse a secret that `config` does not name, instead of keeping its ciphertext.
        encrypt_state: Also encrypt everything else in the checkpoint but its routing fields.
        allow_unencrypted: With `encrypt_state`, still load checkpoints that were saved without it.
        allowed_checkpoint_types: More `"module:qualname"` types that an encrypted state may hold.
        scope: A tenant label. Another scope cannot open this one's records.
        private_files: Keep a file storage's folder 0700 and its files 0600.
        verify_saves: Read each checkpoint back, for storages that accept what they cannot load.
        on_save_error: Called, or awaited, with the error and the checkpoint id before the error is raised.
    """

    load_with_hash: Callable[[str], Awaitable[tuple[WorkflowCheckpoint, str]]]
    """Set only where the wrapped storage has it, since hosts look for it. The hash is that of the stored form."""

    def __init__(
        self,
        storage: CheckpointStorage,
        vault: Vault,
        *,
        config: Config | None = None,
        config_only: bool = False,
        encrypt_state: bool = False,
        allow_unencrypted: bool = False,
        allowed_checkpoint_types: Iterable[str] | None = None,
        scope: str = "",
        private_files: bool = True,
        verify_saves: bool = False,
        on_save_error: OnSaveError | None = None,
    ) -> None:
        require_methods(storage, "checkpoint storage", *_METHODS)
        allowed = list(allowed_checkpoint_types or ())
        if not all(isinstance(name, str) and ":" in name for name in allowed):
            raise SetupError('`allowed_checkpoint_types` is a list of names such as "my_app.models:MyState".')
        in_memory = inherits(storage, InMemoryCheckpointStorage, "save", "load", "get_latest", "list_checkpoints")
        self._storage = storage
        self._protector = Protector(vault, config, config_only, scope, on_save_error)
        self._codec = CheckpointCodec(
            self._protector,
            Medium.MEMORY if in_memory else Medium.PICKLE,
            types_allowed_by(storage).union(allowed),
            encrypt_state,
            allow_unencrypted,
            bundles=inherits(storage, FileCheckpointStorage, "save"),
        )
        self._stored = access_to(storage, vault, private_files)
        self._verify_saves = verify_saves
        if callable(getattr(storage, "load_with_hash", None)):
            self.load_with_hash = self._load_with_hash

    async def save(self, checkpoint: WorkflowCheckpoint) -> str:
        """Make the record durable, then store the checkpoint with references. Return its id."""
        checkpoint_id = checkpoint.checkpoint_id
        try:
            saved_id = await self._save(checkpoint)
            if self._verify_saves:
                await self.load(saved_id)
        except WorkflowCheckpointException as error:
            await self._protector.report(error, checkpoint_id)
            raise
        return saved_id

    async def load(self, checkpoint_id: str) -> WorkflowCheckpoint:
        """Return a copy of the checkpoint with its secrets back."""
        return (await self._restore(checkpoint_id, self._stored.load))[0]

    async def list_checkpoints(self, *, workflow_name: str) -> list[WorkflowCheckpoint]:
        """Return the workflow's checkpoints. One that cannot be loaded is an error, and is not skipped."""
        checkpoints = []
        for checkpoint_id, stored in await self._stored.every(workflow_name):
            with contextlib.suppress(_Deleted):
                checkpoints.append(await self._restore_listed(workflow_name, checkpoint_id, stored))
        return checkpoints

    async def get_latest(self, *, workflow_name: str) -> WorkflowCheckpoint | None:
        """Return the workflow's newest checkpoint. If that cannot be loaded it is an error, never an older one."""
        deleted: Counter[str] = Counter()
        while latest := await self._stored.latest(workflow_name):
            with contextlib.suppress(_Deleted):
                return await self._restore_listed(workflow_name, *latest)
            deleted[latest[0]] += 1
            if deleted[latest[0]] > _RACES:
                raise StorageError(f"The wrapped storage keeps giving the deleted {latest[0]!r} as its latest. Retry.")
        return None

    async def list_checkpoint_ids(self, *, workflow_name: str) -> list[str]:
        """Return the ids of the workflow's checkpoints."""
        return await self._stored.ids(workflow_name)

    async def delete(self, checkpoint_id: str) -> bool:
        """Delete the checkpoint, then its record. Return whether there was one."""
        named = await self._stored.named_record(checkpoint_id)
        with storage_errors(f"delete checkpoint {checkpoint_id!r}"):
            deleted = await self._storage.delete(checkpoint_id)
        if deleted and named is not None:
            await self._protector.discard(named[1], self._codec.owner(named[0], checkpoint_id))
        return deleted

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

    async def _save(self, checkpoint: WorkflowCheckpoint) -> str:
        stored, protected = await self._codec.protect(checkpoint)
        if protected is None or protected.record is None:
            return await self._stored.save(stored)
        record_id, contents = protected.record
        checkpoint_id, owner = stored.checkpoint_id, self._codec.owner(stored.workflow_name, stored.checkpoint_id)
        await self._protector.commit(record_id, contents, owner, lambda: self._stored.location(checkpoint_id))
        try:
            saved_id = await self._stored.save(stored)
        except WorkflowCheckpointException as error:
            if self._stored.wrote_nothing(error):
                await self._protector.tidy(record_id, owner)
            raise
        if saved_id != checkpoint_id:
            raise StorageError(f"The wrapped storage gave the {owner} another id. It must keep a checkpoint's own id.")
        return saved_id

    async def _restore(
        self, checkpoint_id: str, read: Callable[[str], Awaitable[tuple[WorkflowCheckpoint, str]]]
    ) -> tuple[WorkflowCheckpoint, str]:
        stored, digest = await read(checkpoint_id)
        while True:
            try:
                return await self._codec.restore(stored, checkpoint_id), digest
            except RecordMissingError:
                # It may have been deleted, or overwritten and collected, since it was read.
                missing = record_named_by(stored.metadata)
                stored, digest = await read(checkpoint_id)
                if record_named_by(stored.metadata) == missing:
                    raise

    async def _restore_listed(
        self, workflow_name: str, checkpoint_id: str, stored: WorkflowCheckpoint | None
    ) -> WorkflowCheckpoint:
        if stored is not None:
            with contextlib.suppress(RecordMissingError):
                return await self._codec.restore(stored, checkpoint_id)
        try:
            return await self.load(checkpoint_id)
        except WorkflowCheckpointException as error:
            if not isinstance(error, VaultError) and checkpoint_id not in await self._stored.ids(workflow_name):
                raise _Deleted from None
            raise

    async def _load_with_hash(self, checkpoint_id: str) -> tuple[WorkflowCheckpoint, str]:
        async def read(checkpoint_id: str) -> tuple[WorkflowCheckpoint, str]:
            with storage_errors(f"load checkpoint {checkpoint_id!r}"):
                stored, digest = await self._storage.load_with_hash(checkpoint_id)  # type: ignore[attr-defined]
            return stored, digest

        return await self._restore(checkpoint_id, read)


class _Deleted(Exception):
    """A listed checkpoint was deleted before it could be loaded."""
