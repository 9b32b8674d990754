"""A stale token, retention and erasure, with real workflows, on SQLite and PostgreSQL."""

import shutil
from datetime import timedelta

import pytest
from agent_framework import (
    AgentSession,
    FileCheckpointStorage,
    FileSessionStore,
    RunContext,
    SecretString,
    WorkflowBuilder,
    workflow,
)

from checkpoint_vault import RecordMissingError, Vault, VaultedCheckpointStorage, VaultedSessionStore, maintenance
from tests.support.data import TOKEN
from tests.support.sql_stores import SqlCheckpoints
from tests.workflows.parts import approve, deployer, gated, resume, revealed


@pytest.fixture(params=["sqlite", "postgres"])
def vault(request, vault_path, key):
    location = vault_path if request.param == "sqlite" else request.getfixturevalue("postgres").new_url()
    with Vault(location, key=key, create=True) as opened:
        yield opened


def deploying(used):
    return WorkflowBuilder(name="deploying", start_executor=deployer(used)).build()


@pytest.mark.parametrize("remedy", ["refresh", "replace"])
async def test_a_resumed_tool_gets_a_live_token(vault, bare, encrypt_state, remedy):
    storage, used = VaultedCheckpointStorage(bare, vault, encrypt_state=encrypt_state), []
    await deploying(used).run(
        "deploy", checkpoint_storage=storage, function_invocation_kwargs={"token": SecretString(TOKEN)}
    )
    if remedy == "refresh":
        live = {TOKEN: SecretString("a live token")}
        storage = VaultedCheckpointStorage(
            bare, vault, encrypt_state=encrypt_state, refresh=lambda secret, _: live.get(revealed(secret))
        )
    else:
        holders = maintenance.find(vault, TOKEN, bare.storage_path).records
        report = maintenance.replace(vault, TOKEN, "a live token", bare.storage_path, dry_run=False)
        assert (report.ok, [row.id for row in report.replaced]) == (True, [row.id for row in holders])
        assert maintenance.find(vault, TOKEN, bare.storage_path).ok
    await resume(deploying(used), storage, approve)
    assert list(map(revealed, used)) == ["a live token"]


@pytest.mark.parametrize("place", ["folder", "sql"])
async def test_finished_runs_go_and_the_waiting_one_resumes(vault, folder, tmp_path, encrypt_state, place):
    bare = FileCheckpointStorage(folder) if place == "folder" else SqlCheckpoints(tmp_path / "app.db")
    storage, used = VaultedCheckpointStorage(bare, vault, encrypt_state=encrypt_state), []

    @workflow(name="gated")
    async def functional(token: SecretString, ctx: RunContext) -> str:
        return await ctx.request_info("Go ahead?", str, request_id="r")

    await functional.build().run(SecretString(TOKEN), checkpoint_storage=storage)
    await resume(functional.build(), storage, "yes")
    while len(finished := await storage.list_checkpoint_ids(workflow_name="gated")) < 30:
        await gated([]).run(SecretString(TOKEN), checkpoint_storage=storage)
        await resume(gated([]), storage, "yes")
    await gated(used).run(SecretString("still waiting"), checkpoint_storage=storage)
    waiting = set(await storage.list_checkpoint_ids(workflow_name="gated")) - set(finished)

    rule = {"older_than": timedelta(0), "dry_run": False}
    report = (
        maintenance.prune(vault, folder, **rule)
        if place == "folder"
        else await maintenance.prune_storage(storage, ["gated"], **rule)
    )
    assert (report.ok, len(report.documents)) == (True, len(finished))
    assert {each.checkpoint_id for each in await storage.list_checkpoints(workflow_name="gated")} == waiting
    await resume(gated(used), storage, "yes")
    assert list(map(revealed, used)) == ["still waiting"]


async def test_nothing_of_an_erased_tenant_opens_and_the_other_is_whole(vault, tmp_path, encrypt_state):
    def stores(root, tenant):
        options = {"scope": tenant, "encrypt_state": encrypt_state}
        checkpoints = VaultedCheckpointStorage(FileCheckpointStorage(root / "checkpoints" / tenant), vault, **options)
        return checkpoints, VaultedSessionStore(FileSessionStore(root / "sessions"), vault, **options)

    live, used = tmp_path / "live", []
    for tenant in ("acme", "acme2"):
        checkpoints, sessions = stores(live, tenant)
        await gated(used).run(SecretString(f"{TOKEN}-{tenant}"), checkpoint_storage=checkpoints)
        session = AgentSession(session_id=tenant)
        session.state["token"] = SecretString(f"{TOKEN}-{tenant}")
        await sessions.set(tenant, session)
    kept = shutil.copytree(live, tmp_path / "kept")

    assert maintenance.erase(vault, "acme", [live / "checkpoints", live / "sessions"], dry_run=False).ok
    checkpoints, sessions = stores(live, "acme")
    assert (await checkpoints.list_checkpoint_ids(workflow_name="gated"), await sessions.get("acme")) == ([], None)
    checkpoints, sessions = stores(kept, "acme")
    ids = await checkpoints.list_checkpoint_ids(workflow_name="gated")
    assert len(ids) > 1
    for load in (sessions.get("acme"), *map(checkpoints.load, ids)):
        with pytest.raises(RecordMissingError):
            await load
    checkpoints, sessions = stores(live, "acme2")
    await resume(gated(used), checkpoints, "yes")
    assert list(map(revealed, [*used, (await sessions.get("acme2")).state["token"]])) == [f"{TOKEN}-acme2"] * 2
