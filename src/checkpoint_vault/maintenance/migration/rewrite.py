"""Loads the documents stored under one id and saves them through `Protector`, checking the result first."""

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
    """Return the credentials in `data`, and the values that contain them, except very short ones.

    A migration adds them to its known values. A credential that is detected in one document is then recognised in all
    the others, even where nothing else marks it as a secret.
    """
    values: set[str | bytes] = set()
    with contextlib.suppress(UnreadableError):
        for hit in find_hits(data, may_be_text=True):
            values.update((hit.credential, hit.value))
    return {value for value in values if len(value) >= _SHORTEST}


@dataclass(frozen=True)
class Migration:
    """The settings and state that all documents of one migration run share.

    `known` has the vault's values, and the credentials that were found in any of the documents.
    """

    vault: Vault
    scope: str
    encrypt_state: bool
    dry_run: bool
    known: KnownValues
    allowed: Collection[str]
    modules: Collection[str] = ()


class Rewrite(Store[str]):
    """The base class for migrating the bytes that are stored under one id.

    It is a `Store`, so that `Protector` can load from it and save to it. Its `write` replaces the old bytes only after
    checking that the new ones hold no credential and load equal to the original.
    """

    is_text = False

    def __init__(self, migration: Migration, codec: ObjectCodec, id_: str, data: bytes) -> None:
        super().__init__(codec, "")
        self.migration, self.id, self.data = migration, id_, data
        self._detector = Detector([migration.known])
        self._replacing = False

    @abc.abstractmethod
    def decode(self, data: bytes) -> list[Document]:
        """Parse stored bytes into documents. If that fails, raises a `VaultError` that gives the remedy."""

    @abc.abstractmethod
    def encode(self, documents: list[Document]) -> bytes:
        """Return the bytes that the framework would store."""

    @abc.abstractmethod
    async def replace(self, documents: list[Document], data: bytes) -> None:
        """Atomically replace what is stored with the protected `documents`, whose encoded form is `data`."""

    def holds_credential(self) -> bool:
        return any(find_hits(self.data, self._detector, may_be_text=self.is_text))

    async def run(self) -> None:
        """Load the documents and save them again, protected. A dry run only checks that they can be protected.

        Raises a `VaultError`, and leaves the stored bytes unchanged, if they cannot be protected.
        """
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
        """Encode the documents. Raises `UnprotectableError` if the result still holds a credential."""
        data = self.encode(documents)
        for hit in find_hits(data, self._detector, may_be_text=self.is_text):
            raise UnprotectableError(f"The {hit.kind} at {hit.path} cannot be moved. Remove it in the application.")
        return data

    def _options(self, stored: Sequence[Document]) -> Options:
        """Return the options for saving `stored` again.

        A document that is already protected keeps its scope, its config names and its encryption.
        """
        records, scope, names = records_of(self.migration.vault), self.migration.scope, set[str]()
        for record_id, label in records.labels([each for each in map(record_of, stored) if each]).items():
            scope = label.owner.scope
            names |= decode_contents(records.read([record_id], label.owner)[record_id]).config_names
        return Options(
            # The real config values are not available here, so each name gets a random placeholder. A secret that is
            # loaded as the placeholder is saved as the same config name again.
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
