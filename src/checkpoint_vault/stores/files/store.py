"""An agent's file stores as a `Store`."""

import asyncio
import contextlib
import errno
import os
import secrets
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from agent_framework import AgentFileStore, FileStoreEntry, FileSystemAgentFileStore
from agent_framework.exceptions import WorkflowCheckpointException

from ..._files import TEMPORARY_PREFIX, private_temporary, publish, retry_if_locked, sync, take_permissions
from ..._framework import normalised_path
from ...redaction import Document, ObjectCodec
from ...vault import Label, Location
from ..folder.folder import Folder
from ..folder.plain import is_plain, only_file
from ..store import Store
from .document import TextDocument, stored_text


@dataclass(frozen=True)
class FilePath:
    """A file's key: its path as the caller spelled it, and whether a write may replace a file that exists."""

    path: str
    overwrite: bool = True

    @property
    def relative(self) -> str:
        try:
            return normalised_path(self.path)
        except (ValueError, OSError):  # leave it to the store to refuse the path
            return self.path

    @property
    def id(self) -> str:
        """The normalised path in lower case, since many stores treat such variants as the same file."""
        return unicodedata.normalize("NFC", self.relative).lower()


class Files(Store[FilePath]):
    """The `Store` for any `AgentFileStore`. Raises `SetupError` if its folder cannot be made `private`."""

    kind = "file"
    overwrites = True

    def __init__(self, store: AgentFileStore, name: str, *, private: bool, durable: bool) -> None:
        files = None
        if isinstance(store, FileSystemAgentFileStore):
            plain = is_plain(store, FileSystemAgentFileStore, _probe)
            files = Folder.created(store.root_path, is_plain=plain, private=private, durable=durable)
        super().__init__(ObjectCodec(), name, files)
        self._store = store

    def id_of(self, key: FilePath) -> str:
        return key.id

    def file_of(self, key: FilePath) -> str:
        return key.relative

    def location(self, key: FilePath) -> Location:
        """Return the location for a new record's label, including the file's path with its original case.

        The id is in lower case, so in a case-sensitive store it could lead to another file.
        """
        return super().location(key) if self.folder else Location(self.identity, key.path)

    def name_in(self, label: Label) -> str:
        return label.location.file or label.owner.id

    def key_for(self, name: str) -> FilePath:
        return FilePath(name)

    async def names(self, workflows: Collection[str]) -> Collection[str]:
        paths, pending = list[str](), [""]
        while pending:
            directory = pending.pop()
            for entry in await self._store.list_children(directory):
                is_directory = entry.type == FileStoreEntry.DIRECTORY
                (pending if is_directory else paths).append(f"{directory}/{entry.name}".lstrip("/"))
        return paths

    async def _read(self, key: FilePath) -> list[Document]:
        stored = await self._store.read(key.path)
        return [] if stored is None else [TextDocument.parse(stored)]

    async def _write(self, key: FilePath, documents: list[Document], durable: bool) -> FilePath:
        text = stored_text(documents[0])
        if self.files and self.files.is_plain:
            await self._write_whole(self.files, key, text, durable)
        else:
            await self._store.write(key.path, text, overwrite=key.overwrite)
        return key

    async def _remove(self, key: FilePath) -> bool:
        return await self._store.delete(key.path)

    async def make_directory(self, path: str) -> None:
        await self._store.create_directory(path)
        if self.files and (inside := path.strip().rstrip("/\\")):
            await self.files.after_write(f"{FilePath(inside).relative}/.")

    def wrote_nothing(self, error: WorkflowCheckpointException) -> bool:
        return isinstance(error.__cause__, FileExistsError | IsADirectoryError | NotADirectoryError)

    async def _write_whole(self, files: Folder, key: FilePath, text: str, durable: bool) -> None:
        """Write the file atomically, by way of a temporary file.

        The store itself writes in place, so a crash or a concurrent writer could leave a partial text.
        """
        path = files.path / key.relative
        if await self._store.file_exists(key.path) or not await self._create(files.path, path, text):
            if path.is_dir():
                raise IsADirectoryError(f"Path is a directory: {path}")
            if not key.overwrite:
                raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(path))
            await asyncio.to_thread(_replace, files, path, text.encode(), durable)

    async def _create(self, root: Path, path: Path, text: str) -> bool:
        """Create the file and return True, or return False if it exists. The store creates the parent folders."""
        temporary = path.with_name(TEMPORARY_PREFIX + secrets.token_hex(8))
        try:
            await self._store.write(temporary.relative_to(root).as_posix(), text, overwrite=False)
            return await asyncio.to_thread(publish, temporary, path)
        finally:
            with contextlib.suppress(OSError):
                temporary.unlink()


def _replace(files: Folder, path: Path, data: bytes, durable: bool) -> None:
    if path.exists() and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
    with private_temporary(path, data, inherit=not files.private) as temporary:
        if not files.private:
            take_permissions(temporary, path)
        if durable or files.durable:
            sync(temporary)
        retry_if_locked(os.replace)(temporary, path)


async def _probe(folder: Path) -> bool:
    await FileSystemAgentFileStore(folder).write("Notes/a.md", "é")
    return only_file(folder) == ("Notes/a.md", "é".encode())
