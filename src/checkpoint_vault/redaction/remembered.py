"""Plain values that came out of the vault, and that nothing else would mark as secret at the next save."""

import threading
from collections import OrderedDict

from .contents import Contents
from .entries import COPIES
from .matcher import matcher_for

_MAX_VALUES = 1024
_MAX_BYTES = 16 * 2**20


class Remembered:
    """A copy outlives its secret when a config value has changed, and a migrated value never had a wrapped one."""

    def __init__(self) -> None:
        self._values: OrderedDict[bytes, None] = OrderedDict()
        self._size = 0
        self._lock = threading.Lock()

    def values(self) -> list[bytes]:
        return list(self._values)

    def note(self, contents: Contents) -> None:
        copies = [entry.value for entry in contents.entries if entry.kind in COPIES]
        if not copies:
            return
        wrapped = matcher_for(entry.value for entry in contents.entries if entry.is_secret)
        with self._lock:
            for value in copies:
                if value and not wrapped.search(value):
                    self._size += 0 if value in self._values else len(value)
                    self._values[value] = None
                    self._values.move_to_end(value)
            while len(self._values) > _MAX_VALUES or self._size > _MAX_BYTES:
                self._size -= len(self._values.popitem(last=False)[0])
