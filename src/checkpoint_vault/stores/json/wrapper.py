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
    """Protects what the application keeps itself, such as A2A tasks or ChatKit threads.

    `store` has async `get(id)`, `set(id, value)` and `delete(id)`. A value is JSON data, and may hold wrapped secrets.
    The options are those of `VaultedSessionStore`, without the two that concern files.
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
        """Return a copy of the value with its secrets back, or `None` if there is none."""
        documents = await self._protector.now().load(id)
        return documents[0].body["value"] if documents else None

    async def set(self, id: str, value: object) -> None:  # noqa: A002
        """Make the record durable, store the value with references, then remove the superseded record."""
        await self._protector.now().save(id, JsonDocument.to_save(id, value))

    async def delete(self, id: str) -> bool:  # noqa: A002
        """Delete the value, then its record. Raises `IntegrityError` if it is another scope's."""
        return await self._protector.now().delete(id)
