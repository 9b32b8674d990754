"""Saving, loading and finding checkpoints, against the bare storage."""

import asyncio
from functools import partial

from agent_framework import FileCheckpointStorage, WorkflowCheckpoint

from .harness import Row, longest_stall, make_checkpoint, medians, save_new, timed_row, workspace, wrapped


async def shapes() -> list[Row]:
    """The shapes that cost the wrapper most."""
    return [
        *await _pair("conversation of plain dicts", "dicts"),
        *await _pair("one large object that holds secrets", "one object"),
    ]


async def _pair(label: str, shape: str) -> list[Row]:
    with workspace() as (root, vault):
        sides = [
            (FileCheckpointStorage(root / "bare"), make_checkpoint(str, shape=shape)),
            (wrapped(root / "ours", vault), make_checkpoint(shape=shape)),
        ]
        saves = await medians(150, *(partial(save_new, *side) for side in sides))
        loads = await medians(150, *(partial(storage.load, saved.checkpoint_id) for storage, saved in sides))
    return [timed_row(f"{label}: save", *saves), timed_row(f"{label}: load", *loads)]


async def latest() -> list[Row]:
    with workspace() as (root, vault):
        bare, ours = FileCheckpointStorage(root / "bare"), wrapped(root / "ours", vault)
        for storage, checkpoint in [(bare, make_checkpoint(str)), (ours, make_checkpoint())]:
            for _ in range(300):
                checkpoint.timestamp = WorkflowCheckpoint("", "").timestamp
                await save_new(storage, checkpoint)
        times = await medians(
            5,
            lambda: bare.get_latest(workflow_name="flow"),
            lambda: wrapped(root / "ours", vault).get_latest(workflow_name="flow"),
        )
    return [timed_row("`get_latest` over 300 checkpoints, in a new wrapper", *times)]


async def many_workflows() -> list[Row]:
    with workspace() as (root, vault):
        stalls: dict[bool, list[float]] = {False: [], True: []}
        storages = {False: FileCheckpointStorage(root / "bare"), True: wrapped(root / "ours", vault)}
        checkpoints = {False: [make_checkpoint(str) for _ in range(64)], True: [make_checkpoint() for _ in range(64)]}

        async def burst(ours: bool) -> None:
            saves = asyncio.gather(*(save_new(storages[ours], checkpoint) for checkpoint in checkpoints[ours]))
            stalls[ours].append(await longest_stall(saves))

        times = await medians(5, partial(burst, False), partial(burst, True))
    return [
        timed_row("64 workflows saving at once: all done", *times),
        timed_row("64 workflows saving at once: worst event-loop stall", max(stalls[False]), max(stalls[True])),
    ]
