"""One object that wraps all of an application's stores in the same way, and checks that none was forgotten."""

import functools
import inspect
import pkgutil
from collections.abc import Iterable
from typing import Any

from ..config.declared import Config
from ..errors import SetupError
from ..vault import Vaults, require_open
from .check import weak_stores
from .options import DetectOption, OnSaveError, Options, Scope
from .recognise import kind_of_store
from .refresh import Refresh
from .wrapper import ShowsOptions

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

    The options and their defaults are those of `VaultedCheckpointStorage`, except `name`, which you pass to `wrap`.
    """

    def __init__(
        self,
        vault: Vaults,
        *,
        config: Config | None = None,
        config_only: bool = False,
        encrypt_state: bool = False,
        allow_unencrypted: bool = False,
        allowed_checkpoint_types: Iterable[str] | None = None,
        scope: Scope = "",
        private_files: bool = True,
        verify_saves: bool = False,
        on_save_error: OnSaveError | None = None,
        detect: DetectOption = None,
        refresh: Refresh | None = None,
        durable: bool = False,
    ) -> None:
        given = {name: value for name, value in locals().items() if name not in ("self", "vault")}
        require_open(vault)
        self._vault, self._options = vault, Options.among(given)
        once = {"config": self._options.config, "detect": self._options.detect}  # either may have been an iterator
        self._given: dict[str, Any] = given | once | {"allowed_checkpoint_types": list(allowed_checkpoint_types or ())}

    def wrap(self, store: object, *, kind: str | None = None, **overrides: Any) -> Any:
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
        wrapper = pkgutil.resolve_name(_WRAPPERS[kind])
        if unknown := sorted(overrides.keys() - {*self._given, "name"}):
            raise SetupError(f"There is no option `{unknown[0]}`. The options are: name, {', '.join(self._given)}.")
        options = {name: value for name, value in (self._given | overrides).items() if name in _options_of(wrapper)}
        return wrapper(*((self._vault, store) if kind.startswith("foundry") else (store, self._vault)), **options)

    def check(self, *agents_and_workflows: object, allow: Iterable[object] = ()) -> None:
        """Check that the stores of these agents and workflows are wrapped, with options no weaker than this object's.

        Call it at start-up. Stores that keep their data in memory or in the session pass, as do those in `allow`. The
        check cannot find a store that is created later, or that is given only to `run()` or to a host. To check such a
        store, pass it as an argument too.

        Raises a `SetupError` that lists each store that fails.
        """
        if not agents_and_workflows:
            raise SetupError("There is nothing to check. Pass the agents and workflows.")
        if lines := weak_stores(agents_and_workflows, self._options, self._given["private_files"], list(allow)):
            listed = "".join(f"\n  {line}" for line in lines)
            raise SetupError(
                "These stores are not fully protected. Make each wrapper by passing the bare store to this "
                "Protection's `wrap`, without weaker options. If a gap is intended, put the listed object in "
                f"`allow`:{listed}"
            )


@functools.cache
def _options_of(wrapper: Any) -> frozenset[str]:
    """Return the options that a wrapper takes. Only some have `private_files`, `durable` or allowed types."""
    return frozenset(inspect.signature(wrapper.__init__).parameters)
