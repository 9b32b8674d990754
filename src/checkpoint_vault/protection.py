"""One object that wraps all of an application's stores in the same way, and checks that none was forgotten."""

import pkgutil
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal, Unpack, overload

from .errors import SetupError
from .options import Options, Settings, StoreOptions
from .stores import ShowsOptions, kind_of_store, weak_stores
from .vault import Vaults, require_open

if TYPE_CHECKING:
    from agent_framework import AgentFileStore, CheckpointStorage, HistoryProvider, SessionStore, TodoStore

    from . import stores

# Listed as import paths, because the AG-UI and Foundry wrappers can be imported only if their extras are installed.
_WRAPPERS = {
    "checkpoint": "checkpoint_vault:VaultedCheckpointStorage",
    "session": "checkpoint_vault:VaultedSessionStore",
    "history": "checkpoint_vault:VaultedHistoryProvider",
    "file": "checkpoint_vault:VaultedFileStore",
    "todos": "checkpoint_vault:VaultedTodoStore",
    "json": "checkpoint_vault:VaultedJsonStore",
    "snapshot": "checkpoint_vault.ag_ui:VaultedSnapshotStore",
    "foundry-checkpoint": "checkpoint_vault.foundry:VaultedCheckpointStoreProvider",
    "foundry-session": "checkpoint_vault.foundry:VaultedSessionStoreProvider",
    "foundry-approval": "checkpoint_vault.foundry:VaultedApprovalStoreProvider",
}


class Protection:
    """Holds a vault and the options for all of an application's stores. `wrap` applies them, and `check` enforces them.

    With no options, every document is encrypted. `checkpoint_vault.options.Options` describes each option.
    """

    def __init__(self, vault: Vaults, **options: Unpack[Options]) -> None:
        require_open(vault)
        if of_one_store := sorted(options.keys() & StoreOptions.__optional_keys__ - Options.__optional_keys__):
            raise SetupError(f"`{of_one_store[0]}` describes one store. Give it to `wrap`.")
        self._vault, self._settings = vault, Settings.of(options)

    @overload
    def wrap(
        self, store: object, *, kind: Literal["json"], **overrides: Unpack[StoreOptions]
    ) -> "stores.VaultedJsonStore": ...
    @overload
    def wrap(
        self, store: "CheckpointStorage", *, kind: Literal["checkpoint"] = ..., **overrides: Unpack[StoreOptions]
    ) -> "stores.VaultedCheckpointStorage": ...
    @overload
    def wrap(
        self, store: "SessionStore", *, kind: Literal["session"] = ..., **overrides: Unpack[StoreOptions]
    ) -> "stores.VaultedSessionStore": ...
    @overload
    def wrap(
        self, store: "HistoryProvider", *, kind: Literal["history"] = ..., **overrides: Unpack[StoreOptions]
    ) -> "stores.VaultedHistoryProvider": ...
    @overload
    def wrap(
        self, store: "AgentFileStore", *, kind: Literal["file"] = ..., **overrides: Unpack[StoreOptions]
    ) -> "stores.VaultedFileStore": ...
    @overload
    def wrap(
        self, store: "TodoStore", *, kind: Literal["todos"] = ..., **overrides: Unpack[StoreOptions]
    ) -> "stores.VaultedTodoStore": ...
    @overload
    def wrap(self, store: object, *, kind: str | None = None, **overrides: Unpack[StoreOptions]) -> Any: ...

    def wrap(self, store: object, *, kind: str | None = None, **overrides: Unpack[StoreOptions]) -> Any:
        """Return a wrapper around `store` that uses this object's options, with any `overrides`, such as `name`.

        Pass `kind` if it cannot be inferred from the store's type, for example `"json"` for the application's own
        store. Raises `SetupError` if the store is already wrapped, or if its kind or an option is unknown.
        """
        if isinstance(store, ShowsOptions):
            raise SetupError(f"A {type(store).__name__} is protected already. Pass the bare store.")
        if (kind := kind or kind_of_store(store)) not in _WRAPPERS:
            raise SetupError(
                f"Cannot tell what kind of store a {type(store).__name__} is. `kind` is one of: {', '.join(_WRAPPERS)}."
            )
        arguments = (self._vault, store) if kind.startswith("foundry") else (store, self._vault)
        return pkgutil.resolve_name(_WRAPPERS[kind])(*arguments, **self._settings.as_options() | overrides)

    def check(self, *agents_and_workflows: object, allow: Iterable[object] = ()) -> None:
        """Check that the stores of these agents and workflows are wrapped, with options no weaker than this object's.

        Call it at start-up. Stores that keep their data in memory or in the session pass, as do those in `allow`. The
        check cannot find a store that is created later, or that is given only to `run()` or to a host. To check such a
        store, pass it as an argument too.

        Raises a `SetupError` that lists each store that fails.
        """
        if not agents_and_workflows:
            raise SetupError("There is nothing to check. Pass the agents and workflows.")
        if lines := weak_stores(agents_and_workflows, self._settings, list(allow)):
            listed = "".join(f"\n  {line}" for line in lines)
            raise SetupError(
                "These stores are not fully protected. Make each wrapper by passing the bare store to this "
                "Protection's `wrap`, without weaker options. If a gap is intended, put the listed object in "
                f"`allow`:{listed}"
            )
