"""Runs a vault's blocking calls on threads, so that a stalled vault delays neither other vaults nor the event loop."""

import asyncio
import dataclasses
import functools
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from .._fork import watch_forks
from .._threads import Lane, settle
from ..backends.protocol import PAGE_BYTES, closed_error
from ..errors import UnprotectableError, VaultUnavailableError
from .record import Keyset, Record, new_record_id
from .records import Records

T = TypeVar("T")

_READERS = 8
_BATCH = 256
_GRACE = 0.25
"""Extra seconds to wait after the back end's time-out, so that its own, more specific error can arrive first."""


class Workers:
    """Runs one vault's blocking reads and writes in threads, for async callers.

    `run` and `put` raise `VaultUnavailableError` once the back end's time-out has passed. Time in the queue counts.
    """

    def __init__(self, records: Records) -> None:
        self.records = records
        self._closed = False
        self.after_fork()
        watch_forks(self)

    def after_fork(self) -> None:
        self._readers, self._writer = Lane(_READERS), Lane(1)
        self._puts: deque[tuple[Record, Future[Record]]] = deque()

    async def run(self, call: Callable[[], T]) -> T:
        """Run `call` in a thread and return its result. It is skipped if cancelled or timed out while queued."""
        self.require_open()
        future: Future[T] = Future()
        self._readers.submit(functools.partial(_unless_cancelled, future, call))
        return await self._result(future)

    async def put(self, record: Record) -> Record:
        """Write the record under a new id, and return it once it is durable. Calls that come together share a commit.

        Raises `UnprotectableError` if the record is too large for the back end.
        """
        self.require_open()
        if record.size > (backend := self.records.backend).max_record_size:
            raise UnprotectableError(
                f"The secrets need a record of {record.size:,} bytes, and the record size limit of {backend} is "
                f"{backend.max_record_size:,}. Keep large secrets out of the state."
            )
        future: Future[Record] = Future()
        self._puts.append((record, future))
        self._writer.submit(self._write_batch)
        return await self._result(future)

    async def confirm_key(self) -> None:
        """Wait for the key provider to confirm the root key if the lease is over, and raise its error if it fails.

        The key provider's own time-out applies, not the back end's.
        """
        self.require_open()
        if answer := self.records.lease.renewal():
            await asyncio.wrap_future(answer)

    def require_open(self) -> None:
        if self._closed:
            raise closed_error(self.records.backend)

    def close(self) -> None:
        """Wait for the pending calls to finish, and refuse new ones."""
        self._closed = True
        self._writer.finish()
        self._readers.finish()

    async def _result(self, future: Future[T]) -> T:
        backend = self.records.backend
        try:
            async with asyncio.timeout(backend.timeout + _GRACE):
                return await asyncio.wrap_future(future)
        except TimeoutError:
            if future.done() and not future.cancelled():  # it was the event loop that was late
                return future.result()
        raise VaultUnavailableError(
            f"The vault at {backend} did not answer within {backend.timeout:g} s. Check that it can be reached and "
            "that no other process holds its lock, and retry."
        )

    def _write_batch(self) -> None:
        batch: dict[Future[Record], Record] = {}
        size = 0
        while self._puts and len(batch) < _BATCH and size < PAGE_BYTES:
            record, future = self._puts.popleft()
            if future.set_running_or_notify_cancel():
                batch[future], size = record, size + len(record.plaintext)

        def with_new_ids(keys: Keyset) -> list[Record]:
            return [dataclasses.replace(record, id=new_record_id()) for record in batch.values()]

        try:
            written = self.records.write(with_new_ids) if batch else []
        except BaseException as error:
            for future in batch:
                future.set_exception(error)
        else:
            for future, record in zip(batch, written, strict=True):
                future.set_result(record)


def _unless_cancelled(future: Future[T], call: Callable[[], T]) -> None:
    if future.set_running_or_notify_cancel():
        settle(future, call)
