"""`Sealer`, which turns one scope's documents into their stored form and back.

It joins `envelope`, which does no I/O, to the vault's records. It never reads or writes a store.
"""

import asyncio
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .. import envelope
from .._aead import Cipher
from .._text import shortened
from ..detect import KnownValues
from ..envelope import AnyMarker, Codec, Document, Draft, Format1Marker, Marker, Owner, Pickled, Refusal
from ..errors import IntegrityError, RecordMissingError, UnprotectableError
from ..options import Settings
from ..readable import Search, put_back
from ..vault import (
    Entry,
    Place,
    Record,
    RecordContents,
    Role,
    Vault,
    decode_contents,
    key_in,
    memory_of,
    records_of,
    shared_records_of,
)
from .config_names import ConfigNames
from .refresh import refreshed
from .routing import check_routing
from .slices import in_slices

_SEALED_IN_A_THREAD = 2**20
_STILL_STORED = (
    "has a marker, so this document is still in its stored form. Saving it would encrypt it twice. Load it through the "
    "wrapper, not through the bare store."
)
_WRAP_THE_SESSION = (
    "`migrate` does not reach a store inside a session. Give this wrapper allow_unencrypted=True, and wrap the "
    "session's store, which encrypts all that the session holds."
)
_MIGRATE = (
    "this wrapper accepts nothing else. Encrypt it with `checkpoint-vault migrate`, and pass allow_unencrypted=True "
    "until that is done. To keep state readable, as was the default up to 0.3, pass encrypt_state=False."
)


class NotEncryptedError(IntegrityError):
    """A wrapper that requires encryption met a document that is not encrypted whole."""


@dataclass(repr=False)
class Frozen:
    """A document as it was when its save was called. `saved` is the Unix time for its marker."""

    document: Document
    pickled: Pickled
    saved: float
    is_final: bool
    """Whether `pickled` is the payload, as by default. Otherwise it only serves to make duplicates of the body."""

    def secrets(self) -> list[str | bytes]:
        """Return the values of the document's wrapped secrets."""
        held = (*self.pickled.secrets.values(), *self.pickled.hidden, *self.document.unstored_secrets)
        return list(map(envelope.reveal, held))


def freeze(document: Document, settings: Settings, codec: Codec) -> Frozen:
    """Pickle the document without its secrets, so that later changes by the caller do not affect the save.

    Raises `Refusal` if it holds a value that cannot be protected.
    """
    if envelope.is_stored_form(holder := document.body[document.holder]):
        raise Refusal.of(holder, _STILL_STORED)
    document.check()
    is_final = settings.encrypt_state and not settings.config_only and not settings.write_unprotected
    pickled = envelope.dump(document.body, codec if is_final else codec.for_duplicates())
    if not is_final and pickled.has_finalizer and not settings.config_only and not settings.write_unprotected:
        # Readable mode would duplicate that object, so the whole document is encrypted instead.
        pickled, is_final = envelope.dump(document.body, codec), True
    return Frozen(document, pickled, time.time(), is_final)


class Sealer:
    """Seals and opens the documents of one scope in one store.

    `by_scope_alone` is for a store inside a session. Its payloads are bound to no id, so the session can be forked.
    """

    def __init__(self, vault: Vault, settings: Settings, scope: str, codec: Codec, *, by_scope_alone: bool) -> None:
        self._vault, self._settings, self._scope, self._codec = vault, settings, scope, codec
        self._by_scope_alone = by_scope_alone
        self._shared, self._memory = shared_records_of(vault), memory_of(vault)
        self._config = ConfigNames(settings, self._memory, scope)
        self.also_known: Collection[KnownValues] = ()
        """For `migrate`: further values whose copies readable mode must protect."""

    async def draft(self, frozen: Sequence[Frozen]) -> list[tuple[Draft | Document, list[Entry]]]:
        """Decide what goes into each document's payload, and which entries its secrets need. Nothing is written.

        A document that needs no payload comes back as it is to be stored. Raises `Refusal` for a value at fault.
        """
        secrets = [secret for each in frozen for secret in each.secrets()]
        config = await self._config.for_save(secrets)
        known = self._remember([*secrets, *config.values()])
        drafts = []
        for number, each in enumerate(frozen, 1):
            own = known if len(frozen) == 1 else self._remember([*each.secrets(), *config.values()])
            check_routing(each.document.routing, own)
            draft = await self._draft(each, own)
            drafts.append((draft, self._config.entries(draft.pickled, config) if isinstance(draft, Draft) else []))
            if not number % 200:
                await asyncio.sleep(0)
        return drafts

    async def seal(self, frozen: Sequence[Frozen], owner: Owner, place: Place) -> list[Document]:
        """Encrypt the documents and return their stored forms. Every record that they refer to is durable by then."""
        drafts, stored = await self.draft(frozen), list[Document]()
        if not any(isinstance(draft, Draft) for draft, _ in drafts):
            return [draft for draft, _ in drafts if isinstance(draft, Document)]
        owner, record = self._bound(owner), await self._shared.key_for(place)
        key = record.id, envelope.cipher_for(key_in(record), owner)
        for each, (draft, entries) in zip(frozen, drafts, strict=True):
            if isinstance(draft, Draft):
                records = await self._shared.records_for(place, entries) if entries else {}
                arguments = draft, owner, each.saved, key, entries, records
                is_large = len(draft.pickled.data) > _SEALED_IN_A_THREAD
                draft = await asyncio.to_thread(envelope.seal, *arguments) if is_large else envelope.seal(*arguments)
            stored.append(draft)
            if not len(stored) % 200:
                await asyncio.sleep(0)
        return stored

    async def open(
        self, stored: Sequence[Document], markers: Sequence[AnyMarker | None], owner: Owner, *, refresh: bool
    ) -> list[Document]:
        """Return `owner`'s stored documents as they were saved.

        Raises `RecordMissingError` if a record is gone, and `IntegrityError` if a document was changed, belongs to
        another owner, or is not encrypted although the options require that.
        """
        records = await self._records(markers, owner)
        if not (are_whole := all(marker and marker.is_whole for marker in markers)):
            await self._check_forms(stored, markers, owner)
        contents = {
            id_: decode_contents(each.plaintext) for id_, each in records.items() if each.label.role != Role.KEY
        }
        if contents:
            await self._fill_secrets(contents.values(), owner, refresh=refresh)
        bound = self._bound(owner)
        ciphers = {
            id_: envelope.cipher_for(key_in(each), bound) for id_, each in records.items() if id_ not in contents
        }

        def opened(some: Sequence[int]) -> Iterator[Document]:
            for document, marker in zip(stored[some[0] : some[-1] + 1], markers[some[0] : some[-1] + 1], strict=True):
                if isinstance(marker, Marker):
                    yield self._open(document, marker, bound, ciphers, contents)
                else:
                    yield document if marker is None else self._open_format1(document, marker, contents)

        try:
            return await in_slices(opened, range(len(stored)))
        finally:
            if contents or not are_whole:
                self._memory.settle(self._scope)

    async def explain(self, refusal: Refusal, roots: Sequence[Mapping[str, object]]) -> UnprotectableError:
        """Return the error for a refused save. It has the value's path in `roots`, and no secret."""
        config = await self._config.for_save(())
        return envelope.explain(refusal, [*roots, *refusal.roots], self._search().detector, config.values())

    def holds_known_secret(self, text: str) -> bool:
        memory = self._memory.of(self._scope)
        return any(known.holds(text) for known in (*self._memory.marks(), memory.secrets, memory.copies))

    async def _draft(self, frozen: Frozen, own: list[str | bytes]) -> Draft | Document:
        settings, document, pickled = self._settings, frozen.document, frozen.pickled
        ref = envelope.new_ref(self._scope)
        if frozen.is_final:  # the default; the rest is for `write_unprotected`, `config_only` and readable mode
            return Draft.whole(document, ref, pickled)
        if settings.write_unprotected:
            return _unprotected(frozen, self._scope)
        duplicate = document.with_body(pickled.duplicate(keep_trees=True))
        try:
            if settings.config_only:
                await self._search().refuse_copies(duplicate, pickled, own, self._codec)
            if not settings.encrypt_state:
                if split := await self._search().split(duplicate, pickled, own, self._codec, ref):
                    return split
                duplicate = document.with_body(pickled.duplicate(keep_trees=True))
            return Draft.whole(document, ref, envelope.dump(duplicate.body, self._codec))
        except Refusal as refusal:
            refusal.roots.append(duplicate.body)
            raise
        finally:
            self._memory.settle(self._scope)

    def _open(
        self,
        stored: Document,
        marker: Marker,
        owner: Owner,
        ciphers: Mapping[str, Cipher],
        contents: Mapping[str, RecordContents],
    ) -> Document:
        cipher, others = ciphers.get(marker.records[0]), marker.records[1:]
        if marker.id != owner.id or cipher is None or (others and not contents.keys() >= {*others}):
            raise IntegrityError(
                f"What is stored as the {owner} was saved under another id, or its marker was changed. Copy or rename "
                "stored data only by loading and saving it through the wrapper."
            )
        slots, data = envelope.decrypt(marker, stored.authenticated(), cipher)
        secrets = envelope.entries_in(slots, [it for id_ in others for it in contents[id_].entries]) if slots else ()
        payload, body = envelope.unpickle(data, secrets, self._codec, marker.code), envelope.without_marker(stored)
        if marker.mode != "whole":
            self._search().remember(payload)
            return stored.with_body(put_back(body, marker.ref, payload, in_place=stored.is_private))
        # Freeing a long history's stored forms as they are opened spares the garbage collector most of its work.
        document = stored if stored.is_private else stored.with_body(payload)
        document.body = payload
        if not document.has_stand_in(body, envelope.reference(marker.ref, 0)):
            raise IntegrityError(
                f"The {owner} has data beside its encrypted state, which a load would drop. A worker without the "
                "wrapper has changed it. Wrap the store in every worker, and remove what was added or restore a backup."
            )
        return document

    def _open_format1(
        self, stored: Document, marker: Format1Marker, contents: Mapping[str, RecordContents]
    ) -> Document:
        its = contents[marker.records[0]] if marker.records else RecordContents([])
        self._search().remember_format1(its.entries)
        return stored.with_body(envelope.restore_format1(stored, marker, its, self._codec))

    async def _check_forms(self, stored: Sequence[Document], markers: Sequence[AnyMarker | None], owner: Owner) -> None:
        """Raise `IntegrityError` if a document has references but has lost its marker.

        Otherwise raise `NotEncryptedError` if the options require encryption. Call this only if a document is not
        encrypted whole.
        """
        if unmarked := [document.body for document, marker in zip(stored, markers, strict=True) if marker is None]:
            refs = await in_slices(lambda some: envelope.refs_in({"bodies": some}), unmarked)
            is_lost = any(envelope.is_ref_of(ref, owner.scope) for ref in refs)
            if is_lost or any(_is_format1_record_of(each, owner) for each in (await self._shared.read(refs)).values()):
                raise IntegrityError(
                    f"The {owner} has references but has lost its marker. Restore it from a backup, and check that "
                    "the store keeps every field."
                )
        if self._settings.requires_encryption:
            advice = _WRAP_THE_SESSION if self._by_scope_alone else _MIGRATE
            raise NotEncryptedError(f"The {owner} is not encrypted, and {advice}")

    async def _records(self, markers: Sequence[AnyMarker | None], owner: Owner) -> dict[str, Record]:
        """Return the records that the markers name, after checking that each exists and was written for this scope."""
        named = {id_: marker for marker in markers if marker for id_ in marker.records}
        records = await self._shared.read(named)
        for id_, marker in named.items():
            record = records.get(id_)
            is_ours = marker.is_of(owner.scope) if record is None else record.label.place.scope == owner.scope
            if is_ours is False:
                raise IntegrityError(
                    f"The {owner._replace(scope='')} belongs to another scope: its scope differs from this wrapper's "
                    f"scope={shortened(owner.scope)}. Use a wrapper with the scope that saved it."
                )
            if record is None:
                raise RecordMissingError(
                    f"The vault at {records_of(self._vault).backend} has no record {id_}, which the {owner} needs. It "
                    "was removed, or this is another vault or an older backup of it. Check the location, or restore "
                    "a later backup."
                )
            if record.label.role is Role.EMPTY:
                raise RecordMissingError(f"A record of the {owner} was erased. Delete it, or run `erase` again.")
            if isinstance(marker, Format1Marker):
                fits = _is_format1_record_of(record, owner)
            else:
                fits = record.label.place.kind == owner.kind and record.label.role is not Role.DOCUMENT
            if not fits:
                raise IntegrityError(
                    f"Record {id_} does not belong to the {owner}: its kind, workflow or id differs. Copy or rename "
                    "stored data only by loading and saving it through the wrapper."
                )
        return records

    async def _fill_secrets(self, contents: Collection[RecordContents], owner: Owner, *, refresh: bool) -> None:
        """Give each entry the value that the application is to get: today's for a config name, or `refresh`'s."""
        entries = dict.fromkeys(entry for each in contents for entry in each.entries if entry.is_secret)
        values = await self._config.for_load(entries)
        self._remember([entry.value for entry in (*entries, *values.values())])
        if refresh and self._settings.refresh is not None:
            values |= await refreshed([each for each in entries if each not in values], owner, self._settings.refresh)
            self._remember([entry.value for entry in values.values()])
        for each in contents:
            each.entries = [values.get(entry, entry) for entry in each.entries]

    def _remember(self, secrets: Collection[str | bytes]) -> list[str | bytes]:
        """Tell masks and readable mode about these secrets. Return those too long to occur in a text by chance."""
        if not secrets:
            return []
        long = self._memory.of(self._scope).add_secrets(secrets)
        self._memory.settle(self._scope)
        return long

    def _search(self) -> Search:
        detect, config_only = self._settings.detect, self._settings.config_only
        return Search(self._memory, self._scope, detect, config_only=config_only, also_known=self.also_known)

    def _bound(self, owner: Owner) -> Owner:
        return owner._replace(id="") if self._by_scope_alone else owner


def _is_format1_record_of(record: Record, owner: Owner) -> bool:
    label = record.label
    return label.role is Role.DOCUMENT and (*label.place[:2], label.workflow, label.id) == owner


def _unprotected(frozen: Frozen, scope: str) -> Document:
    """Return a duplicate of the document, for the store to keep as it is. Raises `Refusal` if it holds a secret."""
    document = frozen.document
    for secret in (*frozen.pickled.secrets.values(), *frozen.pickled.hidden):
        raise Refusal.of(
            secret,
            "is a wrapped secret, which write_unprotected=True never stores. Wrap credentials only once no worker has "
            "that option.",
        )
    if envelope.has_marker(holder := document.body[document.holder]):
        raise Refusal.of(holder, "looks like a marker, and only a protected document can hold that. Change it.")
    body: dict[str, Any] = frozen.pickled.duplicate()
    if starts := tuple(f"vault:{ref}:" for ref in envelope.refs_in(body) if envelope.is_ref_of(ref, scope)):
        raise Refusal(
            "looks like a reference, so a load would take this for a document that lost its marker. Change it.",
            lambda value: isinstance(value, str) and value.startswith(starts),
        )
    return document.with_body(body)
