"""`recheck=` and `Vault.check`, under a clock that the test moves."""

import asyncio
import contextlib

import pytest
from agent_framework import InMemoryCheckpointStorage

from checkpoint_vault import (
    KeyDeniedError,
    KeyMissingError,
    KeyUnavailableError,
    SetupError,
    Vault,
    VaultedCheckpointStorage,
    VaultUnavailableError,
    WrongKeyError,
    maintenance,
)
from checkpoint_vault.keys import FileKey
from checkpoint_vault.vault import lease, records_of
from tests.stores.places import PLACES, github_token
from tests.support.data import checkpoint, records


@pytest.fixture
def wait(monkeypatch):
    """Return a function that moves the lease's clock on."""
    now = [0]
    monkeypatch.setattr(lease, "clock", lambda: now[0])
    return lambda seconds: now.__setitem__(0, now[0] + seconds)


@pytest.fixture
def vault(wait, vault_path, service):
    with Vault(vault_path, key=service, recheck=60, create=True) as opened:
        service.unwraps = 0
        yield opened


async def answered(vault):
    with contextlib.suppress(KeyDeniedError, KeyUnavailableError):
        await asyncio.wrap_future(records_of(vault).lease._answer)


@pytest.mark.parametrize("place_type", PLACES)
async def test_a_refused_key_stops_every_store_until_it_works(place_type, encrypt_state, vault, service, wait, request):
    async with place_type(request).connected() as place:
        store, text = place.wrap(vault, scope="acme", encrypt_state=encrypt_state), f"use {github_token()}"
        await place.put(store, "one", text)
        service.error = KeyDeniedError
        wait(60)
        for call in (place.get(store, "one"), place.put(store, "two", text)):
            with pytest.raises(KeyDeniedError):
                await call
        service.error = None
        assert await place.get(store, "one") == text


async def test_an_idle_vault_asks_nothing_and_its_next_calls_share_one_answer(storage, service, wait):
    await storage.save(checkpoint())
    wait(29)
    await storage.load("c1")
    wait(3600)
    assert service.unwraps == 0
    service.stall()
    loads = asyncio.gather(*(storage.load("c1") for _ in range(20)))
    assert await asyncio.to_thread(service.asked.wait, 60)
    assert not loads.done()
    service.answers.set()
    await loads
    assert service.unwraps == 1


async def test_a_busy_vault_confirms_in_the_background(storage, vault, service, wait):
    for round_ in range(1, 4):
        service.stall()
        wait(31)
        await asyncio.wait_for(storage.save(checkpoint()), 30)
        await asyncio.wait_for(storage.load("c1"), 30)
        service.answers.set()
        await answered(vault)
        assert service.unwraps == round_


async def test_an_outage_fails_calls_only_when_the_time_is_up(storage, vault, service, wait, vault_path):
    await storage.save(checkpoint())
    service.error = KeyUnavailableError
    wait(45)
    for _ in range(5):
        await storage.load("c1")
        await answered(vault)
    assert service.unwraps == 1
    wait(15)
    for call in (storage.load("c1"), storage.save(checkpoint("c2")), vault.check()):
        with pytest.raises(KeyUnavailableError):
            await call
    assert len(records(vault_path)) == 2  # those of the first save


async def test_a_refusal_drops_the_keys_at_once(storage, vault, service, wait):
    await storage.save(checkpoint())
    service.error = KeyDeniedError
    wait(31)
    with contextlib.suppress(KeyDeniedError):  # the refusal may arrive during this call
        await storage.load("c1")
    await answered(vault)
    assert records_of(vault)._keys is None
    with pytest.raises(KeyDeniedError):
        await storage.load("c1")


async def test_a_rotation_while_the_keys_are_dropped(storage, service, wait, vault_path):
    await storage.save(checkpoint())
    service.error = KeyDeniedError
    wait(60)
    with pytest.raises(KeyDeniedError):
        await storage.load("c1")
    service.error = None
    assert maintenance.rotate(vault_path, key=service).ok
    assert await storage.load("c1")


async def test_a_removed_key_file_is_noticed(wait, key, tmp_path):
    with Vault(":memory:", key=key, recheck=60, create=True) as vault:
        (tmp_path / "root.key").rename(tmp_path / "away")
        wait(60)
        with pytest.raises(KeyMissingError):
            await vault.check()
        (tmp_path / "away").rename(tmp_path / "root.key")
        await vault.check()


async def test_a_worker_with_a_second_root_key_is_not_revoked(wait, service, key):
    with Vault(":memory:", key=[service, key], recheck=60, create=True) as vault:
        service.error = KeyDeniedError
        wait(60)
        assert await VaultedCheckpointStorage(InMemoryCheckpointStorage(), vault).save(checkpoint()) == "c1"


@pytest.mark.parametrize("recheck", [0, -1, float("nan"), float("inf"), "60", True])
def test_a_bad_recheck_makes_no_vault(recheck, vault_path, key):
    with pytest.raises(SetupError, match="`recheck` is a number of seconds"):
        Vault(vault_path, key=key, recheck=recheck, create=True)
    assert not vault_path.exists()


async def test_check_changes_nothing_and_asks_no_provider(vault_path, service):
    Vault(vault_path, key=service, create=True).close()
    with Vault(vault_path, key=service) as vault:
        service.unwraps, before = 0, vault_path.read_bytes()
        for _ in range(3):
            await vault.check()
    assert (service.unwraps, vault_path.read_bytes()) == (0, before)


async def test_check_fails_for_a_key_that_was_rotated_out(vault_path, key, tmp_path):
    with Vault(vault_path, key=key, create=True) as vault:
        await asyncio.to_thread(maintenance.rotate, vault_path, key=key)
        await vault.check()
        FileKey(tmp_path / "new.key").create_if_absent()
        await asyncio.to_thread(maintenance.rotate, vault_path, key=key, new_key=f"file:{tmp_path / 'new.key'}")
        with pytest.raises(WrongKeyError):
            await vault.check()


async def test_check_fails_while_the_back_end_is_down(postgres, key):
    with Vault(postgres.new_url(), key=key, create=True) as vault:
        postgres.stop()
        try:
            with pytest.raises(VaultUnavailableError):
                await vault.check()
        finally:
            postgres.start()
        await vault.check()
