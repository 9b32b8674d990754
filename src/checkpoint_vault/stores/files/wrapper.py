"""The wrapper around an agent's file store."""

import logging
import re
import warnings

from agent_framework import AgentFileStore, FileStoreEntry, FileSystemAgentFileStore, InMemoryAgentFileStore

from ..._files import TEMPORARY_PREFIX
from ..._framework import normalised_path, share_edit_locks
from ...config.declared import Config
from ...errors import IntegrityError, RecordMissingError, raise_detached
from ...vault import Vaults
from ..folder.folder import ID_FILE
from ..options import DetectOption, OnSaveError, Options, Scope
from ..protector import Protector
from ..refresh import Refresh
from ..store import own_errors, require_methods
from ..wrapper import Wrapper
from .document import TextDocument
from .store import FilePath, Files

logger = logging.getLogger("checkpoint_vault")

with warnings.catch_warnings(action="ignore"):

    class _Base(AgentFileStore):
        """A base class that absorbs the warning about subclassing an experimental class, so imports stay quiet."""


# These are also `ValueError`s, because the framework's tools, search and memory index carry on after a `ValueError`
# but fail on a plain `VaultError`.
class FileRecordMissingError(RecordMissingError, ValueError):
    """Raised when a file cannot be restored because its record is not in the vault."""


class FileIntegrityError(IntegrityError, ValueError):
    """Raised when a file is damaged, is not encrypted although it must be, or belongs to another scope."""


class VaultedFileStore(Wrapper, _Base):
    """An `AgentFileStore` that keeps secrets in `vault`, for `FileMemoryProvider` and `FileAccessProvider`.

    The options are those of `VaultedSessionStore`. `search` is inherited, so it searches the restored text.
    An `OSError` or `ValueError` from the store is raised unchanged, since the agent's tools report those to the model.
    """

    def __init__(
        self,
        store: AgentFileStore,
        vault: Vaults,
        *,
        config: Config | None = None,
        config_only: bool = False,
        encrypt_state: bool = False,
        allow_unencrypted: bool = False,
        scope: Scope = "",
        private_files: bool = True,
        verify_saves: bool = False,
        on_save_error: OnSaveError | None = None,
        detect: DetectOption = None,
        refresh: Refresh | None = None,
        name: str = "",
        durable: bool = False,
    ) -> None:
        require_methods(store, "file store", "write", "read", "delete", "list_children")
        options = Options.among(locals())
        share_edit_locks(_unwrapped)
        self._bare = store
        self._store = Files(store, name, private=private_files, durable=durable)
        self._protector = Protector(self._store, vault, options)

    async def write(self, path: str, content: str, *, overwrite: bool = True) -> None:
        """Write the file. If the text needs protecting, it goes into the vault and the file gets a reference to it.

        The new record is written durably first, then the file, and then the file's previous record is deleted.
        """
        _refuse_ours(path)
        content = str.__str__(content)  # gives an enum member's value, and raises `TypeError` if not a str
        if isinstance(self._bare, FileSystemAgentFileStore | InMemoryAgentFileStore):
            normalised_path(path)  # these stores would refuse a bad path too, but after its record is written
        with own_errors(OSError, ValueError):
            await self._protector.now().save(FilePath(path, overwrite), TextDocument.to_save(path, content))

    async def read(self, path: str) -> str | None:
        """Return the file's text with its secrets restored, or `None` if there is no such file.

        If this one file cannot be restored, the error is also a `ValueError`, so that a search skips the file and a
        tool reports it to the model. An outage of the vault raises its usual error.
        """
        protector = self._protector.now()
        try:
            with own_errors(OSError, ValueError):
                documents = [] if _is_ours(path) else await protector.load(FilePath(path))
        except (IntegrityError, RecordMissingError) as error:
            await protector.open()
            await protector.vault.check()  # a damaged vault raises the same types
            logger.warning("The file %r cannot be restored. %s", path, error)
            if isinstance(error, IntegrityError):
                raise_detached(FileIntegrityError(f"The file {path!r} cannot be restored. {error}"))
            raise_detached(
                FileRecordMissingError(f"The record of {path!r} is gone. Write that file anew, or delete it.")
            )
        return documents[0].body["text"] if documents else None

    async def delete(self, path: str) -> bool:
        """Delete the file, then its record. Raises `IntegrityError` if it belongs to another scope."""
        with own_errors(OSError, ValueError):
            return not _is_ours(path) and await self._protector.now().delete(FilePath(path))

    async def list_children(self, directory: str = "") -> list[FileStoreEntry]:
        """Return the entries of a directory, leaving out checkpoint-vault's own files.

        In a shared store, only the scope's files and the directories that hold them are returned.
        """
        protector, entries = self._protector.now(), await self._entries(directory)
        if not protector.options.is_shared:
            return entries
        return [each for each in entries if await self._is_own(protector, directory, each)]

    async def file_exists(self, path: str) -> bool:
        protector = self._protector.now()
        exists = not _is_ours(path) and await self._bare.file_exists(path)
        return exists and (not protector.options.is_shared or await self._is_own_file(protector, path))

    async def create_directory(self, path: str) -> None:
        self._protector.now()
        _refuse_ours(path)
        await self._store.make_directory(path)

    async def delete_directory(self, path: str) -> bool:
        """Delete a directory through the wrapped store, and then the records of any files that were deleted with it."""
        protector, files = self._protector.now(), await self._files_under(path)
        for file in files if protector.options.is_shared else ():
            await protector.require_own(file)
        named = {file: await self._store.records_of(file) or () for file in files}
        if removed := await self._bare.delete_directory(path):
            await self._store.make_durable(FilePath(path.strip().rstrip("/\\")))
            for file, records in named.items():
                if not await self._bare.file_exists(file.path):
                    await protector.discard(file, records)
        return removed

    async def _entries(self, directory: str) -> list[FileStoreEntry]:
        return [entry for entry in await self._bare.list_children(directory) if not _is_ours(entry.name)]

    async def _files_under(self, directory: str) -> list[FilePath]:
        files = []
        for entry in await self._entries(directory):
            path = _joined(directory, entry)
            files += await self._files_under(path) if entry.type == FileStoreEntry.DIRECTORY else [FilePath(path)]
        return files

    async def _is_own(self, protector: Protector[FilePath], directory: str, entry: FileStoreEntry) -> bool:
        """Return True if the entry is a file of the scope, or a directory that holds one."""
        path = _joined(directory, entry)
        files = await self._files_under(path) if entry.type == FileStoreEntry.DIRECTORY else [FilePath(path)]
        for file in files:
            if await self._is_own_file(protector, file.path):
                return True
        return False

    async def _is_own_file(self, protector: Protector[FilePath], path: str) -> bool:
        try:
            return any([await protector.owns(document) for document in await self._store.read(FilePath(path))])
        except (IntegrityError, OSError, ValueError):
            return False


def _unwrapped(store: object) -> object:
    return store._bare if isinstance(store, VaultedFileStore) else store


def _joined(directory: str, entry: FileStoreEntry) -> str:
    return f"{directory.rstrip('/')}/{entry.name}".lstrip("/")


def _is_ours(path: str) -> bool:
    """Return True if the path leads to one of checkpoint-vault's own files: the id file or a temporary file.

    Trailing dots, spaces and a `:stream` suffix are ignored, because Windows treats such a name as the same file.
    """
    parts = (part.partition(":")[0].strip().rstrip(". ").lower() for part in re.split(r"[/\\]", path))
    return any(part == ID_FILE or part.startswith(TEMPORARY_PREFIX) for part in parts)


def _refuse_ours(path: str) -> None:
    if _is_ours(path):
        raise ValueError(f"Invalid path: {path!r}. That name is reserved for checkpoint-vault. Choose another.")
