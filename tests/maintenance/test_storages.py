"""The functions for stores that are not folders."""

import asyncio
import dataclasses
import logging
import shutil
from datetime import timedelta

import pytest
from agent_framework import AgentSession, FileCheckpointStorage, SecretString

from checkpoint_vault import SetupError, StorageError, VaultedCheckpointStorage, VaultedSessionStore, maintenance
from checkpoint_vault.maintenance import gc_storage, prune_storage, scan_storage, verify_storage
from tests.maintenance.helpers import chain, check_loads, holding
from tests.support.data import MARKER, TOKEN, checkpoint, flipped, records, set_record, sql
from tests.support.sql_stores import SqlCheckpoints, SqlSessions

NOW, MONTH = timedelta(0), timedelta(days=30)


@pytest.fixture
def table(tmp_path):
    return SqlCheckpoints(tmp_path / "app.db")


@pytest.fixture
def wrapper(table, vault, encrypt_state):
    return VaultedCheckpointStorage(table, vault, encrypt_state=encrypt_state, name="main")


async def save(wrapper, *checkpoints):
    for each in checkpoints:
        await wrapper.save(holding(each) if isinstance(each, str) else each)
    await asyncio.sleep(0.002)


def owners(vault):
    return sorted(row.id for row in maintenance.list_records(vault).records)


async def test_only_overwritten_records_go_until_exists_gives_proof(wrapper, table, vault):
    await save(wrapper, "live", "twice", "twice", "plain", checkpoint("plain", {}), "gone", "damaged", "unmarked")
    await table.delete("gone")
    table.damage("damaged")
    await table.save(dataclasses.replace(await table.load("unmarked"), metadata={}))
    before = owners(vault)
    assert (await gc_storage(wrapper, exists=table.exists, dry_run=False)).removable == 0
    planned = await gc_storage(wrapper, grace=NOW)
    assert (planned.ok, planned.removable, planned.unknown, owners(vault)) == (False, 2, 2, before)
    assert (await gc_storage(wrapper, grace=NOW, dry_run=False)).listed == planned.listed

    async def exists(id_):
        return table.exists(id_)

    report = await gc_storage(wrapper, exists=exists, grace=NOW, dry_run=False)
    assert (report.removable, report.unknown) == (1, 1)
    assert [id_ for id_ in owners(vault) if id_ != "plain"] == ["damaged", "live", "twice", "unmarked"]
    for name in ("live", "twice"):
        await check_loads(wrapper, name)


async def test_a_stale_read_and_an_exists_that_lies_lose_nothing(wrapper, table, vault):
    await save(wrapper, "c")
    stale = await table.load("c")
    await save(wrapper, "c")
    await table.save(stale)
    report = await gc_storage(wrapper, exists=lambda _: False, grace=NOW, dry_run=False)
    assert (report.removable, report.unknown) == (0, 1)


async def test_other_stores_scopes_and_kinds_keep_their_records(table, vault, storage, tmp_path):
    wrapper = VaultedCheckpointStorage(table, vault)
    other = SqlCheckpoints(tmp_path / "other.db")
    for each in (storage, *(VaultedCheckpointStorage(other, vault, **how) for how in ({"name": "b"}, {"scope": "b"}))):
        await save(each, "c")
    session, sessions = AgentSession(session_id="c"), SqlSessions(tmp_path / "sessions.db")
    session.state["token"] = SecretString(TOKEN)
    await VaultedSessionStore(sessions, vault).set("c", session)
    await save(wrapper, "c")
    report = await gc_storage(wrapper, exists=lambda _: False, grace=NOW, dry_run=False)
    assert (report.records, report.removable, report.unknown, "name=" in report.notes[0]) == (5, 0, 0, True)
    await sessions.delete("c")
    store = VaultedSessionStore(sessions, vault)
    assert (await gc_storage(store, grace=NOW)).unknown == 1
    assert [info.owner for info in (await gc_storage(store, exists=sessions.exists, grace=NOW)).listed] == [
        "session 'c'"
    ]


@pytest.mark.parametrize(("exists", "error"), [(lambda _: None, SetupError), (int, StorageError), (True, SetupError)])
async def test_an_exists_that_proves_nothing(wrapper, table, vault, exists, error):
    await save(wrapper, "gone")
    await table.delete("gone")
    with pytest.raises(error, match="`exists`"):
        await gc_storage(wrapper, exists=exists, grace=NOW, dry_run=False)
    assert owners(vault) == ["gone"]


async def test_a_folders_wrapper_is_judged_by_its_folder(storage, folder):
    await save(storage, "kept", "gone", "archived")
    (folder / "gone.json").unlink()
    (folder / "archived.json").rename(folder / "archived.bak")
    assert [problem.kind for problem in (await verify_storage(storage)).findings] == ["orphaned-record"]
    assert (await gc_storage(storage, exists=lambda _: False, grace=NOW, dry_run=False)).removable == 1


async def test_verify(wrapper, table, vault_path):
    await save(wrapper, "sound", "flipped", "missing", "gone", "damaged", holding("alone", workflow="other"))
    report = await verify_storage(wrapper)
    assert (report.ok, report.records, report.files, report.notes) == (True, 6, 6, [])
    named = {id_: table.fetch(id_).metadata[MARKER]["record"] for id_ in ("sound", "flipped", "missing", "alone")}
    set_record(vault_path, named["flipped"], flipped(records(vault_path)[named["flipped"]], -1))
    sql(vault_path, "DELETE FROM vault_records WHERE id IN (?, ?)", named["missing"], named["alone"])
    await save(wrapper, "sound")
    await table.save(dataclasses.replace(await table.load("sound"), checkpoint_id="copied"))
    await table.delete("gone")
    table.damage("damaged")
    report = await verify_storage(wrapper, ["other"])
    assert sorted((problem.kind, problem.subject) for problem in report.findings) == [
        ("damaged-file", "damaged"),
        ("damaged-record", named["flipped"]),
        ("foreign-record", "copied"),
        ("missing-record", "alone"),
        ("missing-record", "missing"),
        ("orphaned-record", named["sound"]),
    ]
    assert report.unknown == 2


async def test_scan(wrapper, table):
    await save(wrapper, "clean")
    assert (await scan_storage(wrapper, ["flow"])).ok
    assert not (await scan_storage(wrapper, ["typo"])).ok
    loose = "ghp_" + "a1B2c3D4e5F6" * 3
    await save(table, checkpoint("old", {"note": (loose,)}), checkpoint(loose, {"copy": f"{TOKEN}-clean"}), "damaged")
    table.damage("damaged")
    report = await scan_storage(wrapper, "flow")
    assert {("old", "state['note'][0]"), ("<withheld>", "state['copy']")} <= {(f.file, f.path) for f in report.findings}
    assert (report.scanned, [each.file for each in report.unreadable]) == (3, ["damaged"])
    assert (loose in repr(report), TOKEN in repr(report)) == (False, False)


async def test_prune(wrapper, table, vault, caplog):
    await save(wrapper, *chain("old1", "old2", days=40), *chain("new1", "new2"), "damaged")
    await save(wrapper, *chain("wait1", "wait2", days=40, paused=True))
    await save(VaultedCheckpointStorage(table, vault, scope="b"), *chain("theirs1", "theirs2", days=40))
    table.damage("damaged")
    before = owners(vault)
    planned = await prune_storage(wrapper, ["flow"], older_than=MONTH)
    assert (planned.documents, planned.removable, owners(vault)) == (["old1", "old2"], 2, before)
    assert [problem.subject for problem in planned.findings] == ["damaged"]
    caplog.set_level(logging.INFO, "checkpoint_vault.audit")
    done = await prune_storage(wrapper, ["flow"], older_than=MONTH, keep=1, dry_run=False)
    assert [(record.action, record.count) for record in caplog.records] == [*[("delete", 1)] * 4, ("prune", 4)]
    left = ["damaged", "new2", "theirs1", "theirs2", "wait2"]
    assert (done.removable, owners(vault), await table.list_checkpoint_ids(workflow_name="flow")) == (4, left, left)
    assert (await prune_storage(wrapper, ["flow"], older_than=MONTH, include_paused=True)).documents == ["wait2"]


async def test_prune_on_a_copied_folder_leaves_the_originals_records(storage, folder, vault):
    await save(storage, *chain("a", "b"))
    copy = VaultedCheckpointStorage(FileCheckpointStorage(shutil.copytree(folder, folder.with_name("copy"))), vault)
    report = await prune_storage(copy, ["flow"], keep=1, dry_run=False)
    assert ([problem.subject for problem in report.findings], owners(vault)) == (["a"], ["a", "b"])
    assert (await prune_storage(storage, ["flow"], keep=1, dry_run=False)).removable == 1


async def test_what_is_refused(table, vault, wrapper, tmp_path):
    for call in (gc_storage(table), verify_storage(table), scan_storage(table, ["w"]), prune_storage(table, ["w"])):
        with pytest.raises(SetupError, match="Expected a wrapper"):
            await call


async def test_a_delete_that_does_nothing_is_named_and_keeps_its_record(table, vault, tmp_path, monkeypatch):
    async def refuse(id_):
        return False

    wrapper = VaultedCheckpointStorage(table, vault, scope="acme")
    await wrapper.save(holding("old", timestamp="2020-01-01T00:00:00+00:00"))
    monkeypatch.setattr(table, "delete", refuse)
    report = await prune_storage(wrapper, older_than=timedelta(1), dry_run=False)
    assert (report.documents, [problem.kind for problem in report.findings]) == ([], ["not-removed"])
    await check_loads(wrapper, "old")
