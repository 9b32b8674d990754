"""Wraps a back end so that it raises only this package's errors, and adds iteration over all records."""

import operator
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import ParamSpec, TypeVar

from ..backends.address import resolve_backend
from ..backends.protocol import MAX_RECORD_SIZE, VaultBackend
from ..backends.sqlite import MEMORY, SQLiteBackend
from ..errors import IntegrityError, SetupError, VaultError, VaultUnavailableError, raise_detached

P = ParamSpec("P")
T = TypeVar("T")

Address = str | os.PathLike[str] | VaultBackend
PAGE_SIZE = 2500
_TIMEOUT = 60


class CheckedBackend:
    """A wrapper around a `VaultBackend` that turns unexpected exceptions into `VaultUnavailableError`.

    `close` closes the back end only if this object created it from an address.
    """

    def __init__(self, location: Address) -> None:
        self._backend = resolve_backend(location)
        self._owned = self._backend is not location
        self.max_record_size: int = getattr(self._backend, "max_record_size", MAX_RECORD_SIZE)
        self.timeout: float = getattr(self._backend, "timeout", _TIMEOUT)

    def __str__(self) -> str:
        cls = type(self._backend)
        # A generated repr, such as a dataclass's, could print a connection string.
        return cls.__name__ if cls.__str__ is object.__str__ else str(self._backend)

    def files(self) -> list[Path]:
        """Return the vault's SQLite file in a list, or an empty list if the vault is not a local file."""
        return [self._backend.path] if isinstance(self._backend, SQLiteBackend) and self._backend.path else []

    def is_same_place(self, other: "CheckedBackend") -> bool:
        named = type(self._backend).__str__ is not object.__str__ and str(self) != MEMORY
        return self._backend is other._backend or (named and str(self) == str(other))

    def read_header(self) -> bytes | None:
        return self._call(self._backend.read_header)

    def require_header(self) -> bytes:
        raw = self.read_header()
        if raw is None:
            raise SetupError(f"There is no vault at {self}. Check the location, or run `checkpoint-vault init`.")
        return raw

    def swap_header(self, expected: bytes | None, new: bytes) -> bool:
        return self._call(self._backend.swap_header, expected, new)

    def put(self, records: Mapping[str, bytes]) -> None:
        if records:
            self._call(self._backend.put, records)

    def get(self, record_id: str) -> bytes | None:
        return self._call(self._backend.get, record_id)

    def get_many(self, record_ids: Sequence[str]) -> Mapping[str, bytes]:
        """Return the records that exist, in one call where the back end can."""
        get_many: Callable[[Sequence[str]], Mapping[str, bytes]] | None = getattr(self._backend, "get_many", None)
        if get_many is not None and len(record_ids) > 1:
            return self._call(get_many, record_ids)
        return {record_id: record for record_id in record_ids if (record := self.get(record_id)) is not None}

    def replace(self, changes: Sequence[tuple[str, bytes, bytes]]) -> int:
        return self._call(self._backend.replace, changes) if changes else 0

    def delete(self, record_ids: Sequence[str]) -> None:
        if record_ids:
            self._call(self._backend.delete, record_ids)

    def page(self, after: str, limit: int) -> list[tuple[str, bytes]]:
        return self._call(self._backend.page, after, limit)

    def pages(self) -> Iterator[list[tuple[str, bytes]]]:
        """Yield all records as pages of (id, record), in id order. Raises `IntegrityError` if the order is wrong."""
        after = ""
        while page := self.page(after, PAGE_SIZE + 1):
            ids = [after, *map(operator.itemgetter(0), page)]
            if not all(map(operator.lt, ids, ids[1:])):
                raise IntegrityError(
                    f"The back end {self} returns records out of order, so a walk could miss some. Restore it from a "
                    "backup, or repair it with its database's own tools."
                )
            # The next page starts after an id whose order was checked from both sides.
            page = page[:PAGE_SIZE]
            after = page[-1][0]
            yield page

    def walk(self) -> Iterator[tuple[str, bytes]]:
        for page in self.pages():
            yield from page

    def compact(self) -> None:
        if compact := getattr(self._backend, "compact", None):
            self._call(compact)

    def close(self) -> None:
        if self._owned:
            self._call(self._backend.close)

    def _call(self, method: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return method(*args, **kwargs)
        except VaultError:
            raise
        except Exception as error:
            raise_detached(
                VaultUnavailableError(
                    f"The back end {self} raised {type(error).__name__}, whose text is withheld because it may hold a "
                    "password. Check that the back end is reachable, and retry."
                )
            )
