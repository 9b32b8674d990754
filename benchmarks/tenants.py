"""What a vault for each tenant costs: a save through `ScopedVaults`, and 1,000 vaults in one PostgreSQL database."""

import gc
import os
import sys
import threading
from functools import partial
from pathlib import Path

from agent_framework import FileCheckpointStorage, InMemoryCheckpointStorage

from checkpoint_vault import ScopedVaults, Vault, VaultedCheckpointStorage
from tests.servers.postgres import PostgresServer

from .harness import Row, make_checkpoint, medians, running, save_new, timed_row, workspace

VAULTS = 1000
_SESSIONS = "SELECT pid FROM pg_stat_activity WHERE application_name = 'checkpoint-vault'"


async def tenants() -> list[Row]:
    checkpoint = make_checkpoint(messages=10)
    with workspace() as (root, vault):
        sides = {"one": vault, "scoped": ScopedVaults(lambda scope: vault)}
        storages = [
            VaultedCheckpointStorage(FileCheckpointStorage(root / name), side, scope=name)
            for name, side in sides.items()
        ]
        times = await medians(301, *(partial(save_new, storage, checkpoint) for storage in storages))
        return [timed_row("A small save through `ScopedVaults`, against a `Vault`", *times), *await _schemas(root)]


async def _schemas(root: Path) -> list[Row]:
    """Each vault is a schema, and is used once in each of two rounds. The baseline is the first vault alone."""
    checkpoint = make_checkpoint(messages=10)

    async def use(count: int) -> tuple[float, float, float]:
        most = (0.0, 0.0)
        for number in [*range(count)] * 2:
            storage = VaultedCheckpointStorage(InMemoryCheckpointStorage(), vaults, scope=f"t{number}")
            await storage.load(await storage.save(checkpoint))
            if number % 50 == 0:
                most = (max(most[0], len(server.execute(url, _SESSIONS))), max(most[1], threading.active_count()))
        gc.collect()
        return *most, int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6

    with running(PostgresServer) as server:
        if server is None or sys.platform != "linux":
            return []
        url = server.new_url()
        server.execute(url, ";".join(f"CREATE SCHEMA t{number}" for number in range(VAULTS)))
        with ScopedVaults(
            lambda scope: Vault(f"{url}?schema={scope}", key=f"file:{root}/root.key", create=True)
        ) as vaults:
            one, many = await use(1), await use(VAULTS)
    return [
        Row(f"{VAULTS:,} vaults in PostgreSQL, against one: {what}", f"{before:.0f}", f"{after:.0f}", after / before)
        for what, before, after in zip(("connections", "threads", "MB"), one, many, strict=True)
    ]
