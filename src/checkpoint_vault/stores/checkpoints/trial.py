"""Tries a pickle as the storage would load it. Message hooks that only copy fields, most of the work, are skipped."""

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
    """Whether this base64 loads as a `cls` under the allow-list. `False` leaves that for the framework to say."""
    try:
        return has_plain_messages() and type(_Trial(msgspec.convert(pickled, bytes), allowed).load()) is _STAND_INS.get(
            cls, cls
        )
    except Exception:
        return False


class _Message:
    def __setstate__(self, fields: dict[str, Any]) -> None:
        if not fields.keys().isdisjoint(_PROPERTIES[Message]):
            object.__new__(Message).__setstate__(fields)


class _Content:
    def __setstate__(self, fields: dict[str, Any]) -> None:
        if not is_only_copied(fields) or not fields.keys().isdisjoint(_PROPERTIES[Content]):
            object.__new__(Content).__setstate__(fields)


_STAND_INS: dict[object, type] = {Message: _Message, Content: _Content}


class _Trial(pickle.Unpickler):
    def __init__(self, data: bytes, allowed: Iterable[str]) -> None:
        super().__init__(io.BytesIO(data))
        self._find_allowed = class_finder(allowed)

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] not in _TRUSTED:
            raise LookupError  # an application's own hooks must be tried with real messages
        found = self._find_allowed(module, name)
        return _STAND_INS.get(found, found)
