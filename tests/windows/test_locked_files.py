"""A file that another program holds is waited for, and is never called damaged."""

import os
import stat
import subprocess
import sys
from datetime import timedelta

import pytest
from agent_framework import AgentSession, FileSessionStore, SecretString

from checkpoint_vault import DamagedCheckpointError, StorageError, Vault, VaultedSessionStore
from checkpoint_vault._files import sync
from checkpoint_vault.maintenance import gc, scan, verify
from tests.stores.places import Files, JsonHistory, Todos, github_token
from tests.support.data import TOKEN, checkpoint
from tests.support.platforms import WINE, held, needs_windows

pytestmark = needs_windows
MOMENT = 0.25


async def test_a_checkpoint_that_is_held_for_a_moment(storage, vault, folder):
    await storage.save(checkpoint())
    path = folder / "c1.json"
    with held(path, MOMENT):
        assert (await storage.load("c1")).state["token"] == TOKEN
    with held(path, MOMENT):
        assert (await storage.get_latest(workflow_name="flow")).checkpoint_id == "c1"
    with held(path, MOMENT):
        assert await storage.list_checkpoint_ids(workflow_name="flow") == ["c1"]
    for check in (lambda: verify(vault, folder).ok, lambda: scan(folder).ok, lambda: sync(path) is None):
        with held(path, MOMENT):
            assert check()
    with held(path, MOMENT):
        assert await storage.delete("c1")
    assert not path.exists()


async def test_a_session_that_is_held_for_a_moment(vault, folder):
    store, session = VaultedSessionStore(FileSessionStore(folder), vault), AgentSession()
    session.state["token"] = SecretString(TOKEN)
    await store.set("s", session)
    with held(folder / "s.json", MOMENT):
        assert (await store.get("s")).state["token"] == TOKEN
    with held(folder / "s.json", MOMENT):
        await store.delete("s")
    assert await store.get("s") is None


@pytest.mark.parametrize("place", [JsonHistory, Files, Todos])
async def test_another_stores_file_that_is_held_for_a_moment(place, request, vault):
    async with place(request).connected() as place:
        store = place.wrap(vault)
        await place.put(store, "one", github_token())
        [path] = [path for path in place.folder.rglob("*") if path.is_file() and not path.name.startswith(".")]
        with held(path, MOMENT):
            await place.put(store, "one", token := github_token())
        with held(path, MOMENT):
            assert await place.get(store, "one") == token


def test_a_key_file_that_is_held_for_a_moment(vault, vault_path, key, tmp_path):
    with held(tmp_path / "root.key", MOMENT):
        assert verify(vault_path, key=key).ok


async def test_a_checkpoint_that_stays_held_is_not_called_damaged(storage, vault, folder):
    await storage.save(checkpoint())
    listings = storage.get_latest, storage.list_checkpoint_ids
    with held(folder / "c1.json"):
        for call in (storage.load("c1"), *(each(workflow_name="flow") for each in listings)):
            with pytest.raises(StorageError, match="no other program holds it") as caught:
                await call
            assert not isinstance(caught.value, DamagedCheckpointError)
        [finding] = verify(vault, folder).findings
    assert "delete" not in f"{caught.value} {finding.detail}".lower()
    assert (await storage.load("c1")).state["token"] == TOKEN


DIES_IN_A_COMMIT = """
import os, sqlite3, sys
db = sqlite3.connect(sys.argv[1], isolation_level=None)
db.executescript("PRAGMA journal_mode = PERSIST; PRAGMA cache_size = 1; BEGIN IMMEDIATE")
db.execute("INSERT INTO vault_records VALUES ('half', zeroblob(1000000))")
os._exit(0)
"""


async def test_a_vault_opens_after_a_crash_while_another_worker_has_its_journal_open(storage, vault_path, key):
    """SQLite keeps a journal open between commits on Windows, so whoever rolls it back must not try to delete it."""
    await storage.save(checkpoint())
    subprocess.run([sys.executable, "-c", DIES_IN_A_COMMIT, vault_path], check=True)
    assert vault_path.stat().st_size > 500_000
    with Vault(vault_path, key=key) as restarted:
        report = verify(restarted)
        await storage.save(checkpoint("c2"))
    assert (report.ok, report.records) == (True, 2)


@pytest.mark.usefixtures("no_wait")
async def test_gc_collects_the_earlier_record_of_a_read_only_checkpoint(storage, vault, folder, monkeypatch):
    def open_as_windows_does(path, flags, *rest, real=os.open):
        if flags & os.O_RDWR and os.path.exists(path) and not os.stat(path).st_mode & stat.S_IWRITE:
            raise PermissionError
        return real(path, flags, *rest)

    await storage.save(checkpoint(state={"token": SecretString("an earlier token")}))
    await storage.save(checkpoint())
    (folder / "c1.json").chmod(stat.S_IREAD)
    if WINE:  # which lets root write to any file
        monkeypatch.setattr(os, "open", open_as_windows_does)
    assert gc(vault, folder, grace=timedelta(0), dry_run=False).removable == 1
    assert (await storage.load("c1")).state["token"] == TOKEN
