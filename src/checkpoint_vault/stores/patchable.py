"""A folder whose files are used directly, unless the application has monkeypatched the store."""

from typing import ClassVar

from .._framework import is_unpatched
from ..envelope import Document
from .guard import Guard
from .store import FolderStore, Store


class PatchableFolder(FolderStore[str]):
    """A `FolderStore` that calls a patched method of the bare store, as it would call a subclass's override.

    A patch may trace or mirror each save, and can be applied at any time. The class that follows this one in a
    subclass's bases implements the calls to the bare store.
    """

    methods: ClassVar[tuple[str, str, str]]
    """The names of the bare store's methods that read, write and remove a document."""

    async def read(self, key: str) -> list[Document]:
        return await self._route(0).read(key)

    async def write(self, key: str, documents: list[Document], guard: Guard | None) -> str:
        return await self._route(1).write(key, documents, guard)

    async def remove(self, key: str, guard: Guard | None) -> bool:
        return await self._route(2).remove(key, guard)

    def _route(self, method: int) -> Store[str]:
        is_direct = is_unpatched(getattr(self.bare, self.methods[method]))
        return super(PatchableFolder if is_direct else FolderStore, self)  # type: ignore[return-value]
