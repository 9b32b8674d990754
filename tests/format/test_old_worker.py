"""A worker of release 0.3 cannot read today's documents. It says to upgrade, and leaves them as they are."""

import contextlib
import io
import json
import os
import sqlite3
import subprocess
import sys
import zipfile

import agent_framework as af
import pytest

from checkpoint_vault import Protection, Vault
from tests.support.pages import ROOT

RELEASE = "b19709a"
OLD_WORKER = """
import asyncio, json, sys
import agent_framework as af
import checkpoint_vault as cv

async def outcomes(protection):
    checkpoints = protection.wrap(af.FileCheckpointStorage("data/checkpoints"))
    sessions = protection.wrap(af.FileSessionStore("data/sessions"))
    history = protection.wrap(af.FileHistoryProvider("data/history"))
    files = protection.wrap(af.FileSystemAgentFileStore("data/files"))
    todos = protection.wrap(af.TodoFileStore("data/todos"))
    steps = {
        "checkpoint": lambda: checkpoints.load("one"),
        "session": lambda: sessions.get("one"),
        "history": lambda: history.get_messages("one"),
        "append": lambda: history.save_messages("one", [af.Message("user", ["DB_PASSWORD=birch9315!"])]),
        "file": lambda: files.read("one.md"),
        "todos": lambda: todos.load_state(af.AgentSession(session_id="one"), source_id="todo"),
    }
    found = {}
    for name, step in steps.items():
        try:
            found[name] = f"returned {await step()!r}"
        except cv.FormatVersionError as error:
            found[name] = "upgrade" if "Upgrade checkpoint-vault" in str(error) else repr(error)
        except Exception as error:
            found[name] = repr(error)
    return found

assert cv.__file__.startswith(sys.argv[1]), cv.__file__
with cv.Vault("vault.db", key="file:root.key", create=False) as vault:
    print(json.dumps([asyncio.run(outcomes(cv.Protection(vault, encrypt_state=each))) for each in (False, True)]))
"""


@pytest.fixture
def release(tmp_path_factory):
    """The folder with the old release's source."""
    try:
        archive = subprocess.check_output(["git", "archive", "--format=zip", RELEASE, "src"], cwd=ROOT)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip(f"needs git, and a clone that has the commit {RELEASE}")
    zipfile.ZipFile(io.BytesIO(archive)).extractall(folder := tmp_path_factory.mktemp("release"))
    return str(folder / "src")


async def save_one_of_each(protection, data):
    session, text = af.AgentSession(session_id="one"), "DB_PASSWORD=maple7204!"
    session.state = {"key": af.SecretString("a-wrapped-secret")}
    checkpoint = af.WorkflowCheckpoint("flow", "graph", "one", state=session.state)
    await protection.wrap(af.FileCheckpointStorage(data / "checkpoints")).save(checkpoint)
    await protection.wrap(af.FileSessionStore(data / "sessions")).set("one", session)
    await protection.wrap(af.FileHistoryProvider(data / "history")).save_messages("one", [af.Message("user", [text])])
    await protection.wrap(af.FileSystemAgentFileStore(data / "files")).write("one.md", text)
    todos = protection.wrap(af.TodoFileStore(data / "todos"))
    await todos.save_state(session, [af.TodoItem(1, text)], next_id=2, source_id="todo")


def stored(root):
    """Return the documents, the vault's header and its records."""
    files = (path for path in (root / "data").rglob("*") if path.is_file())
    documents = {path: path.read_bytes() for path in files if not path.name.startswith(".checkpoint-vault-")}
    with contextlib.closing(sqlite3.connect(root / "vault.db")) as db:
        header = db.execute("SELECT data FROM vault_header").fetchall()
        return documents, header, dict(db.execute("SELECT id, data FROM vault_records"))


async def test_release_0_3_says_to_upgrade_and_changes_nothing(release, tmp_path):
    with Vault(tmp_path / "vault.db", key=f"file:{tmp_path / 'root.key'}", create=True) as vault:
        await save_one_of_each(Protection(vault), tmp_path / "data")
    documents, _, records = before = stored(tmp_path)
    assert len(documents) == 5
    assert records

    command = [sys.executable, "-c", OLD_WORKER, release]
    answer = subprocess.check_output(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": release})

    steps = ["checkpoint", "session", "history", "append", "file", "todos"]
    assert json.loads(answer) == [dict.fromkeys(steps, "upgrade")] * 2
    assert stored(tmp_path) == before
