"""The base classes of the public wrappers."""

import contextlib
import functools
import inspect
from collections.abc import AsyncIterator, Callable, Iterator
from typing import TYPE_CHECKING, Any, Self

from ..envelope import is_reference, reached
from ..errors import SetupError
from ..options import Scope, Settings
from ..vault import Vaults, require_open
from .protector import Protector
from .store import Store, storage_errors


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
            """Pass on the store's other methods that need no argument, such as `purge` and `close`."""
            method = None if name.startswith("_") else getattr(self._store.bare, name, None)
            if not inspect.ismethod(method) or not _needs_no_argument(method):
                raise AttributeError(f"A {type(self).__name__} has no attribute {name!r}.")
            return _without_documents(method, is_scoped=bool(self._settings.scope))


def _needs_no_argument(method: Callable[..., object]) -> bool:
    with contextlib.suppress(TypeError, ValueError):
        return inspect.signature(method).bind() is not None
    return False


def _without_documents(method: Callable[[], object], *, is_scoped: bool) -> Callable[[], object]:
    """Wrap a store's method so that it can be given nothing to store, and returns no document and no other's ids."""

    def checked(result: object) -> object:
        is_listing = is_scoped and isinstance(result, list | tuple | set | Iterator | AsyncIterator)
        if is_listing or holds_reference(result):
            raise SetupError(
                f"The store's {method.__name__}() returns documents as they are stored, or a list of every scope's. "
                "Use the wrapper's own methods, or call it on the bare store."
            )
        return result

    return functools.wraps(method)(lambda: once_ready(method(), checked))


def holds_reference(value: object) -> bool:
    return any(type(text) is str and is_reference(text) for text in reached(value))


def once_ready(result: Any, check: Callable[[Any], object]) -> object:
    """Return `check(result)`. If the result is awaitable, return a coroutine that awaits it first."""

    async def later() -> object:
        return check(await result)

    return later() if inspect.isawaitable(result) else check(result)


def protector_of(wrapper: object) -> Protector[Any]:
    """Return the `Protector` of a wrapper's current scope. Raises `SetupError` if the object is not a wrapper."""
    if not isinstance(wrapper, Wrapper):
        raise SetupError(f"Expected a wrapper such as VaultedCheckpointStorage, not a {type(wrapper).__name__}.")
    return wrapper._now()
