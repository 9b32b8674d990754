"""The `Store` classes for an agent's files: one for any file store, and one that writes a plain folder's directly."""

import errno
import os
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from agent_framework import AgentFileStore, FileStoreEntry, FileSystemAgentFileStore, InMemoryAgentFileStore

from ..._files import TEMPORARY_PREFIX
from ..._framework import file_of, normalised_path
from ...envelope import Codec, Document, plain_scalar
from ...options import Settings
from ..folder.folder import ID_FILE, Folder, despite_locks, in_thread
from ..folder.plain import is_plain, only_file
from ..folder.store import FolderStore
from ..guard import Guard
from ..marker_line import TextDocument, stored_text
from ..store import Store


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
    """The `Store` for any `AgentFileStore`. It reads and writes through the store's public methods."""

    kind = "file"
    remakes_folder = True

    def __init__(self, store: AgentFileStore, settings: Settings, files: Folder | None = None) -> None:
        self.keeps_objects = isinstance(store, InMemoryAgentFileStore)
        """Whether the store gives back an instance of a subclass of `str` as such."""
        super().__init__(store, settings, Codec(any_class=self.keeps_objects, simplify=plain_scalar), files)

    def id_of(self, key: FilePath) -> str:
        return key.id

    def key_for(self, id_: Any) -> FilePath:
        return FilePath(id_)

    def path_of(self, key: FilePath) -> Path:
        return file_of(self.bare, FileSystemAgentFileStore, key.path)

    async def keys(self, directory: str = "") -> Sequence[FilePath]:
        """Return the files in a directory and below it."""
        paths: list[FilePath] = []
        for entry in await self.entries(directory):
            path = joined(directory, entry)
            paths += await self.keys(path) if entry.type == FileStoreEntry.DIRECTORY else [FilePath(path)]
        return paths

    async def entries(self, directory: str) -> list[FileStoreEntry]:
        return [entry for entry in await self.bare.list_children(directory) if not is_ours(entry.name)]

    async def read(self, key: FilePath) -> list[Document]:
        stored = await despite_locks(lambda: self.bare.read(key.path))
        return [] if stored is None else [TextDocument.parse(stored)]

    async def _write(self, key: FilePath, documents: list[Document]) -> None:
        await self.bare.write(key.path, stored_text(documents[0]), overwrite=key.overwrite)

    async def _remove(self, key: FilePath) -> bool:
        return bool(await self.bare.delete(key.path))

    async def after_change_of(self, directory: str) -> None:
        """Make a directory that the bare store has just made or removed private and durable."""
        if (files := self.files) and (inside := directory.strip().rstrip("/\\")):
            await in_thread(
                lambda: files.finish(self.path_of(FilePath(inside)) / ID_FILE, durable=True, is_synced=True)
            )


class FileFolder(FolderStore[FilePath], Files):
    """The `Store` for an unmodified `FileSystemAgentFileStore`, which would write in place and not atomically."""

    replaces: ClassVar = {"write": "write", "remove": "delete"}

    def parse(self, key: FilePath, data: bytes) -> list[Document]:
        return [TextDocument.parse(data.decode())]

    def encode(self, documents: list[Document]) -> bytes:
        return stored_text(documents[0]).encode()

    def _write_file(self, key: FilePath, data: bytes, guard: Guard | None) -> None:
        def check(present: bytes | None) -> None:
            if present is not None and not key.overwrite:
                raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(self.path_of(key)))
            if guard:
                guard.check(key.id, self.claims_in(key, present))

        if (path := self.path_of(key)).is_dir():
            raise IsADirectoryError(f"Path is a directory: {path}")
        if path.exists() and key.overwrite and not os.access(path, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
        self.files.make_parents(path)
        if not path.parent.is_dir():
            raise NotADirectoryError(f"Parent path is not a directory: {path.parent}")
        self.files.replace(path, data, check if guard or not key.overwrite else None)

    def _remove_file(self, key: FilePath, guard: Guard | None) -> bool:
        is_no_file = (path := self.path_of(key)).exists() and not path.is_file()
        return not is_no_file and super()._remove_file(key, guard)


def file_store(store: AgentFileStore, settings: Settings) -> Files:
    """Return the `Store` for a file store. Raises `SetupError` for a folder that cannot be made private."""
    if not isinstance(store, FileSystemAgentFileStore):
        return Files(store, settings)
    plain = is_plain(store, FileSystemAgentFileStore, _probe)
    return (FileFolder if plain else Files)(store, settings, Folder.of(lambda: store.root_path, settings))


def joined(directory: str, entry: FileStoreEntry) -> str:
    return f"{directory.rstrip('/')}/{entry.name}".lstrip("/")


def is_ours(path: str) -> bool:
    """Return True if the path leads to one of checkpoint-vault's own files: the id file or a temporary file.

    Trailing dots, spaces and a `:stream` suffix are ignored, because Windows treats such a name as the same file.
    """
    parts = (part.partition(":")[0].strip().rstrip(". ").lower() for part in re.split(r"[/\\]", path))
    return any(part == ID_FILE or part.startswith(TEMPORARY_PREFIX) for part in parts)


async def _probe(folder: Path) -> bool:
    await (store := FileSystemAgentFileStore(folder)).write("Notes/a.md", "é")
    path = file_of(store, FileSystemAgentFileStore, "Notes/a.md")
    return only_file(folder) == ("Notes/a.md", "é".encode()) and path.is_file()
