"""Finds the wrapper that would write a stored document now, and reads the document for it."""

import dataclasses
import secrets
import warnings
from collections.abc import Callable
from pathlib import PurePath
from typing import Any

from agent_framework import (
    FileCheckpointStorage,
    FileHistoryProvider,
    FileSessionStore,
    FileSystemAgentFileStore,
    TodoFileStore,
)

from ...detect import KnownValues
from ...envelope import Document
from ...errors import DamagedCheckpointError, UnprotectableError
from ...options import Settings
from ...stores import (
    CheckpointDocument,
    CheckpointFolder,
    FileFolder,
    FolderStore,
    HistoryFolder,
    Protector,
    SessionFolder,
    Store,
    TodoFolder,
    storage_errors,
)
from ...vault import application_scope
from ..records import entries_of
from ..stored import Source, Stored, Survey
from ..stored.folder import FolderSource
from .legacy import decode_checkpoint

_FOLDERS: dict[str, Any] = {
    each.kind: each for each in (CheckpointFolder, SessionFolder, HistoryFolder, FileFolder, TodoFolder)
}


class Writers:
    """Makes the `Protector` objects with which a migration loads each document and encrypts it again.

    `settings` are the wrapper options to use for a folder that was given by its path, and so has no wrapper.
    """

    def __init__(self, survey: Survey, settings: Settings | None = None) -> None:
        self._survey, self._settings = survey, settings or Settings()
        self._stores: dict[tuple[Source, str, str], Store[Any]] = {}
        self.known: list[KnownValues] = []
        """Further values whose copies readable mode must encrypt, in addition to those that a wrapper would know."""

    def settings_of(self, source: Source) -> list[Settings]:
        return [protector.settings for protector in source.protectors.values()] or [self._settings]

    async def protector(self, source: Source, stored: Stored, scope: str) -> Protector[Any]:
        """Return an opened `Protector` with which to rewrite `stored` in this scope.

        It has the options of the document's wrapper, or the command's if only a folder was given. But it also loads
        unencrypted documents, and does not call `refresh`, so that a migration changes no secret's value.
        """
        unscoped = source.protectors.get((stored.kind, "")) if stored.kind == "snapshot" else None
        if wrapper := source.protectors.get((stored.kind, scope), unscoped):
            store, settings = wrapper.store, wrapper.settings
        elif isinstance(source, FolderSource) and not source.protectors and stored.kind in _FOLDERS:
            # The real config values are not to be had here, so each name gets a random one. A secret that is loaded as
            # that value is saved as the same name again.
            records = filter(None, map(self._survey.record, stored.records))
            names = {entry.config for record in records for entry in entries_of(record) if entry.config}
            config = {name: secrets.token_hex(16) for name in names} or None
            store, settings = self._store(source, stored), dataclasses.replace(self._settings, config=config)
        else:
            raise UnprotectableError(f"It is a {stored.kind}, and no wrapper of that kind was given for its store.")
        settings, own = dataclasses.replace(settings, allow_unencrypted=True, refresh=None), application_scope(scope)
        protector = Protector(store, self._survey.vault, settings, own, scope.removeprefix(own))
        await protector.open(uses_keys=True)
        protector.sealer.also_known = self.known
        return protector

    def documents(self, store: Store[Any], key: Any, stored: Stored) -> list[Document]:
        """Parse the stored data into `Document` objects, as its wrapper would, without decrypting them."""
        if isinstance(stored.raw, list):
            return stored.raw
        try:
            return self.parse(store, key, stored.raw)
        except DamagedCheckpointError:  # such as one with a pickled `SecretString`, which the framework cannot load
            checkpoint = decode_checkpoint(stored.content, store.codec.allowed)
            return [CheckpointDocument.loaded(checkpoint, key, is_private=True)]

    @staticmethod
    def parse(store: Store[Any], key: Any, data: bytes) -> list[Document]:
        with storage_errors("decode it"):
            return store.parse(key, data) if isinstance(store, FolderStore) else []

    def _store(self, source: FolderSource, stored: Stored) -> Store[Any]:
        """Return a `Store` for the folder that can read and write documents of the same kind and format as `stored`."""
        root, kind = source.root, stored.kind
        encoding: Any = "msgpack" if kind != "file" and PurePath(stored.key).suffix == ".msgpack" else "json"
        if (source, kind, encoding) not in self._stores:
            allowed = list(self._settings.allowed_checkpoint_types or ())
            bare: dict[str, Callable[[], object]] = {
                "checkpoint": lambda: FileCheckpointStorage(root, allowed_checkpoint_types=allowed),
                "session": lambda: FileSessionStore(root, serialization_format=encoding),
                "history": lambda: FileHistoryProvider(root, serialization_format=encoding),
                "file": lambda: FileSystemAgentFileStore(root),
                "todos": lambda: TodoFileStore(root),
            }
            with warnings.catch_warnings(action="ignore"):  # that a class is experimental
                self._stores[source, kind, encoding] = _FOLDERS[kind](bare[kind](), self._settings, source.files)
        return self._stores[source, kind, encoding]
