"""Lets saves that arrive together share one commit."""

import threading
from asyncio import Future, get_running_loop
from collections import deque
from collections.abc import Callable

from .._fork import watch_forks
from .._lane import Lane, finish
from ..backends.checks import closed_error
from ..backends.protocol import PAGE_BYTES
from ..errors import UnprotectableError, VaultUnavailableError
from .record import Draft
from .records import Records

_BATCH = 256
_Job = tuple[Callable[[], Draft], Future[None]]


class Writer:
    """One thread of its own, so that a stalled vault never fills the event loop's executor."""

    def __init__(self, records: Records) -> None:
        self._records = records
        self._closed = False
        self._lane = Lane("checkpoint-vault")
        self.after_fork()
        watch_forks(self)

    def after_fork(self) -> None:
        self._lock = threading.Lock()
        self._queue: deque[_Job] = deque()

    def submit(self, draft: Callable[[], Draft]) -> Future[None]:
        """Call `draft` on the writer's thread, where it may read files, and end the future when its record is durable.

        Cancelling the future before its turn means that nothing is written.
        """
        future = get_running_loop().create_future()
        with self._lock:
            self.require_open()
            self._queue.append((draft, future))
            try:
                self._lane.submit(self._write_batch)
            except RuntimeError:  # no thread could start; left queued, the draft would take a later one's turn
                self._queue.pop()
                raise
        return future

    def require_open(self) -> None:
        if self._closed:
            raise closed_error(self._records.backend)

    def close(self) -> None:
        with self._lock:
            self._closed = True
        self._lane.drain()

    def _write_batch(self) -> None:
        batch: dict[Future[None], Draft] = {}
        size = 0
        while self._queue and len(batch) < _BATCH and size < PAGE_BYTES:
            draft, future = self._queue.popleft()
            if not future.cancelled():
                try:
                    batch[future] = self._within_limit(draft())
                    size += batch[future].size
                except BaseException as error:
                    finish(future, error)
        waiting = list(batch)
        try:
            if batch:
                self._records.write(list(batch.values()))
        except BaseException as error:
            # Saves that queued during an outage have done their waiting, and do not sit through a second time-out.
            while isinstance(error, VaultUnavailableError) and self._queue:
                waiting.append(self._queue.popleft()[1])
            for future in waiting:
                finish(future, error)
        else:
            for future in waiting:
                finish(future)

    def _within_limit(self, draft: Draft) -> Draft:
        backend = self._records.backend
        if draft.size > backend.max_record_size:
            raise UnprotectableError(
                f"The secrets and their copies need a record of {draft.size:,} bytes, and the record size limit of "
                f"{backend} is {backend.max_record_size:,}. Keep large values elsewhere, or use encrypt_state=True."
            )
        return draft
