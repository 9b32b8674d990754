"""Replays what real orchestrations write, in order, against the bare file storage."""

import gc
import itertools
import statistics
import time
from collections import defaultdict
from functools import partial

from agent_framework import FileCheckpointStorage, SecretString

from .harness import Row, timed_row, tokens, workspace, wrapped
from .orchestrations import ORCHESTRATIONS, record

_RUNS = 9
_LIMITS = {("save", False): 1.2, ("load", False): 1.1, ("save", True): 0.45, ("load", True): 0.55}


async def workflows() -> list[Row]:
    rows = []
    with workspace() as (root, vault):
        sides = {None: partial(FileCheckpointStorage, root / "bare")}
        sides |= {mode: partial(wrapped, root / str(mode), vault, encrypt_state=mode) for mode in (False, True)}
        seeds = itertools.count()
        for name, build in ORCHESTRATIONS.items():
            runs = [await _replay(sides, build, next(seeds)) for _ in range(_RUNS + 1)][1:]
            for (action, mode), limit in _LIMITS.items():
                bare, ours = (statistics.median(run[action, side] for run in runs) for side in (None, mode))
                rows.append(timed_row(f"{name}: {'encrypted ' * mode}{action}", bare, ours, limit))
    return rows


async def _replay(sides, build, seed: int) -> dict[tuple[str, bool | None], float]:
    """Return the mean time for a checkpoint of one run, which has its own text and token. The sides take turns."""
    token = tokens(seed + 1)[-1]
    plain, secret = await record(build, token, seed), await record(build, SecretString(token), seed)
    storages = {side: make() for side, make in sides.items()}
    times: dict[tuple[str, bool | None], float] = defaultdict(float)
    gc.collect()
    gc.freeze()  # a live run does not hold all of its checkpoints, for the collector to walk
    for action in ("save", "load"):
        for number, pair in enumerate(zip(plain, secret, strict=True)):
            order = list(sides)
            for side in order[number % 3 :] + order[: number % 3]:
                checkpoint, start = pair[side is not None], time.perf_counter()
                if action == "save":
                    await storages[side].save(checkpoint)
                else:
                    await sides[side]().load(checkpoint.checkpoint_id)
                times[action, side] += (time.perf_counter() - start) / len(plain)
    gc.unfreeze()
    return times
