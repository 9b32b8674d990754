"""Reads a routing field that the framework has pickled, such as a `UUID` for an id or a `datetime` for a timestamp."""

import base64
import datetime
import io
import pickle
import uuid

_TYPES = (uuid.UUID, datetime.datetime, datetime.date, datetime.timezone, datetime.timedelta)
_ALLOWED = {(each.__module__, each.__name__): each for each in _TYPES}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        return _ALLOWED[module, name]


def routing_value(stored: object) -> object:
    """Return the id or time that `stored` is a pickle of, or else `stored`. No other class is ever looked up."""
    if not isinstance(stored, dict) or len(text := str(stored.get("__pickled__"))) > 1000:
        return stored
    try:
        return _Unpickler(io.BytesIO(base64.b64decode(text))).load()
    except Exception:
        return stored
