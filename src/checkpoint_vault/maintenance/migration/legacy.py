"""Decodes a checkpoint as the framework does, but also reads pickled `SecretString`s, which the framework cannot."""

import base64
import io
import pickle
import sys
from collections.abc import Callable, Collection
from typing import Any, ClassVar

from agent_framework import SecretString, WorkflowCheckpoint

from ..._framework import PICKLE_KEY, TYPE_KEY, class_finder
from ..._text import printable
from ...envelope import is_secret_type
from ...errors import RestoreError, raise_detached

_STANDARD: dict[int, Callable[[Any], None]] = pickle._Unpickler.dispatch


def decode_checkpoint(document: Any, allowed: Collection[str]) -> WorkflowCheckpoint:
    """Turn a checkpoint's parsed JSON into a `WorkflowCheckpoint`, unpickling only permitted types.

    Permitted are the framework's allow-list, the types in `allowed`, and secret types that are already imported.
    Raises `RestoreError` for any other type, or if decoding fails.
    """

    def decode(node: Any) -> Any:
        if isinstance(node, list):
            return [decode(item) for item in node]
        if not isinstance(node, dict):
            return node
        if PICKLE_KEY in node and TYPE_KEY in node:
            return _Recovering(base64.b64decode(node[PICKLE_KEY], validate=True), allowed).load()
        return {key: decode(item) for key, item in node.items()}

    try:
        return WorkflowCheckpoint(**decode(document))
    except RestoreError:
        raise
    except Exception as error:
        raise_detached(RestoreError(f"It cannot be decoded ({type(error).__name__}). Restore it or delete it."))


class _Recovering(pickle._Unpickler):
    """An unpickler that enforces the allow-list and can rebuild a pickled `SecretString`.

    It extends the standard library's pure-Python unpickler, because only that one lets single opcodes be replaced.
    """

    dispatch: ClassVar[dict[int, Callable[[Any], None]]] = dict(_STANDARD)
    stack: list[Any]

    def __init__(self, data: bytes, allowed: Collection[str]) -> None:
        super().__init__(io.BytesIO(data))
        self._allowed = allowed

    def find_class(self, module: str, name: str) -> Any:
        key = f"{module}:{name}"
        try:
            return class_finder([key] if _is_loaded_secret_type(module, name) else self._allowed)(module, name)
        except (pickle.UnpicklingError, ImportError, AttributeError):
            message = f"It holds a {key}, which is not an allowed type. If you trust it, add --import {module}."
            raise_detached(RestoreError(printable(message)))

    def _new_object(self) -> None:
        cls, arguments = self.stack[-2:]
        if isinstance(cls, type) and issubclass(cls, SecretString) and arguments:
            # Up to core 1.17 it was a str, whose text is the constructor's argument.
            self.stack[-2:] = [object.__new__(cls)]
            SecretString.__init__(self.stack[-1], *arguments)
        else:
            _STANDARD[pickle.NEWOBJ[0]](self)

    def _build(self) -> None:
        if not isinstance(self.stack[-2], SecretString):
            _STANDARD[pickle.BUILD[0]](self)
            return
        state = self.stack.pop()
        for fields in state if isinstance(state, tuple) else [state]:
            for name, value in (fields or {}).items():
                object.__setattr__(self.stack[-1], name, value)

    dispatch[pickle.NEWOBJ[0]] = _new_object
    dispatch[pickle.BUILD[0]] = _build


def _is_loaded_secret_type(module: str, name: str) -> bool:
    found = getattr(sys.modules.get(module), "__dict__", {}).get(name)
    return isinstance(found, type) and is_secret_type(found)
