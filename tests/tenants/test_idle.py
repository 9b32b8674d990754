"""What a vault holds while nothing uses it."""

import os
import threading
import time
from pathlib import Path

import pytest
from agent_framework import InMemoryCheckpointStorage

from checkpoint_vault import ScopedVaults, Vault, VaultedCheckpointStorage, _threads
from checkpoint_vault.backends import PostgresBackend, postgres_pool
from checkpoint_vault.backends.idle import Idle
from tests.support.data import checkpoint

SESSIONS = (
    "SELECT pid FROM pg_stat_activity WHERE application_name = 'checkpoint-vault' AND datname = current_database()"
)


def eventually(condition):
    for _ in range(3000):
        if condition():
            return True
        time.sleep(0.01)
    return False


async def use_in_turn(vaults, count):
    storages = [VaultedCheckpointStorage(InMemoryCheckpointStorage(), vaults, scope=f"t{n}") for n in range(count)]
    for storage in storages:
        await storage.save(checkpoint())
    for storage in storages:
        assert await storage.load("c1")


async def test_the_schemas_of_one_database_share_connections_and_threads(postgres, key):
    url, threads = postgres.new_url(), threading.active_count()
    postgres.execute(url, ";".join(f"CREATE SCHEMA t{number}" for number in range(40)))
    with ScopedVaults(lambda scope: Vault(f"{url}?schema={scope}", key=key, create=True)) as vaults:
        await use_in_turn(vaults, 40)
        assert len(postgres.execute(url, SESSIONS)) == 1
        assert threading.active_count() - threads < 10
        assert {len(postgres.execute(url, f"SELECT id FROM t{n}.checkpoint_vault_records")) for n in (0, 39)} == {2}
    assert eventually(lambda: not postgres.execute(url, SESSIONS))


def test_schemas_that_sign_in_through_one_method_share_connections(postgres):
    url, signer = postgres.new_url(), Path("password")
    first, second = (PostgresBackend(url, schema=schema, password=signer.read_text) for schema in ("a", "b"))
    assert first._server is second._server


async def test_an_idle_connection_is_closed(postgres, key, monkeypatch):
    monkeypatch.setattr(postgres_pool, "_idle", Idle(lambda connection: connection.close(), 16, 0.1))
    with Vault(url := postgres.new_url(), key=key, create=True) as vault:
        assert eventually(lambda: not postgres.execute(url, SESSIONS))
        await vault.check()


async def test_closing_one_schemas_vault_leaves_anothers_working(postgres, key):
    postgres.execute(url := postgres.new_url(), "CREATE SCHEMA other")
    with Vault(url, key=key, create=True) as vault:
        Vault(f"{url}?schema=other", key=key, create=True).close()
        await vault.check()


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="needs /proc to count open files")
async def test_idle_sqlite_vaults_close_their_files(tmp_path, key):
    before = len(os.listdir("/proc/self/fd"))
    with ScopedVaults(lambda scope: Vault(tmp_path / f"{scope}.db", key=key, create=True)) as vaults:
        await use_in_turn(vaults, 90)
        assert len(os.listdir("/proc/self/fd")) - before < 80


def test_the_threads_of_a_burst_end(monkeypatch):
    monkeypatch.setattr(_threads, "_SURPLUS_SECONDS", 0.05)
    pool, barrier = _threads.KeptThreads("burst"), threading.Barrier(41)
    for _ in range(40):
        pool.start(barrier.wait)
    barrier.wait(60)
    assert eventually(lambda: sum(thread.name == "burst" for thread in threading.enumerate()) <= _threads._KEPT)
    pool.start((ran := threading.Event()).set)
    assert ran.wait(60)
