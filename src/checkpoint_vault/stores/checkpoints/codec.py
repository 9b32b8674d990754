"""Encodes and decodes the files of a `FileCheckpointStorage`, so that they can be read and written directly."""

import json
import math
from typing import Any

import msgspec
from agent_framework import Message, WorkflowCheckpoint

from ... import _framework
from ..._framework import CODEC_KEYS, PICKLE_KEY, TYPE_KEY
from ...redaction import MARKER_KEY, record_named_by
from .trial import surely_loads

_DEEPEST = 64
"""Deeper data is left to the storage, whose own recursion decides whether it would load."""
_SCALARS = frozenset({str, int, bool, type(None)})
_ONLY_STR = frozenset({str})


class FileCodec:
    """Converts between a checkpoint and the bytes of its file in a `FileCheckpointStorage`.

    Plain JSON data is written as it is. Other values go through the framework's codec, and `allowed` lists the
    additional types that may be unpickled.
    """

    def __init__(self, allowed: frozenset[str]) -> None:
        self._allowed = allowed

    def checkpoint_in(self, data: bytes) -> WorkflowCheckpoint:
        def decode(value: dict[str, Any]) -> Any:
            is_pickle = PICKLE_KEY in value and TYPE_KEY in value
            return _framework.decode_checkpoint_value(value, self._allowed) if is_pickle else value

        return WorkflowCheckpoint.from_dict(json.loads(data.decode(), object_hook=decode))

    def bytes_of(self, checkpoint: WorkflowCheckpoint) -> bytes:
        """Return the content of the checkpoint's file. Raises if the storage might be unable to load it."""
        conversations: list[list[str]] = []
        is_only_pickles = True

        def encode(value: Any, path: list[str] | None, depth: int) -> Any:
            """Return `value` encoded as JSON data.

            `path` has the dict keys that lead from the state to `value`, or is `None` if the value is not reached that
            way or the checkpoint has no record. The marker lists the path of each conversation pickled as one tuple.
            """
            nonlocal is_only_pickles
            if depth > _DEEPEST:
                raise RecursionError
            if type(value) is dict and _ONLY_STR.issuperset(map(type, value)) and CODEC_KEYS.isdisjoint(value):
                encoded = value.copy()
                for key, item in value.items():
                    if type(item) not in _SCALARS:
                        encoded[key] = encode(item, None if path is None else [*path, key], depth + 1)
                return encoded
            if type(value) is list:
                if not (path and _is_conversation(value)):
                    return [item if type(item) in _SCALARS else encode(item, None, depth + 1) for item in value]
                conversations.append(path)
                value = tuple(value)  # a tuple becomes one pickle, whereas a list becomes one for each item
            elif type(value) in _SCALARS or (type(value) is float and math.isfinite(value)):
                return value
            encoded = _framework.encode_checkpoint_value(value)
            is_only_pickles &= (is_pickle := type(encoded) is dict and PICKLE_KEY in encoded)
            if not (is_pickle and surely_loads(encoded[PICKLE_KEY], type(value), self._allowed)):
                _framework.decode_checkpoint_value(encoded, self._allowed)
            return encoded

        paths: dict[str, list[str]] = {"state": []} if record_named_by(checkpoint.metadata) else {}
        fields = {name: encode(item, paths.get(name), 0) for name, item in checkpoint.to_dict().items()}
        if conversations:
            fields["metadata"][MARKER_KEY]["lists"] = conversations
        if is_only_pickles:
            return msgspec.json.format(msgspec.json.encode(fields), indent=2)
        return json.dumps(fields, indent=2, ensure_ascii=False).encode()  # far slower, and keeps a NaN or a subclass


def _is_conversation(items: list[object]) -> bool:
    """Return True for two or more distinct messages, which can be pickled together.

    A repeated message would load as one shared object, whereas the storage would return two.
    """
    return 1 < len(items) == len({id(item) for item in items if type(item) is Message})
