"""Workers that share only servers, and servers that stop in the middle of a run."""

import asyncio
import contextlib
import os
import secrets
import subprocess
import sys
from pathlib import Path

import pytest
from agent_framework import Executor, SecretString, WorkflowBuilder, WorkflowContext, handler

from checkpoint_vault import (
    KeyUnavailableError,
    StorageError,
    Vault,
    VaultedCheckpointStorage,
    VaultUnavailableError,
    WrongKeyError,
)
from checkpoint_vault.maintenance import rotate, verify
from checkpoint_vault.vault import shared_records_of
from tests.servers.hashicorp import HashiCorpServer
from tests.support.data import TOKEN, assert_no_cleartext, error_chain_text, holds
from tests.workflows.parts import Gate, gated, resume, revealed

from .cosmos_storage import cosmos_storage, everything_in


@pytest.fixture(scope="module")
def hashicorp(tmp_path_factory):
    with HashiCorpServer(tmp_path_factory.mktemp("hashicorp")) as server:
        yield server


@pytest.mark.parametrize("back_end", ["postgres", "cosmos"])
async def test_another_process_resumes_after_a_rotation_to_a_key_service(
    back_end, cosmos, hashicorp, key, request, monkeypatch
):
    url = request.getfixturevalue(back_end).new_url()
    databases = [f"plain-{back_end}", f"encrypted-{back_end}"]
    with Vault(url, key=key, create=True) as vault:
        for database, encrypt_state in zip(databases, (False, True), strict=True):
            async with cosmos_storage(cosmos.endpoint, cosmos.key, database) as bare:
                storage = VaultedCheckpointStorage(bare, vault, encrypt_state=encrypt_state)
                await gated([]).run(SecretString(TOKEN), checkpoint_storage=storage)

    monkeypatch.setenv("VAULT_TOKEN", hashicorp.token)
    service = hashicorp.address()
    assert rotate(url, key=key, new_key=service).ok
    with pytest.raises(WrongKeyError):
        Vault(url, key=key)
    Path(key.removeprefix("file:")).unlink()

    servers = {"VAULT_LOCATION": url, "KEY_ADDRESS": service, "COSMOS_ENDPOINT": cosmos.endpoint}
    worker = subprocess.run(
        [sys.executable, "-m", "tests.hosted.worker"],
        cwd=Path(__file__).parents[2],
        env={**os.environ, **servers, "COSMOS_KEY": cosmos.key, "DATABASES": " ".join(databases)},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert worker.stdout.split() == [TOKEN] * 2, worker.stderr
    assert "Failed to" not in worker.stderr
    assert not holds(everything_in(cosmos), TOKEN.encode())


def interrupted(used, interrupt=lambda: None):
    """A workflow whose first step calls `interrupt`, so that one checkpoint is saved before it and one after."""

    class First(Executor):
        @handler
        async def forward(self, token: SecretString, ctx: WorkflowContext[object]) -> None:
            interrupt()
            await ctx.send_message(token)

    first = First("first")
    return WorkflowBuilder(name="interrupted", start_executor=first).add_edge(first, Gate(used)).build()


@contextlib.contextmanager
def stopped(server):
    server.stop()
    try:
        yield
    finally:
        server.start()


async def run_through_an_outage(server, vault, storage, errors, error_type):
    """Stop the server in the first step. When it is back, go on from the last checkpoint that was acknowledged."""

    def interrupt():
        outage.enter_context(stopped(server))
        shared_records_of(vault).forget()  # as after five seconds; until then, a save does not need the vault

    with contextlib.ExitStack() as outage, contextlib.suppress(error_type):
        await asyncio.wait_for(interrupted([], interrupt).run(SecretString(TOKEN), checkpoint_storage=storage), 120)
    failed = dict(errors)
    assert failed
    assert all(isinstance(error, error_type) for error in failed.values())
    assert TOKEN not in "".join(map(error_chain_text, failed.values()))

    errors.clear()
    checkpoints = await storage.list_checkpoints(workflow_name="interrupted")
    (acknowledged,) = [checkpoint for checkpoint in checkpoints if checkpoint.checkpoint_id not in failed]
    used = []
    await interrupted([]).run(checkpoint_id=acknowledged.checkpoint_id, checkpoint_storage=storage)
    await resume(interrupted(used), storage, "yes")
    assert list(map(revealed, used)) == [TOKEN]
    assert errors == {}


@pytest.mark.parametrize("back_end", ["postgres", "cosmos"])
async def test_the_vaults_server_stops(back_end, encrypt_state, bare, key, tmp_path, request):
    server, errors = request.getfixturevalue(back_end), {}
    url = server.new_url()
    with Vault(f"{url}{'&' if '?' in url else '?'}timeout=2", key=key, create=True) as vault:
        storage = VaultedCheckpointStorage(
            bare, vault, encrypt_state=encrypt_state, on_save_error=lambda error, name: errors.update({name: error})
        )
        await run_through_an_outage(server, vault, storage, errors, VaultUnavailableError)
        assert verify(vault).ok
    assert_no_cleartext(tmp_path)


async def test_the_checkpoints_server_stops(cosmos, vault):
    errors = {}
    limits = {"connection_timeout": 2, "read_timeout": 2, "retry_total": 0}
    async with cosmos_storage(cosmos.endpoint, cosmos.key, secrets.token_hex(6), **limits) as bare:
        storage = VaultedCheckpointStorage(bare, vault, on_save_error=lambda error, name: errors.update({name: error}))
        await run_through_an_outage(cosmos, vault, storage, errors, StorageError)


async def test_a_key_service_outage_stops_start_up_but_not_saves(hashicorp, encrypt_state, bare, vault_path):
    provider, used, errors = hashicorp.provider(timeout=2), [], []
    with Vault(vault_path, key=provider, create=True) as vault, hashicorp.outage():
        storage = VaultedCheckpointStorage(
            bare, vault, encrypt_state=encrypt_state, on_save_error=lambda *failure: errors.append(failure)
        )
        await gated([]).run(SecretString(TOKEN), checkpoint_storage=storage)
        await resume(gated(used), storage, "yes")
        with pytest.raises(KeyUnavailableError):
            Vault(vault_path, key=provider, create=True)
    assert list(map(revealed, used)) == [TOKEN]
    assert errors == []
