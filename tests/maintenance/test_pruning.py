import asyncio
import errno
import functools
import os
import shutil
from datetime import timedelta
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from checkpoint_vault import Protection, SetupError, maintenance
from checkpoint_vault.maintenance.remove.retention import Item, conversations
from tests.maintenance.helpers import MONTH, At, Site, chain, hooked, kinds_of
from tests.support.data import checkpoint, edit, flipped, records, set_record, sql


def prune(site, folder=None, dry_run=False, **rule):
    return maintenance.prune(site.vault, folder or site.folder, key=site.key, dry_run=dry_run, **rule)


RULES = [
    ({"keep": 1}, "new3 old3 wait2 woken3"),
    ({"keep": 2}, "new2 new3 old2 old3 wait1 wait2 woken2 woken3"),
    ({"older_than": MONTH}, "new1 new2 new3 wait1 wait2 woken1 woken2 woken3"),
    ({"older_than": MONTH, "include_paused": True}, "new1 new2 new3 woken1 woken2 woken3"),
    ({"older_than": MONTH, "keep": 1}, "new3 wait2 woken3"),
    ({"older_than": timedelta(0)}, "wait1 wait2"),
]


@pytest.mark.parametrize(("rule", "left"), RULES, ids=str)
def test_each_rule(empty, encrypt_state, rule, left):
    old = [*chain("old1", "old2", days=40, paused=True), *chain("old3", days=40, previous="old2")]
    woken = [*chain("woken1", "woken2", days=40, paused=True), *chain("woken3", previous="woken2")]
    waiting = chain("wait1", "wait2", days=40, paused=True)
    empty.store(*old, *woken, *waiting, *chain("new1", "new2", "new3"), encrypt_state=encrypt_state)
    before, kept = empty.snapshot(), records(empty.vault)
    planned = prune(empty, dry_run=True, **rule)
    assert (planned.ok, empty.snapshot()) == (False, before)
    done = prune(empty, **rule)
    assert (done.ok, done.documents, records(empty.vault)) == (True, planned.documents, kept)
    assert (empty.names(), len(done.documents)) == (left.split(), 11 - len(left.split()))
    empty.assert_loads(*left.split(), encrypt_state=encrypt_state)
    assert prune(empty, dry_run=True, **rule).ok


def test_runs_that_share_a_beginning_and_a_chain_that_loops(empty):
    empty.store(*chain("a", "b", "dead", days=40), *chain("waits", days=40, previous="b", paused=True))
    empty.store(*chain("loop1", "loop2", days=40, previous="loop2"), *chain("tail", days=40, previous="loop2"))
    prune(empty, older_than=MONTH)
    assert empty.names() == ["a", "b", "waits"]


def test_unprotected_checkpoints_go_and_other_files_stay(empty):
    empty.store(checkpoint("plain", {"no": "secret"}), encrypt_state=False)
    (empty.folder / "notes.json").write_text("[1]")
    assert (prune(empty, older_than=timedelta(0)).ok, empty.names()) == (True, ["notes"])


def record_of(site):
    return site.secrets_of("bad")


DAMAGE = {
    "cut short": lambda site: os.truncate(site.file("bad"), 400),
    "no timestamp": lambda site: edit(site.file("bad"), lambda document: document.update(timestamp="soon")),
    "another id": lambda site: edit(site.file("bad"), lambda document: document.update(checkpoint_id="x")),
    "no record": lambda site: sql(site.vault, "DELETE FROM vault_records WHERE id = ?", record_of(site)),
    "a damaged record": lambda site: set_record(
        site.vault, record_of(site), flipped(records(site.vault)[record_of(site)], -1)
    ),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_an_unreadable_checkpoint_is_kept_and_named_with_the_run_that_it_ends(empty, encrypt_state, damage):
    empty.store(*chain("first", "bad", days=40), *chain("other", days=40), encrypt_state=encrypt_state)
    DAMAGE[damage](empty)
    report = prune(empty, older_than=MONTH, keep=1)
    assert (report.ok, [problem.subject for problem in report.findings]) == (False, [str(empty.file("bad"))])
    assert empty.names() == ["bad", "first"]


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize(("keep", "left"), [(None, ["bad", "first", "last"]), (1, ["bad", "last"])])
def test_an_unreadable_checkpoint_does_not_become_the_latest_of_an_old_run(empty, damage, keep, left):
    empty.store(*chain("first", "bad", "last", days=40))
    DAMAGE[damage](empty)
    assert not prune(empty, older_than=MONTH, keep=keep).ok
    assert empty.names() == left


@pytest.mark.parametrize("size", [0, 100])
@pytest.mark.parametrize("after", [[], ["last"]])
@pytest.mark.parametrize(("keep", "left"), [(None, ["a", "b", "bad"]), (1, ["b", "bad"])])
def test_a_checkpoint_that_has_lost_its_link_keeps_the_runs_that_it_may_follow(empty, size, after, keep, left):
    empty.store(*chain("a", "b", "bad", *after, days=40))
    os.truncate(empty.file("bad"), size)
    [problem] = prune(empty, older_than=MONTH, keep=keep).findings
    assert ("any run" in problem.detail, empty.names()) == (True, left + after)


def test_a_checkpoint_that_has_lost_its_link_holds_up_no_other_scope(empty):
    empty.store(*chain("ours", "bad", days=40), scope="acme")
    empty.store(*chain("theirs", days=40), scope="globex")
    data = empty.file("bad").read_bytes()
    empty.file("bad").write_bytes(data.replace(b'"previous_checkpoint_id"', b"\0"))
    assert not prune(empty, older_than=MONTH).ok
    assert empty.names() == ["bad", "ours"]


def test_an_unreadable_checkpoint_does_not_count_as_one_of_those_kept(empty):
    empty.store(*chain("a", "b", "bad", "d"))
    DAMAGE["cut short"](empty)
    prune(empty, keep=2)
    assert empty.names() == ["b", "bad", "d"]


def test_a_file_that_the_disk_fails_to_examine_is_not_taken_for_deleted(site, monkeypatch):
    def stat(path, real=Path.stat, **options):
        if path.name == "c0.json":
            raise OSError(errno.EIO, "Input/output error")
        return real(path, **options)

    monkeypatch.setattr(Path, "stat", stat)
    assert [problem.subject for problem in prune(site, keep=1).findings] == [str(site.file("c0"))]
    report = maintenance.backup(site.vault, site.root / "backup.db", folders=site.folder)
    assert [problem.subject for problem in report.findings] == [str(site.file("c0"))]


def test_a_checkpoint_that_is_saved_again_meanwhile_stays(empty):
    empty.store(*chain("a", days=40), *chain("b", days=40))
    with hooked(empty.vault, At(lambda: empty.save("a"), 0, ["get"], ["after"])) as backend:
        report = maintenance.prune(backend, empty.folder, key=empty.key, older_than=MONTH, dry_run=False)
    assert report.documents == [str(empty.file("b"))]
    empty.assert_loads("a")


def test_the_wrong_vault_removes_nothing(empty):
    empty.store(*chain("a", "b", days=40))
    report = prune(Site(empty.root / "other"), empty.folder, older_than=MONTH)
    assert (len(report.findings), empty.names()) == (2, ["a", "b"])


def test_pruning_a_copy_leaves_the_original_and_an_archive_stays(empty):
    empty.store(*chain("a", "b", "c"))
    assert len(prune(empty, shutil.copytree(empty.folder, empty.root / "copy"), keep=1).documents) == 2
    empty.assert_loads("a", "b")
    (empty.folder / "archive").mkdir()
    shutil.copy(empty.file("a"), empty.folder / "archive")
    prune(empty, keep=1)
    assert empty.names() == ["archive", "c"]
    empty.assert_loads("a", folder=empty.folder / "archive")


@pytest.mark.parametrize("rule", [{}, {"include_paused": True}, {"keep": 0}, {"keep": True}, {"older_than": 30}])
def test_a_rule_is_required(site, rule):
    before = site.snapshot()
    with pytest.raises(SetupError, match=r"keep|older_than"):
        prune(site, **rule)
    assert site.snapshot() == before


def test_what_follows_a_checkpoint_that_cannot_be_removed_stays(empty, monkeypatch):
    def unlink(path, real=Path.unlink, **options):
        if path.name == "b.json":
            raise OSError(errno.EIO, "Input/output error")
        real(path, **options)

    empty.store(*chain("a", "b", "c", days=40))
    with monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", unlink)
        assert kinds_of(prune(empty, older_than=MONTH)) == ["not-removed"]
    empty.assert_loads("b", "c")
    assert prune(empty, older_than=timedelta(days=30)).ok
    assert empty.names() == []


def test_the_time_of_the_save_counts_and_not_the_files_or_the_checkpoints_own(empty):
    empty.store(*chain("old", days=40))
    with empty.storage() as storage:
        asyncio.run(storage.save(*chain("imported", days=40)))
    os.utime(empty.file("imported"), (0, 0))
    prune(empty, older_than=MONTH)
    assert empty.names() == ["imported"]


def test_only_the_given_scopes_and_nothing_whose_scope_is_unknown(empty):
    for scope in ("acme/ann", "acme/bob", "globex", "initech"):
        empty.store(*chain(scope.replace("/", "-"), days=40), scope=scope)
    plain = checkpoint("plain", {"no": "secret"}, timestamp="2020-01-01T00:00:00+00:00")
    empty.store(plain, scope="initech", encrypt_state=False)
    report = prune(empty, older_than=MONTH, scope="globex", scope_prefix="acme/")
    assert (kinds_of(report), empty.names()) == (["no-owner"], ["initech", "plain"])


@pytest.mark.parametrize("command", ["prune", "gc"])
def test_the_walks_of_the_vault_do_not_grow_with_the_stores(empty, command):
    rule, walks = {"keep": 1} if command == "prune" else {}, []
    for tenant in ("acme", "globex", "initech"):
        empty.store(*chain(f"{tenant}-1", f"{tenant}-2"), folder=empty.folder / tenant, scope=tenant)
        walks.append(0)

        def page(after, limit, real):
            walks[-1] += not after
            return real(after, limit)

        with hooked(empty.vault, lambda *_: None) as backend:
            backend.page = functools.partial(page, real=backend.page)
            getattr(maintenance, command)(backend, empty.folder, key=empty.key, recursive=True, dry_run=False, **rule)
    assert walks == [1 if command == "prune" else 2] * 3


@pytest.mark.parametrize("is_shared", [False, True])
async def test_an_unprotected_checkpoint_goes_only_from_a_store_of_one_scope(vault, bare, is_shared):
    await bare.save(checkpoint("old", {"text": "from before the wrapper"}, timestamp="2020-01-01T00:00:00+00:00"))
    if is_shared:
        await Protection(vault, scope="globex").wrap(bare).save(checkpoint("theirs"))
    wrapper = Protection(vault, scope="acme", allow_unencrypted=True).wrap(bare)
    report = await maintenance.prune_storage(wrapper, older_than=MONTH, dry_run=False)
    assert kinds_of(report) == (["no-owner"] if is_shared else [])
    left = sorted(path.stem for path in Path(bare.storage_path).glob("*.json"))
    assert left == (["old", "theirs"] if is_shared else [])


@given(st.lists(st.tuples(st.sampled_from("abcd"), st.sampled_from([None, *"abcd"]), st.sampled_from([None, *"xy"]))))
def test_documents_that_share_a_session_id_and_may_share_a_scope_are_one_conversation(sessions):
    items = [Item(None, None, "session", id_, scope, 0, own, None) for id_, own, scope in sessions]

    def are_linked(one, other):
        shares_an_id = {one.id, one.related} & {other.id, other.related} - {None}
        return shares_an_id and (one.scope == other.scope or None in (one.scope, other.scope))

    expected = []
    for item in items:
        linked = [group for group in expected if any(are_linked(item, other) for other in group)]
        expected = [*(group for group in expected if group not in linked), frozenset([item]).union(*linked)]
    groups = list(conversations(items))
    assert set(map(frozenset, groups)) == set(expected)
    assert sum(map(len, groups)) == len(items)
