"""What all of the public wrappers have."""

import functools
from typing import Any

from ..errors import SetupError
from .options import Scope
from .protector import Protector


class ShowsOptions:
    """A wrapper, or a provider of wrappers. A subclass may still set attributes of these names for its own use."""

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
    """The wrapper of one store. Each operation starts with `self._protector.now()`, which settles its scope."""


def protector_of(wrapper: object) -> Protector[Any]:
    """Return the `Protector` of one of this package's wrappers. Raises `SetupError` for any other object."""
    if not isinstance(wrapper, Wrapper):
        raise SetupError(f"Expected a wrapper such as VaultedCheckpointStorage, not a {type(wrapper).__name__}.")
    return wrapper._protector
