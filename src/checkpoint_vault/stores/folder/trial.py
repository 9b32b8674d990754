"""Tries a pickle as the storage would load it, but for the message hooks that cannot fail and are most of the work."""

import io
import pickle
import sys
from collections.abc import Iterable
from typing import Any

import msgspec
from agent_framework import Content, Message

from ..._framework import INERT_CONTENTS, class_finder


def surely_loads(pickled: str, cls: type, allowed: Iterable[str]) -> bool:
    """Whether this base64 loads as a `cls` under the allow-list. `False` leaves that for the framework to say."""
    try:
        return type(_Trial(msgspec.convert(pickled, bytes), allowed).load()) is cls
    except Exception:
        return False


class _Message:
    def __setstate__(self, fields: dict[str, Any]) -> None:
        """What the fields hold has been rebuilt by now."""


class _Content:
    def __setstate__(self, fields: dict[str, Any]) -> None:
        if fields["type"] not in INERT_CONTENTS:
            object.__new__(Content).__setstate__(fields)


class _Trial(pickle.Unpickler):
    def __init__(self, data: bytes, allowed: Iterable[str]) -> None:
        super().__init__(io.BytesIO(data))
        self._find_allowed = class_finder(allowed)

    def find_class(self, module: str, name: str) -> Any:
        if not module.startswith("agent_framework") and module.partition(".")[0] not in sys.stdlib_module_names:
            raise LookupError  # an application's own hooks must be tried with real messages
        found = self._find_allowed(module, name)
        return _Message if found is Message else _Content if found is Content else found
