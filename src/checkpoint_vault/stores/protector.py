"""`Protector`, which carries out the saves, loads and deletes of every wrapper.

A record is durable before a document refers to it, and nothing here removes one. So every version of a document that
a store has ever held can be loaded.
"""

import inspect
import logging
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from typing import Generic, TypeVar

from .._audit import Event
from .._text import shortened
from ..envelope import TOO_DEEP, AnyMarker, Document, Marker, Owner, Refusal, is_stored_form, marker_of
from ..errors import RestoreError, SetupError, StorageError, WorkflowCheckpointException, raise_detached
from ..options import Settings
from ..vault import FOUNDRY_SUFFIX, Place, Vault, Vaults, vault_for, workers_of
from .errors import storage_errors
from .guard import Claim, Guard
from .sealer import Frozen, Sealer, freeze
from .slices import in_slices
from .store import K, Store

T = TypeVar("T")
logger = logging.getLogger("checkpoint_vault")

_LONGEST_AUDITED = 1024

FORMS = ("unprotected", "readable", "format-1", "encrypted")
"""The forms in which a document can be stored. The one that most needs `migrate` comes first."""


def form_of(marker: AnyMarker | None) -> str:
    if marker is None or not marker.records:
        return "unprotected"
    return "readable" if not marker.is_whole else "encrypted" if isinstance(marker, Marker) else "format-1"


class Protector(Generic[K]):
    """Saves, loads and deletes one scope's documents in one `store`.

    `scope` is the application's. `suffix` is what a Foundry host's own scope adds to it.
    """

    vault: Vault
    sealer: Sealer
    """These two are set once `open` has returned."""

    def __init__(self, store: Store[K], vaults: Vaults, settings: Settings, scope: str, suffix: str = "") -> None:
        self.store, self.settings, self.scope = store, settings, scope + suffix
        self._vaults, self._suffix, self._is_open = vaults, suffix, False
        self.is_isolated = bool(settings.scope) and not store.is_in_session
        """Whether writes and listings must look at whose each document is."""

    async def open(self, *, uses_keys: bool = False) -> None:
        """Find the scope's vault, which a `ScopedVaults` may have to open first.

        With `uses_keys`, also have the key provider confirm the root key, if the vault's `recheck` says that is due.
        """
        if not self._is_open:
            self.vault, store = await vault_for(self._vaults, self.scope), self.store
            self.sealer = Sealer(self.vault, self.settings, self.scope, store.codec, by_scope_alone=store.is_in_session)
            self._is_open = True
        workers = workers_of(self.vault)  # which refuses a closed vault
        if uses_keys:
            await workers.confirm_key()

    async def save(self, key: K, document: Document) -> K:
        """Seal the document and write it to the store. Return its key, which a checkpoint storage may have changed."""
        owner = self.owner(key, document.workflow)

        async def save(event: Event) -> K:
            frozen = freeze(document, self.settings, self.store.codec)  # pickled without secrets, before any `await`
            stored = await self.seal([frozen], owner)  # the secrets go to the vault, and the pickle is encrypted
            return await self._write(key, stored, event)

        return await self._reported(save, owner, [document])

    async def append(self, key: K, documents: Sequence[Document], *, are_new: bool = False) -> None:
        """Add documents to a history, leaving out those that it already has.

        With `are_new`, the caller has just loaded the history and knows that it has none of them, so it is not read.
        """
        store, owner = self.store, self.owner(key)

        async def append(event: Event) -> None:
            frozen = await in_slices(lambda some: [freeze(d, self.settings, store.codec) for d in some], documents)
            await self.open(uses_keys=True)
            # Two appends in one process must not both find that the history lacks the same messages, or has no owner.
            async with store.lock("append", owner if store.is_in_session else owner.id):
                latest = [] if are_new else await self._end_of(key, len(documents))
                batch = await store.batch_for(latest, await self.restore(key, latest, refresh=False), documents)
                new = iter(await self.seal([frozen[at] for at in batch if isinstance(at, int)], owner))
                await self._write(key, [next(new) if isinstance(at, int) else at for at in batch], event)

        await self._reported(append, owner, documents)

    async def load(self, key: K, stored: list[Document] | None = None) -> list[Document]:
        """Return the documents under the key as they were saved. A caller that has just read them passes `stored`."""
        with _audited("load", self.owner(key)) as event:
            await self.open(uses_keys=True)
            if stored is None:
                with storage_errors(f"load {self.owner(key)}"):
                    stored = await self.store.read(key)
            return await self.restore(key, stored, event=event)

    async def delete(self, key: K) -> bool:
        """Durably delete the documents under the key, and return False if it is known that there were none.

        Raises `IntegrityError`, and deletes nothing, if one belongs to another scope.
        """
        owner = self.owner(key)
        with _audited("delete", owner):
            await self.open()
            with storage_errors(f"delete {owner}"):
                return await self.store.remove(key, self.guard())

    async def seal(self, frozen: Sequence[Frozen], owner: Owner) -> list[Document]:
        """Return the stored forms of frozen documents, after writing any record that they need."""
        application = self.scope.removesuffix(self._suffix)
        if FOUNDRY_SUFFIX in application + self._suffix[:1]:
            raise SetupError(
                f"The scope {shortened(application)} contains {FOUNDRY_SUFFIX!r}, which starts the part that a "
                "Foundry host adds to a scope. `erase` would take it for another tenant's. Choose another scope."
            )
        await self.open(uses_keys=True)
        with storage_errors(f"save {owner}"):
            await self.store.prepare()
        return await self.sealer.seal(frozen, owner, self.place)

    async def restore(
        self, key: K, stored: list[Document], *, refresh: bool = True, event: Event | None = None
    ) -> list[Document]:
        """Return stored documents as they were saved, and describe them in `event`."""
        if not stored:
            return []
        owner, markers = self.owner(key, stored[0].workflow), await in_slices(partial(map, marker_of), stored)
        if event:
            event.workflow = _for_audit(owner.workflow)
            _describe(event, markers)
        try:
            return await self.sealer.open(stored, markers, owner, refresh=refresh)
        except RecursionError:
            raise_detached(RestoreError(f"A value in the {owner} {TOO_DEEP}"))

    async def keys(self) -> Sequence[K] | None:
        """Return the keys that the `ids` option gives, or else the store's own. `None` means that it cannot list."""
        with storage_errors(f"list its {self.store.kind} documents"):
            if self.settings.ids is None:
                return await self.store.keys()
            ids = self.settings.ids(self.scope)
            ids = await ids if inspect.isawaitable(ids) else ids
            if isinstance(ids, str | bytes) or not isinstance(ids, Iterable):
                raise SetupError(f"The `ids` function returned a {type(ids).__name__}. Return a list of ids.")
            return list(map(self.store.key_for, ids))

    async def is_visible(self, claims: Sequence[Claim]) -> bool:
        """Return True if a listing shows this document: it is this scope's, or nothing says whose it is."""
        await self.open()
        return False not in await self.guard().verdicts(claims)

    def guard(self, workflow: str | None = None) -> Guard:
        # Where tenants share the store and all is encrypted, a document without an owner may be another's, damaged.
        is_strict = callable(self.settings.scope) and self.settings.requires_encryption
        return Guard(self.vault, self.place, workflow, is_isolated=self.is_isolated, is_strict=is_strict)

    def owner(self, key: K, workflow: str = "") -> Owner:
        return Owner(self.store.kind, self.scope, workflow, self.store.id_of(key))

    @property
    def place(self) -> Place:
        return Place(self.store.kind, self.scope, self.store.identity)

    async def _end_of(self, key: K, count: int) -> list[Document]:
        """Return as many of a history's latest documents as an append of `count` more needs.

        If the wrapper has a scope and accepts unencrypted documents, the latest may have no marker to show their scope.
        The whole history is then checked, and `IntegrityError` is raised if it is another scope's.
        """
        with storage_errors(f"load {self.owner(key)}"):
            latest = await self.store.read_end(key, count)
            may_be_anothers = latest and self.is_isolated and not self.settings.requires_encryption
            if may_be_anothers and not any(is_stored_form(each.body[each.holder]) for each in latest):
                guard = self.guard()
                guard.require(self.store.id_of(key), await guard.verdicts(await self.store.claims(key)))
        for document in latest:
            document.is_private = False  # a replay may store it again
        return latest

    async def _write(self, key: K, stored: list[Document], event: Event) -> K:
        _describe(event, markers := [each.marker for each in stored])
        before = await self._refs(key) if self.settings.verify_saves else set()
        guard = self.guard(stored[0].workflow) if stored and self.is_isolated else None
        with storage_errors(f"save {self.owner(key)}"):
            key = await self.store.write(key, stored, guard)
        if self.settings.verify_saves and stored:
            must_differ = any(markers) or (bool(before) and not self.store.appends)
            await self._verify(key, stored, before if must_differ else None)
        return key

    async def _refs(self, key: K) -> set[str]:
        """Return the `ref` of each protected document that is now under the key. No two saves have the same one."""
        try:
            return _refs_of(await self.store.inspector.read(key))
        except Exception:
            return set()

    async def _verify(self, key: K, written: list[Document], before: set[str] | None) -> None:
        """Read back what was just saved. Raise `StorageError` if it is missing, or is the version from `before`."""
        with storage_errors(f"load {self.owner(key)}"):
            stored = await self.store.inspector.read(key)
        is_old = _refs_of(stored) == before and not _refs_of(written) & _refs_of(stored)
        if is_old or not (await self.restore(key, stored, refresh=False) or all(each.is_blank() for each in written)):
            raise StorageError(
                f"The wrapped storage accepted the {self.owner(key)}, and does not give it back. Check that it keeps "
                "what it is given, and that it reads its own writes."
            )

    async def _reported(self, save: Callable[[Event], Awaitable[T]], owner: Owner, documents: Sequence[Document]) -> T:
        """Run and audit a save, explain a refusal, and call `on_save_error` if it fails."""
        with _audited("save", owner) as event:
            try:
                try:
                    return await save(event)
                except Refusal as error:
                    refusal = error  # raised below: an error raised here would chain to it, and so to the secret
                except RecursionError:
                    refusal = Refusal(TOO_DEEP, lambda _: False)
                await self.open()
                roots = [root for each in documents for root in (each.routing, each.body)]
                raise_detached(await self.sealer.explain(refusal, roots))
            except WorkflowCheckpointException as error:
                if self._is_open and any(map(self.sealer.holds_known_secret, (owner.workflow, owner.id))):
                    event.workflow = event.owner_id = "<secret>"  # that secret may be why the save failed
                try:
                    on_save_error = self.settings.on_save_error
                    if on_save_error and inspect.isawaitable(result := on_save_error(error, owner.id)):
                        await result
                except Exception:
                    logger.exception("on_save_error failed")
                raise


def _audited(action: str, owner: Owner) -> Event:
    kind, scope, workflow, id_ = map(_for_audit, owner)
    return Event(action, kind, scope, workflow, id_)


def _for_audit(name: str) -> str:
    return name if len(name) <= _LONGEST_AUDITED else shortened(name)


def _describe(event: Event, markers: Sequence[AnyMarker | None]) -> None:
    event.count = len(markers)
    event.record_id = next((marker.records[0] for marker in markers if marker and marker.records), "")
    event.form = min(set(map(form_of, markers)), key=FORMS.index, default="")


def _refs_of(stored: Sequence[Document]) -> set[str]:
    markers = filter(None, map(marker_of, stored))
    return {marker.ref if isinstance(marker, Marker) else "".join(marker.records) for marker in markers}
