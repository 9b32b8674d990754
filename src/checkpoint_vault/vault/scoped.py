"""A vault for each scope, so that a tenant can have a root key of its own."""

import asyncio
import contextlib
import contextvars
import inspect
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Self, TypeVar

from .._fork import watch_forks
from .._text import shortened
from .._threads import in_background
from ..detect import Index, mask
from ..errors import SetupError, VaultError, VaultUnavailableError, raise_detached
from .memory import Memory
from .vault import Vault, memory_of, workers_of

T = TypeVar("T")

FOUNDRY_SUFFIX = "/foundry/"


class ScopedVaults:
    """Gives each scope the vault that `open_vault(scope)` returns. Wrappers and masks take it in place of a vault.

    The function is called in a thread at a scope's first use, and again only if it failed. It is given the
    application's scope, without the suffix that Foundry's providers add. Many scopes may share one `Vault`.
    """

    def __init__(self, open_vault: Callable[[str], Vault]) -> None:
        if not callable(open_vault) or inspect.iscoroutinefunction(open_vault):
            raise SetupError("ScopedVaults takes a plain function that is given a scope and returns its Vault.")
        self._open_vault = open_vault
        self._by_scope: dict[str, Vault] = {}
        self._members: dict[Vault, None] = {}
        self._memory = Memory()
        self._mirror: Index | None = None
        self._closed = False
        self.after_fork()
        watch_forks(self)

    def after_fork(self) -> None:
        self._lock = threading.RLock()
        self._opening: dict[str, Future[Vault]] = {}

    def mark_secret(self, value: T) -> T:
        """Protect every copy of `value` from now on, in all of these vaults, and return `value`."""
        self._memory.mark(value)
        return value

    def mask(self, text: str) -> str:
        """Mask `text` like `Vault.mask`, using the secrets known to all the vaults opened so far."""
        return mask(text, indexes_of(self))

    def close(self) -> None:
        """Close every vault that was opened, and refuse any further use."""
        with self._lock:
            self._closed = True
            self._by_scope = {}
        with contextlib.ExitStack() as stack:
            for vault in list(self._members):
                stack.callback(vault.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"ScopedVaults({len(self._members)} open)"

    async def _vault_for(self, scope: str) -> Vault:
        if (vault := self._by_scope.get(scope)) is not None:
            return vault
        with self._lock:
            self._require_open()
            if (vault := self._by_scope.get(scope)) is not None:
                return vault
            if (opening := self._opening.get(scope)) is None or opening.done():
                opening = in_background(partial(contextvars.copy_context().run, self._open, scope))
                self._opening[scope] = opening
        return await asyncio.wrap_future(opening)

    def _open(self, scope: str) -> Vault:
        try:
            vault = self._open_vault(scope)
            workers_of(vault)
        except Exception as error:
            with self._lock:
                self._opening.pop(scope, None)
            if isinstance(error, VaultError):
                raise
            raise_detached(
                VaultUnavailableError(
                    f"The function that opens the vault of scope {shortened(scope)} raised {type(error).__name__}, "
                    "whose text is withheld because it may hold a password. It is called again at the scope's next "
                    "use."
                )
            )
        with self._lock:
            self._opening.pop(scope, None)
            if not self._closed:
                self._by_scope[scope] = self._join(vault)
                return vault
        vault.close()
        raise _closed()

    def _join(self, vault: Vault) -> Vault:
        with Index.lock:
            if vault not in self._members:
                self._members[vault] = None
                memory_of(vault).groups.append(self._memory)
                if self._mirror is not None:
                    memory_of(vault).index.mirror_to(self._mirror)
        return vault

    def _indexes(self) -> list[Index]:
        """Return two indexes: the marked values, and a merged index of the values that the open vaults know.

        Merging keeps the cost of masking from growing with the number of vaults.
        """
        if self._mirror is None:
            with Index.lock:
                if self._mirror is None:
                    mirror = Index()
                    for vault in self._members:
                        memory_of(vault).index.mirror_to(mirror)
                    self._mirror = mirror
        return [self._memory.index, self._mirror]

    def _require_open(self) -> None:
        if self._closed:
            raise _closed()


Vaults = Vault | ScopedVaults


def require_open(vaults: Vaults) -> None:
    """Raise `SetupError` for anything but an open `Vault` or `ScopedVaults`."""
    if isinstance(vaults, ScopedVaults):
        vaults._require_open()
    else:
        workers_of(vaults)


async def vault_for(vaults: Vaults, scope: str) -> Vault:
    """Return the scope's vault, and open it if this is its first use."""
    return await vaults._vault_for(application_scope(scope)) if isinstance(vaults, ScopedVaults) else vaults


def indexes_of(vaults: Vaults) -> list[Index]:
    """Return the indexes of known values that masking searches. This also works after `close`.

    Raises `SetupError` for anything but a `Vault` or `ScopedVaults`.
    """
    if isinstance(vaults, ScopedVaults):
        return vaults._indexes()
    if not isinstance(vaults, Vault):
        require_open(vaults)
    return memory_of(vaults).indexes()


def application_scope(scope: str) -> str:
    """Return the scope without the suffix that the Foundry providers add."""
    return scope.partition(FOUNDRY_SUFFIX)[0]


def _closed() -> SetupError:
    return SetupError("This ScopedVaults is closed. Create a new one.")
