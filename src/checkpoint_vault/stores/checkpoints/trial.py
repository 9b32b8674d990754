"""Tests quickly whether the storage could load a pickle, so that a save need not do a full load.

Most of the time of a real load goes into the `__setstate__` hooks of messages. The test skips a hook if it would only
copy fields.
"""

import io
import pickle
import sys
from collections.abc import Iterable
from typing import Any

import msgspec
from agent_framework import Content, Message

from ..._framework import class_finder, has_plain_messages, is_only_copied

_TRUSTED = {"agent_framework", "agent_framework_orchestrations", *sys.stdlib_module_names}
_PROPERTIES = {
    cls: {name for name in dir(cls) if isinstance(getattr(cls, name), property)} for cls in (Message, Content)
}


def surely_loads(pickled: str, cls: type, allowed: Iterable[str]) -> bool:
    """Return True if the base64 pickle is certain to load as a `cls` under the allow-list.

    False means only that this test cannot tell. The caller must then try the framework's own decoder.
    """
    try:
        return has_plain_messages() and type(_Trial(msgspec.convert(pickled, bytes), allowed).load()) is _STAND_INS.get(
            cls, cls
        )
    except Exception:
        return False


class _Message:
    """Replaces `Message` in a trial load, and runs the real `__setstate__` only if a field is a property."""

    def __setstate__(self, fields: dict[str, Any]) -> None:
        if not fields.keys().isdisjoint(_PROPERTIES[Message]):
            object.__new__(Message).__setstate__(fields)


class _Content:
    """Replaces `Content` in a trial load, and runs the real `__setstate__` only if it does more than copy fields."""

    def __setstate__(self, fields: dict[str, Any]) -> None:
        if not is_only_copied(fields) or not fields.keys().isdisjoint(_PROPERTIES[Content]):
            object.__new__(Content).__setstate__(fields)


_STAND_INS: dict[object, type] = {Message: _Message, Content: _Content}


class _Trial(pickle.Unpickler):
    """An unpickler that uses the cheap message classes above, and gives up on any of the application's own classes."""

    def __init__(self, data: bytes, allowed: Iterable[str]) -> None:
        super().__init__(io.BytesIO(data))
        self._find_allowed = class_finder(allowed)

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] not in _TRUSTED:
            raise LookupError  # an application's own hooks must be tried with real messages
        found = self._find_allowed(module, name)
        return _STAND_INS.get(found, found)
