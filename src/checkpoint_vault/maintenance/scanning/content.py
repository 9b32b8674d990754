"""Gives a stored document in the form that the search of files takes, whatever store it came from."""

import base64
import json
import pickle
from collections.abc import Iterator
from typing import Any

from ..._framework import PICKLE_KEY, TYPE_KEY
from ...detect import Detector, UnreadableError
from ...envelope import MARKER_KEY, plain_scalar
from ..stored import Stored
from .documents import Hit, find_hits


def hits_in(stored: Stored, detector: Detector) -> Iterator[Hit]:
    return find_hits(stored_bytes(stored), detector, may_be_text=stored.kind == "file")


def stored_bytes(stored: Stored) -> bytes:
    """Return the document's file, or JSON like a file's. Raises `UnreadableError` if its store could not give it."""
    if isinstance(stored.raw, bytes) and stored.raw:
        return stored.raw
    if stored.problem:
        raise UnreadableError("its store cannot load it")
    return json.dumps(stored_data(stored, stored.content), ensure_ascii=False).encode("utf-8", "backslashreplace")


def stored_data(stored: Stored, value: Any) -> Any:
    """Return a part of the document as JSON data. An object that a store gave is embedded as its pickle."""
    try:
        return value if isinstance(stored.raw, bytes) else _as_json(value)
    except Exception:
        raise UnreadableError("it cannot be pickled for the search") from None


def _as_json(value: Any, key: object = None) -> Any:
    if type(value) is dict and all(type(name) is str for name in value):
        return {name: _as_json(item, name) for name, item in value.items() if (key, name) != (MARKER_KEY, "code")}
    if type(value) is list:
        return list(map(_as_json, value))
    if value is None or isinstance(value, str | int | float):
        return plain_scalar(value)
    return {PICKLE_KEY: base64.b64encode(pickle.dumps(value, 4)).decode(), TYPE_KEY: ""}
