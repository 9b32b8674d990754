"""Lists the checkpoints of a storage that tenants share, showing only those of the caller's scope."""

import logging

from agent_framework.exceptions import WorkflowCheckpointException

from ...errors import DamagedCheckpointError, IntegrityError, RecordMissingError, raise_detached
from ...redaction import Document
from ..protector import Protector
from ..store import storage_errors
from .document import CheckpointDocument
from .listing import Listed, pick_latest
from .store import Candidate, CheckpointStore

logger = logging.getLogger("checkpoint_vault")


async def own_checkpoints(protector: Protector[str], store: CheckpointStore, workflow_name: str) -> list[Candidate]:
    """Return the scope's checkpoints of a workflow. A checkpoint of unknown scope is left out, with a warning."""
    own: list[Candidate] = []
    for checkpoint_id, stored in await store.every(workflow_name):
        try:
            if document := await _if_own(protector, store, workflow_name, (checkpoint_id, stored)):
                own.append((checkpoint_id, document.source))
        except (DamagedCheckpointError, IntegrityError, RecordMissingError) as error:
            logger.warning("Checkpoint %r is left out of every tenant's listing. %s", checkpoint_id, error)
    return own


async def own_latest(protector: Protector[str], store: CheckpointStore, workflow_name: str) -> Candidate | None:
    """Return the scope's latest checkpoint of a workflow, or `None` if it has none.

    Raises `DamagedCheckpointError` or `RecordMissingError` if there is a later checkpoint whose scope is unknown.
    """
    try:
        return await _latest(protector, store, workflow_name)
    except (DamagedCheckpointError, RecordMissingError) as error:
        logger.warning("A checkpoint of the shared storage has no known scope. %s", error)
        raise_detached(  # a new message, because the original may give the id of another tenant's checkpoint
            type(error)(
                "A later checkpoint in the shared storage is damaged or has lost its record, so its scope is "
                "unknown. The log has its id. Restore it, or delete it through a wrapper with a fixed scope."
            )
        )


async def _latest(protector: Protector[str], store: CheckpointStore, workflow_name: str) -> Candidate | None:
    listed = await store.listed(workflow_name)
    own: dict[Listed, Document] = {}
    for entry in sorted(
        (each for each in listed if each.timestamp), key=lambda each: each.timestamp or 0, reverse=True
    ):
        if own and entry.timestamp != next(iter(own)).timestamp:
            break
        if document := await _if_own(protector, store, workflow_name, (entry.name, listed[entry])):
            own[entry] = document
    undated = [entry for entry in listed if not entry.timestamp]
    latest = pick_latest([*own, *undated], store.folder or "the wrapped storage")
    return latest and (latest.name, own[latest].source)


async def _if_own(
    protector: Protector[str], store: CheckpointStore, workflow_name: str, listed: Candidate
) -> Document | None:
    """Return the stored checkpoint if it belongs to the scope, or `None` if it does not or was just deleted."""
    checkpoint_id, stored = listed
    try:
        with storage_errors(f"load checkpoint {checkpoint_id!r}"):
            [document] = [CheckpointDocument.of(stored)] if stored else await store.read(checkpoint_id)
    except WorkflowCheckpointException as error:
        if await store.is_absent(checkpoint_id, error, workflow_name):
            return None
        raise
    if (is_own := await protector.owns(document)) is None:
        raise RecordMissingError(f"The vault lacks the record of checkpoint {checkpoint_id!r}. Restore or delete it.")
    return document if is_own else None
