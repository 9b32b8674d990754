"""The base classes of the public wrappers."""

import functools
from typing import TYPE_CHECKING, Any, Self

from ..errors import SetupError
from ..options import Scope, Settings
from ..vault import Vaults, require_open
from .errors import storage_errors
from .protector import Protector
from .store import Store

_PASSED_ON = ("close", "aclose", "purge")


def is_passed_on(name: str, method: object, *, has_scope: bool) -> bool:
    """Return True for the methods of a bare store that its wrapper offers too.

    Any other could store cleartext, return documents as they are stored, or reach another scope's. With a scope, the
    only `purge` is that of the community's PostgreSQL stores, which is known to drop nothing but expired documents.
    """
    is_known = str(getattr(method, "__module__", "")).startswith("agent_framework_community_postgres")
    return name in _PASSED_ON and (name != "purge" or is_known or not has_scope)


class ShowsOptions:
    """The base of wrappers and of providers of wrappers. It exposes the `scope` and `encrypt_state` options.

    Both are cached properties, so a subclass can still assign attributes with these names for its own use.
    """

    _vaults: Vaults
    _settings: Settings

    def _configure(self, vaults: Vaults, options: Any) -> Settings:
        require_open(vaults)
        self._vaults, self._settings = vaults, Settings.of(options)
        return self._settings

    @functools.cached_property
    def scope(self) -> Scope:
        """The `scope` that the wrapper was given: a str, or a function."""
        return self._settings.scope

    @functools.cached_property
    def encrypt_state(self) -> bool:
        """Whether the wrapper encrypts whole documents."""
        return self._settings.encrypt_state


class Wrapper(ShowsOptions):
    """The base of a wrapper around one store. Each operation goes through the `Protector` that `_now` returns."""

    _store: Store[Any]
    _suffix = ""
    """What a Foundry host's own scope adds to the application's."""

    def _now(self, default_scope: str = "") -> Protector[Any]:
        """Return the protector of the current scope. `default_scope` applies if the `scope` option is empty."""
        scope = self._settings.scope_now() or default_scope
        return Protector(self._store, self._vaults, self._settings, scope, self._suffix)

    async def __aenter__(self) -> Self:
        if enter := getattr(self._store.bare, "__aenter__", None):
            with storage_errors("open"):
                await enter()
        return self

    async def __aexit__(self, *error: Any) -> Any:
        if leave := getattr(self._store.bare, "__aexit__", None):
            with storage_errors("close"):
                return await leave(*error)
        return None

    if not TYPE_CHECKING:  # or a type checker would accept any misspelt name

        def __getattr__(self, name):
            method = getattr(self._store.bare, name, None) if name in _PASSED_ON else None
            if method is None or not is_passed_on(name, method, has_scope=bool(self._settings.scope)):
                raise AttributeError(f"A {type(self).__name__} has no attribute {name!r}.")
            return method


def protector_of(wrapper: object) -> Protector[Any]:
    """Return the `Protector` of a wrapper's current scope. Raises `SetupError` if the object is not a wrapper."""
    if not isinstance(wrapper, Wrapper):
        raise SetupError(f"Expected a wrapper such as VaultedCheckpointStorage, not a {type(wrapper).__name__}.")
    return wrapper._now()
