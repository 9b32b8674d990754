"""Migrates the checkpoints in any storage."""

import asyncio
import contextlib
import json
from collections.abc import Iterable

from agent_framework import CheckpointStorage
from agent_framework.exceptions import WorkflowCheckpointException

from ..._framework import types_allowed_by
from ...errors import DamagedCheckpointError, RootKeyError, SetupError, VaultError, VaultUnavailableError
from ...redaction import Document, ObjectCodec
from ...stores import (
    CheckpointDocument,
    CheckpointStore,
    VaultedCheckpointStorage,
    checkpoint_of,
    checkpoint_store,
    storage_errors,
)
from ...vault import Location, Vault
from ..access import command
from ..records import Problem, known_values
from .documents import checkpoint_file, has_payload
from .legacy import decode_checkpoint
from .report import MigrateReport
from .rewrite import Migration, Rewrite, credentials_to_remember


@command("migrate", count="migrated")
async def migrate_storage(
    vault: Vault,
    storage: CheckpointStorage,
    workflow_names: Iterable[str],
    *,
    encrypt_state: bool = False,
    allowed_checkpoint_types: Iterable[str] = (),
    scope: str = "",
    dry_run: bool = True,
) -> MigrateReport:
    """Move the secrets in the given workflows' checkpoints into the vault, through the storage's own methods.

    This is `migrate` for a storage that need not be a folder. Pass the bare `storage`, not its wrapper, and stop the
    workflows' workers first. Only checkpoints that the storage lists are migrated, and a storage does not list those
    that it cannot decode.
    """
    if isinstance(storage, VaultedCheckpointStorage):
        raise SetupError("Give migrate_storage the bare storage, not its wrapper.")
    source = checkpoint_store(storage, private=not dry_run)
    names = [workflow_names] if isinstance(workflow_names, str) else list(workflow_names)
    ids = [checkpoint_id for name in names for checkpoint_id in await source.ids(name)]
    migrated: list[str] = []
    failed: dict[str, Problem] = {}

    known = await asyncio.to_thread(known_values, vault)
    allowed = types_allowed_by(storage).union(allowed_checkpoint_types)
    migration = Migration(vault, scope, encrypt_state, dry_run, known, allowed)

    async def read(checkpoint_id: str) -> _StoredCheckpoint:
        with storage_errors(f"load checkpoint {checkpoint_id!r}"):
            [stored] = await source.read(checkpoint_id)
        return _StoredCheckpoint(migration, source, checkpoint_id, stored)

    for checkpoint_id in ids:
        with contextlib.suppress(WorkflowCheckpointException):
            known.add_copies(credentials_to_remember((await read(checkpoint_id)).data))
    for checkpoint_id in ids:
        try:
            rewrite = await read(checkpoint_id)
            if rewrite.holds_credential() or (encrypt_state and not has_payload(rewrite.stored.body["metadata"])):
                await rewrite.run()
                migrated.append(checkpoint_id)
        except (VaultUnavailableError, RootKeyError):
            raise
        except WorkflowCheckpointException as error:
            # The storage's own errors can quote the cleartext that it was handling.
            ours = isinstance(error, VaultError) and not isinstance(error, DamagedCheckpointError)
            detail = str(error) if ours else "The storage cannot load or save it. For a folder, try `migrate`."
            failed[checkpoint_id] = Problem("not-migrated", checkpoint_id, detail)
    for checkpoint_id in () if dry_run else set(ids).difference(migrated):
        # A killed run may have rewritten it without syncing, and a power cut would then undo that work.
        await source.make_durable(checkpoint_id)
    return MigrateReport(dry_run, migrated, len(ids) - len(migrated) - len(failed), list(failed.values()), [])


class _StoredCheckpoint(Rewrite):
    """A `Rewrite` of one checkpoint in any storage. The checks run on the bytes that a file storage would write."""

    kind = "checkpoint"

    def __init__(self, migration: Migration, source: CheckpointStore, checkpoint_id: str, stored: Document) -> None:
        super().__init__(migration, ObjectCodec(), checkpoint_id, self.encode([stored]))
        self._source, self.stored = source, stored

    def location(self, key: str) -> Location:
        return self._source.location(key)

    async def _read(self, key: str) -> list[Document]:
        return [self.stored]

    def decode(self, data: bytes) -> list[Document]:
        return [CheckpointDocument.of(decode_checkpoint(json.loads(data), self.migration.allowed, ()))]

    def encode(self, documents: list[Document]) -> bytes:
        return checkpoint_file(checkpoint_of(documents[0]))

    async def replace(self, documents: list[Document], data: bytes) -> None:
        await self._source.write(self.id, documents, durable=True)
