"""The wrapper around an agent's file store."""

import warnings
from contextvars import ContextVar
from typing import Any, Unpack

from agent_framework import AgentFileStore, FileStoreEntry

from ..._framework import share_edit_locks
from ..._text import shortened
from ...errors import IntegrityError, RecordMissingError, raise_detached
from ...options import StoreOptions
from ...vault import Vaults
from ..errors import own_errors
from ..marker_line import TextDocument
from ..protector import Protector
from ..sealer import NotEncryptedError
from ..store import require_methods, text_of
from ..wrapper import Wrapper
from .store import FilePath, Files, file_store, is_ours, joined

with warnings.catch_warnings(action="ignore"):

    class _Base(AgentFileStore):
        """A base class that absorbs the warning about subclassing an experimental class, so imports stay quiet."""


_is_searching = ContextVar("_is_searching", default=False)


# These are also `ValueError`s, which the framework's tools report to the model. A plain `VaultError` fails the call.
class FileRecordMissingError(RecordMissingError, ValueError):
    """Raised when a file cannot be restored because its record is not in the vault."""


class FileIntegrityError(IntegrityError, ValueError):
    """Raised when a file is damaged, or belongs to another scope."""


class VaultedFileStore(Wrapper, _Base):
    """An `AgentFileStore` that gives `store` encrypted files, for `FileMemoryProvider` and `FileAccessProvider`.

    `checkpoint_vault.options.StoreOptions` describes the options. An `OSError` or `ValueError` from the store is raised
    unchanged, since the agent's tools report those to the model.
    """

    _store: Files

    def __init__(self, store: AgentFileStore, vault: Vaults, **options: Unpack[StoreOptions]) -> None:
        require_methods(store, "file store", "write", "read", "delete", "list_children")
        self._store = file_store(store, self._configure(vault, options))
        share_edit_locks(_unwrapped)

    async def write(self, path: str, content: str, *, overwrite: bool = True) -> None:
        """Write the file. Raises `IntegrityError` if there is one of another scope at this path."""
        _refuse_ours(path)
        if not isinstance(content, str):
            raise TypeError(f"A file holds a str, not a {type(content).__name__}. For a secret, give its value.")
        content = content if self._store.keeps_objects else text_of(content)
        with own_errors(OSError, ValueError):
            await self._now().save(FilePath(path, overwrite), TextDocument.to_save(path, content))

    async def read(self, path: str) -> str | None:
        """Return the file's text, or `None` if there is no such file.

        If this one file is damaged or has lost its record, the error is also a `ValueError`, so that a tool reports it
        to the model and the run goes on.
        """
        protector = self._now()
        try:
            with own_errors(OSError, ValueError):
                documents = [] if is_ours(path) else await protector.load(FilePath(path))
        except (IntegrityError, RecordMissingError) as error:
            await protector.open()
            await protector.vault.check()  # a damaged vault raises the same types
            if _is_searching.get() or isinstance(error, NotEncryptedError):
                raise_detached(type(error)(f"The file {shortened(path)} cannot be restored. {error}"))
            if isinstance(error, IntegrityError):
                raise_detached(FileIntegrityError(f"The file {shortened(path)} cannot be restored. {error}"))
            raise_detached(
                FileRecordMissingError(f"The record of {shortened(path)} is gone. Write that file anew, or delete it.")
            )
        return documents[0].body["text"] if documents else None

    async def search(self, *arguments: Any, **options: Any) -> Any:
        """Search the files' restored text. A file that cannot be restored raises an error, and is not skipped."""
        token = _is_searching.set(True)
        try:
            return await super().search(*arguments, **options)
        finally:
            _is_searching.reset(token)

    async def delete(self, path: str) -> bool:
        """Delete the file. Raises `IntegrityError` if it belongs to another scope."""
        with own_errors(OSError, ValueError):
            return not is_ours(path) and await self._now().delete(FilePath(path))

    async def list_children(self, directory: str = "") -> list[FileStoreEntry]:
        """Return the entries of a directory, without checkpoint-vault's own files and those of other scopes."""
        protector, entries = self._now(), await self._store.entries(directory)
        return [each for each in entries if not protector.is_isolated or await self._shows(protector, directory, each)]

    async def file_exists(self, path: str) -> bool:
        protector = self._now()
        exists = not is_ours(path) and await self._store.bare.file_exists(path)
        return exists and (not protector.is_isolated or await self._is_visible(protector, FilePath(path)))

    async def create_directory(self, path: str) -> None:
        self._now()
        _refuse_ours(path)
        await self._store.prepare()
        await self._store.bare.create_directory(path)
        await self._store.after_change_of(path)

    async def delete_directory(self, path: str) -> bool:
        """Delete a directory through the wrapped store. Raises `IntegrityError` if it holds another scope's file."""
        protector = self._now()
        await protector.open()
        for file in await self._store.keys(path):
            guard = protector.guard()
            guard.require(file.id, await guard.verdicts(await self._store.claims(file)))
        if removed := await self._store.bare.delete_directory(path):
            await self._store.after_change_of(path)
        return bool(removed)

    async def _shows(self, protector: Protector[FilePath], directory: str, entry: FileStoreEntry) -> bool:
        """Return True for a file that the scope may see, and for a directory that holds one.

        An empty directory is shown too, unless the `scope` option is a function. Tenants may then share the store, and
        the directory may be another tenant's.
        """
        path = joined(directory, entry)
        files = await self._store.keys(path) if entry.type == FileStoreEntry.DIRECTORY else [FilePath(path)]
        for file in files:
            if await self._is_visible(protector, file):
                return True
        return not files and not callable(self._settings.scope)

    async def _is_visible(self, protector: Protector[FilePath], file: FilePath) -> bool:
        try:
            claims = await self._store.claims(file)
        except (IntegrityError, OSError, ValueError):  # such as a file that is not text
            claims = [""]
        return bool(claims) and await protector.is_visible(claims)


def _unwrapped(store: object) -> object:
    return store._store.bare if isinstance(store, VaultedFileStore) else store


def _refuse_ours(path: str) -> None:
    if is_ours(path):
        raise ValueError(
            f"Invalid path: {shortened(path)}. That name is reserved for checkpoint-vault. Choose another."
        )
