"""Limits the size of a file that is scanned, and the work that it may cause."""

from ..errors import StorageError

MAX_FILE_BYTES = 64 * 2**20
MAX_UNPACKED_BYTES = 4 * MAX_FILE_BYTES
MAX_DEPTH = 500
MAX_VALUES = 4_000_000
MAX_HITS = 100_000

TOO_LARGE = f"it is larger than the limit of {MAX_FILE_BYTES // 2**20} MiB"
TOO_PACKED = f"its pickles add up to more than the limit of {MAX_UNPACKED_BYTES // 2**20} MiB"
TOO_DEEP = f"it is nested deeper than the limit of {MAX_DEPTH} levels"
TOO_MANY_VALUES = f"it holds more than the limit of {MAX_VALUES:,} values"
TOO_MANY_HITS = f"it holds more than the limit of {MAX_HITS:,} credentials"


class UnreadableError(StorageError):
    """Stored data could not be searched completely. The message gives the reason, and quotes none of the data."""


class LimitError(UnreadableError):
    """The data is over a limit, so the search of it stops."""


class Budget:
    """Counts the values and bytes that scanning one file may still use, and raises `LimitError` when they run out.

    All pickles in the file share one budget, so that nesting and sharing cannot multiply the work.
    """

    def __init__(self) -> None:
        self.values = MAX_VALUES
        self._bytes = MAX_UNPACKED_BYTES

    def spend(self, values: int) -> None:
        self.values -= values
        if self.values < 0:
            raise LimitError(TOO_MANY_VALUES)

    def unpack(self, size: int) -> None:
        self._bytes -= size
        if self._bytes < 0:
            raise LimitError(TOO_PACKED)
