"""Test data, and timing that interleaves the sides of a comparison."""

import asyncio
import contextlib
import gc
import multiprocessing
import os
import random
import re
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest
from agent_framework import FileCheckpointStorage, Message, SecretString, WorkflowCheckpoint

from checkpoint_vault import Vault, VaultedCheckpointStorage

Work = Callable[[], Awaitable[object]]
_FILES = tempfile.TemporaryDirectory()

warnings.filterwarnings("ignore", ".*(FILE_HISTORY|SESSION_STORE)")


@dataclass(frozen=True)
class Row:
    """One line of results. `ratio` is ours over the baseline."""

    work: str
    baseline: str
    ours: str
    ratio: float


def timed_row(work: str, baseline: float, ours: float) -> Row:
    return Row(work, milliseconds(baseline), milliseconds(ours), ours / baseline)


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:,.{2 if seconds < 0.1 else 0}f} ms"


async def medians(rounds: int, *sides: Work) -> list[float]:
    """Run every side once a round, in a shuffled order, after one round that is not counted."""
    samples: list[list[float]] = [[] for _ in sides]
    order, shuffler = list(range(len(sides))), random.Random(0)
    for _ in range(rounds + 1):
        shuffler.shuffle(order)
        for index in order:
            if rounds < 10:  # or a long run's results would be freed on the next side's clock
                await asyncio.sleep(0.05)
                gc.collect()
            start = time.perf_counter()
            await sides[index]()
            samples[index].append(time.perf_counter() - start)
    return [statistics.median(times[1:]) for times in samples]


async def longest_stall(work: Awaitable[object]) -> float:
    """Return the longest time for which the event loop ran nothing else while `work` was done."""
    task, worst = asyncio.ensure_future(work), 0.0
    while not task.done():
        start = time.perf_counter()
        await asyncio.sleep(0.001)
        worst = max(worst, time.perf_counter() - start - 0.001)
    await task
    return worst


def in_new_process(function: Callable[..., object], *arguments: object) -> tuple[float, float]:
    """Call `function` in a new process. Return its seconds, and the megabytes by which the process grew."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measured, function, *arguments).result()


def _measured(function: Callable[..., object], *arguments: object) -> tuple[float, float]:
    def resident(field: str) -> int:
        return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])

    idle, start = resident("VmRSS"), time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start, (resident("VmHWM") - idle) / 1024


def texts(count: int) -> list[str]:
    chooser = random.Random(1)
    words = ["".join(chooser.choices("etaoinshrdlucmfw", k=chooser.randint(2, 9))) for _ in range(2000)]
    return [" ".join(chooser.choices(words, k=90))[:450] for _ in range(count)]


def tokens(count: int) -> list[str]:
    chooser = random.Random(2)
    return [f"sk-proj-{chooser.getrandbits(128):032x}" for _ in range(count)]


def make_checkpoint(
    wrap: Callable[[str], object] = SecretString, messages: int = 200, secrets: int = 5, shape: str = "objects"
) -> WorkflowCheckpoint:
    """The standard checkpoint. The baseline's is made with `wrap=str`."""
    history: Any = [Message("user", [text]) for text in texts(messages)]
    credentials = {f"service_{n}": wrap(token) for n, token in enumerate(tokens(secrets))}
    if shape == "dicts":
        history = [{"role": "user", "contents": [{"type": "text", "text": text}]} for text in texts(messages)]
    state = {"history": history, "credentials": credentials}
    return WorkflowCheckpoint(
        "flow", "graph", "c", state={"agent": tuple(state.values())} if shape == "one object" else state
    )


@contextlib.contextmanager
def workspace() -> Iterator[tuple[Path, Vault]]:
    """Its files stay until the program ends: ext4 can take 1 ms longer to create one where many were just deleted."""
    os.sync()  # or a commit would also pay for the files that earlier work left
    root = Path(tempfile.mkdtemp(dir=_FILES.name))
    with Vault(root / "vault.db", key=f"file:{root}/root.key", create=True) as vault:
        yield root, vault


@contextlib.contextmanager
def running(server_class: Callable[[], Any]) -> Iterator[Any]:
    """Start one of the tests' servers on loopback. If it is not installed, say so and yield None."""
    try:
        server = server_class()
    except pytest.skip.Exception as missing:
        print(f"Not measured: {missing}", file=sys.stderr)
        yield None
        return
    with server:
        yield server


def wrapped(folder: Path, vault: Vault, **options: Any) -> VaultedCheckpointStorage:
    return VaultedCheckpointStorage(FileCheckpointStorage(folder), vault, **options)


async def save_new(storage: Any, checkpoint: WorkflowCheckpoint) -> None:
    """The framework gives every checkpoint a new id, and replacing a file costs more than creating one."""
    checkpoint.checkpoint_id = f"c{time.perf_counter_ns()}"
    await storage.save(checkpoint)
