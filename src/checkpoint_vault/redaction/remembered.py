"""Keeps plain values that came out of the vault protected at later saves."""

import threading
from collections import OrderedDict

from .contents import Contents
from .entries import COPIES
from .matcher import SHORTEST, matcher_for

_FEW = 64
_MAX_VALUES = 1024
_MAX_BYTES = 16 * 2**20


class Remembered:
    """A copy outlives its secret when that is replaced or its config value changes, and a migrated value had none."""

    def __init__(self) -> None:
        self._values: OrderedDict[bytes, None] = OrderedDict()
        self._size = 0
        self._lock = threading.Lock()

    def values(self) -> list[bytes]:
        with self._lock:
            return list(self._values)

    def note(self, contents: Contents) -> None:
        copies = [entry.value for entry in contents.entries if entry.kind in COPIES and entry.value]
        if not copies:
            return
        # Many copies come from a few secrets, and remembering those keeps later searches short.
        secrets = [entry.value for entry in contents.entries if entry.is_secret and len(entry.value) >= SHORTEST]
        joined = b"\0".join(copies)
        copied = [secret for secret in secrets[:_FEW] if secret in joined]
        covered = matcher_for(copied)
        with self._lock:
            for value in (*(copy for copy in copies if not covered.search(copy)), *copied):
                self._size += 0 if value in self._values else len(value)
                self._values[value] = None
                self._values.move_to_end(value)
            while len(self._values) > _MAX_VALUES or self._size > _MAX_BYTES:
                self._size -= len(self._values.popitem(last=False)[0])
