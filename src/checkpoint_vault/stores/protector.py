"""The one place that orders writes: a record before its document, and a document's removal before its record's."""

import asyncio
import contextlib
import dataclasses
import inspect
import logging
import sys
import weakref
from collections.abc import AsyncIterator, Collection, Iterator, Sequence
from typing import Any

from agent_framework.exceptions import WorkflowCheckpointException

from .._audit import Event, audited
from ..config.declared import Declared
from ..detect import Hint
from ..errors import (
    IntegrityError,
    RecordMissingError,
    SetupError,
    StorageError,
    VaultError,
    drop_decoders_input,
    raise_detached,
)
from ..redaction import (
    Document,
    Policy,
    Redacted,
    Refusal,
    decode_contents,
    detach,
    explain,
    records_referred_to,
    redact,
    restore,
    snapshot,
)
from ..vault import Draft, Label, Owner, Vault, draft_record, memory_of, workers_of
from .options import Options
from .ownership import is_owner, why_kept
from .refresh import Refresh, refresh_secrets
from .store import Store, record_of

logger = logging.getLogger("checkpoint_vault")
_turns: weakref.WeakValueDictionary[tuple[int, object, Owner], asyncio.Lock] = weakref.WeakValueDictionary()


class Protector:
    """Saves, loads and deletes through one `store`, with the secrets in `vault`."""

    def __init__(self, store: Store, vault: Vault, options: Options) -> None:
        self.store, self.vault, self.options = store, vault, options
        self.verifier: Protector | None = None
        """Reads back a save for `verify_saves`, where a read through `store` would change it."""
        self._workers = workers_of(vault)
        self._records = self._workers.records
        self._config = options.declared(vault)
        with self._policy():  # a wrong option fails now
            pass

    async def save(self, id_: Any, *documents: Document) -> Any:
        """Store the documents without their secrets, and return what the store's `write` does."""
        owner = self._owner(id_, documents[0].workflow)
        async with self._reported_save(id_, owner) as event:
            return await self._save(id_, owner, documents, event)

    async def append(self, id_: Any, documents: list[Document]) -> None:
        """Save those documents that the store lacks. They must be private copies, since it is read first."""
        owner = self._owner(id_)
        async with self._reported_save(id_, owner) as event, self._turn(owner, True):
            unsaved = self.store.unsaved(id_, await self._load(id_, None, refresh=None), documents)
            await self._save(id_, owner, unsaved, event)

    async def _save(self, id_: Any, owner: Owner, documents: Sequence[Document], event: Event) -> Any:
        store, redacted = self.store, await self.redact(documents)
        stored = list(map(self.stored_form, documents, redacted))
        records = {each.record_id: each.plaintext for each in redacted if each.record_id}
        event.record_id, event.count = next(iter(records), ""), len(records)
        async with self._turn(owner, store.overwrites):
            # The record is durable first, so a document that lands will load, whatever else happens.
            if records:
                await self._workers.put(lambda: self._drafts(id_, owner, records))
            superseded = await store.superseded(id_) if store.overwrites else ()
            try:
                with storage_errors(f"save {store.kind} {owner.id!r}"):
                    result = await store.write(id_, stored, durable=bool(superseded))
            except WorkflowCheckpointException as error:
                if store.wrote_nothing(error):  # otherwise the write may have landed, and needs its record
                    await self._discard(records, owner, are_new=True)
                raise
        await self._discard(superseded, owner)
        if self.options.verify_saves:
            await (self.verifier or self)._load(result if isinstance(result, str) else id_, None, refresh=None)
        return result

    async def load(self, id_: Any, stored: list[Document] | None = None) -> list[Document]:
        """Return what is stored under the id, with its secrets back. `stored` is what the caller has just read."""
        with audited("load", kind=self.store.kind, scope=self.options.scope, owner_id=text_of(id_)) as event:
            return await self._load(id_, stored, self.options.refresh, event)

    async def delete(self, id_: Any) -> bool:
        """Durably remove what is under the id, then those of its records that this store owns.

        Raises `IntegrityError`, and removes nothing, if it is another scope's.
        """
        store, owner = self.store, self._owner(id_)
        with audited("delete", kind=store.kind, scope=owner.scope, owner_id=owner.id) as event:
            async with self._turn(owner, store.overwrites or store.appends):
                named = list(await store.records_of(id_) or ())
                labels = await self._workers.run(lambda: self._records.written_for(named, owner)) if named else {}
                with storage_errors(f"delete {store.kind} {owner.id!r}"):
                    removed = await store.remove(id_)
                if store.appends and labels:  # a provider's `clear` may keep some messages
                    left = await store.records_of(id_)
                    labels = {} if left is None else {each: labels[each] for each in labels.keys() - left}
            if removed and labels:
                owned = await self._workers.run(lambda: self._remove_owned(labels))
                event.record_id, event.count = next(iter(owned), ""), len(owned)
                event.workflow = next(iter(labels.values())).owner.workflow
                if kept := labels.keys() - owned:
                    logger.warning("The %s is deleted. %s", owner, why_kept(labels[kept.pop()]))
        return removed

    async def discard(self, id_: Any, record_ids: Collection[str]) -> None:
        """Remove the records of something that the store has durably removed by a way of its own."""
        await self._discard(record_ids, self._owner(id_))

    async def redact(self, documents: Sequence[Document]) -> list[Redacted]:  # noqa: RET503
        """Return the documents without their secrets, writing nothing. Raises `UnprotectableError` with the path."""
        roots = [root for each in documents for root in (each.routing, each.body)]
        with self._policy() as policy:
            try:
                frozen = [snapshot(document, policy) for document in documents]  # before the first `await`
                roots += [each.snapshot.body for each in frozen if each.snapshot]
                required = [secret for each in frozen for secret in each.secrets()] if policy.config_only else []
                config = await self._config.for_save(required) if self._config else {}
                for each in frozen[1:]:  # an earlier document may hold a copy of a later one's secret
                    policy.remember_secrets(each.secrets())
                redacted = [await redact(each, policy, config) for each in frozen]
                policy.memory.has_records |= any(each.record_id for each in redacted)
                return redacted
            except Refusal as error:
                refusal = error  # an error that is raised in this block would be linked to it, and so to the secret
            config = await self._config.for_save() if self._config else {}
            raise_detached(explain(refusal, roots, policy.detector, config.values()))

    @staticmethod
    def stored_form(document: Document, redacted: Redacted) -> Document:
        """A clean document too is stored from the copy that was searched, which no other task or thread can change."""
        return dataclasses.replace(document, body=redacted.body)

    async def _load(
        self, id_: Any, stored: list[Document] | None, refresh: Refresh | None, event: Event | None = None
    ) -> list[Document]:
        documents = await self._read(id_) if stored is None else stored
        while documents:
            try:
                return await self._restore(documents, self._owner(id_, documents[0].workflow), refresh, event)
            except RecordMissingError:
                # It may have been deleted, or overwritten and its record removed, since it was read.
                named, documents = list(map(record_of, documents)), await self._read(id_)
                if list(map(record_of, documents)) == named:
                    raise
        return []

    async def _read(self, id_: Any) -> list[Document]:
        with storage_errors(f"load {self.store.kind} {text_of(id_)!r}"):
            return await self.store.read(id_)

    async def _restore(
        self, stored: list[Document], owner: Owner, refresh: Refresh | None, event: Event | None
    ) -> list[Document]:
        documents, markers = zip(*map(detach, stored), strict=True)
        named = [marker.record for marker in markers if marker and marker.record]
        if event:
            event.workflow, event.record_id, event.count = owner.workflow, next(iter(named), ""), len(named)
        encrypted_only = self.options.encrypt_state and not self.options.allow_unencrypted
        if encrypted_only and not all(marker and marker.payload is not None for marker in markers):
            raise IntegrityError(
                f"The {owner} is not encrypted, and encrypt_state=True accepts nothing else. Run `checkpoint-vault "
                "migrate --encrypt-state`, or pass allow_unencrypted=True until the old data is gone."
            )
        await self._check_unmarked([each for each, marker in zip(documents, markers, strict=True) if not marker], owner)
        plaintexts = await self._workers.run(lambda: self._records.read(named, owner)) if named else {}
        records = {record_id: decode_contents(plaintext) for record_id, plaintext in plaintexts.items()}
        names = {name for contents in records.values() for name in contents.config_names}
        config = await (self._config or Declared(None)).for_load(names) if names else {}
        with self._policy() as policy:
            policy.remember(records.values(), config)
            if refresh is not None:
                await refresh_secrets(records.values(), owner, refresh)
                policy.remember(records.values(), config)
        return [
            restore(document, marker, records[marker.record], policy, config) if marker and marker.record else document
            for document, marker in zip(documents, markers, strict=True)
        ]

    async def _check_unmarked(self, documents: list[Document], owner: Owner) -> None:
        """Data without a marker predates the wrapper or has no secret, unless it refers to a record of its own."""
        if referred := [record_id for document in documents for record_id in records_referred_to(document.body)]:
            labels = await self._workers.run(lambda: self._records.labels(referred))
            if any(label.owner == owner for label in labels.values()):
                raise IntegrityError(
                    f"The {owner} has references but has lost its marker. Restore it from a backup, and check that "
                    "the storage keeps every field."
                )

    def _drafts(self, id_: Any, owner: Owner, records: dict[str, bytes]) -> list[Draft]:
        location = self.store.location(id_)
        return [draft_record(record_id, owner, location, plaintext) for record_id, plaintext in records.items()]

    async def _discard(self, record_ids: Collection[str], owner: Owner, *, are_new: bool = False) -> None:
        """Remove records that nothing needs, if this store owns them or has just made them. A failure is logged."""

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
        """Remove those of the records that this store owns, and return their ids. It blocks."""
        identity = self.store.owning_identity
        owned = [record_id for record_id, label in labels.items() if is_owner(identity, label)]
        self._records.backend.delete(owned)
        return owned

    @contextlib.contextmanager
    def _policy(self) -> Iterator[Policy]:
        """Yield the policy for one save or load, and afterwards keep the vault's memory within its bound."""
        try:
            yield self.options.policy(self.vault, self.store.codec, self._config, self._records.backend.max_record_size)
        finally:
            memory_of(self.vault).settle(self.options.scope)

    def _owner(self, id_: Any, workflow: str = "") -> Owner:
        return Owner(self.store.kind, self.options.scope, workflow, text_of(id_))

    def _turn(self, owner: Owner, needed: bool) -> contextlib.AbstractAsyncContextManager[None]:
        """Writes that replace each other take turns, or each would remove the same record and leave the others."""
        if not needed:
            return contextlib.nullcontext()
        return _turns.setdefault((id(asyncio.get_running_loop()), self.store.turn_group, owner), asyncio.Lock())

    @contextlib.asynccontextmanager
    async def _reported_save(self, id_: Any, owner: Owner) -> AsyncIterator[Event]:
        """Audit a save, and tell `on_save_error` if it fails."""
        with audited("save", kind=owner.kind, scope=owner.scope, workflow=owner.workflow, owner_id=owner.id) as event:
            try:
                yield event
            except WorkflowCheckpointException as error:
                with self._policy() as policy:
                    if policy.certain.select(dict.fromkeys((owner.workflow, owner.id), Hint.NONE)):
                        event.workflow = event.owner_id = "<secret>"  # which may be why it was refused
                try:
                    on_save_error = self.options.on_save_error
                    if on_save_error and inspect.isawaitable(result := on_save_error(error, id_)):
                        await result
                except Exception:
                    logger.exception("on_save_error failed")
                raise


@contextlib.contextmanager
def storage_errors(doing: str) -> Iterator[None]:
    """Let the framework's own error through and wrap any other. The store has seen no secret, so the cause stays."""
    outer = sys.exception()
    try:
        yield
    except Exception as error:
        drop_decoders_input(error, until=outer)  # what was stored before the wrapper has cleartext
        if isinstance(error, WorkflowCheckpointException):
            raise
        detail = f": {error.strerror}" if isinstance(error, OSError) and error.strerror else ""
        raise StorageError(
            f"The wrapped storage failed to {doing} ({type(error).__name__}{detail}). See this error's cause, fix the "
            "storage, and retry."
        ) from error


def text_of(value: object) -> str:
    """Return the text that a storage keeps. For a `(str, Enum)` member, `str()` would give its name."""
    return str.__str__(value) if isinstance(value, str) else str(value)


def protector_of(wrapper: object) -> Protector:
    """Return the `Protector` of one of this package's wrappers. Raises `SetupError` for any other object."""
    if not isinstance(protector := getattr(wrapper, "_protector", None), Protector):
        raise SetupError(f"Expected a wrapper such as VaultedCheckpointStorage, not a {type(wrapper).__name__}.")
    return protector
