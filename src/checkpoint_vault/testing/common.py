"""What both contracts use."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")

EVERY_BYTE = bytes(range(256))
RACERS = 4


def race(action: Callable[[int], T]) -> list[T]:
    """Start `action(0)`, `action(1)` and so on at the same moment, each in its own thread."""
    barrier = threading.Barrier(RACERS)

    def run(racer: int) -> T:
        barrier.wait()
        return action(racer)

    with ThreadPoolExecutor(RACERS) as threads:
        return list(threads.map(run, range(RACERS)))
