"""`gc`."""

import asyncio
import contextlib
import errno
import itertools
import os
import shutil
import sqlite3
import subprocess
import sys
from datetime import timedelta

import pytest
from agent_framework import InMemoryCheckpointStorage, SecretString

from checkpoint_vault import RecordMissingError, SetupError, Vault, VaultedCheckpointStorage, maintenance
from checkpoint_vault.maintenance.access import wait_for_workers as really_wait
from checkpoint_vault.stores import ID_FILE, folder_identity
from checkpoint_vault.vault import records_of
from tests.maintenance.helpers import (
    FORK,
    NOW,
    At,
    Site,
    check_loads,
    days_later,
    exit_codes,
    forked,
    holding,
    hooked,
    kinds_of,
)
from tests.support.data import MARKER, TOKEN, checkpoint, flipped, records, secrets_records, set_record
from tests.support.platforms import needs_fork, needs_symlinks


def collect(site, folder=None, vault=None, **options):
    return maintenance.gc(vault or site.vault, folder or site.folder, key=site.key, **{"dry_run": False} | options)


def assert_nothing_goes(site, folder=None, **options):
    before = records(site.vault)
    report = collect(site, folder, grace=NOW, **options)
    assert (report.removable, report.marked, records(site.vault)) == (0, 0, before)
    return report


def test_unused_secrets_are_marked_and_go_after_the_grace(site):
    doomed, backup = {site.secrets_of(name) for name in ("c0", "c1")}, shutil.copytree(site.folder, site.root / "old")
    site.file("c0").unlink()
    site.store(checkpoint("c1", {"no": "secret"}))
    before = site.snapshot()
    planned = collect(site, dry_run=True)
    assert (planned.ok, planned.marked, planned.removable, site.snapshot()) == (False, 2, 0, before)

    marked = collect(site)
    assert (marked.ok, marked.marked, marked.removable, "after the grace" in marked.notes[-1]) == (True, 2, 0, True)
    with days_later(29):
        assert not collect(site).has_changes
    site.assert_loads(folder=backup)

    ciphertexts = [records(site.vault)[record_id][-32:] for record_id in doomed]
    with days_later(31):
        done = collect(site)
    assert (done.ok, {info.record for info in done.listed}, len(secrets_records(site.vault))) == (True, doomed, 3)
    assert not [text for text in ciphertexts if text in (site.root / "vault.db").read_bytes()]
    site.assert_loads("c2", "c3", "c4")
    with pytest.raises(RecordMissingError):
        site.assert_loads("c0", folder=backup)


def test_a_restore_unmarks_and_the_grace_starts_again(site):
    data = site.file("c0").read_bytes()
    site.file("c0").unlink()
    assert collect(site).marked == 1
    site.file("c0").write_bytes(data)
    with days_later(31):
        report = collect(site)
        assert (report.unmarked, report.removable) == (1, 0)
        site.file("c0").unlink()
        assert [(each.marked, each.removable) for each in (collect(site), collect(site))] == [(1, 0), (0, 0)]


def test_a_record_that_another_run_unmarks_at_any_moment_stays(tmp_path):
    for number in itertools.count():
        site = Site(tmp_path / str(number), count=1)
        aside = site.file("c0").rename(site.root / "aside")
        collect(site)

        def restore(site=site, aside=aside, unmarked=(unmarked := [])):
            aside.rename(site.file("c0"))
            unmarked.append(collect(site).unmarked)

        with days_later(31), hooked(site.vault, At(restore, number)) as backend:
            collect(site, vault=backend)
        if unmarked != [1]:  # it came too late
            break
        site.assert_loads()
    assert number > 0


def test_a_worker_that_uses_a_record_again_during_the_wait_keeps_it(site, wait_for_workers):
    with site.storage() as worker:
        asyncio.run(check_loads(worker, "c0"))
        record_id = site.secrets_of("c0")
        site.file("c0").unlink()
        wait_for_workers.append(lambda: asyncio.run(worker.save(holding("c0"))))
        report = collect(site, grace=NOW)
    assert (report.marked, report.unmarked, report.removable, site.secrets_of("c0")) == (1, 1, 0, record_id)
    site.assert_loads()


@needs_fork
def test_the_real_wait_beside_a_worker_that_goes_back_to_old_secrets(site, monkeypatch):
    monkeypatch.setattr("checkpoint_vault.maintenance.access.wait_for_workers", really_wait)
    started, collected = FORK.Event(), FORK.Event()

    async def work():
        with site.storage() as storage:
            await storage.save(holding("again"))
            await storage.delete("again")
            started.set()
            while not collected.wait(0.05):  # the record stays fresh in this worker's memory
                await storage.save(holding("again"))
                await storage.delete("again")
            await storage.save(holding("again"))

    with forked(lambda: asyncio.run(work())) as processes:
        assert started.wait(60)
        site.file("c0").unlink()
        assert collect(site, grace=NOW).removable >= 1
        collected.set()
        assert exit_codes(processes) == [0]
    site.assert_loads("again", "c1")


def test_never_the_record_of_a_save_that_is_under_way(site):
    hook = At(lambda: collect(site), 0, ["put"], ["after"])
    with hooked(site.vault, hook) as backend:
        site.save("late", vault=backend)
    with days_later(31):
        assert (collect(site).unmarked, hook.fired) == (1, ("put", "after"))
    site.assert_loads("late")


def test_a_rotation_that_the_open_vault_notices_after_any_page_strands_nothing(tmp_path):
    for number in itertools.count():
        site = Site(tmp_path / str(number), count=1)
        site.save("other", folder=site.root / "other")

        def rotate(site=site):
            maintenance.rotate(site.vault, key=site.key)
            records_of(vault).refresh()  # as a worker in the same process would

        hook = At(rotate, number, ["page"], ["after"])
        with hooked(site.vault, hook) as backend, Vault(backend, key=site.key) as vault:
            assert maintenance.gc(vault, site.folder, grace=NOW, dry_run=False).removable == 0
        site.assert_loads("other", folder=site.root / "other")
        if not hook.fired:
            break
    assert number > 2


def test_a_record_that_a_rotation_overtook_goes_once_no_save_can_want_it(site):
    record_id = site.secrets_of("c0")
    old = records(site.vault)[record_id]
    site.file("c0").unlink()
    maintenance.rotate(site.vault, key=site.key)
    set_record(site.vault, record_id, old)
    assert not collect(site).has_changes
    with days_later(1):
        assert [info.record for info in collect(site).listed] == [record_id]


DAMAGE = {
    "cut short": lambda text, _: text[: len(text) // 2],
    "empty": lambda text, _: "",
    "a field renamed": lambda text, _: text.replace("graph_signature_hash", "graph_signature_hasx"),
    "the record id broken": lambda text, record: text.replace(record, "z"),
    "a newer format": lambda text, _: text.replace('"format": 2', '"format": 3'),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_store_with_a_damaged_document_is_left_and_named(site, damage):
    text = site.file("c0").read_text()
    changed = DAMAGE[damage](text, site.secrets_of("c0"))
    assert changed != text
    site.file("c0").write_text(changed, "utf-8")
    site.file("c1").unlink()
    assert [problem.subject for problem in assert_nothing_goes(site).findings] == [str(site.file("c0"))]


@pytest.mark.parametrize("name", ["aside.json", "c0.json.bak", "archive/2026/c0.json", "no suffix", "c0.db"])
def test_never_while_any_file_under_the_folder_names_it(site, name):
    moved = site.folder / name
    moved.parent.mkdir(parents=True, exist_ok=True)
    moved.write_text("\ufeff" + site.file("c0").read_text().ljust(1999), "utf-8", newline="\r\n")
    site.file("c0").unlink()
    assert_nothing_goes(site)
    moved.unlink()
    assert collect(site, grace=NOW).removable == 1


@needs_symlinks
def test_never_while_a_linked_folder_or_the_end_of_a_long_file_names_it(site, monkeypatch):
    monkeypatch.setattr("checkpoint_vault.maintenance.stored.folder._CHUNK", 7)
    (site.root / "archive").mkdir()
    (site.folder / "archive").symlink_to(site.root / "archive")
    (site.root / "archive" / "loop").symlink_to(site.folder)
    site.file("c0").rename(site.root / "archive" / "c0.bak")
    assert_nothing_goes(site)


def test_never_while_a_folder_that_could_name_it_cannot_be_listed(site, monkeypatch):
    (site.folder / "archive").mkdir()
    site.file("c0").rename(site.folder / "archive" / "c0.json")

    def listdir(folder, real=os.listdir):  # a mode would not stop root
        if os.path.basename(folder) == "archive":
            raise PermissionError(errno.EACCES, "Permission denied")
        return real(folder)

    monkeypatch.setattr(os, "listdir", listdir)
    assert kinds_of(assert_nothing_goes(site)) == ["not-listed"]


@pytest.mark.parametrize("name", ["app.db", "app.data"])
def test_a_database_in_the_folder_keeps_its_locks_and_no_record(site, name):
    maintenance.backup(site.vault, site.folder / name)
    maintenance.backup(site.vault, site.folder / "closed.backup")
    site.file("c0").unlink()
    attempt = "import sqlite3, sys; sqlite3.connect(sys.argv[1], timeout=0).execute('BEGIN IMMEDIATE')"
    with contextlib.closing(sqlite3.connect(site.folder / name, isolation_level=None)) as db:
        db.execute("BEGIN IMMEDIATE")
        assert collect(site, grace=NOW).removable == 1
        rival = subprocess.run([sys.executable, "-c", attempt, site.folder / name], capture_output=True)
    assert b"database is locked" in rival.stderr


def test_a_vault_inside_the_folder_keeps_no_record(tmp_path):
    site = Site(tmp_path, str(tmp_path / "checkpoints" / "secrets"), count=3)
    site.file("c0").unlink()
    assert collect(site, grace=NOW).removable == 1


def test_never_a_record_of_another_store_or_scope(site):
    site.save("c0", "elsewhere", folder=site.root / "other")
    site.set_sessions("c0")
    site.save("theirs", scope="globex")
    site.file("theirs").unlink()
    with Vault(site.vault, key=site.key) as vault:
        memory = VaultedCheckpointStorage(InMemoryCheckpointStorage(), vault)
        asyncio.run(memory.save(holding("c1")))
    report = assert_nothing_goes(site, scope=["", "acme"])
    assert report.left == {folder_identity(site.root / "other"): 2, folder_identity(site.sessions): 1, "unnamed": 1}
    assert collect(site, grace=NOW, scope_prefix="glo").removable == 1


@pytest.mark.parametrize("copy_file", [shutil.copy2, os.link, pytest.param(os.symlink, marks=needs_symlinks)])
def test_a_restore_drill_against_the_live_vault_takes_nothing_whatever_it_claims(site, copy_file):
    copied = shutil.copytree(site.folder, site.root / "drill", copy_function=copy_file)
    site.save("newer")
    [identity] = assert_nothing_goes(site, copied).left
    report = assert_nothing_goes(site, copied, store=identity, old_keys=True)
    assert (kinds_of(report), "still exists" in report.findings[0].detail) == (["not-reached"], True)


def test_a_moved_folder_is_collected_once_it_is_named(site):
    site.file("c0").unlink()
    site.folder = site.folder.rename(site.root / "moved")
    left = assert_nothing_goes(site)
    [identity] = left.left
    assert (left.ok, identity in left.notes[0].replace("\\\\", "\\"), "--store" in left.notes[0]) == (True,) * 3
    assert kinds_of(assert_nothing_goes(site, store=identity + "x")) == ["not-reached"]
    report = collect(site, grace=NOW, store=identity)
    assert (report.ok, report.removable, report.left) == (True, 1, {})
    site.assert_loads("c1", "c4")


def test_a_backup_that_is_restored_in_place_is_the_same_store(site):
    shutil.copytree(site.folder.rename(site.root / "original"), site.folder)
    site.file("c0").unlink()
    assert collect(site, grace=NOW).removable == 1


def test_an_empty_folder_is_believed_only_with_its_id_file(site):
    identity, away = folder_identity(site.folder), site.folder.rename(site.root / "unmounted")
    site.folder.mkdir()
    for options in ({}, {"store": identity}):
        assert kinds_of(assert_nothing_goes(site, **options)) == ["empty-store"]
    shutil.copy(away / ID_FILE, site.folder)
    assert collect(site, grace=NOW).removable == 5


def test_old_keys_go_once_nothing_uses_them_and_copies_then_stay_shut(site):
    old_key, backup = site.key_of("c0"), shutil.copytree(site.folder, site.root / "old")
    assert assert_nothing_goes(site, old_keys=True).ok
    maintenance.rotate(site.vault, key=site.key)
    assert kinds_of(assert_nothing_goes(site, old_keys=True)) == ["old-key"]
    assert maintenance.migrate(site.vault, site.folder, key=site.key, dry_run=False).ok
    assert collect(site, grace=NOW).ok
    assert old_key in records(site.vault)

    report = collect(site, grace=NOW, old_keys=True)

    assert (report.ok, [info.record for info in report.listed]) == (True, [old_key])
    site.assert_loads()
    with pytest.raises(RecordMissingError):
        site.assert_loads(folder=backup)


def test_the_current_key_of_an_emptied_store_stays(site):
    key_id = site.key_of("c0")
    for name in site.ids:
        site.file(name).unlink()
    assert collect(site, grace=NOW, old_keys=True).ok
    assert list(records(site.vault)) == [key_id]


def test_a_record_that_documents_share_stays_until_the_last_is_gone(empty):
    empty.store(*(checkpoint(name, {"k": SecretString(TOKEN)}) for name in "ab"))
    assert empty.secrets_of("a") == empty.secrets_of("b")
    empty.file("a").unlink()
    assert_nothing_goes(empty)
    empty.file("b").unlink()
    assert collect(empty, grace=NOW).removable == 1


@pytest.mark.parametrize("at", [0, -1], ids=["its start", "its end"])
def test_a_damaged_record_is_kept_and_named(site, at):
    record_id = site.secrets_of("c0")
    site.file("c0").unlink()
    set_record(site.vault, record_id, flipped(records(site.vault)[record_id], at))
    report = assert_nothing_goes(site)
    assert (report.ok, [info.record for info in report.damaged]) == (False, [record_id])


def test_a_log_that_is_cut_short_still_keeps_what_it_names(site):
    (site.folder / "app.log").write_text(site.file("c0").read_text().partition('"payload"')[0])
    assert MARKER in (site.folder / "app.log").read_text()
    site.file("c0").unlink()
    assert assert_nothing_goes(site).ok


def test_a_storage_object_in_place_of_a_path_is_told_the_right_function(site):
    with site.storage() as storage:
        for call in (lambda: maintenance.gc(site.vault, storage), lambda: maintenance.scan(storage)):
            with pytest.raises(SetupError, match="_storage"):
                call()


def test_bad_arguments_change_nothing(site):
    before = site.snapshot()
    for folder in (site.root / "typo", site.root / "vault.db", "~no-such-user/x", ""):
        with pytest.raises(SetupError, match="not a folder"):
            maintenance.gc(site.vault, folder, key=site.key, dry_run=False)
    for options, why in (({"store": "in-session"}, "--store"), ({"scope_prefix": ""}, "prefix is empty")):
        with pytest.raises(SetupError, match=why):
            collect(site, **options)
    for age in (30, "30d", -timedelta(1)):
        with pytest.raises(SetupError, match="older_than"):
            maintenance.expire(site.vault, age, key=site.key, dry_run=False)
        for command in (maintenance.gc, maintenance.verify):
            with pytest.raises(SetupError, match="grace"):
                command(site.vault, site.folder, key=site.key, grace=age)
    assert site.snapshot() == before
