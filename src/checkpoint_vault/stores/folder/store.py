"""`FolderStore`, the base of the `Store` classes that read and write a folder's files directly."""

import abc
import asyncio
from collections.abc import Callable, Hashable, Mapping
from pathlib import Path
from typing import ClassVar

from ..._framework import is_unpatched
from ...envelope import Document, tag_in_damaged
from ...errors import IntegrityError
from ..guard import Claim, Guard
from ..store import K, Store, claim_of
from .folder import Folder, in_thread


class FolderStore(Store[K]):
    """The `Store` for one of the framework's file stores, unmodified. It reads and writes the files itself.

    The framework's own writes are neither private nor synced, and no lock joins them to a check of the owner. The
    files are still in the framework's encoding.

    If the application has monkeypatched a method of the bare store, perhaps to trace or mirror each save, that method
    is called all the same. So a subclass's second base is the `Store` that uses the public methods.
    """

    files: Folder
    replaces: ClassVar[Mapping[str, str]]
    """For `read`, `write` and `remove`: the bare store's method that it does the work of, if there is one.

    Without a "read" here, the bare store does the reading.
    """

    @property
    def folder(self) -> Path:
        return self.files.path

    @property
    def identity(self) -> str:
        return self.files.identity

    @property
    def address(self) -> Hashable:
        return self.kind, self.files.path

    @abc.abstractmethod
    def parse(self, key: K, data: bytes) -> list[Document]:
        """Return the documents in a file's bytes."""

    @abc.abstractmethod
    def encode(self, documents: list[Document]) -> bytes:
        """Return the bytes that the bare store would write."""

    def holders_in(self, key: K, data: bytes) -> list[object]:
        """Return the dicts that hold the file's markers, so that `claims_in` can tell which scope owns the file.

        If a subclass's `parse` unpickles or rebuilds stored objects, it overrides this to read only plain data.
        """
        return [document.body[document.holder] for document in self.parse(key, data)]

    def claims_in(self, key: K, data: bytes | None) -> list[Claim]:
        if data is None:
            return []
        try:
            holders = self.holders_in(key, data)
        except (IntegrityError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
            return [tag_in_damaged(data) or ""]
        return [(tag_in_damaged(data) or "") if claim == "" else claim for claim in map(claim_of, holders)]

    async def prepare(self) -> None:
        if not self.files.identity:
            await super().prepare()
            await in_thread(self.files.make_identity)

    async def claims(self, key: K, workflow: str | None = None) -> list[Claim]:
        return await asyncio.to_thread(lambda: self.claims_in(key, self.files.read(self.path_of(key))))

    async def read(self, key: K) -> list[Document]:
        if "read" not in self.replaces or self._is_patched("read"):
            return await super().read(key)  # type: ignore[safe-super]
        return await asyncio.to_thread(self._read_file, key)

    async def write(self, key: K, documents: list[Document], guard: Guard | None) -> K:
        if self._is_patched("write"):
            return await super().write(key, documents, guard)
        await in_thread(lambda: self._write_file(key, self.encode(documents), guard))
        return key

    async def remove(self, key: K, guard: Guard | None) -> bool:
        if self._is_patched("remove"):
            return await super().remove(key, guard)
        return await in_thread(lambda: self._remove_file(key, guard))

    def _is_patched(self, operation: str) -> bool:
        return operation in self.replaces and not is_unpatched(getattr(self.bare, self.replaces[operation]))

    def _read_file(self, key: K) -> list[Document]:
        data = self.files.read(self.path_of(key))
        return [] if data is None else self.parse(key, data)

    def _write_file(self, key: K, data: bytes, guard: Guard | None) -> None:
        self.files.replace(self.path_of(key), data, self._check(key, guard))

    def _remove_file(self, key: K, guard: Guard | None) -> bool:
        return self.files.remove(self.path_of(key), self._check(key, guard))

    def _check(self, key: K, guard: Guard | None) -> Callable[[bytes | None], None] | None:
        return None if guard is None else lambda data: guard.check(self.id_of(key), self.claims_in(key, data))
