"""Saving, loading and finding checkpoints, against the bare storage."""

import asyncio
import os
import secrets
import time
from functools import partial

from agent_framework import FileCheckpointStorage, SecretString, WorkflowCheckpoint

from checkpoint_vault.backends import SQLiteBackend

from .harness import Row, make_checkpoint, medians, save_new, timed_row, workspace, wrapped


async def save_and_load() -> list[Row]:
    return [
        *await _pair("", "objects", {}, (1.25, 1.15)),
        *await _pair(", `encrypt_state=True`", "objects", {"encrypt_state": True}, (0.7, 0.7)),
        *await _pair(", no secret", "no secret", {}, (None, None)),
        *await _pair(", messages in lists of 20", "short lists", {}, (None, None)),
        *await _pair(", conversation of plain dicts", "dicts", {}, (None, None)),
        *await _pair(", messages and secrets in one object", "one object", {}, (None, None)),
    ]


async def _pair(label: str, shape: str, options: dict[str, bool], limits: tuple[float | None, ...]) -> list[Row]:
    with workspace() as (root, vault):
        sides = [
            (FileCheckpointStorage(root / "bare"), make_checkpoint(str, shape=shape)),
            (
                wrapped(root / "ours", vault, **options),
                make_checkpoint(str if shape == "no secret" else SecretString, shape=shape),
            ),
        ]
        saves = await medians(150, *(partial(save_new, *side) for side in sides))
        loads = await medians(150, *(partial(storage.load, saved.checkpoint_id) for storage, saved in sides))
    return [timed_row(f"save{label}", *saves, limits[0]), timed_row(f"load{label}", *loads, limits[1])]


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
    return [timed_row("`get_latest` over 300 checkpoints, in a new wrapper", *times, 0.05)]


async def near_empty() -> list[Row]:
    """The baseline is one commit of a record-sized row and then the bare save, and the limit is 1 ms more."""
    with workspace() as (root, vault):
        backend = SQLiteBackend(root / "commits.db")
        backend.swap_header(None, b"header")

        # One folder for both: what creating a file costs depends on the folder's place on the disk.
        bare, plain = FileCheckpointStorage(root / "both"), make_checkpoint(str, 0, 1)

        async def commit_and_save() -> None:
            backend.put({secrets.token_hex(16): os.urandom(450)})
            await save_new(bare, plain)

        base, ours = await medians(
            500,
            commit_and_save,
            partial(save_new, wrapped(root / "both", vault), make_checkpoint(messages=0, secrets=1)),
        )
        backend.close()
    return [
        timed_row("near-empty save, against baseline plus one commit (limit: 1 ms more)", base, ours, 1 + 0.001 / base)
    ]


async def many_workflows() -> list[Row]:
    with workspace() as (root, vault):
        stalls: dict[bool, list[float]] = {False: [], True: []}
        storages = {False: FileCheckpointStorage(root / "bare"), True: wrapped(root / "ours", vault)}
        checkpoints = {False: [make_checkpoint(str) for _ in range(64)], True: [make_checkpoint() for _ in range(64)]}

        async def burst(ours: bool) -> None:
            saves = asyncio.gather(*(save_new(storages[ours], checkpoint) for checkpoint in checkpoints[ours]))
            worst = 0.0
            while not saves.done():
                start = time.perf_counter()
                await asyncio.sleep(0.001)
                worst = max(worst, time.perf_counter() - start - 0.001)
            await saves
            stalls[ours].append(worst)

        times = await medians(5, partial(burst, False), partial(burst, True))
    return [
        timed_row("64 workflows saving at once: all done", *times),
        timed_row("64 workflows saving at once: worst event-loop stall", max(stalls[False]), max(stalls[True])),
    ]
