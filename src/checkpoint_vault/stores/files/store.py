"""Agent file stores as a `Store`: any store, and more exactly the framework's own on disk."""

import asyncio
import contextlib
import errno
import json
import os
import secrets
import unicodedata
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import Any, Self

from agent_framework import AgentFileStore, FileStoreEntry, FileSystemAgentFileStore
from agent_framework.exceptions import WorkflowCheckpointException

from ..._files import TEMPORARY_PREFIX, private_temporary, publish, retry_if_locked, sync, take_permissions
from ..._framework import normalised_path
from ...redaction import Document, ObjectCodec, PlainDocument, record_named_by
from ...vault import Label, Location
from ..folder.private import Folder, despite_locks, folder_identity, to_the_end
from ..header import holder_for, is_header, parse_header
from ..store import Store, is_plain


class FileName(str):
    """A file's id: its normalised path in lower case, since many stores take two spellings for one file."""

    path: str
    overwrite: bool

    def __new__(cls, path: str, *, overwrite: bool = True) -> Self:
        self = super().__new__(cls, unicodedata.normalize("NFC", _relative(path)).lower())
        self.path, self.overwrite = path, overwrite
        return self


class TextDocument(PlainDocument):
    is_read_by_others = True

    @classmethod
    def to_save(cls, path: str, text: str) -> "TextDocument":
        return cls({"path": path}, {"text": text, cls.holder: holder_for(is_header(text))})

    @classmethod
    def parse(cls, stored: str) -> "TextDocument":
        """Raises a `VaultError` for a damaged marker."""
        if not is_header(stored):
            return cls({}, {"text": stored, cls.holder: {}})
        line, _, text = stored.partition("\n")
        holder = parse_header(line)
        return cls({}, {"text": text.strip() if record_named_by(holder) else text, cls.holder: holder})


def stored_text(document: Document) -> str:
    holder, text = document.body[document.holder], document.body["text"]
    return f"{json.dumps(holder)}\n{text}" if holder else str(text)


class AnyFiles(Store):
    kind = "file"
    overwrites = True

    def __init__(self, store: AgentFileStore, name: str) -> None:
        super().__init__(ObjectCodec(), name)
        self._store = store

    def location(self, id_: Any) -> Location:
        """The path as it was spelled: in a store that tells cases apart, the id could lead to another file."""
        return Location(self.identity, _path(id_))

    def name_in(self, label: Label) -> str:
        return label.location.file or label.owner.id

    def id_for(self, name: str) -> str:
        return FileName(name)

    async def names(self, workflows: Collection[str]) -> Collection[str]:
        paths, pending = list[str](), [""]
        while pending:
            directory = pending.pop()
            for entry in await self._store.list_children(directory):
                is_directory = entry.type == FileStoreEntry.DIRECTORY
                (pending if is_directory else paths).append(f"{directory}/{entry.name}".lstrip("/"))
        return paths

    async def read(self, id_: Any) -> list[Document]:
        stored = await self._store.read(_path(id_))
        return [] if stored is None else [TextDocument.parse(stored)]

    async def write(self, id_: Any, documents: list[Document], *, durable: bool) -> None:
        await self._store.write(id_.path, stored_text(documents[0]), overwrite=id_.overwrite)

    async def remove(self, id_: Any) -> bool:
        return await self._store.delete(_path(id_))

    async def make_directory(self, path: str) -> None:
        await self._store.create_directory(path)

    def wrote_nothing(self, error: WorkflowCheckpointException) -> bool:
        return isinstance(error.__cause__, FileExistsError | IsADirectoryError | NotADirectoryError)


class _DiskFiles(AnyFiles):
    """Any `FileSystemAgentFileStore`. Its folder, and a file's usual place if it is there, are kept private."""

    def __init__(self, store: FileSystemAgentFileStore, name: str, private: bool, durable: bool) -> None:
        super().__init__(store, name)
        self._files = Folder.created(store.root_path, private=private, durable=durable)

    async def read(self, id_: Any) -> list[Document]:
        return await despite_locks(partial(super().read, id_))

    async def write(self, id_: Any, documents: list[Document], *, durable: bool) -> None:
        async def write() -> None:
            await self._write(id_, stored_text(documents[0]), durable)
            await self._files.after_write(_relative(id_), durable=durable)

        # The store's thread goes on after a cancellation. It must end within this turn, or could undo the next.
        await to_the_end(asyncio.create_task(write()))

    async def remove(self, id_: Any) -> bool:
        await to_the_end(removal := asyncio.create_task(despite_locks(partial(super().remove, id_))))
        await self.make_durable(id_)  # also if it was gone, as a killed call may not have
        return removal.result()

    async def make_durable(self, id_: Any) -> None:
        await self._files.make_durable(_relative(id_))

    async def make_directory(self, path: str) -> None:
        await super().make_directory(path)
        if inside := path.strip().rstrip("/\\"):
            await self._files.after_write(f"{_relative(inside)}/.")

    async def _write(self, name: FileName, text: str, durable: bool) -> None:
        await self._store.write(name.path, text, overwrite=name.overwrite)


class _UnchangedDiskFiles(_DiskFiles):
    def __init__(self, store: FileSystemAgentFileStore, name: str, private: bool, durable: bool) -> None:
        super().__init__(store, name, private, durable)
        self._private, self._durable = private, durable

    @property
    def folder(self) -> Path:
        return self._files.path

    @property
    def identity(self) -> str:
        return folder_identity(self.folder)

    def location(self, id_: Any) -> Location:
        return self._files.location(_relative(id_))

    async def _write(self, name: FileName, text: str, durable: bool) -> None:
        """The store writes in place, where a crash, a full disk or another writer could leave part of a text."""
        path = self.folder / _relative(name)
        if await self._store.file_exists(name.path) or not await self._create(path, text):
            if path.is_dir():
                raise IsADirectoryError(f"Path is a directory: {path}")
            if not name.overwrite:
                raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(path))
            await asyncio.to_thread(self._replace, path, text.encode(), durable)

    async def _create(self, path: Path, text: str) -> bool:
        """Say whether the name was free. The store makes the folders, and has its own errors for them."""
        temporary = path.with_name(TEMPORARY_PREFIX + secrets.token_hex(8))
        try:
            await self._store.write(temporary.relative_to(self.folder).as_posix(), text, overwrite=False)
            return await asyncio.to_thread(publish, temporary, path)
        finally:
            with contextlib.suppress(OSError):
                temporary.unlink()

    def _replace(self, path: Path, data: bytes, durable: bool) -> None:
        if path.exists() and not os.access(path, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
        with private_temporary(path, data) as temporary:
            if not self._private:
                take_permissions(temporary, path)
            if durable or self._durable:
                sync(temporary)
            retry_if_locked(os.replace)(temporary, path)


def file_store(store: AgentFileStore, name: str, *, private: bool, durable: bool) -> AnyFiles:
    """Raises `SetupError` for a folder that cannot be made `private`."""
    if not isinstance(store, FileSystemAgentFileStore):
        return AnyFiles(store, name)
    cls = _UnchangedDiskFiles if is_plain(store, FileSystemAgentFileStore) else _DiskFiles
    return cls(store, name, private, durable)


def _path(id_: str) -> str:
    return id_.path if isinstance(id_, FileName) else id_


def _relative(id_: str) -> str:
    try:
        return normalised_path(_path(id_))
    except (ValueError, OSError):  # it is for the store to refuse
        return _path(id_)
