import asyncio
import contextlib
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import time
from datetime import timedelta

import pytest
from agent_framework import FileCheckpointStorage, InMemoryCheckpointStorage

from checkpoint_vault import RecordMissingError, SetupError, Vault, VaultedCheckpointStorage, maintenance
from checkpoint_vault.redaction.references import MARKER_KEY
from tests.maintenance.helpers import At, Site, check_loads, holding, hooked
from tests.support.data import TOKEN, checkpoint, records, set_record
from tests.support.platforms import needs_pipes, needs_symlinks

HOUR = timedelta(hours=1)


@pytest.fixture
def later(monkeypatch):
    """Let the operations think that two hours have passed."""
    clock = type("Clock", (), {"time": staticmethod(lambda: time.time() + 7200)})
    monkeypatch.setattr("checkpoint_vault.maintenance.access.time", clock)


def collect(site, folder=None, **options):
    return maintenance.gc(site.vault, folder or site.folder, key=site.key, dry_run=False, **options)


def assert_nothing_goes(site, folder=None, grace=timedelta(0)):
    before = records(site.vault)
    report = collect(site, folder, grace=grace)
    assert (report.removable, records(site.vault)) == (0, before)
    return report


def record_of(site, name):
    return json.loads(site.file(name).read_text())["metadata"][MARKER_KEY]["record"]


def test_gone_and_overwritten_checkpoints_lose_their_records_but_only_when_asked(site, later):
    doomed = {record_of(site, name) for name in ("c0", "c1", "c2")}
    ciphertexts = [records(site.vault)[record_id][-32:] for record_id in doomed]
    site.file("c0").unlink()
    site.save("c1")
    with site.storage() as storage:
        asyncio.run(storage.save(checkpoint("c2", {"no": "secret"})))
    before = site.snapshot()
    planned = maintenance.gc(site.vault, site.folder, key=site.key)
    assert (planned.ok, {info.record for info in planned.listed}, site.snapshot()) == (False, doomed, before)
    done = collect(site)
    assert (done.ok, done.listed, len(records(site.vault))) == (True, planned.listed, 3)
    site.assert_loads("c1", "c3", "c4")
    assert not [text for text in ciphertexts if text in (site.root / "vault.db").read_bytes()]


DAMAGE = {
    "cut short": lambda text, _: text[: len(text) // 2],
    "empty": lambda text, _: "",
    "other JSON": lambda text, _: "{}",
    "a field renamed": lambda text, _: text.replace("graph_signature_hash", "graph_signature_hasx"),
    "the marker renamed": lambda text, _: text.replace(MARKER_KEY, MARKER_KEY[:-2] + "xx"),
    "the record id changed": lambda text, record: text.replace(record, "0" * 32),
    "the record id broken": lambda text, record: text.replace(record, "z"),
    "a newer format": lambda text, _: text.replace('"format": 1', '"format": 2'),
    "a pickle that cannot be decoded": lambda text, _: text.replace(
        '"state": {', '"state": {"x": {"__pickled__": "AAAA", "__type__": "gone:Class"},'
    ),
    "saved by an editor": lambda text, _: "\ufeff" + text.replace("\n", "\r\n"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_never_the_record_of_a_damaged_checkpoint(site, later, damage):
    text = site.file("c0").read_text()
    changed = DAMAGE[damage](text, record_of(site, "c0"))
    assert changed != text
    site.file("c0").write_text(changed, "utf-8")
    assert_nothing_goes(site)


@pytest.mark.parametrize(
    "replace",
    [
        os.mkdir,
        pytest.param(lambda path: os.mkfifo(path), marks=needs_pipes),
        pytest.param(lambda path: path.symlink_to("gone"), marks=needs_symlinks),
        lambda path: shutil.copy(path.parent / "c1.json", path),
    ],
)
def test_never_when_something_else_stands_in_the_files_place(site, later, replace):
    site.file("c0").unlink()
    replace(site.file("c0"))
    assert_nothing_goes(site)


@pytest.mark.parametrize("name", ["aside.json", "c0.json.bak", "archive/2026/c0.json", "no suffix", "c0.db"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_never_while_any_file_under_the_folder_names_it(site, later, name, encoding):
    moved = site.folder / name
    moved.parent.mkdir(parents=True, exist_ok=True)
    moved.write_text(site.file("c0").read_text().ljust(1999), encoding, newline="")
    site.save("c0")
    assert_nothing_goes(site)
    site.file("c0").unlink()
    assert collect(site).removable == 1
    assert "orphaned-record" not in str(maintenance.verify(site.vault, site.folder, key=site.key))
    moved.unlink()
    assert collect(site).removable == 1


@needs_symlinks
def test_never_while_a_linked_folder_or_the_end_of_a_long_file_names_it(site, later, monkeypatch):
    monkeypatch.setattr("checkpoint_vault.maintenance.stored.files._CHUNK", 7)
    (site.root / "archive").mkdir()
    (site.folder / "archive").symlink_to(site.root / "archive")
    (site.root / "archive" / "loop").symlink_to(site.folder)
    site.file("c0").rename(site.root / "archive" / "c0.json")
    assert_nothing_goes(site)


def test_never_while_a_file_that_could_name_it_cannot_be_opened(site, later, monkeypatch):
    (site.folder / "archive").mkdir()
    site.file("c0").rename(site.folder / "archive" / "c0.json")
    listdir = os.listdir

    def refusing(folder):  # a mode would not stop root
        if os.path.basename(folder) == "archive":
            raise PermissionError
        return listdir(folder)

    monkeypatch.setattr(os, "listdir", refusing)
    assert "archive cannot be opened" in assert_nothing_goes(site).notes[-1]


@pytest.mark.parametrize("name", ["app.db", "app.data"])
def test_a_database_in_the_folder_keeps_its_locks_and_no_record(site, later, name):
    maintenance.backup(site.vault, site.folder / name)
    maintenance.backup(site.vault, site.folder / "closed.backup")
    site.file("c0").unlink()
    attempt = "import sqlite3, sys; sqlite3.connect(sys.argv[1], timeout=0).execute('BEGIN IMMEDIATE')"
    with contextlib.closing(sqlite3.connect(site.folder / name, isolation_level=None)) as db:
        db.execute("BEGIN IMMEDIATE")
        assert collect(site).removable == 1
        rival = subprocess.run([sys.executable, "-c", attempt, site.folder / name], capture_output=True)
    assert b"database is locked" in rival.stderr


def test_a_vault_inside_the_folder_keeps_no_record(tmp_path, later):
    site = Site(tmp_path, str(tmp_path / "checkpoints" / "secrets"), count=3)
    site.file("c0").unlink()
    assert collect(site).removable == 1


@pytest.mark.parametrize("name", ["gc", "verify", "scan", "prune"])
def test_a_storage_object_is_told_the_right_function(site, name):
    with site.storage() as storage:
        for arguments in ([storage], [site.vault, storage], [site.vault, FileCheckpointStorage(site.folder)]):
            with pytest.raises(SetupError, match=f"maintenance.{name}_storage"):
                getattr(maintenance, name)(*arguments)


def test_never_a_young_record(site):
    site.file("c0").unlink()
    site.save("c1")
    assert_nothing_goes(site, grace=HOUR)


def test_never_an_old_record_whose_file_was_only_just_overwritten(site, later):
    site.save("c1")
    os.utime(site.file("c1"), (time.time() + 7000,) * 2)
    assert_nothing_goes(site, grace=HOUR)


def test_never_the_record_of_a_save_that_is_under_way(site):
    hook = At(lambda: collect(site), 0, ["put"], ["after"])
    with hooked(site.vault, hook) as backend:
        site.save("late", vault=backend)
    assert hook.fired
    site.assert_loads("late")


def test_never_a_record_of_another_storage(site, later):
    site.save("c0", "elsewhere", folder=site.root / "other")
    site.set_sessions("c0")
    with Vault(site.vault, key=site.key) as vault:
        memory = VaultedCheckpointStorage(InMemoryCheckpointStorage(), vault)
        asyncio.run(memory.save(holding("c1")))
        for folder in (site.folder, site.root / "other", site.sessions):
            assert_nothing_goes(site, folder)
        asyncio.run(check_loads(memory, "c1"))


@pytest.mark.parametrize("copy_file", [shutil.copy2, os.link, pytest.param(os.symlink, marks=needs_symlinks)])
def test_never_on_the_word_of_a_copied_folder(site, later, copy_file):
    copied = shutil.copytree(site.folder, site.root / "copied", copy_function=copy_file)
    site.save("newer")
    assert "is a copy" in assert_nothing_goes(site, copied).notes[-1]


def test_a_moved_folder_is_still_collected(site, later):
    site.file("c0").unlink()
    assert collect(site, site.folder.rename(site.root / "moved")).removable == 1


def test_a_wrong_or_empty_folder_destroys_nothing(site, later):
    (site.root / "empty").mkdir()
    for name in site.ids:
        site.file(name).unlink()
    for folder in (site.root / "empty", site.root, site.folder):
        assert "cannot show which records are unused" in assert_nothing_goes(site, folder).notes[-1]
    for folder in (site.root / "typo", site.root / "vault.db", "~no-such-user/x", ""):
        with pytest.raises(SetupError, match="not a folder"):
            maintenance.gc(site.vault, folder, key=site.key, dry_run=False)


def test_a_changed_label_is_not_trusted(site, later):
    record_id = record_of(site, "c0")
    site.file("c0").write_text("damaged")
    set_record(site.vault, record_id, records(site.vault)[record_id].replace(b"c0.json", b"zz.json"))
    report = assert_nothing_goes(site)
    assert (report.ok, [info.record for info in report.damaged]) == (False, [record_id])
    assert maintenance.expire(site.vault, HOUR, key=site.key, dry_run=False).removable == 4
    assert list(records(site.vault)) == [record_id]


@pytest.mark.parametrize("serialization_format", ["json", "msgpack"])
def test_session_folders(site, later, serialization_format):
    site.set_sessions("gone", "corrupt", "kept", "kept", serialization_format=serialization_format)
    assert maintenance.verify(site.vault, site.sessions, key=site.key).ok
    (site.sessions / f"gone.{serialization_format}").unlink()
    corrupt = site.sessions / f"corrupt.{serialization_format}"
    corrupt.write_bytes(corrupt.read_bytes()[:-9])
    assert [info.owner for info in collect(site, site.sessions).listed] == ["session 'gone'"]
    with site.session_store(serialization_format=serialization_format) as store:
        with pytest.raises(Exception, match="corrupt"):
            asyncio.run(store.get("corrupt"))
        [aside] = site.sessions.glob("*.corrupt")
        assert_nothing_goes(site, site.sessions)
        site.set_sessions("corrupt", serialization_format=serialization_format)
        assert_nothing_goes(site, site.sessions)
        aside.unlink()
        assert collect(site, site.sessions).removable == 1
        for name in ("kept", "corrupt"):
            assert asyncio.run(store.get(name)).state["token"].get_secret_value() == TOKEN


def test_expire_goes_by_the_age_of_the_save_which_rotation_keeps(site, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(time, "time_ns", lambda: int((time.time() - 31 * 86400) * 1e9))
        site.save("old")
    maintenance.rotate(site.vault, key=site.key)
    before = site.snapshot()
    planned = maintenance.expire(site.vault, timedelta(days=30), key=site.key)
    assert (planned.ok, planned.removable, site.snapshot()) == (False, 1, before)
    assert "will no longer load" in planned.notes[0]
    assert maintenance.expire(site.vault, timedelta(days=30), key=site.key, dry_run=False).ok
    site.assert_loads()
    with pytest.raises(RecordMissingError):
        site.assert_loads("old")


@pytest.mark.parametrize("age", [30, "30d", -HOUR])
def test_an_age_must_be_a_timedelta_that_is_not_negative(site, age):
    with pytest.raises(SetupError, match="older_than"):
        maintenance.expire(site.vault, age, key=site.key, dry_run=False)
    for operation in (maintenance.gc, maintenance.verify):
        with pytest.raises(SetupError, match="grace"):
            operation(site.vault, site.folder, key=site.key, grace=age)
