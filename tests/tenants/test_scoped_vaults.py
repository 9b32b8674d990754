"""A vault for each scope."""

import asyncio
import logging
import threading
from contextvars import ContextVar

import pytest
from agent_framework import FileCheckpointStorage, FileHistoryProvider, InMemoryCheckpointStorage, Message, SecretString

from checkpoint_vault import (
    IntegrityError,
    KeyDeniedError,
    Protection,
    ScopedVaults,
    SetupError,
    Vault,
    VaultedCheckpointStorage,
    VaultUnavailableError,
    maintenance,
    masking,
)
from tests.stores.places import PLACES, Snapshots, github_token, labels
from tests.support.data import TOKEN, assert_no_cleartext, checkpoint, error_chain_text, holds, sql
from tests.support.platforms import in_forked_child, needs_fork


def storage_of(vaults, scope, **options):
    return VaultedCheckpointStorage(InMemoryCheckpointStorage(), vaults, scope=scope, **options)


@pytest.mark.parametrize("place_type", PLACES)
async def test_every_wrapper_keeps_a_scope_in_its_own_vault(
    place_type, encrypt_state, vaults, opened, tmp_path, request
):
    async with place_type(request).connected() as place:
        texts = {scope: f"use {github_token()}" for scope in ("acme", "globex")}
        for scope, text in texts.items():
            await place.put(place.wrap(vaults, scope=scope, encrypt_state=encrypt_state), scope, text)
        for scope, text in texts.items():
            assert await place.get(place.wrap(vaults, scope=scope, encrypt_state=encrypt_state), scope) == text
            assert not holds(place.stored(), text[4:].encode())
            [label] = labels(tmp_path / f"{scope}.db")
            assert label.place.scope.partition("/foundry/")[0] == scope
    assert [scope for scope, _ in opened] == list(texts)


async def test_tenants_of_several_vaults_share_one_store(vaults, folder, tmp_path):
    tenant = ContextVar("tenant")
    protection = Protection(vaults, scope=tenant.get)
    storage = protection.wrap(FileCheckpointStorage(folder))
    protection.check(storage)
    for scope in ("acme", "globex"):
        tenant.set(scope)
        await storage.save(checkpoint(scope))
    for scope in ("acme", "globex"):
        tenant.set(scope)
        assert await storage.list_checkpoint_ids(workflow_name="flow") == [scope]
        assert (await storage.get_latest(workflow_name="flow")).checkpoint_id == scope
        assert {label.place.scope for label in labels(tmp_path / f"{scope}.db")} == {scope}
    with pytest.raises(IntegrityError, match="another scope"):
        await storage.delete("acme")
    assert await storage.delete("globex")


async def test_a_vault_is_opened_at_first_use_once_and_off_the_loop(vaults, opened):
    storage = storage_of(vaults, "acme")
    assert opened == []
    await asyncio.gather(*(storage.save(checkpoint(str(number))) for number in range(20)))
    await asyncio.to_thread(asyncio.run, storage.load("0"))
    [(scope, thread)] = opened
    assert (scope, thread is threading.current_thread()) == ("acme", False)


async def test_a_failed_opening_is_tried_again_and_its_text_is_withheld(vault):
    failures = [KeyDeniedError("The key is disabled."), OSError(f"postgresql://me:{TOKEN}@host")]

    def open_vault(scope):
        if failures:
            raise failures.pop()
        return vault

    reported = []
    storage = storage_of(ScopedVaults(open_vault), "acme", on_save_error=lambda error, _: reported.append(type(error)))
    with pytest.raises(VaultUnavailableError, match="'acme' raised OSError") as caught:
        await storage.save(checkpoint())
    assert TOKEN not in error_chain_text(caught.value)
    with pytest.raises(KeyDeniedError):
        await storage.save(checkpoint())
    assert await storage.save(checkpoint()) == "c1"
    assert reported == [VaultUnavailableError, KeyDeniedError]


async def test_slow_key_services_delay_no_other_tenant(vault, service):
    """There are more of them than the loop's executor has threads."""
    vaults = ScopedVaults(lambda scope: vault if scope == "quick" else Vault(":memory:", key=service, create=True))
    service.stall()
    slow = [asyncio.create_task(storage_of(vaults, f"slow{number}").save(checkpoint())) for number in range(40)]
    assert await asyncio.to_thread(service.asked.wait, 60)
    assert await asyncio.wait_for(storage_of(vaults, "quick").save(checkpoint()), 30) == "c1"
    assert not any(task.done() for task in slow)
    service.answers.set()
    assert await asyncio.gather(*slow) == ["c1"] * 40
    vaults.close()


async def test_a_slow_key_service_delays_no_tenant_that_appends_under_the_same_id(vault, service, tmp_path):
    def append(scope):
        history = Protection(vaults, scope=lambda: scope).wrap(FileHistoryProvider(tmp_path / scope))
        return asyncio.create_task(history.save_messages("main", [Message("user", ["hello"])]))

    with ScopedVaults(
        lambda scope: vault if scope == "quick" else Vault(":memory:", key=service, create=True)
    ) as vaults:
        service.stall()
        slow = append("slow")
        assert await asyncio.to_thread(service.asked.wait, 60)
        await asyncio.wait_for(append("quick"), 30)
        assert not slow.done()
        service.answers.set()
        await slow


async def test_clearing_snapshots_opens_no_vault(vaults, opened, encrypt_state, request):
    async with Snapshots(request).connected() as place:
        store = place.wrap(vaults, encrypt_state=encrypt_state)
        await place.put(store, "one", f"use {github_token()}")
        await store.clear()
        assert await store.get(scope="user", thread_id="one") is None
    assert [scope for scope, _ in opened] == ["user"]


async def test_a_cancelled_call_does_not_cancel_the_opening(service):
    with ScopedVaults(lambda scope: Vault(":memory:", key=service, create=True)) as vaults:
        service.stall()
        first, second = (asyncio.create_task(storage_of(vaults, "acme").save(checkpoint())) for _ in range(2))
        assert await asyncio.to_thread(service.asked.wait, 60)
        first.cancel()
        await asyncio.wait([first])
        service.answers.set()
        assert await second == "c1"


async def test_a_mark_counts_in_vaults_that_are_open_and_in_later_ones(vaults, folder):
    await storage_of(vaults, "acme").save(checkpoint())
    assert vaults.mark_secret("plain words only") == "plain words only"
    for scope in ("acme", "globex"):
        storage = VaultedCheckpointStorage(
            FileCheckpointStorage(folder), vaults, scope=scope, encrypt_state=False, detect=False
        )
        await storage.save(checkpoint(scope, {"note": "it is plain words only"}))
    assert_no_cleartext(folder, "plain words only")


async def test_masks_know_what_each_vault_knows(vaults, caplog):
    caplog.handler.addFilter(log_filter := masking.LogFilter(vaults))
    try:
        vaults.mark_secret("marked words")
        for scope in ("acme", "globex"):  # one is opened before the first mask, and one after it
            await storage_of(vaults, scope).save(checkpoint(state={"k": SecretString(f"words of {scope}")}))
            assert vaults.mask(f"a words of {scope} b") == "a [REDACTED] b"
        logging.getLogger("app").warning("%s, %s, %s", "marked words", "words of acme", "words of globex")
    finally:
        caplog.handler.removeFilter(log_filter)
    assert caplog.messages == ["[REDACTED], [REDACTED], [REDACTED]"]


async def test_a_shared_vault_stays_open_until_close(vault):
    vaults = ScopedVaults(lambda scope: vault)
    storages = [storage_of(vaults, scope) for scope in ("acme", "globex")]
    for storage in storages:
        await storage.save(checkpoint())
    await vault.check()
    vaults.close()
    for call in (vault.check, lambda: storages[0].load("c1")):
        with pytest.raises(SetupError, match="closed"):
            await call()


async def test_what_is_no_vault_is_refused(vault_path):
    async def later(scope): ...

    for function in (later, "vault.db"):
        with pytest.raises(SetupError, match="plain function"):
            ScopedVaults(function)
    with pytest.raises(SetupError, match="Expected a Vault"):
        await storage_of(ScopedVaults(lambda scope: vault_path), "acme").save(checkpoint())


@pytest.mark.usefixtures("no_wait")
async def test_upkeep_through_a_wrapper_uses_the_scopes_vault(vaults, folder, tmp_path):
    acme, globex = (
        VaultedCheckpointStorage(FileCheckpointStorage(folder), vaults, scope=scope, encrypt_state=True)
        for scope in (lambda: "acme", lambda: "globex")
    )
    await acme.save(checkpoint("a"))
    await globex.save(checkpoint("g"))
    assert (await maintenance.erase_storage(acme, dry_run=False)).ok
    assert sql(tmp_path / "acme.db", "SELECT id FROM vault_records") == []
    assert (await globex.load("g")).state["token"].get_secret_value() == TOKEN


@needs_fork
def test_a_forked_child_uses_open_vaults_and_opens_others(vaults):
    async def use(*scopes):
        for scope in scopes:
            await storage_of(vaults, scope).save(checkpoint())

    asyncio.run(use("acme"))
    child = in_forked_child(lambda: asyncio.run(use("acme", "globex")))
    child.join(60)
    assert child.exitcode == 0
