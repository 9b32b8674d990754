import asyncio
import contextlib
import importlib
import itertools
import json
import shutil
import sqlite3
import subprocess
import sys

import pytest
from agent_framework import AgentSession, FileSessionStore, SecretString

from checkpoint_vault import SetupError, Vault, VaultedJsonStore, VaultedSessionStore, maintenance
from tests.maintenance.helpers import FORK, At, exit_codes, forked, hooked
from tests.support.data import TOKEN, sql
from tests.support.platforms import is_private

NAMES = ["s1", "s2", "s3"]
backup_module = importlib.import_module(maintenance.backup.__module__)


def assert_restores(site, path):
    with Vault(path, key=site.key) as vault:
        store = VaultedSessionStore(FileSessionStore(f"{path}.folders/sessions"), vault)
        for name in NAMES:
            assert asyncio.run(store.get(name)).state["token"].get_secret_value() == TOKEN


def test_a_turn_and_a_rotation_at_each_read_of_the_vault(empty):
    def turn():
        empty.set_sessions(*NAMES)
        if number % 3 == 0:
            maintenance.rotate(empty.vault, key=empty.key)

    for number in itertools.count():
        empty.set_sessions(*NAMES)
        hook, path = At(turn, number, ["page", "get"]), empty.root / f"{number}.db"
        with hooked(empty.vault, hook) as backend:
            assert maintenance.backup(backend, path, folders=[empty.sessions]).ok
        assert_restores(empty, path)
        if not hook.fired:
            break
    assert number >= 4


def test_beside_a_worker_that_never_rests(empty):
    empty.set_sessions(*NAMES)
    stop, started = FORK.Event(), FORK.Event()

    async def work():
        with empty.session_store() as store:
            while not stop.is_set():
                for name in NAMES:
                    session = AgentSession(session_id=name)
                    session.state["token"] = SecretString(TOKEN)
                    await store.set(name, session)
                started.set()

    with forked(lambda: asyncio.run(work())) as processes:
        assert started.wait(60)
        for number in range(5):
            assert maintenance.backup(empty.vault, empty.root / f"{number}.db", folders=empty.sessions).ok
            assert_restores(empty, empty.root / f"{number}.db")
        stop.set()
        assert exit_codes(processes) == [0]


def test_the_copies_are_whole_and_private(site):
    (site.folder / "archive").mkdir()
    site.file("c0").rename(site.folder / "archive" / "c0.bak")
    report = maintenance.backup(site.vault, site.root / "out" / "b.db", folders=[site.folder])
    assert report.ok
    copy = site.root / "out" / "b.db.folders" / "checkpoints"
    assert (report.folders, sorted(path.name for path in copy.parents[1].iterdir())) == (
        [str(copy)],
        ["b.db", "b.db.folders"],
    )
    for path in site.folder.rglob("*"):
        copied = copy / path.relative_to(site.folder)
        assert is_private(copied)
        assert path.is_dir() or copied.read_bytes() == path.read_bytes()


def test_what_is_refused(site):
    twin = shutil.copytree(site.folder, site.root / "twin" / "checkpoints")
    (site.root / "taken.db.folders").mkdir()
    before = site.snapshot()
    for path, folders, why in (
        ("b.db", [site.folder, twin], "same name"),
        ("checkpoints/b.db", [site.folder], "is inside"),
        ("taken.db", [site.folder], "exists"),
        ("b.db", [site.root / "typo"], "not a folder"),
    ):
        with pytest.raises(SetupError, match=why):
            maintenance.backup(site.vault, site.root / path, folders=folders)
    assert site.snapshot() == before


async def test_the_files_of_an_applications_own_store_are_copied_whatever_their_names(vault, key, tmp_path):
    class Files:
        def __init__(self, folder):
            self.folder = folder

        async def get(self, id_):
            return json.loads((self.folder / id_).read_text()) if (self.folder / id_).exists() else None

        async def set(self, id_, value):
            (self.folder / id_).write_text(json.dumps(value))

        async def delete(self, id_):
            (self.folder / id_).unlink()

    (folder := tmp_path / "values").mkdir()
    values = {"cart.json": {"token": SecretString(TOKEN)}, "note": "a text", "list.db": [1, 2]}
    for id_, value in values.items():
        await VaultedJsonStore(Files(folder), vault).set(id_, value)
    report = maintenance.backup(vault, tmp_path / "backup.db", folders=folder)
    with Vault(tmp_path / "backup.db", key=key) as restored:
        store = VaultedJsonStore(Files(tmp_path / "backup.db.folders" / "values"), restored)
        assert (report.ok, {id_: await store.get(id_) for id_ in values}) == (True, values)


@pytest.mark.parametrize("name", ["store.db", "store", "vault.db"])
@pytest.mark.parametrize("journal", ["DELETE", "WAL"])
def test_a_sqlite_store_is_copied_as_of_its_last_commit(tmp_path, key, name, journal):
    (folder := tmp_path / "data").mkdir()
    (folder / "page-sized.txt").write_bytes(b"x" * 4096)
    maintenance.init(folder / "vault.db", key=key)
    with contextlib.closing(sqlite3.connect(folder / name, isolation_level=None)) as store:
        store.execute(f"PRAGMA journal_mode = {'TRUNCATE' if name == 'vault.db' else journal}")
        store.executescript("CREATE TABLE chats (text); INSERT INTO chats VALUES ('committed')")
        store.executescript("BEGIN; INSERT INTO chats VALUES ('under way')")
        assert maintenance.backup(folder / "vault.db", tmp_path / "backup.db", folders=folder).ok
    copy = tmp_path / "backup.db.folders" / "data"
    assert sorted(path.name for path in copy.iterdir()) == ["page-sized.txt", name]
    assert (copy / "page-sized.txt").read_bytes() == b"x" * 4096
    assert is_private(copy / name)
    assert sql(copy / name, "SELECT text FROM chats") == [("committed",)]


@pytest.mark.parametrize("name", ["store.db", "store"])
@pytest.mark.parametrize("is_new", [False, True])
def test_a_worker_that_opens_its_database_during_a_backup_keeps_its_lock(vault, tmp_path, monkeypatch, name, is_new):
    def walk(*arguments, real=backup_module.walk):
        yield from real(*arguments)
        worker.append(sqlite3.connect(folder / name, isolation_level=None))
        worker[0].execute("BEGIN IMMEDIATE")

    (folder := tmp_path / "data").mkdir()
    with contextlib.closing(sqlite3.connect(folder / name)) as store:
        store.execute("SELECT 1" if is_new else "CREATE TABLE chats (text)")
    worker, writer = [], "import sqlite3, sys; sqlite3.connect(sys.argv[1], timeout=0).execute('BEGIN IMMEDIATE')"
    monkeypatch.setattr(backup_module, "walk", walk)
    assert maintenance.backup(vault, tmp_path / "backup.db", folders=folder).ok
    with contextlib.closing(worker[0]):
        assert b"locked" in subprocess.run([sys.executable, "-c", writer, folder / name], capture_output=True).stderr


@pytest.mark.parametrize("suffix", ["", ".db"])
@pytest.mark.parametrize("size", [0, 4096])
def test_files_that_only_have_a_databases_size_and_names_are_copied_as_they_are(vault, tmp_path, suffix, size):
    (folder := tmp_path / "memories").mkdir()
    files = dict.fromkeys([f"trip{suffix}", f"great{suffix}"], b"x" * size)
    files |= {f"trip{suffix}-journal": b"x" * 100, f"great{suffix}-wal": b"x" * 4096}
    for name, data in files.items():
        (folder / name).write_bytes(data)
    assert maintenance.backup(vault, tmp_path / "backup.db", folders=folder).ok
    for each in (folder, tmp_path / "backup.db.folders" / "memories"):
        assert {path.name: path.read_bytes() for path in each.iterdir()} == files
