"""Replays what real orchestrations write, in order, against the bare file storage."""

import contextlib
import gc
import itertools
import logging
import statistics
import time
from collections import defaultdict
from collections.abc import Callable

from agent_framework import FileCheckpointStorage, SecretString

from checkpoint_vault import Vault

from .harness import Row, timed_row, tokens, workspace, wrapped
from .orchestrations import ORCHESTRATIONS, record

RUNS = 7
_OPTIONS = {"default": {}, "readable": {"encrypt_state": False}}
_seeds = itertools.count()

logging.getLogger("agent_framework_orchestrations").setLevel(logging.ERROR)  # each group chat ends at its last round


async def workflows() -> list[Row]:
    rows = []
    for name, build in ORCHESTRATIONS.items():
        times = await _medians(build, ["bare", "default", "readable"])
        for side, action in itertools.product(("default", "readable"), ("save", "load")):
            work = f"{name}: {'readable ' * (side == 'readable')}{action}"
            rows.append(timed_row(work, times[action, "bare"], times[action, side]))
    return rows


async def _medians(build: Callable, sides: list[str]) -> dict[tuple[str, str], float]:
    runs = [await _replay(build, sides) for _ in range(RUNS + 1)][1:]
    return {key: statistics.median(run[key] for run in runs) for key in runs[0]}


async def _replay(build: Callable, sides: list[str]) -> dict[tuple[str, str], float]:
    """Return the mean time for a checkpoint of one run. The sides take turns, and share no text and no vault."""
    times: dict[tuple[str, str], float] = defaultdict(float)
    with contextlib.ExitStack() as stack:
        runs, places = {}, {side: stack.enter_context(workspace()) for side in sides}
        for side in sides:
            seed = next(_seeds)
            token = tokens(seed + 1)[-1]
            runs[side] = await record(build, token if side == "bare" else SecretString(token), seed)
            await _storage(side, *places[side]).save(runs[side][0])  # a folder's first save also makes its identity
        gc.collect()
        gc.freeze()  # a live run does not hold all of its checkpoints, for the collector to walk
        storages = {side: _storage(side, *places[side]) for side in sides}
        count = len(runs[sides[0]])
        for action, number in itertools.product(("save", "load"), range(1, count)):
            for side in sides[number % len(sides) :] + sides[: number % len(sides)]:
                start = time.perf_counter()
                if action == "save":
                    await storages[side].save(runs[side][number])
                else:
                    await _storage(side, *places[side]).load(runs[side][number].checkpoint_id)
                times[action, side] += (time.perf_counter() - start) / (count - 1)
        gc.unfreeze()
    return times


def _storage(side: str, root, vault: Vault):
    return FileCheckpointStorage(root / side) if side == "bare" else wrapped(root / side, vault, **_OPTIONS[side])
