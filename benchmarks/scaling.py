"""Ten times the input, against the same work on a tenth of it."""

import tracemalloc
from functools import partial
from typing import Any

from agent_framework import WorkflowCheckpoint

from .harness import Row, Work, make_checkpoint, medians, save_new, timed_row, workspace, wrapped


async def scaling() -> list[Row]:
    async def save_and_load(storage: Any, checkpoint: WorkflowCheckpoint) -> None:
        await save_new(storage, checkpoint)
        await storage.load(checkpoint.checkpoint_id)

    with workspace() as (root, vault):
        storage, rows = wrapped(root / "ours", vault), []
        for name, checkpoints in {
            "messages (200 to 2,000)": [make_checkpoint(messages=count) for count in (200, 2000)],
            "secrets (1,000 to 10,000)": [make_checkpoint(messages=20, secrets=count) for count in (1000, 10_000)],
        }.items():
            rows += await _compare(
                name, "save and load", *(partial(save_and_load, storage, each) for each in checkpoints)
            )
        folders = {count: wrapped(root / str(count), vault) for count in (300, 3000)}
        for count, storage in folders.items():
            for _ in range(count):
                await save_new(storage, make_checkpoint(messages=0))
        finds = (partial(storage.get_latest, workflow_name="flow") for storage in folders.values())
        return rows + await _compare("checkpoints (300 to 3,000)", "find the latest", *finds)


async def _compare(name: str, doing: str, small: Work, large: Work) -> list[Row]:
    times = await medians(21, small, large)
    before, after = await _peak(small), await _peak(large)
    return [
        timed_row(f"10x the {name}: time to {doing}", *times),
        Row(f"10x the {name}: memory to {doing}", f"{before:.1f} MB", f"{after:.1f} MB", after / before),
    ]


async def _peak(work: Work) -> float:
    tracemalloc.start()
    try:
        await work()
        return tracemalloc.get_traced_memory()[1] / 2**20
    finally:
        tracemalloc.stop()
