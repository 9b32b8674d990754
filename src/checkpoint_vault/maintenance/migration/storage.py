"""Migrates the checkpoints in any storage."""

import asyncio
import contextlib
from collections.abc import Iterable

from agent_framework import CheckpointStorage, WorkflowCheckpoint
from agent_framework.exceptions import WorkflowCheckpointException

from ..._framework import types_allowed_by
from ...detect import Detector
from ...errors import DamagedCheckpointError, RootKeyError, SetupError, VaultError, VaultUnavailableError
from ...stores.checkpoint_sources import access_to
from ...stores.checkpoints import VaultedCheckpointStorage
from ...vault import Location, Vault
from ..records import known_values
from ..verification import Problem
from .documents import Rewriter, checkpoint_file
from .mover import credentials_in
from .report import MigrateReport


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
    """Do what `migrate` does, through the methods of a bare `storage`, for the named workflows. Stop their workers.

    It sees only the checkpoints that the storage lists, and a storage skips those that it cannot decode.
    """
    if isinstance(storage, VaultedCheckpointStorage):
        raise SetupError("Give migrate_storage the bare storage, not its wrapper.")
    source = access_to(storage, vault, private=not dry_run)
    names = [workflow_names] if isinstance(workflow_names, str) else list(workflow_names)
    ids = [checkpoint_id for name in names for checkpoint_id in await source.ids(name)]
    migrated: list[str] = []
    failed: dict[str, Problem] = {}

    async def read(checkpoint_id: str) -> tuple[WorkflowCheckpoint, bytes]:
        stored, _ = await source.load(checkpoint_id)
        return stored, checkpoint_file(stored)

    values = await asyncio.to_thread(known_values, vault)
    for checkpoint_id in ids:
        with contextlib.suppress(WorkflowCheckpointException):
            values.add_copies(each for each in credentials_in((await read(checkpoint_id))[1]) if len(each) >= 8)
    allowed = types_allowed_by(storage).union(allowed_checkpoint_types)
    rewriter = Rewriter(vault, scope, encrypt_state, dry_run, Detector([values]), allowed)
    for checkpoint_id in ids:
        try:
            stored, data = await read(checkpoint_id)
            if rewriter.is_due(data, stored.metadata):
                location = Location() if dry_run else await asyncio.to_thread(source.location, checkpoint_id)
                changed, _ = await rewriter.checkpoint(data, stored, checkpoint_id, location)
                if not dry_run:
                    await source.save(changed)
                migrated.append(checkpoint_id)
        except (VaultUnavailableError, RootKeyError):
            raise
        except WorkflowCheckpointException as error:
            # The storage's own errors can quote the cleartext that it was handling.
            ours = isinstance(error, VaultError) and not isinstance(error, DamagedCheckpointError)
            detail = str(error) if ours else "The storage cannot load or save it. For a folder, try `migrate`."
            failed[checkpoint_id] = Problem("not-migrated", checkpoint_id, detail)
    return MigrateReport(dry_run, migrated, len(ids) - len(migrated) - len(failed), list(failed.values()), [])
