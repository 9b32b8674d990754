"""The commands on an application's own stores in SQL, which are listed through `ids=`."""

import asyncio
import dataclasses
import logging
from collections import Counter

import pytest
from agent_framework import AgentSession, SecretString

from checkpoint_vault import SetupError, VaultedCheckpointStorage, VaultedSessionStore, maintenance
from checkpoint_vault.maintenance import (
    erase_storage,
    find_storage,
    gc_storage,
    prune_storage,
    scan_storage,
    verify_storage,
)
from tests.maintenance.helpers import MONTH, NOW, chain, check_loads, holding, kinds_of, save_in_the_past
from tests.stores.places import labels
from tests.support.data import MARKER, TOKEN, checkpoint, flipped, records, secrets_records, set_record, sql
from tests.support.sql_stores import SqlCheckpoints, SqlSessions


def ids_in(table):
    return [id_ for (id_,) in table.sql("SELECT id FROM documents ORDER BY id")]


def wrap(table, vault, **options):
    return VaultedCheckpointStorage(table, vault, **{"ids": lambda scope: ids_in(table)} | options)


@pytest.fixture
def table(tmp_path):
    return SqlCheckpoints(tmp_path / "app.db")


@pytest.fixture
def wrapper(table, vault, encrypt_state):
    return wrap(table, vault, encrypt_state=encrypt_state, name="main")


async def save(wrapper, *checkpoints):
    await save_in_the_past(wrapper, *(holding(each) if isinstance(each, str) else each for each in checkpoints))


async def collect(wrapper, **options):
    return await gc_storage(wrapper, **{"grace": NOW, "dry_run": False} | options)


async def test_gc_takes_what_was_overwritten_or_deleted_unless_a_row_cannot_be_read(wrapper, table, vault_path):
    await save(wrapper, "live", "plain", checkpoint("plain", {}), "gone", "damaged")
    await table.delete("gone")
    good = await table.load("damaged")
    table.damage("damaged")
    report = await collect(wrapper)
    assert (report.has_changes, [problem.subject for problem in report.findings]) == (False, ["damaged"])
    await table.save(good)
    assert ((await collect(wrapper)).removable, len(secrets_records(vault_path))) == (2, 2)
    for name in ("live", "damaged"):
        await check_loads(wrapper, name)


@pytest.mark.parametrize("name", [None, "other"])
async def test_gc_on_one_store_leaves_another_that_has_no_name_or_another(table, vault, tmp_path, name):
    ours, theirs = wrap(table, vault), wrap(SqlCheckpoints(tmp_path / "other.db"), vault, name=name or "")
    await save(ours, "ours", "gone")
    await save(theirs, "theirs")
    await table.delete("gone")
    report = await collect(ours)
    assert (report.has_changes, "unnamed" in report.left) == (False, True)
    assert (await collect([ours, theirs], store="unnamed")).removable == 1
    await check_loads(theirs, "theirs")


async def test_stores_of_one_name_lose_nothing_within_the_grace_and_each_run_unmarks(table, vault, tmp_path):
    ours, theirs = (wrap(each, vault, name="same") for each in (table, SqlCheckpoints(tmp_path / "other.db")))
    await save(ours, "ours")
    await save(theirs, "theirs")
    assert (await collect(ours, grace=MONTH)).marked == 1
    await check_loads(theirs, "theirs")
    report = await collect([ours, theirs])
    assert (report.unmarked, report.removable) == (1, 0)


async def test_an_empty_database_is_not_believed_although_another_tenants_of_that_name_is_full(table, vault, tmp_path):
    acme, globex = wrap(table, vault, name="main", scope="acme"), SqlCheckpoints(tmp_path / "globex.db")
    await save(acme, "a")
    await save(wrap(globex, vault, name="main", scope="globex"), "g")
    wrong = wrap(SqlCheckpoints(tmp_path / "typo.db"), vault, name="main", scope="globex")
    report = await collect([acme, wrong])
    assert (report.has_changes, kinds_of(report), "--store name:main" in report.findings[0].detail) == (
        False,
        ["empty-store"],
        True,
    )
    await globex.delete("g")
    report = await collect(wrap(globex, vault, name="main", scope="globex"), store="name:main")
    assert (report.ok, report.removable) == (True, 1)


COMMANDS = {
    "verify": verify_storage,
    "gc": collect,
    "prune": lambda wrapper: prune_storage(wrapper, older_than=NOW, dry_run=False),
    "erase": lambda wrapper: erase_storage(wrapper, dry_run=False),
    "find": lambda wrapper: find_storage(wrapper, "in no document"),
}


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize(
    ("ids", "remedy"),
    [(None, "wrap(store, ids=function)"), (lambda _: "c", "Return a list"), (lambda _: 1 / 0, "ZeroDivisionError")],
    ids=["none", "no list", "failing"],
)
async def test_a_store_that_cannot_be_listed_is_a_finding_with_the_remedy(table, vault, command, ids, remedy):
    wrapper = wrap(table, vault, name="main", scope="acme", ids=ids)
    await save(wrapper, "c")
    report = await COMMANDS[command](wrapper)
    assert (kinds_of(report), remedy in report.findings[0].detail) == (["not-listed"], True)
    if command == "erase":
        assert report.tombstones == 2
    else:
        await check_loads(wrapper, "c")


async def test_verify(wrapper, table, vault_path):
    await save(wrapper, "sound", "flipped", "missing", "damaged", holding("alone", workflow="other"))
    report = await verify_storage(wrapper)
    assert (report.ok, report.records, report.files, report.notes) == (True, 6, 5, [])
    named = {id_: table.fetch(id_).metadata[MARKER]["records"][1] for id_ in ("flipped", "missing")}
    set_record(vault_path, named["flipped"], flipped(records(vault_path)[named["flipped"]], -1))
    sql(vault_path, "DELETE FROM vault_records WHERE id = ?", named["missing"])
    await table.save(dataclasses.replace(await table.load("sound"), checkpoint_id="copied"))
    table.damage("damaged")
    assert sorted((problem.kind, problem.subject) for problem in (await verify_storage(wrapper)).findings) == [
        ("damaged-file", "copied"),
        ("damaged-file", "damaged"),
        ("damaged-file", "flipped"),
        ("damaged-record", named["flipped"]),
        ("missing-record", "missing"),
    ]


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
    held = await prune_storage(wrapper, older_than=MONTH, dry_run=False)  # it may be the paused end of the old run
    assert (held.documents, [problem.subject for problem in held.findings]) == ([], ["damaged"])
    await table.delete("damaged")
    before = ids_in(table)
    planned = await prune_storage(wrapper, older_than=MONTH)
    assert (planned.documents, ids_in(table)) == (["old1", "old2"], before)
    caplog.set_level(logging.INFO, "checkpoint_vault.audit")
    await prune_storage(wrapper, older_than=MONTH, keep=1, dry_run=False)
    assert [(record.action, record.count) for record in caplog.records] == [("prune", 4)]
    assert ids_in(table) == ["new2", "theirs1", "theirs2", "wait2"]
    assert (await prune_storage(wrapper, older_than=MONTH, include_paused=True)).documents == ["wait2"]


async def test_an_unprotected_checkpoint_stays_where_tenants_share_a_store(table, vault):
    acme, globex = (VaultedCheckpointStorage(table, vault, scope=it, encrypt_state=False) for it in ("acme", "globex"))
    await save(acme, *chain("ours", days=40))
    await save(globex, *chain("theirs", days=40), checkpoint("plain", {}, timestamp="2020-01-01T00:00:00+00:00"))
    report = await prune_storage(acme, ["flow"], older_than=MONTH, dry_run=False)
    assert (kinds_of(report), ids_in(table)) == (["no-owner"], ["plain", "theirs"])


async def test_a_checkpoint_that_is_deleted_after_the_listing_is_no_finding(table, vault):
    async def ids(scope):
        listed = ids_in(table)
        await table.delete("gone")
        return listed

    await save(wrapper := wrap(table, vault, ids=ids), "kept", "gone")
    report = await verify_storage(wrapper)
    assert (report.findings, report.files) == ([], 1)


async def test_what_is_refused(table, wrapper):
    for call in (gc_storage(table), verify_storage(table), scan_storage(table, ["w"]), prune_storage(table, ["w"])):
        with pytest.raises(SetupError, match="Expected a wrapper"):
            await call
    with pytest.raises(SetupError, match="ids="):
        await gc_storage(wrapper, exists=table.exists)


async def test_a_delete_that_does_nothing_is_named(wrapper, table, monkeypatch):
    async def refuse(id_):
        return False

    await save(wrapper, *chain("old", days=40))
    monkeypatch.setattr(table, "delete", refuse)
    report = await prune_storage(wrapper, older_than=MONTH, dry_run=False)
    assert (report.documents, kinds_of(report)) == ([], ["not-removed"])


def test_a_store_that_many_scopes_share_is_read_once(tmp_path, vault, vault_path):
    class Counted(SqlSessions):
        def fetch(self, id_):
            reads[id_] += 1
            return super().fetch(id_)

    async def app(vault, scope):
        async def ids(scope):
            reads[f"the ids of {scope}"] += 1
            return [scope]

        return VaultedSessionStore(table, vault, scope=scope, name="sessions", ids=ids)

    async def fill():
        for scope in scopes:
            session = AgentSession(session_id=scope)
            session.state["token"] = SecretString(TOKEN)
            await (await app(vault, scope)).set(scope, session)

    reads, table, scopes = Counter(), Counted(tmp_path / "app.db"), [f"acme/{number}" for number in range(20)]
    asyncio.run(fill())
    for command in (
        lambda: maintenance.verify(vault, app=app).files,
        lambda: maintenance.list_records(vault, app=app, scope_prefix="acme/").count,
        lambda: maintenance.find(vault, TOKEN, app=app).count,
        lambda: maintenance.gc(vault, app=app).records // 2,
        lambda: len(maintenance.prune(vault, app=app, older_than=NOW, kinds=["session"]).documents),
        lambda: len(maintenance.erase(vault, app=app, scope_prefix="acme/").documents),
    ):
        reads.clear()
        assert (command(), len(reads), set(reads.values())) == (20, 40, {1})
    assert maintenance.erase(vault, scopes[:2], app=app, dry_run=False).ok
    assert {label.place.scope for label in labels(vault_path)} == set(ids_in(table)) == set(scopes[2:])
