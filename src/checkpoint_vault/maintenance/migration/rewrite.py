"""Loads what one id holds and saves it again through `Protector`, with checks before anything is replaced."""

import abc
import asyncio
import contextlib
import secrets
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from agent_framework.exceptions import WorkflowCheckpointException

from ...detect import Detector, KnownValues
from ...errors import UnprotectableError
from ...redaction import Document, ObjectCodec, decode_contents, detach
from ...stores import Options, Protector, Store, record_of
from ...vault import Vault, records_of
from ..scanning import UnreadableError, find_hits
from .equality import same

_SHORTEST = 8


def credentials_to_remember(data: bytes) -> set[str | bytes]:
    """A credential that shows in one document is then recognised in all, whatever it looks like there."""
    values: set[str | bytes] = set()
    with contextlib.suppress(UnreadableError):
        for hit in find_hits(data, may_be_text=True):
            values.update((hit.credential, hit.value))
    return {value for value in values if len(value) >= _SHORTEST}


@dataclass(frozen=True)
class Migration:
    """What the documents of one run share. `known` has the vault's values, and the credentials found in any of them."""

    vault: Vault
    scope: str
    encrypt_state: bool
    dry_run: bool
    known: KnownValues
    allowed: Collection[str]
    modules: Collection[str] = ()


class Rewrite(Store[str]):
    """The bytes that are stored under one id, as a `Store` whose `write` first checks what it is given."""

    is_text = False

    def __init__(self, migration: Migration, codec: ObjectCodec, id_: str, data: bytes) -> None:
        super().__init__(codec, "")
        self.migration, self.id, self.data = migration, id_, data
        self._detector = Detector([migration.known])
        self._replacing = False

    @abc.abstractmethod
    def decode(self, data: bytes) -> list[Document]:
        """Return the documents in stored bytes. Raises a `VaultError` that says what to do."""

    @abc.abstractmethod
    def encode(self, documents: list[Document]) -> bytes:
        """Return the bytes that the framework would store."""

    @abc.abstractmethod
    async def replace(self, documents: list[Document], data: bytes) -> None:
        """Atomically put the new form in the place of the old."""

    def holds_credential(self) -> bool:
        return any(find_hits(self.data, self._detector, may_be_text=self.is_text))

    async def run(self) -> None:
        """Raises a `VaultError`, and changes nothing, for what cannot be protected. A dry run only finds that out."""
        stored = await self.read(self.id)
        self._protector = Protector(self, self.migration.vault, await asyncio.to_thread(self._options, stored)).now()
        self._originals = await self._protector.load(self.id, stored)
        if self.migration.dry_run:
            redacted = await self._protector.redact(self._originals)
            self._clean_bytes(list(map(self._protector.stored_form, self._originals, redacted)))
        else:
            await self._protector.save(self.id, *self._originals)

    async def _read(self, key: str) -> list[Document]:
        return self.decode(self.data)

    async def _write(self, key: str, documents: list[Document], durable: bool) -> str:
        data = self._clean_bytes(documents)
        if not same(_data_of(self._originals), _data_of(await self._protector.load(key, self.decode(data)))):
            raise UnprotectableError("It would not load equal to what it is now. Save it again through the wrapper.")
        self._replacing = True
        await self.replace(documents, data)
        return key

    async def _remove(self, key: str) -> bool:
        raise NotImplementedError

    def wrote_nothing(self, error: WorkflowCheckpointException) -> bool:
        return not self._replacing

    def _clean_bytes(self, documents: list[Document]) -> bytes:
        data = self.encode(documents)
        for hit in find_hits(data, self._detector, may_be_text=self.is_text):
            raise UnprotectableError(f"The {hit.kind} at {hit.path} cannot be moved. Remove it in the application.")
        return data

    def _options(self, stored: Sequence[Document]) -> Options:
        """What was protected before keeps its scope, its config names and its encryption."""
        records, scope, names = records_of(self.migration.vault), self.migration.scope, set[str]()
        for record_id, label in records.labels([each for each in map(record_of, stored) if each]).items():
            scope = label.owner.scope
            names |= decode_contents(records.read([record_id], label.owner)[record_id]).config_names
        return Options(
            # The true values are not at hand. A secret that is loaded as its stand-in is saved as its name again.
            config={name: secrets.token_hex(16) for name in names},
            encrypt_state=self.migration.encrypt_state
            or any(marker and marker.payload is not None for _, marker in map(detach, stored)),
            allow_unencrypted=True,
            allowed_types=self.migration.allowed,
            scope=scope,
            also_known=[self.migration.known],
        )


def _data_of(documents: Sequence[Document]) -> object:
    return [(document.routing, document.body) for document in documents]
