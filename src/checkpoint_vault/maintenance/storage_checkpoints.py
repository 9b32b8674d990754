"""`scan` and `prune` for a checkpoint storage that is reached through its wrapper, such as a database."""

import asyncio
from collections.abc import Iterable
from datetime import timedelta
from pathlib import Path

from ..detect import Detector
from ..errors import SetupError, VaultError
from ..redaction import Document
from ..stores import CheckpointDocument, CheckpointStore, Protector, checkpoint_of, protector_of, text_of
from ..vault import Records, records_of
from .access import command
from .migration.documents import checkpoint_file
from .records import Problem, known_values
from .remove.reconciler import CleanupReport, Reconciler
from .remove.runs import UNREADABLE, Retention, Step, step_of, waits_for_reply
from .scanning import Finding, ScanReport, Unreadable, UnreadableError, find_hits
from .storage_records import names_in
from .stored.documents import StoredDocument, stored_document
from .stored.folder import sole_identity

_UNLOADABLE = "The storage lists it, and cannot load it."
_ELSEWHERE = "Its record was written for another folder, or before a restore. Use `prune`, or `adopt` first."


@command("scan", count="scanned")
async def scan_storage(wrapper: object, workflow_names: Iterable[str]) -> ScanReport:
    """Search the named workflows' checkpoints, as they are stored, for cleartext and for the vault's own values.

    It sees those that the storage lists, and the storage unpickles them. A finding's `file` is a checkpoint's id.
    """
    protector = protector_of(wrapper)
    store, names = _checkpoint_store(protector, workflow_names)
    detector = Detector([await asyncio.to_thread(known_values, protector.vault)])
    findings: set[Finding] = set()
    unreadable: list[Unreadable] = []

    def search(checkpoints: dict[str, Document | None]) -> None:
        for id_, document in checkpoints.items():
            shown = "<withheld>" if detector.findings(id_) else id_
            try:
                if document is None:
                    raise UnreadableError("the storage lists it, and cannot load it")
                for hit in find_hits(checkpoint_file(checkpoint_of(document)), detector):
                    findings.add(Finding(shown, hit.path, hit.kind))
            except VaultError as error:
                reason = str(error) if isinstance(error, UnreadableError) else "it cannot be pickled, to be searched"
                unreadable.append(Unreadable(shown, reason))

    listed = 0
    for name in names:
        checkpoints = await _checkpoints(store, name)
        await asyncio.to_thread(search, checkpoints)
        listed += len(checkpoints)
    return ScanReport(listed - len(unreadable), tuple(sorted(findings)), tuple(sorted(unreadable)), ())


@command("prune", count="documents")
async def prune_storage(
    wrapper: object,
    workflow_names: Iterable[str],
    *,
    keep: int | None = None,
    older_than: timedelta | None = None,
    include_paused: bool = False,
    dry_run: bool = True,
) -> CleanupReport:
    """Do what `prune` does, for the named workflows, through the wrapper's `delete`.

    Another scope's runs stay if they end in a checkpoint with a record, since nothing else tells a scope.
    """
    protector, retention = protector_of(wrapper), Retention.of(keep, older_than, include_paused)
    store, names = _checkpoint_store(protector, workflow_names)
    records = records_of(protector.vault)
    reconciler = Reconciler(records, dry_run=dry_run)
    for name in names:
        checkpoints = await _checkpoints(store, name)
        if not checkpoints:
            reconciler.notes.append(f"The storage lists no checkpoint of the workflow {name!r}. Check the name.")
        due = await asyncio.to_thread(_due, checkpoints, retention, protector.options.scope, records, reconciler)
        for id_, named in due.items():
            page = await asyncio.to_thread(records.backend.get_many, named)
            if store.folder is not None and await asyncio.to_thread(_is_from_elsewhere, store.folder, records, named):
                reconciler.findings.append(Problem("foreign-record", id_, _ELSEWHERE))
            elif dry_run or await protector.delete(id_):
                reconciler.documents.append(id_)
                await asyncio.to_thread(reconciler.remove, page.items(), lambda *_: True)
    return await asyncio.to_thread(reconciler.finish)


def _due(
    checkpoints: dict[str, Document | None], retention: Retention, scope: str, records: Records, reconciler: Reconciler
) -> dict[str, list[str]]:
    """Return the checkpoints to remove, in order, each with its record."""
    documents: dict[str, StoredDocument] = {}
    steps: dict[str, Step] = {}

    def waits(id_: str) -> bool:
        try:
            return waits_for_reply(documents[id_], records)
        except UNREADABLE as error:
            reconciler.findings.append(Problem("damaged-file", id_, str(error)))
            return True

    for id_, stored in checkpoints.items():
        previous = stored and stored.routing["previous_checkpoint_id"]
        steps[id_] = Step(None if previous is None else text_of(previous))
        try:
            if stored is None:
                raise UnreadableError(_UNLOADABLE)
            documents[id_] = stored_document("checkpoint", stored.routing | stored.body, [stored.body["metadata"]])
            if all(label.owner.scope == scope for label in records.labels(list(documents[id_].records)).values()):
                steps[id_] = step_of(documents[id_], id_, records)
        except UNREADABLE as error:
            reconciler.findings.append(Problem("damaged-file", id_, str(error)))
    return {id_: list(documents[id_].records) for id_ in retention.choose(steps, waits)}


def _is_from_elsewhere(folder: Path, records: Records, named: list[str]) -> bool:
    """The wrapper's `delete` in a copied folder would remove a record that the original needs."""
    return any(label.location.folder not in ("", sole_identity(folder)) for label in records.labels(named).values())


def _checkpoint_store(protector: Protector, workflow_names: Iterable[str]) -> tuple[CheckpointStore, list[str]]:
    if not isinstance(protector.store, CheckpointStore):
        raise SetupError("Only a checkpoint storage can list what it holds. Give a VaultedCheckpointStorage.")
    if not (names := names_in(workflow_names)):
        raise SetupError("`workflow_names` is empty, and a storage lists checkpoints only by name. Give the names.")
    return protector.store, names


async def _checkpoints(store: CheckpointStore, workflow_name: str) -> dict[str, Document | None]:
    """Return the stored checkpoints by id, with `None` for one that is listed and does not load."""
    checkpoints: dict[str, Document | None] = {}
    for id_, stored in await store.every(workflow_name):
        try:
            checkpoints[text_of(id_)] = (await store.read(id_))[0] if stored is None else CheckpointDocument.of(stored)
        except Exception:
            if id_ in await store.ids(workflow_name):  # or a worker has just deleted it
                checkpoints[text_of(id_)] = None
    return checkpoints
