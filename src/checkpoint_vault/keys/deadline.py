"""Puts one time-out around a call that may block for ever."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from ..errors import KeyUnavailableError, SetupError

T = TypeVar("T")

THREAD_NAME = "checkpoint-vault-key"
_MAX_TIMEOUT = 3600


def check_timeout(timeout: float) -> float:
    if not isinstance(timeout, int | float) or not 0 < timeout <= _MAX_TIMEOUT:
        raise SetupError(f"A key's timeout is a number of seconds, above 0 and at most {_MAX_TIMEOUT}.")
    return timeout


def call_within(timeout: float, call: Callable[[], T], message: str) -> T:
    """Return what `call` returns, or abandon it after `timeout` seconds and raise KeyUnavailableError(message)."""
    outcome: Future[T] = Future()
    deadline = time.monotonic() + timeout

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            # A client's own time-out ends just after ours. The error must not depend on which thread wakes first.
            if time.monotonic() < deadline:
                outcome.set_exception(error)

    # Not an executor: the interpreter waits for an executor's threads when it exits.
    thread = threading.Thread(target=run, name=THREAD_NAME, daemon=True)
    thread.start()
    thread.join(timeout)
    if not outcome.done():
        raise KeyUnavailableError(message)
    return outcome.result()
