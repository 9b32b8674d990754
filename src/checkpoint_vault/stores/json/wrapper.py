"""The wrapper around a store of the application's own JSON."""

from typing import Any, Unpack

from ...options import StoreOptions
from ...vault import Vaults
from ..store import require_methods
from ..wrapper import Wrapper
from .store import JsonDocument, JsonStore, JsonValues, only_document


class VaultedJsonStore(Wrapper):
    """Encrypts what goes into an application's own store of JSON values, such as A2A tasks or ChatKit threads.

    `store` must have async `get(id)`, `set(id, value)` and `delete(id)`. A value is JSON data, and may hold wrapped
    secrets. `checkpoint_vault.options.StoreOptions` describes the options.
    """

    def __init__(self, store: JsonStore, vault: Vaults, **options: Unpack[StoreOptions]) -> None:
        require_methods(store, "JSON store", "get", "set", "delete")
        self._store = JsonValues(store, self._configure(vault, options))

    async def get(self, id: str) -> Any:  # noqa: A002
        """Return the value as a new object, or `None` if the id has no value."""
        document = only_document(await self._now().load(id))
        return document and document.body["value"]

    async def set(self, id: str, value: object) -> None:  # noqa: A002
        """Save the value. Raises `IntegrityError` if its id is that of another scope's value."""
        await self._now().save(id, JsonDocument.to_save(id, value))

    async def delete(self, id: str) -> bool:  # noqa: A002
        """Delete the value. Raises `IntegrityError` if it belongs to another scope."""
        return await self._now().delete(id)
