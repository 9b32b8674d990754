"""The `VaultBackend` protocol, which every back end implements, and the limits on record and page sizes."""

from collections.abc import Mapping, Sequence
from typing import Protocol, runtime_checkable

from ..errors import SetupError

MAX_RECORD_SIZE = 64 * 1024 * 1024
"""The largest record, in bytes, for a back end that has no `max_record_size` attribute of its own."""

PAGE_BYTES = 8 * 1024 * 1024
"""The built-in back ends end a page early once it has this many bytes, so that large records do not fill memory."""


@runtime_checkable
class VaultBackend(Protocol):
    """Stores opaque bytes: one header, and records by id (32 lower-case hex digits). It never sees a secret.

    Methods are synchronous, are called off the event loop and from many threads and processes at once, and must give
    up after a time-out with `VaultUnavailableError`. A write is durable when it returns, and every later read, from any
    machine, sees it. Only `swap_header(None, ...)` may create the file, tables or container. No error may hold a
    password.

    `str()` of a back end is printed as its location. These members are optional:

    - `max_record_size`, in bytes.
    - `timeout`: the seconds after which a call fails. They count from the start of the call, and so include any wait
      for a lock or a connection.
    - `get_many(record_ids) -> dict[str, bytes]`: what `get` would return for each id, with absent records left out,
      in fewer round trips. It may be given a few thousand ids.
    - `compact()`, which rotation calls last to remove replaced and deleted bytes from the medium.
    """

    def read_header(self) -> bytes | None:
        """Return the header, or `None` if no vault has been created."""
        ...

    def swap_header(self, expected: bytes | None, new: bytes) -> bool:
        """Atomically store `new` if the header is still `expected`. Return True if it was stored."""
        ...

    def put(self, records: Mapping[str, bytes]) -> None:
        """Store each record, overwriting any with the same id. After an error, any subset of them may be stored."""
        ...

    def get(self, record_id: str) -> bytes | None:
        """Return the record, or `None` if it certainly does not exist."""
        ...

    def replace(self, changes: Sequence[tuple[str, bytes, bytes]]) -> int:
        """For each `(id, expected, new)`, atomically store `new` if the record is still `expected`.

        Return the number of records that were replaced. A deleted record must not be created again.
        """
        ...

    def delete(self, record_ids: Sequence[str]) -> None:
        """Remove the records. An id that has no record is not an error."""
        ...

    def page(self, after: str, limit: int) -> list[tuple[str, bytes]]:
        """Return the next `(id, record)` pairs with an id above `after`, in ascending order and without gaps.

        `after` is `""` for the first page. A page may be shorter than `limit`; only an empty one means the end.
        """
        ...

    def close(self) -> None:
        """Release connections. Closing twice is not an error."""
        ...


def closed_error(location: object) -> SetupError:
    return SetupError(f"The vault at {location} is closed. Keep it open for as long as its wrappers are in use.")
