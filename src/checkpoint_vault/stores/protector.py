"""`Protector`, which carries out saves, loads and deletes for the wrappers, in an order that survives a crash.

A record is written before its document, and a document is deleted before its record. `Redactor` does the conversion
between a document and its stored form.
"""

import asyncio
import contextlib
import copy
import dataclasses
import inspect
import logging
import weakref
from collections.abc import AsyncIterator, Collection, Sequence
from typing import Generic, Self

from agent_framework.exceptions import WorkflowCheckpointException

from .._audit import Event, audited
from ..config.declared import Declared
from ..errors import IntegrityError, RecordMissingError, StorageError, VaultError, raise_detached
from ..redaction import Document, Redacted, Refusal, freeze
from ..vault import Draft, Label, Owner, Vault, Vaults, draft_record, memory_of, require_open, vault_for, workers_of
from .options import Options, scope_now
from .ownership import is_owner, why_kept
from .redactor import Redactor
from .refresh import Refresh
from .scope_tags import add_tag, has_tag_of
from .store import K, Store, record_of, storage_errors

logger = logging.getLogger("checkpoint_vault")
_write_locks: weakref.WeakValueDictionary[tuple[int, object, Owner], asyncio.Lock] = weakref.WeakValueDictionary()


class Protector(Generic[K]):
    """Saves, loads and deletes documents through one `store`, and keeps their secrets in a vault.

    For each operation, call `now` and use the protector that it returns, which is bound to the current scope.
    """

    scope: str
    vault: Vault
    """The scope's vault, once `open` has returned."""

    def __init__(self, store: Store[K], vaults: Vaults, options: Options) -> None:
        require_open(vaults)
        self.store, self._vaults, self.options = store, vaults, options
        self.verifier: Store[K] | None = None
        """A second `Store` for the checks before and after a save, set if a read would change `store`'s own state."""
        self._declared = None if options.config is None else Declared(options.config)

    def now(self, default_scope: str = "") -> Self:
        """Return a duplicate of this protector that is bound to the current scope, for use in one operation.

        `default_scope` applies if the `scope` option is empty. Raises `SetupError` if a `scope` function gives no
        scope.
        """
        bound = copy.copy(self)
        bound.scope = scope_now(self.options.scope) or default_scope
        return bound

    async def open(self, *, uses_keys: bool = False) -> None:
        """Set `self.vault` to the scope's vault, which a `ScopedVaults` may have to open first.

        With `uses_keys`, also confirm access to the key with the key provider, if the vault's `recheck` says that is
        due.
        """
        self.vault = await vault_for(self._vaults, self.scope)
        self._workers = workers_of(self.vault)
        self._records = self._workers.records
        if uses_keys:
            await self._workers.confirm_key()

    async def save(self, key: K, *documents: Document) -> K:
        """Save the documents' secrets to the vault and the rest to the store, and return the documents' key."""
        owner = self._owner(key, documents[0].workflow)
        async with self._reported_save(owner) as event:
            return await self._save(key, owner, documents, event)

    async def append(self, key: K, documents: list[Document]) -> None:
        """Add documents to a history, leaving out those that it already has.

        Pass duplicates that no other code holds. The store is read before the documents are searched for secrets, and
        shared objects could change during that wait.
        """
        owner = self._owner(key)
        async with self._reported_save(owner) as event:
            await self.open(uses_keys=True)  # before the lock, which another tenant with the same id may need
            async with self._write_lock(owner, True):
                latest = await self._load(key, None, refresh=None, appending=len(documents))
                await self._save(key, owner, self.store.batch_for(latest, documents), event)

    async def _save(self, key: K, owner: Owner, documents: Sequence[Document], event: Event) -> K:
        store, is_shared = self.store, self.options.is_shared
        new = [document for document in documents if not document.is_replayed]
        redacted = await self.redact(new)
        forms = map(self.stored_form, new, redacted)
        stored = [document if document.is_replayed else next(forms) for document in documents]
        records = {each.record_id: each.plaintext for each in redacted if each.record_id}
        event.record_id, event.count = next(iter(records), ""), len(records)
        async with self._write_lock(owner, store.overwrites or (is_shared and not store.appends)):
            if is_shared and not store.appends:  # an append has just loaded what is there
                await self.require_own(key, owner.workflow)
            # Make the record durable first, so that a document that reaches the store can always be loaded.
            if records:
                await self._workers.put(lambda: self._drafts(key, owner, records))
            superseded = await store.superseded(key) if store.overwrites else ()
            try:
                with storage_errors(f"save {store.kind} {owner.id!r}"):
                    key = await store.write(key, stored, durable=bool(superseded))
            except WorkflowCheckpointException as error:
                if store.wrote_nothing(error):  # otherwise the document may be stored, and needs its record
                    await self._discard(records, owner, are_new=True)
                raise
            if self.options.verify_saves:
                await self._verify(key, stored, superseded)
        await self._discard(superseded, owner)
        return key

    async def _verify(self, key: K, written: list[Document], superseded: Collection[str]) -> None:
        """Read a save back. Raise `StorageError` if the store returns nothing, or still returns the earlier data.

        Errors from loading the stored documents are raised too.
        """
        reader = copy.copy(self)
        reader.store = self.verifier or self.store
        stored = await reader._read(key)
        found, ours = (set(filter(None, map(record_of, documents))) for documents in (stored, written))
        # Another worker may have replaced the document since, or trimmed a history.
        is_replaced = self.store.trims or (not self.store.appends and bool(found.difference(superseded)))
        is_old = not found.isdisjoint(superseded) or (bool(ours) and found.isdisjoint(ours) and not is_replaced)
        if is_old or not (await reader._load(key, stored, refresh=None) or all(each.is_blank() for each in written)):
            raise StorageError(
                f"The wrapped storage accepted {self.store.kind} {self.store.id_of(key)!r}, and does not give it back. "
                "Check that it keeps what it is given, and that it reads its own writes."
            )

    async def load(self, key: K, stored: list[Document] | None = None) -> list[Document]:
        """Return the documents stored under the key, with their secrets restored.

        A caller that has just read the documents can pass them as `stored`, which saves a second read.
        """
        with audited("load", kind=self.store.kind, scope=self.scope, owner_id=self.store.id_of(key)) as event:
            await self.open(uses_keys=True)
            return await self._load(key, stored, self.options.refresh, event)

    async def delete(self, key: K) -> bool:
        """Durably delete the documents under the key, and then those of their records that this store owns.

        Returns False if it is known that there was nothing to delete. In a shared store, raises `IntegrityError` and
        deletes nothing if a document belongs to another scope.
        """
        store, owner = self.store, self._owner(key)
        with audited("delete", kind=store.kind, scope=owner.scope, owner_id=owner.id) as event:
            await self.open()
            async with self._write_lock(owner, store.overwrites or store.appends or self.options.is_shared):
                if self.options.is_shared and not await self.require_own(key):
                    return False
                record_ids = list(await store.records_of(key) or ())
                labels = (
                    await self._workers.run(lambda: self._records.written_for(record_ids, owner)) if record_ids else {}
                )
                with storage_errors(f"delete {store.kind} {owner.id!r}"):
                    removed = await store.remove(key)
                if store.appends and labels:  # a provider's `clear` may keep some messages
                    left = await store.records_of(key)
                    labels = {} if left is None else {each: labels[each] for each in labels.keys() - left}
            if removed and labels:
                owned = await self._workers.run(lambda: self._remove_owned(labels))
                event.record_id, event.count = next(iter(owned), ""), len(owned)
                event.workflow = next(iter(labels.values())).owner.workflow
                if kept := labels.keys() - owned:
                    logger.warning("The %s is deleted. %s", owner, why_kept(labels[kept.pop()]))
        return removed

    async def discard(self, key: K, record_ids: Collection[str]) -> None:
        """Delete the records of a document that the store has already deleted durably, outside of `delete`."""
        await self.open()
        await self._discard(record_ids, self._owner(key))

    async def owns(self, stored: Document) -> bool | None:
        """Return whether a stored document is this scope's, or `None` if it has no tag and its record is missing."""
        if (is_tagged := has_tag_of(stored, self.scope)) is not None:
            return is_tagged
        await self.open()
        labels = await self._workers.run(lambda: self._records.labels([record_of(stored) or ""]))
        return next((label.owner.scope == self.scope for label in labels.values()), None)

    async def require_own(self, key: K, workflow: str | None = None) -> bool:
        """Check that any document under the key belongs to this scope, and return True if there is a document.

        Raises `IntegrityError` if a document belongs to another scope, or if its scope cannot be determined.
        """
        store = self.verifier or self.store
        with storage_errors(f"load {store.kind} {store.id_of(key)!r}"):
            try:
                stored = await store.read(key)
            except Exception as error:
                if not await store.is_absent(key, error, workflow):
                    raise
                stored = []
        for document in stored:
            if not await self.owns(document):
                raise IntegrityError(
                    f"The {self._owner(key)._replace(scope='')} belongs to another scope or to none, not to "
                    f"{self.scope!r}, and is left as it is. Tenants share this store, so put the tenant's id into "
                    "each id."
                )
        return bool(stored)

    async def labels(self) -> list[Label]:
        """Return the labels of all records that this store owns, in any scope. This reads every label in the vault."""

        def read() -> list[Label]:
            identity, labels = self.store.owning_identity, self._records.every_label()
            return [label for label in labels if label.owner.kind == self.store.kind and is_owner(identity, label)]

        await self.open()
        return await asyncio.to_thread(read)

    async def redact(self, documents: Sequence[Document]) -> list[Redacted]:  # noqa: RET503
        """Return the documents with references in place of their secrets. Nothing is written.

        Raises `UnprotectableError`, with the path to the value, if a value cannot be protected.
        """
        roots = [root for each in documents for root in (each.routing, each.body)]
        try:
            mode = self.options.mode(self.store.codec)
            frozen = [freeze(document, mode) for document in documents]  # before the first `await`
            roots += [each.captured.body for each in frozen if each.captured]
            await self.open(uses_keys=True)
            return await self._redactor.redact(frozen)
        except Refusal as error:
            refusal = error  # raised below: an error raised here would chain to the refusal, and so to the secret
        await self.open()
        raise_detached(await self._redactor.explain(refusal, roots))

    def stored_form(self, document: Document, redacted: Redacted) -> Document:
        """Return the document to give to the store: `document` with the redacted body and, if shared, a scope tag.

        The body comes from the private duplicate that was searched for secrets, so no other code can have changed it.
        """
        stored = dataclasses.replace(document, body=redacted.body, unstored_secrets=())
        if self.options.is_shared:
            add_tag(stored, self.scope)
        return stored

    async def _load(
        self,
        key: K,
        stored: list[Document] | None,
        refresh: Refresh | None,
        event: Event | None = None,
        appending: int = 0,
    ) -> list[Document]:
        """Read and restore the documents. If a record is missing, read them again in case they were just replaced."""
        documents = await self._read(key, appending) if stored is None else stored
        while documents:
            try:
                owner = self._owner(key, documents[0].workflow)
                return await self._redactor.restore(documents, owner, refresh, event)
            except RecordMissingError:
                # Since it was read, the document may have been deleted or overwritten, and its record removed.
                record_ids, documents = list(map(record_of, documents)), await self._read(key, appending)
                if list(map(record_of, documents)) == record_ids:
                    raise
        return []

    async def _read(self, key: K, appending: int = 0) -> list[Document]:
        with storage_errors(f"load {self.store.kind} {self.store.id_of(key)!r}"):
            return await (self.store.read_end(key, appending) if appending else self.store.read(key))

    def _drafts(self, key: K, owner: Owner, records: dict[str, bytes]) -> list[Draft]:
        location = self.store.location(key)
        return [draft_record(record_id, owner, location, plaintext) for record_id, plaintext in records.items()]

    async def _discard(self, record_ids: Collection[str], owner: Owner, *, are_new: bool = False) -> None:
        """Delete records that are no longer needed. A `VaultError` is logged, not raised.

        Only records that were written for `owner` and that this store owns are deleted. `are_new` skips those checks,
        for records that the current save has just written.
        """

        def discard() -> None:
            if are_new:
                self._records.backend.delete(list(record_ids))
                return
            labels = self._records.labels(list(record_ids))  # a marker may have been copied from another document
            self._remove_owned({id_: label for id_, label in labels.items() if label.owner == owner})

        try:
            if record_ids:
                await self._workers.run(discard)
        except VaultError as error:
            logger.warning("A record of the %s is no longer needed, and is left for `gc`. %s", owner, error)

    def _remove_owned(self, labels: dict[str, Label]) -> list[str]:
        """Delete the records in `labels` that this store owns, and return their ids. This call blocks."""
        identity = self.store.owning_identity
        owned = [record_id for record_id, label in labels.items() if is_owner(identity, label)]
        self._records.backend.delete(owned)
        return owned

    @property
    def _redactor(self) -> Redactor:
        memory = memory_of(self.vault)
        return Redactor(self.scope, self.options, self._declared, self.store.codec, self._workers, memory)

    def _owner(self, key: K, workflow: str = "") -> Owner:
        return Owner(self.store.kind, self.scope, workflow, self.store.id_of(key))

    def _write_lock(self, owner: Owner, needed: bool) -> contextlib.AbstractAsyncContextManager[None]:
        """Return the lock that lets only one write to `owner`'s id run at a time, or a no-op if it is not `needed`.

        Without the lock, two concurrent writes would both delete the same old record, and leave an unused new one
        behind.
        """
        if not needed:
            return contextlib.nullcontext()
        group = self.store.lock_group
        if self.options.is_shared:  # tenants that write the same id share one lock, whichever wrapper they use
            group, owner = None, owner._replace(scope="", workflow="")
        return _write_locks.setdefault((id(asyncio.get_running_loop()), group, owner), asyncio.Lock())

    @contextlib.asynccontextmanager
    async def _reported_save(self, owner: Owner) -> AsyncIterator[Event]:
        """Audit the save that runs inside this context, and call `on_save_error` if it fails."""
        with audited("save", kind=owner.kind, scope=owner.scope, workflow=owner.workflow, owner_id=owner.id) as event:
            try:
                yield event
            except WorkflowCheckpointException as error:
                is_open = hasattr(self, "_workers")
                if is_open and self._redactor.holds_known_secret(owner.workflow, owner.id):
                    event.workflow = event.owner_id = "<secret>"  # that secret may be why the save failed
                try:
                    on_save_error = self.options.on_save_error
                    if on_save_error and inspect.isawaitable(result := on_save_error(error, owner.id)):
                        await result
                except Exception:
                    logger.exception("on_save_error failed")
                raise
