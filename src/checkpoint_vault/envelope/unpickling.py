"""Loads a payload's pickle, once it has been authenticated, under the store's allow-list of types."""

import copyreg
import io
import pickle
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from agent_framework import Content, Message, __version__

from .._framework import class_finder
from .._text import printable
from ..errors import RestoreError, VaultError, raise_detached
from .codec import Codec
from .refusal import TOO_DEEP, is_caused_by
from .session_objects import object_of

T = TypeVar("T")
RECONSTRUCT = copyreg._reconstructor  # type: ignore[attr-defined]
_MODULES = ("checkpoint_vault.envelope.pickling", "checkpoint_vault.redaction.payload")
"""The modules in which pickles of format 2 and format 1 look for our functions. They are part of the formats."""
_CLOSED = sys.stdlib_module_names - {"array", "fractions", "ipaddress", "pathlib"}
"""The modules that `any_class` does not open: the standard library, but for plain values that the framework omits."""


def load(data: bytes, codec: Codec, secret: Callable[[int], object], code: Sequence[object] = ()) -> Any:
    """Unpickle authenticated data. Raises `RestoreError` if this process cannot rebuild an object in it."""
    return restoring(Reader(data, codec, secret, code).load)


def restoring(action: Callable[[], T]) -> T:
    """Return `action()`, which builds objects from restored data.

    If it fails, raise a `RestoreError` in place of its own error, which might quote a secret.
    """
    try:
        return action()
    except (VaultError, MemoryError):
        raise
    except Blocked as blocked:
        raise_detached(
            RestoreError(
                f"The stored state uses {blocked}, which is not an allowed type or cannot be imported. Pass the class "
                "to register_checkpoint_type, or its name to allowed_checkpoint_types. If it was renamed or moved, "
                "leave an alias under this name, and put this name into allowed_checkpoint_types."
            )
        )
    except Exception as error:
        if is_caused_by(error, RecursionError):
            raise_detached(RestoreError(f"A stored value {TOO_DEEP}"))
        raise_detached(
            RestoreError(
                f"A stored object could not be rebuilt ({printable(type(error).__name__)}). Load it with the version "
                "of its class that saved it, and with its type registered."
            )
        )


class Blocked(Exception):
    """A pickle uses a type that is not allowed or cannot be imported. The message is the type's name."""


class Reader(pickle.Unpickler):
    """Unpickles under a codec's allow-list. `secret` returns the secret in a slot, and `rebuild` a session's object."""

    def __init__(
        self,
        data: bytes,
        codec: Codec,
        secret: Callable[[int], object],
        code: Sequence[object],
        rebuild: Callable[[object, bool], object] = lambda tree, held_secret: object_of(tree),
    ) -> None:
        super().__init__(io.BytesIO(data))
        self._settings = codec, secret, code, rebuild

    def find_class(self, module: str, name: str) -> Any:
        codec, secret, code, rebuild = self._settings
        if module in _MODULES:
            ours = {"secret_in_slot": secret, "code_in_slot": code.__getitem__}
            return (ours | {"session_object": rebuild})[name]
        if (module, name) == ("copyreg", RECONSTRUCT.__name__):
            return _reconstruct
        if codec.in_memory:
            return super().find_class(module, name)
        try:
            if codec.any_class and _is_open(module):
                found = class_finder({f"{module}:{name}"})(module, name)
                if _is_open(found.__module__):  # the name may be one that the module has imported
                    return found
            return class_finder(codec.allowed)(module, name)
        except (pickle.UnpicklingError, ImportError, AttributeError):
            raise Blocked(printable(f"{module}:{name}")) from None


def _is_open(module: str) -> bool:
    """Return True if a store with no allow-list accepts this module's classes."""
    return module.partition(".")[0] not in _CLOSED


class TrialReader(Reader):
    """Tests that a pickle loads. It builds no object with `__del__`, which could release what the original needs."""

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return _Inert if isinstance(found, type) and hasattr(found, "__del__") else found


class _Inert:
    """Stands in for an object in a trial, and ignores whatever pickle gives it."""

    def __init__(self, *arguments: object) -> None:
        pass

    __setstate__ = __setitem__ = append = __init__


def _reconstruct(cls: type, base: type, state: object) -> object:
    """Replace `copyreg._reconstructor` while a payload is loaded, to rebuild messages faster.

    Messages make up most of a checkpoint, and their pickle hooks are slow. So a save stores only their fields, and
    puts the framework's version in `state`, which pickle ignores. If that version is still the one in use, the fields
    are set directly. Otherwise the message's own `__setstate__` gets them, because it may have to convert them. "0.0.0"
    means that the version is unknown.
    """
    if cls is _Inert:
        return _Inert()
    if (cls is Message or cls is Content) and state == __version__ != "0.0.0":
        message: Any = object.__new__(cls)
        message.__setstate__ = partial(setattr, message, "__dict__")  # which removes this attribute again
        return message
    return RECONSTRUCT(cls, base, state)
