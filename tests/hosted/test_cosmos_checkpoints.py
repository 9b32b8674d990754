"""CosmosCheckpointStorage, wrapped, with the vault in the same Cosmos DB account."""

import secrets
from datetime import datetime, timedelta
from types import SimpleNamespace

import pytest
from agent_framework import SecretString, WorkflowCheckpointException

from checkpoint_vault import UnprotectableError, Vault, VaultedCheckpointStorage
from checkpoint_vault.maintenance import gc_storage, prune_storage, scan_storage, verify_storage
from tests.maintenance.helpers import chain, check_loads
from tests.servers.common import need_module
from tests.support.data import TOKEN, checkpoint, holds
from tests.workflows.parts import gated, resume, revealed

from .cosmos_storage import cosmos_storage, everything_in


class Unlisted:
    def __init__(self, token):
        self.token = token


@pytest.fixture
def vault_url(cosmos):
    return cosmos.new_url()


@pytest.fixture
def vault(vault_url, key):
    with Vault(vault_url, key=key, create=True) as opened:
        yield opened


@pytest.fixture
async def bare(cosmos):
    async with cosmos_storage(cosmos.endpoint, cosmos.key, secrets.token_hex(6)) as storage:
        yield storage


@pytest.fixture
def storage(bare, vault, encrypt_state):
    return VaultedCheckpointStorage(bare, vault, encrypt_state=encrypt_state)


async def test_all_six_methods(storage, cosmos):
    assert await storage.get_latest(workflow_name="flow") is None
    for number in (1, 2):
        state = {"token": SecretString(TOKEN), "header": f"Bearer {TOKEN}", "step": number}
        saved = checkpoint(f"c{number}", state, timestamp=f"2026-01-0{number}T00:00:00+00:00")
        assert await storage.save(saved) == f"c{number}"
    assert not holds(everything_in(cosmos), TOKEN.encode())

    assert await storage.load("c2") == saved
    assert await storage.get_latest(workflow_name="flow") == saved
    assert await storage.list_checkpoint_ids(workflow_name="flow") == ["c1", "c2"]
    listed = await storage.list_checkpoints(workflow_name="flow")
    assert [revealed(each.state["token"]) for each in listed] == [TOKEN] * 2

    assert [await storage.delete("c2"), await storage.delete("c2")] == [True, False]
    with pytest.raises(WorkflowCheckpointException, match="No checkpoint found"):
        await storage.load("c2")


@pytest.mark.usefixtures("no_wait")
async def test_the_storage_is_verified_scanned_pruned_and_collected(bare, vault, encrypt_state, monkeypatch):
    storage = VaultedCheckpointStorage(bare, vault, name="runs", encrypt_state=encrypt_state)
    paused = chain("wait1", "wait2", days=40, paused=True)
    for each in (*chain("old1", "old2", days=40), *paused, *chain("twice"), *chain("twice"), *chain("gone")):
        saved = datetime.fromisoformat(each.timestamp).timestamp  # `prune` goes by the time of the save
        monkeypatch.setattr("checkpoint_vault.stores.sealer.time", SimpleNamespace(time=saved))
        await storage.save(each)
    await bare.delete("gone")
    report = await verify_storage(storage)
    assert (report.files, {problem.kind for problem in report.findings} - {"orphaned-record"}) == (5, set())
    assert (await scan_storage(storage, ["flow"])).ok
    report = await prune_storage(storage, ["flow"], older_than=timedelta(days=30), dry_run=False)
    assert (report.ok, report.documents) == (True, ["old1", "old2"])
    report = await gc_storage(storage, grace=timedelta(0), dry_run=False)
    assert (report.ok, report.removable) == (True, 3)  # the secrets of old1, old2 and gone
    for name in ("wait1", "wait2", "twice"):
        await check_loads(storage, name)
    await bare.save(checkpoint("loose", {"copy": f"{TOKEN}-twice"}))
    findings = (await scan_storage(storage, ["flow"])).findings
    assert ({each.file for each in findings}, "vault-value" in {each.kind for each in findings}) == ({"loose"}, True)
    await bare.delete("loose")  # later tests search the whole server


async def test_numbers_that_the_server_rewrites_do_not_fail_authentication(storage, encrypt_state):
    await storage.save(checkpoint(state={"token": SecretString(TOKEN), "ratio": 1.0, "big": 2**53 + 1}))
    state = (await storage.load("c1")).state
    assert revealed(state["token"]) == TOKEN
    assert (type(state["ratio"]) is float and state["big"] == 2**53 + 1) is encrypt_state


async def test_a_type_that_is_not_allowed_is_refused_at_save(storage):
    with pytest.raises(UnprotectableError, match="Unlisted"):
        await storage.save(checkpoint(state={"value": Unlisted(SecretString(TOKEN))}))
    assert await storage.list_checkpoint_ids(workflow_name="flow") == []


async def test_a_document_that_cannot_be_decoded_is_not_hidden(bare, vault, cosmos):
    storage = VaultedCheckpointStorage(bare, vault)
    await storage.save(checkpoint())
    with cosmos.client() as client:
        container = client.get_database_client(bare.database_name).get_container_client(bare.container_name)
        (document,) = container.read_all_items()
        container.upsert_item(document | {"state": {"__pickled__": "AAAA", "__type__": "builtins:tuple"}})
    assert await storage.list_checkpoint_ids(workflow_name="flow") == ["c1"]
    with pytest.raises(WorkflowCheckpointException):
        await storage.get_latest(workflow_name="flow")
    with pytest.raises(WorkflowCheckpointException):
        await storage.list_checkpoints(workflow_name="flow")


async def test_a_workflow_pauses_and_resumes(bare, vault_url, key, encrypt_state, cosmos, caplog):
    with Vault(vault_url, key=key, create=True) as vault:
        storage = VaultedCheckpointStorage(bare, vault, encrypt_state=encrypt_state)
        await gated([]).run(SecretString(TOKEN), checkpoint_storage=storage)
    used = []
    with Vault(vault_url, key=key, create=True) as vault:
        async with cosmos_storage(cosmos.endpoint, cosmos.key, bare.database_name) as again:
            await resume(gated(used), VaultedCheckpointStorage(again, vault, encrypt_state=encrypt_state), "yes")
    assert list(map(revealed, used)) == [TOKEN]
    assert "Failed to" not in caplog.text
    assert not holds(everything_in(cosmos), TOKEN.encode())


@pytest.mark.parametrize("how", ["close", "async with"])
async def test_closing_closes_the_storages_client_and_not_the_vault(how, vault, cosmos, monkeypatch):
    need_module("aiohttp")
    module, closed = need_module("agent_framework_azure_cosmos._checkpoint_storage"), []

    class Client(module.CosmosClient):
        """The storage's own client, kept from following the addresses that the server advertises."""

        def __init__(self, **options):
            super().__init__(**options, enable_endpoint_discovery=False)

        async def close(self):
            closed.append(self)
            await super().close()

    monkeypatch.setattr(module, "CosmosClient", Client)
    bare = module.CosmosCheckpointStorage(
        endpoint=cosmos.endpoint, credential=cosmos.key, database_name=secrets.token_hex(6), container_name="c"
    )
    storage = VaultedCheckpointStorage(bare, vault)
    if how == "close":
        await storage.save(checkpoint())
        await storage.close()
    else:
        async with storage as entered:
            assert entered is storage
            await entered.save(checkpoint())
    assert len(closed) == 1
    await vault.check()
