"""Replays what real orchestrations write, in order, against the bare file storage."""

import contextlib
import gc
import itertools
import logging
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from unittest import mock

from agent_framework import FileCheckpointStorage, SecretString

from checkpoint_vault import Vault
from checkpoint_vault.stores.checkpoints import codec

from .harness import Row, timed_row, tokens, workspace, wrapped
from .orchestrations import ORCHESTRATIONS, group_chat, record

RUNS = 7
_OPTIONS = {"default": {}, "encrypted": {"encrypt_state": True}, "durable": {"durable": True}, "lists": {}}
_seeds = itertools.count()

logging.getLogger("agent_framework_orchestrations").setLevel(logging.ERROR)  # each group chat ends at its last round


async def workflows() -> list[Row]:
    rows = []
    for name, build in ORCHESTRATIONS.items():
        times = await _medians(build, ["bare", "default", "encrypted"])
        for side, action in itertools.product(("default", "encrypted"), ("save", "load")):
            work = f"{name}: {'encrypted ' * (side == 'encrypted')}{action}"
            rows.append(timed_row(work, times[action, "bare"], times[action, side]))
    return rows


async def variations() -> list[Row]:
    """What one choice costs or saves in the group chat."""
    times = await _medians(group_chat, ["default", "durable", "lists"])
    pasted = await _medians(group_chat, ["bare", "default"], pasted=True)
    return [
        timed_row(
            "group chat: save with `durable=True`, against without", times["save", "default"], times["save", "durable"]
        ),
        *(
            row
            for action in ("save", "load")
            for row in (
                timed_row(
                    f"group chat: {action} with tuples, against lists", times[action, "lists"], times[action, "default"]
                ),
                timed_row(
                    f"group chat with a pasted token: {action}", pasted[action, "bare"], pasted[action, "default"]
                ),
            )
        ),
    ]


async def _medians(build: Callable, sides: list[str], *, pasted: bool = False) -> dict[tuple[str, str], float]:
    runs = [await _replay(build, sides, pasted) for _ in range(RUNS + 1)][1:]
    return {key: statistics.median(run[key] for run in runs) for key in runs[0]}


async def _replay(build: Callable, sides: list[str], pasted: bool) -> dict[tuple[str, str], float]:
    """Return the mean time for a checkpoint of one run. The sides take turns, and share no text and no vault."""
    times: dict[tuple[str, str], float] = defaultdict(float)
    with contextlib.ExitStack() as stack:
        runs, places = {}, {side: stack.enter_context(workspace()) for side in sides}
        for side in sides:
            seed = next(_seeds)
            *_, token, other = tokens(2 * seed + 2)
            opening = f"My key is {other}. " * pasted
            runs[side] = await record(build, token if side == "bare" else SecretString(token), seed, opening)
            await _storage(side, *places[side]).save(runs[side][0])  # a folder's first save also makes its identity
        gc.collect()
        gc.freeze()  # a live run does not hold all of its checkpoints, for the collector to walk
        storages = {side: _storage(side, *places[side]) for side in sides}
        count = len(runs[sides[0]])
        for action, number in itertools.product(("save", "load"), range(1, count)):
            for side in sides[number % len(sides) :] + sides[: number % len(sides)]:
                with _without_tuples() if side == "lists" else contextlib.nullcontext():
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


def _without_tuples():
    return mock.patch.object(codec, "_is_conversation", return_value=False)
