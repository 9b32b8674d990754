"""A large checkpoint, and the memory and masks of a vault with many tenants."""

import base64
import gc
import json
import random
import secrets
import statistics
import tracemalloc
from collections.abc import Callable
from functools import partial

from agent_framework import (
    Content,
    FileCheckpointStorage,
    InMemoryCheckpointStorage,
    Message,
    SecretString,
    WorkflowCheckpoint,
)

from checkpoint_vault import Vault, VaultedCheckpointStorage

from .harness import Row, longest_stall, medians, timed_row, workspace, wrapped

SIZE, SCOPES = 10**7, 10_000
_chance = random.Random(3)
LINES: dict[str, Callable[[int], str]] = {
    "JSON logs": lambda n: json.dumps({"level": "info", "trace": secrets.token_hex(16), "path": f"/orders/{n}"}),
    "a lock file": lambda n: (
        f'"pkg-{n}": {{"integrity": "sha512-{base64.b64encode(_chance.randbytes(64)).decode()}"}},'
    ),
    "CSV": lambda n: f"{n},customer {n},{_chance.random():.4f},2030-01-{n % 28 + 1:02}",
    "base64": lambda n: base64.b64encode(_chance.randbytes(57)).decode(),
}


async def large_checkpoint() -> list[Row]:
    """A checkpoint with ten tool results of 10 MB each: JSON logs, a lock file, CSV and base64."""
    results = ["\n".join(map(line, range(SIZE // 30)))[:SIZE] for line in LINES.values()]
    contents = [Content.from_function_result(f"call_{n}", result=f"{n}{results[n % 4]}") for n in range(10)]
    state = {"chat": [Message("tool", [content]) for content in contents]}
    with workspace() as (root, vault):
        sides = FileCheckpointStorage(root / "bare"), wrapped(root / "ours", vault)
        saves = [partial(side.save, WorkflowCheckpoint("flow", "graph", "large", state=state)) for side in sides]
        save_times = await medians(5, *saves)
        load_times = await medians(5, *(partial(side.load, "large") for side in sides))
        stalls = [[await longest_stall(save()) for save in saves] for _ in range(5)]
    return [
        timed_row("A 100 MB checkpoint: save", *save_times),
        timed_row("A 100 MB checkpoint: load", *load_times),
        timed_row("The event loop's longest stall: that save", *map(statistics.median, zip(*stalls, strict=True))),
    ]


async def many_scopes() -> list[Row]:
    """Every tenant saves 12 secrets and a result with a token in it, and deletes that. Then one saves 100,000 more."""
    rows = []
    for encrypt_state in (False, True):
        with workspace() as (_, few), Vault(":memory:") as vault:
            tracemalloc.start()
            for scope, count in [*((str(number), 12) for number in range(SCOPES)), *[("busy", 1000)] * 100]:
                await _turn(vault, scope, count, encrypt_state)
            gc.collect()
            used = tracemalloc.get_traced_memory()[0] / 2**20
            tracemalloc.stop()
            mode = "default" if encrypt_state else "readable"
            rows.append(Row(f"Memory after 10,000 scopes, {mode}", "128 MiB", f"{used:.0f} MiB", used / 128))
            await _turn(few, "only", 12, encrypt_state)

            async def mask(each: Vault) -> None:
                each.mask(f"POST /v1/chat/completions 200 in 412 ms, request {secrets.token_hex(8)}, 1,204 tokens")

            times = await medians(501, partial(mask, few), partial(mask, vault))
            rows.append(timed_row(f"Mask a log line with 10,000 scopes, against one, {mode}", *times))
    return rows


async def _turn(vault: Vault, scope: str, count: int, encrypt_state: bool) -> None:
    storage = VaultedCheckpointStorage(InMemoryCheckpointStorage(), vault, scope=scope, encrypt_state=encrypt_state)
    state = {"keys": [SecretString(secrets.token_hex(20)) for _ in range(count)]}
    state["result"] = f"{'row, ' * 200} api_key={secrets.token_hex(20)}"
    await storage.save(WorkflowCheckpoint("flow", "graph", "c", state=state))
    await storage.delete("c")
