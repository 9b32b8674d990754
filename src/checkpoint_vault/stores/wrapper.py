"""The base classes of the public wrappers."""

import functools
from typing import Any

from ..errors import SetupError
from .options import Scope
from .protector import Protector


class ShowsOptions:
    """The base of wrappers and of providers of wrappers. It exposes the `scope` and `encrypt_state` options.

    Both are cached properties, so a subclass can still assign attributes with these names for its own use.
    """

    _protector: Protector[Any]

    @functools.cached_property
    def scope(self) -> Scope:
        """The `scope` that the wrapper was given: a str, or a function."""
        return self._protector.options.scope

    @functools.cached_property
    def encrypt_state(self) -> bool:
        """Whether the wrapper encrypts whole documents."""
        return self._protector.options.encrypt_state


class Wrapper(ShowsOptions):
    """The base of a wrapper around one store. Each operation calls `self._protector.now()` first, to fix its scope."""


def protector_of(wrapper: object) -> Protector[Any]:
    """Return the `Protector` of one of this package's wrappers. Raises `SetupError` for any other object."""
    if not isinstance(wrapper, Wrapper):
        raise SetupError(f"Expected a wrapper such as VaultedCheckpointStorage, not a {type(wrapper).__name__}.")
    return wrapper._protector
