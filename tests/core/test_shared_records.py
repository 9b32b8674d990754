"""When a save writes to the vault, and when it refers to a record that is already there."""

import dataclasses
import shutil
import time

import pytest
from agent_framework import FileCheckpointStorage, FileSessionStore, Message, SecretString
from pydantic import SecretStr

from checkpoint_vault import Vault, VaultedCheckpointStorage, VaultedSessionStore
from checkpoint_vault.vault import Role, records_of, shared_records_of
from tests.core.models import ApiKey, Expiring
from tests.core.test_sessions import session
from tests.support.data import MARKER, checkpoint, records, secrets_records, sql

A, B, C = map(SecretString, ["secret-a", "secret-b", "secret-c"])


@pytest.fixture
def save(bare, vault, encrypt_state):
    """`await save(*secrets)` saves them, checks that they load, and returns the ids of the secrets records in use."""

    async def save(*secrets, bare=bare, vault=vault, **options):
        storage = VaultedCheckpointStorage(bare, vault, encrypt_state=encrypt_state, **options)
        await storage.save(checkpoint(state={"all": list(secrets)}))
        loaded = (await storage.load("c1")).state["all"]
        assert [(type(each), each) for each in loaded] == [(type(each), each) for each in secrets]
        return set((await bare.load("c1")).metadata[MARKER]["records"][1:])

    return save


async def test_an_ordinary_turn_writes_nothing_to_the_vault(tmp_path, vault, vault_path, key, encrypt_state):
    async def turn(vault, number):
        options = {"encrypt_state": encrypt_state, "config": {"K": B}}
        sessions = VaultedSessionStore(FileSessionStore(tmp_path / "sessions"), vault, **options)
        storage = VaultedCheckpointStorage(FileCheckpointStorage(tmp_path / "checkpoints"), vault, **options)
        chat = await sessions.get("s") or session(secrets=[A, B], messages=[])
        latest = await storage.get_latest(workflow_name="flow")
        chat.state["messages"].append(Message("user", [f"DB_PASSWORD=maple720{number}!"]))
        await sessions.set("s", chat)
        await storage.save(checkpoint(str(number), (latest or chat).state | {"turn": number}))
        await storage.delete(str(number - 1))

    await turn(vault, 0)
    before = records(vault_path)
    await turn(vault, 1)
    with Vault(vault_path, key=key) as restarted:
        await turn(restarted, 2)
    assert (len(before), records(vault_path)) == (4, before)


async def test_only_new_secrets_go_into_a_new_record(save, vault):
    first = await save(A, B)
    assert await save(B, A, A) == first
    [second] = await save(A, B, C) - first
    assert (b"secret-a" in (held := records_of(vault).read([second])[second].plaintext), b"secret-c" in held) == (
        False,
        True,
    )
    assert await save(C, B, A) == first | {second}
    assert await save(C) == {second}


async def test_a_record_is_not_used_for_a_part_of_its_entries(save):
    assert (await save(A, B)).isdisjoint(await save(A))


async def test_entries_must_be_equal_in_type_details_and_value(save, vault_path):
    others = [A, B, SecretStr("secret-a"), ApiKey("secret-a"), Expiring("secret-a", 1), Expiring("secret-a", True)]
    for _ in range(2):
        for secret in others:
            await save(secret)
        await save(A, config={"K": A})
        assert len(secrets_records(vault_path)) == len(others) + 1


async def test_a_record_is_used_only_under_its_own_label(save, vault, folder, tmp_path):
    first = await save(A)
    copied = FileCheckpointStorage(shutil.copytree(folder, tmp_path / "copy"))
    assert first.isdisjoint(await save(A, bare=copied))
    (folder / "c1.json").unlink()
    assert first.isdisjoint(await save(A, scope="other"))
    await VaultedSessionStore(sessions := FileSessionStore(folder), vault).set("s", session(k=A))
    assert first.isdisjoint((await sessions.get("s")).state[MARKER]["records"])


async def test_another_process_uses_a_record_only_once_it_has_loaded_it(save, bare, vault_path, key, encrypt_state):
    first = await save(A)
    with Vault(vault_path, key=key) as other:
        assert first.isdisjoint(second := await save(A, vault=other))
    with Vault(vault_path, key=key) as other:
        await VaultedCheckpointStorage(bare, other, encrypt_state=encrypt_state).load("c1")
        assert await save(A, vault=other) == second


@pytest.mark.parametrize("change", ["marked", "emptied", "deleted"])
async def test_a_record_that_a_command_has_touched_is_not_used_again(save, vault, vault_path, monkeypatch, change):
    [record] = records_of(vault).read(list(await save(A))).values()
    if change == "deleted":
        sql(vault_path, "DELETE FROM vault_records WHERE id = ?", record.id)
    else:
        label = record.label._replace(**{"marked": time.time()} if change == "marked" else {"role": Role.EMPTY})
        records_of(vault).write(lambda _: [dataclasses.replace(record, label=label)])
    monkeypatch.setattr("checkpoint_vault.vault.shared.TRUST_SECONDS", 0)
    assert record.id not in await save(A)


async def test_refresh_does_not_change_the_remembered_record(save, bare, vault, encrypt_state):
    first = await save(A)
    shared_records_of(vault).forget()
    refreshing = VaultedCheckpointStorage(bare, vault, encrypt_state=encrypt_state, refresh=lambda *_: B)
    assert (await refreshing.load("c1")).state == {"all": [B]}
    assert first.isdisjoint(await save(B))
    assert await save(A) == first
