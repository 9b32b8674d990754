"""Time-outs for calls to keyrings, key services and database servers, whose clients can block for ever."""

import queue
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from ._threads import KeptThreads
from .errors import SetupError, VaultError, raise_detached

T = TypeVar("T")
R = TypeVar("R")

THREAD_NAME = "checkpoint-vault-call"
_MAX_TIMEOUT = 86400
_THREADS = KeptThreads(THREAD_NAME)


def check_timeout(seconds: object) -> float:
    """Return a time-out as a float. It may be given as a number, or as text taken from an address.

    Raises `SetupError` if it is not a number or is out of range. The message does not repeat the value.
    """
    try:
        if isinstance(seconds, int | float | str) and 0 < float(seconds) <= _MAX_TIMEOUT:
            return float(seconds)
    except ValueError:
        pass
    raise SetupError(f"A timeout is a number of seconds, above 0 and at most {_MAX_TIMEOUT}.")


def call_within(timeout: float, call: Callable[[float], R], late: Callable[[], VaultError]) -> R:
    """Return `call(deadline)`, or abandon it after `timeout` seconds and raise `late()`."""
    return call_each(timeout, lambda _, deadline: call(deadline), [None], late)[0]


def call_each(
    timeout: float, call: Callable[[T, float], R], items: Sequence[T], late: Callable[[], VaultError], threads: int = 1
) -> list[R]:
    """Run `call(item, deadline)` for each item on up to `threads` threads, and return the results in any order.

    A deadline is a value of `time.monotonic()`. The first error is raised, or `late()` once no item has finished for
    `timeout` seconds. Calls that are under way are then abandoned, and no more are started.
    """
    waiting = list(reversed(items))
    finished: queue.SimpleQueue[R | BaseException] = queue.SimpleQueue()

    def work(deadline: float) -> None:
        while True:
            try:
                item = waiting.pop()
            except IndexError:
                return
            try:
                finished.put(call(item, deadline))
            except BaseException as error:
                # A client's own time-out ends just after ours. The error must not depend on which thread wakes first.
                finished.put(error if time.monotonic() < deadline else late())
                return
            deadline = time.monotonic() + timeout

    results: list[R] = []
    try:
        for _ in items[:threads]:
            _THREADS.start(partial(work, time.monotonic() + timeout))
        for _ in items:
            if isinstance(result := finished.get(timeout=timeout), BaseException):
                raise result
            results.append(result)
    except queue.Empty:
        raise_detached(late())
    finally:
        waiting.clear()
    return results


def repeat(call: Callable[[], R], is_transient: Callable[[Exception], bool], deadline: float) -> R:
    """Return `call()`, trying again after a transient error for as long as `deadline` allows."""
    import tenacity  # every extra that calls this installs it

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(lambda error: isinstance(error, Exception) and is_transient(error)),
        wait=tenacity.wait_random_exponential(0.05, min=0.025, max=1),
        stop=tenacity.stop_before_delay(deadline - time.monotonic()),
        reraise=True,
    )(call)
