"""The wrapper around an agent's file store."""

import re
import warnings

from agent_framework import AgentFileStore, FileStoreEntry, FileSystemAgentFileStore, InMemoryAgentFileStore

from ..._files import TEMPORARY_PREFIX
from ..._framework import normalised_path
from ...config.declared import Config
from ...vault import Vault
from ..folder.private import ID_FILE
from ..options import Detect, OnSaveError, Options
from ..protector import Protector
from ..refresh import Refresh
from ..store import own_errors, require_methods
from .store import FileName, TextDocument, file_store

with warnings.catch_warnings(action="ignore"):

    class _Base(AgentFileStore):
        """Takes the framework's warning about subclassing an experimental class, which would show at every import."""


class VaultedFileStore(_Base):
    """An `AgentFileStore` that keeps secrets in `vault`, for `FileMemoryProvider` and `FileAccessProvider`.

    The options are those of `VaultedSessionStore`. `search` is the base class's, so it runs on the restored text.
    The store's own `OSError` or `ValueError` comes through as it is, since the agent's tools report those to the model.
    """

    def __init__(
        self,
        store: AgentFileStore,
        vault: Vault,
        *,
        config: Config | None = None,
        config_only: bool = False,
        encrypt_state: bool = False,
        allow_unencrypted: bool = False,
        scope: str = "",
        private_files: bool = True,
        verify_saves: bool = False,
        on_save_error: OnSaveError | None = None,
        detect: Detect = None,
        refresh: Refresh | None = None,
        name: str = "",
        durable: bool = False,
    ) -> None:
        require_methods(store, "file store", "write", "read", "delete", "list_children")
        options = Options.among(locals())
        self._bare = store
        self._store = file_store(store, name, private=private_files, durable=durable)
        self._protector = Protector(self._store, vault, options)

    async def write(self, path: str, content: str, *, overwrite: bool = True) -> None:
        """Make the record durable, write the file with a reference, then remove the superseded record."""
        _refuse_ours(path)
        content = str.__str__(content)  # an enum member's value, and a `TypeError` for what is no text
        if isinstance(self._bare, FileSystemAgentFileStore | InMemoryAgentFileStore):
            normalised_path(path)  # they would refuse a wrong path only once its record is written
        with own_errors(OSError, ValueError):
            await self._protector.save(FileName(path, overwrite=overwrite), TextDocument.to_save(path, content))

    async def read(self, path: str) -> str | None:
        """Return the file's text with its secrets back, or `None` if there is no such file."""
        with own_errors(OSError, ValueError):
            documents = [] if _is_ours(path) else await self._protector.load(FileName(path))
        return documents[0].body["text"] if documents else None

    async def delete(self, path: str) -> bool:
        """Delete the file, then its record. Raises `IntegrityError` if it is another scope's."""
        with own_errors(OSError, ValueError):
            return not _is_ours(path) and await self._protector.delete(FileName(path))

    async def list_children(self, directory: str = "") -> list[FileStoreEntry]:
        """Return the store's entries, without this package's own files."""
        return [entry for entry in await self._bare.list_children(directory) if not _is_ours(entry.name)]

    async def file_exists(self, path: str) -> bool:
        return not _is_ours(path) and await self._bare.file_exists(path)

    async def create_directory(self, path: str) -> None:
        _refuse_ours(path)
        await self._store.make_directory(path)

    async def delete_directory(self, path: str) -> bool:
        """Delete a directory as the store does. If that takes files with it, their records are removed."""
        names = await self.find_matching_files(path, "", recursive=True)
        files = [FileName(f"{path.rstrip('/')}/{name}".lstrip("/")) for name in names]
        named = {file: await self._store.records_of(file) or () for file in files}
        if removed := await self._bare.delete_directory(path):
            await self._store.make_durable(path.strip().rstrip("/\\"))
            for file, records in named.items():
                if not await self._bare.file_exists(file.path):
                    await self._protector.discard(file, records)
        return removed


def _is_ours(path: str) -> bool:
    """Windows takes a name with dots, spaces or a stream's name after it for the name itself."""
    parts = (part.partition(":")[0].strip().rstrip(". ").lower() for part in re.split(r"[/\\]", path))
    return any(part == ID_FILE or part.startswith(TEMPORARY_PREFIX) for part in parts)


def _refuse_ours(path: str) -> None:
    if _is_ours(path):
        raise ValueError(f"Invalid path: {path!r}. That name is reserved for checkpoint-vault. Choose another.")
