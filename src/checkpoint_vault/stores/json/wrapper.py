"""The wrapper around a store of the application's own JSON."""

from typing import Any

from ...config.declared import Config
from ...vault import Vaults
from ..options import DetectOption, OnSaveError, Options, Scope
from ..protector import Protector
from ..refresh import Refresh
from ..store import require_methods
from ..wrapper import Wrapper
from .store import JsonDocument, JsonStore, JsonValues


class VaultedJsonStore(Wrapper):
    """Keeps secrets out of an application's own store of JSON values, such as A2A tasks or ChatKit threads.

    `store` must have async `get(id)`, `set(id, value)` and `delete(id)`. A value is JSON data, and may hold wrapped
    secrets. The options are those of `VaultedSessionStore`, except `private_files` and `durable`.
    """

    def __init__(
        self,
        store: JsonStore,
        vault: Vaults,
        *,
        config: Config | None = None,
        config_only: bool = False,
        encrypt_state: bool = False,
        allow_unencrypted: bool = False,
        scope: Scope = "",
        verify_saves: bool = False,
        on_save_error: OnSaveError | None = None,
        detect: DetectOption = None,
        refresh: Refresh | None = None,
        name: str = "",
    ) -> None:
        require_methods(store, "JSON store", "get", "set", "delete")
        options = Options.among(locals())
        self._protector = Protector(JsonValues(store, name), vault, options)

    async def get(self, id: str) -> Any:  # noqa: A002
        """Return the value as a new object with its secrets restored, or `None` if the id has no value."""
        documents = await self._protector.now().load(id)
        return documents[0].body["value"] if documents else None

    async def set(self, id: str, value: object) -> None:  # noqa: A002
        """Save the value with references in place of its secrets.

        The new record is written durably first, then the value is stored, and then its previous record is deleted.
        """
        await self._protector.now().save(id, JsonDocument.to_save(id, value))

    async def delete(self, id: str) -> bool:  # noqa: A002
        """Delete the value, then its record. Raises `IntegrityError` if it belongs to another scope."""
        return await self._protector.now().delete(id)
