"""Eight processes that share one vault, against eight that use the bare storage."""

import asyncio
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any

from agent_framework import FileCheckpointStorage, SecretString

from checkpoint_vault import Vault
from tests.servers.postgres import PostgresServer

from .harness import Row, make_checkpoint, medians, running, save_new, timed_row, workspace, wrapped


async def processes() -> list[Row]:
    with workspace() as (root, _):
        rows = [await _compare("SQLite", root, str(root / "vault.db"))]
        with running(PostgresServer) as server:
            return [*rows, await _compare("PostgreSQL", root, server.new_url())] if server else rows


async def _compare(name: str, root: Path, location: str) -> Row:
    with ProcessPoolExecutor(8, multiprocessing.get_context("spawn")) as pool:

        async def run(location: str | None) -> None:
            await asyncio.gather(*(asyncio.wrap_future(pool.submit(_work, root, location)) for _ in range(8)))

        times = await medians(5, partial(run, None), partial(run, location))
    return timed_row(f"8 processes, 25 saves each, on {name}", *times)


@cache
def _prepare(root: Path, location: str | None) -> tuple[Any, Any]:
    if location is None:
        return FileCheckpointStorage(root / "bare"), make_checkpoint(str)
    return wrapped(root / "ours", Vault(location, key=f"file:{root}/root.key", create=True)), make_checkpoint(
        SecretString
    )


def _work(root: Path, location: str | None) -> None:
    async def saves() -> None:
        for _ in range(25):
            await save_new(*_prepare(root, location))

    asyncio.run(saves())
