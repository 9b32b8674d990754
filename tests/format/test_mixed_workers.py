"""A worker of an earlier release and one of today share a vault and its folders."""

import asyncio
import contextlib
import io
import itertools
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
STORES = """
import agent_framework as af
import checkpoint_vault as cv

def stores(vault, mode, scope):
    pairs = [
        (cv.VaultedCheckpointStorage, af.FileCheckpointStorage),
        (cv.VaultedSessionStore, af.FileSessionStore),
        (cv.VaultedHistoryProvider, af.FileHistoryProvider),
        (cv.VaultedFileStore, af.FileSystemAgentFileStore),
        (cv.VaultedTodoStore, af.TodoFileStore),
    ]
    options = {"scope": scope, "encrypt_state": mode == "encrypted"}
    return [wrapper(bare(f"data/{mode}/{scope}/{bare.__name__}"), vault, **options) for wrapper, bare in pairs]

async def save(vault, mode, scope, name):
    checkpoints, sessions, history, files, todos = stores(vault, mode, scope)
    session, text = af.AgentSession(session_id=name), f"DB_PASSWORD=hunter2-{scope}-{name}"
    session.state = {"k": af.SecretString(f"{scope}-{name}-secret")}
    await checkpoints.save(af.WorkflowCheckpoint("flow", "graph", name, state=session.state))
    await sessions.set(name, session)
    await history.save_messages("chat", [af.Message("user", [text], author_name=name)])
    await files.write(f"{name}.md", text)
    await todos.save_state(session, [af.TodoItem(1, text)], next_id=2, source_id="todo")

async def load(vault, mode, scope, name):
    checkpoints, sessions, history, files, todos = stores(vault, mode, scope)
    session = await sessions.get(name)
    return [
        *(each.state["k"].get_secret_value() for each in (await checkpoints.load(name), session)),
        *(each.text for each in await history.get_messages("chat") if each.author_name == name),
        await files.read(f"{name}.md"),
        (await todos.load_items(session, source_id="todo"))[0].title,
    ]
"""
SERVE = """
import asyncio, json, sys
from checkpoint_vault import maintenance

assert not hasattr(cv, "Protection")
vault = cv.Vault("vault.db", key="file:root.key")
for step, *place in map(str.split, sys.stdin):
    answer = maintenance.rotate(vault).rotated if step == "rotate" else asyncio.run(globals()[step](vault, *place))
    print(json.dumps(answer), flush=True)
"""


@pytest.fixture
def worker_of(tmp_path, tmp_path_factory):
    """Start a program on the source of a release, and return a function that sends it a line and reads its answer."""

    def start(commit, program):
        try:
            archive = subprocess.check_output(["git", "archive", "--format=zip", commit, "src"], cwd=ROOT)
        except (OSError, subprocess.CalledProcessError):
            pytest.skip(f"needs git, and a clone that has the commit {commit}")
        zipfile.ZipFile(io.BytesIO(archive)).extractall(release := tmp_path_factory.mktemp("release"))
        options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(release / "src")}, "text": True}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = processes.enter_context(subprocess.Popen([sys.executable, "-c", program], **pipes, **options))

        def ask(step, name="-"):
            print(step, name, file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        return ask

    with contextlib.ExitStack() as processes:
        yield start


def test_release_0_1_and_today_load_what_the_other_saves_through_rotations(worker_of, bare, tmp_path, vault_path, key):
    old_worker = worker_of("1f679fe", OLD_WORKER)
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


def test_release_0_2_shares_every_store_with_today(worker_of, tmp_path, vault_path, key):
    old_worker = worker_of("e24d27e", STORES + SERVE)
    today = {}
    with Vault(vault_path, key=key) as vault, contextlib.chdir(tmp_path):
        exec(STORES, today)
        places = [(mode, scope) for mode in ("default", "encrypted") for scope in ("acme", "globex")]
        for mode, scope in places:
            old_worker("save", f"{mode} {scope} old")
            asyncio.run(today["save"](vault, mode, scope, "new"))
        for rotate in (lambda: maintenance.rotate(vault).rotated, lambda: old_worker("rotate")):
            assert rotate() == maintenance.status(vault).records > 0
            for (mode, scope), name in itertools.product(places, ("old", "new")):
                expected = [f"{scope}-{name}-secret"] * 2 + [f"DB_PASSWORD=hunter2-{scope}-{name}"] * 3
                assert asyncio.run(today["load"](vault, mode, scope, name)) == expected
                assert old_worker("load", f"{mode} {scope} {name}") == expected
        assert maintenance.verify(vault, [tmp_path / "data"], recursive=True).ok
    assert_no_cleartext(tmp_path, "hunter2-", "-secret")
