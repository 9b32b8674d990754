"""A worker of release 0.1 and one of today share a vault and its folders."""

import asyncio
import io
import json
import os
import subprocess
import sys
import zipfile

import pytest
from agent_framework import AgentSession, FileSessionStore, Message, SecretString

from checkpoint_vault import Vault, VaultedCheckpointStorage, VaultedSessionStore, maintenance
from tests.scan.samples import KEY
from tests.support.data import TOKEN, assert_no_cleartext, checkpoint
from tests.support.pages import ROOT

RELEASE = "1f679fe"
OLD_WORKER = """
import asyncio, json, sys
from agent_framework import FileCheckpointStorage, FileSessionStore, SecretString, WorkflowCheckpoint
import checkpoint_vault as cv
from checkpoint_vault import maintenance

assert not hasattr(cv.Vault, "mark_secret")
vault = cv.Vault("vault.db", key="file:root.key")
storage = cv.VaultedCheckpointStorage(FileCheckpointStorage("checkpoints"), vault)
sessions = cv.VaultedSessionStore(FileSessionStore("sessions"), vault)

async def work(step, name):
    if step == "save":
        await storage.save(WorkflowCheckpoint("flow", "graph", name, state={"k": SecretString(name.upper())}))
        return name
    if step == "rotate":
        return maintenance.rotate(vault).rotated
    state = (await (sessions.get(name) if step == "get" else storage.load(name))).state
    return [state["k"].get_secret_value(), *([each.text for each in state[chat]] for chat in ("clean", "chat"))]

for line in sys.stdin:
    print(json.dumps(asyncio.run(work(*line.split()))), flush=True)
"""


@pytest.fixture
def old_worker(tmp_path, tmp_path_factory):
    try:
        archive = subprocess.check_output(["git", "archive", "--format=zip", RELEASE, "src"], cwd=ROOT)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip(f"needs git, and a clone that has the commit {RELEASE}")
    zipfile.ZipFile(io.BytesIO(archive)).extractall(release := tmp_path_factory.mktemp("release"))
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(release / "src")}, "text": True}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", OLD_WORKER], **pipes, **options) as process:

        def ask(step, name="-"):
            print(step, name, file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield ask


def test_each_loads_what_the_other_saves_through_rotations(old_worker, bare, tmp_path, vault_path, key):
    chat = [Message("user", [f"use {KEY}"]), Message("assistant", ["done"])]
    state = {"k": SecretString(TOKEN), "clean": [Message("user", ["a"]), Message("user", ["b"])], "chat": chat}
    expected = [TOKEN, ["a", "b"], [f"use {KEY}", "done"]]
    (session := AgentSession()).state = state
    old_worker("save", "old-first")
    with Vault(vault_path, key=key, create=False) as vault:
        storage = VaultedCheckpointStorage(bare, vault)
        for name, encrypt_state in [("default", False), ("encrypted", True)]:
            asyncio.run(
                VaultedCheckpointStorage(bare, vault, encrypt_state=encrypt_state).save(checkpoint(name, state))
            )
            sessions = VaultedSessionStore(FileSessionStore(tmp_path / "sessions"), vault, encrypt_state=encrypt_state)
            asyncio.run(sessions.set(name, session))
        assert maintenance.rotate(vault).rotated == 5  # which also converts the SQLite table, under the old worker
        old_worker("save", "old-second")
        for name in ("default", "encrypted"):
            assert old_worker("load", name) == old_worker("get", name) == expected
        assert old_worker("rotate") == 6
        for name in ("old-first", "old-second"):
            assert asyncio.run(storage.load(name)).state == {"k": SecretString(name.upper())}
        assert asyncio.run(storage.load("encrypted")).state["chat"][0].text == f"use {KEY}"
    assert_no_cleartext(tmp_path, TOKEN, KEY)
