"""Helpers that both sets of contract tests use."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")

EVERY_BYTE = bytes(range(256))
RACERS = 4


def race(action: Callable[[int], T]) -> list[T]:
    """Run `action(0)`, `action(1)` and so on in `RACERS` threads that start together, and return the results."""
    barrier = threading.Barrier(RACERS)

    def run(racer: int) -> T:
        barrier.wait()
        return action(racer)

    with ThreadPoolExecutor(RACERS) as threads:
        return list(threads.map(run, range(RACERS)))
