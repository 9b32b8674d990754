"""`gc` and `verify` for a store that is reached through its wrapper, such as a database."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from datetime import timedelta
from typing import NamedTuple

from ..errors import SetupError, StorageError, raise_detached
from ..redaction import Document, records_referred_to
from ..stores import CheckpointStore, FileName, Protector, protector_of, record_of
from ..vault import Label, records_of
from .access import ago, command
from .inspect.verify import VerifyReport, authenticate, check
from .records import Problem, label_of
from .remove.gc import collect
from .remove.reconciler import CleanupReport, Reconciler

Exists = Callable[[str], bool | Awaitable[bool]]
_Page = list[tuple[str, bytes]]

_UNNAMED = "The wrapper has no `name=`, so the records of every unnamed store of its kind and scope count as its own."


@command("gc", count="removable")
async def gc_storage(
    wrapper: object, *, exists: Exists | None = None, grace: timedelta = timedelta(hours=1), dry_run: bool = True
) -> CleanupReport:
    """Remove the records of the wrapper's store and scope whose documents are provably overwritten or gone.

    A failed load is no proof, so such records count as `unknown`, unless `exists(id)`, plain or async, returns
    `False`. For the framework's own file stores, this is `gc` on the folder.
    """
    protector, before = protector_of(wrapper), ago(grace, "grace")
    if exists is not None and not callable(exists):
        raise SetupError("`exists` must be a function that takes an id, and returns whether the store has it.")
    records = records_of(protector.vault)
    if (folder := protector.store.folder) is not None:
        return await asyncio.to_thread(collect, records, folder, before, dry_run, None)
    view, reconciler = _StoreView(protector), Reconciler(records, dry_run=dry_run)
    due: set[str] = set()
    async for page, labels in view.pages():
        due.clear()
        for record_id, label in labels.items():
            if label.created >= before or record_id in (seen := await view.look(_id_in_store(label))).named:
                continue
            if seen.overwrites(label, before) or (
                not seen.loads and exists and not await _ask(exists, _id_in_store(label))
            ):
                due.add(record_id)
            else:
                reconciler.unknown += 1
        for id_ in () if dry_run else {_id_in_store(labels[record_id]) for record_id in due}:
            await protector.store.make_durable(id_)  # or a power cut could bring back what needs the record
        await asyncio.to_thread(reconciler.remove, page, lambda record_id, _: record_id in due)
    reconciler.notes += view.notes(reconciler.unknown)
    return await asyncio.to_thread(reconciler.finish)


@command("verify", count="records")
async def verify_storage(
    wrapper: object, workflow_names: Iterable[str] = (), *, grace: timedelta = timedelta(0)
) -> VerifyReport:
    """Authenticate the records of the wrapper's store and scope, and check their documents against the vault.

    It also checks all checkpoints of those records' workflows, and of `workflow_names`. For the framework's own file
    stores, this is `verify` with the folder.
    """
    protector, before = protector_of(wrapper), ago(grace, "grace")
    store, records = protector.store, records_of(protector.vault)
    if store.folder is not None:
        return await asyncio.to_thread(check, records, store.folder, before, None)
    view, workflows = _StoreView(protector), set(names_in(workflow_names))
    findings: list[Problem] = []
    count = unknown = 0

    def damaged(page: _Page, labels: dict[str, Label]) -> list[Problem]:
        return [problem for id_, record in page if id_ in labels and (problem := authenticate(records, id_, record))]

    async for page, labels in view.pages():
        findings += await asyncio.to_thread(damaged, page, labels)
        count += len(labels)
        for record_id, label in labels.items():
            workflows.add(label.owner.workflow)
            seen = await view.look(_id_in_store(label))
            if record_id in seen.named or label.created >= before:
                continue
            if seen.overwrites(label, before):
                findings.append(
                    Problem("orphaned-record", record_id, f"Was for {label.owner}. `gc_storage` removes it.")
                )
            else:
                unknown += 1
    if isinstance(store, CheckpointStore):
        for workflow in sorted(workflows):
            for id_ in await store.ids(workflow):
                if not (await view.look(id_)).loads and id_ in await store.ids(workflow):
                    findings.append(Problem("damaged-file", id_, "The storage lists it, and cannot load it."))
    for id_ in list(view.seen):
        # A worker may have overwritten it between the reads of the document and of its record.
        if view.problems(id_) and view.seen.pop(id_) == await view.look(id_):
            findings += view.problems(id_)
    documents = sum(seen.loads for seen in view.seen.values())
    return VerifyReport(count, documents, findings, view.notes(unknown), unknown=unknown)


def names_in(workflow_names: Iterable[str]) -> list[str]:
    return [workflow_names] if isinstance(workflow_names, str) else list(dict.fromkeys(workflow_names))


class _Seen(NamedTuple):
    """What a store gave for one id. `named` has each record that it names, with its label if the vault has that."""

    loads: bool
    named: dict[str, Label | None]

    def overwrites(self, label: Label, before: float) -> bool:
        """Whether a later save, itself from `before`, has taken the place of the one that `label` is from."""
        # A history is never overwritten, and its provider may skip a message that it cannot decode.
        if not self.loads or label.owner.kind == "history":
            return False
        return all(
            its is not None
            and (its.owner.scope, its.owner.id, its.location) == (label.owner.scope, label.owner.id, label.location)
            and label.created <= its.created < before
            for its in self.named.values()
        )


class _StoreView:
    """The records that were written for one store and scope, and what the store has under their ids."""

    def __init__(self, protector: Protector) -> None:
        self.seen: dict[str, _Seen] = {}
        self._store, self._scope = protector.store, protector.options.scope
        self._records = records_of(protector.vault)
        self._place = (self._store.kind, self._scope, self._store.identity)

    async def pages(self) -> AsyncIterator[tuple[_Page, dict[str, Label]]]:
        """Yield each page of the vault, with the labels of the store's own records in it."""
        pages = self._records.backend.pages()

        def read() -> tuple[_Page, dict[str, Label]]:
            page = next(pages, [])
            labels = ((id_, label_of(id_, record)) for id_, record in page)
            return page, {
                id_: its for id_, its in labels if its and (*its.owner[:2], its.location.folder) == self._place
            }

        while (result := await asyncio.to_thread(read))[0]:
            yield result

    async def look(self, id_: str) -> _Seen:
        if id_ not in self.seen:
            try:
                documents = await self._store.read(id_)
                named = {record_id for document in documents for record_id in _needed_by(document)}
            except Exception:
                documents, named = [], set()
            labels = await asyncio.to_thread(self._records.labels, list(named)) if named else {}
            self.seen[id_] = _Seen(bool(documents), {record_id: labels.get(record_id) for record_id in named})
        return self.seen[id_]

    def problems(self, id_: str) -> list[Problem]:
        """A document of another scope is that scope's to check."""
        owner = (self._store.kind, FileName(id_) if self._store.kind == "file" else id_)
        return [
            Problem("missing-record", id_, f"It needs record {record_id}, and will not load.")
            if label is None
            else Problem("foreign-record", id_, "It names the record of another document, and will not load.")
            for record_id, label in self.seen[id_].named.items()
            if label is None or (label.owner.kind, label.owner.id) != owner
        ]

    def notes(self, unknown: int) -> list[str]:
        kept = f"Records that no document which loads accounts for: {unknown:,}. `gc_storage` needs `exists=` for them."
        return [kept] * bool(unknown) + [_UNNAMED] * (not self._store.identity)


def _id_in_store(label: Label) -> str:
    """A file's id is in lower case, and its label has the path as it was spelled."""
    return label.location.file or label.owner.id


def _needed_by(document: Document) -> Iterable[str]:
    """A document that has lost its marker still has its references."""
    return [record_id] if (record_id := record_of(document)) else records_referred_to(document.body)


async def _ask(exists: Exists, id_: str) -> bool:
    try:
        answer = exists(id_)
        answer = await answer if inspect.isawaitable(answer) else answer
    except Exception as error:
        raise_detached(StorageError(f"`exists` raised {type(error).__name__} for {id_!r}. Fix that, and run it again."))
    if not isinstance(answer, bool):
        raise SetupError(f"`exists` returned a {type(answer).__name__}, which proves nothing. Return True or False.")
    return answer
