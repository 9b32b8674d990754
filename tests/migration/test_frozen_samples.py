"""What every earlier release stored goes through `migrate`, and then loads equal under the default options."""

import asyncio
import contextlib
import json
import shutil
from pathlib import Path

import pytest
from agent_framework import FileCheckpointStorage, FileSessionStore, InMemoryHistoryProvider, TodoSessionStore

from checkpoint_vault import IntegrityError, Protection, Vault, maintenance
from checkpoint_vault.vault import Role
from tests.format import sample_scoped, sample_stores, test_frozen_json
from tests.format.sample import MODES, SCOPE, sample_checkpoint, sample_session
from tests.format.sample_scoped import described
from tests.format.test_frozen import plain
from tests.format.test_messages import conversation
from tests.maintenance.helpers import days_later
from tests.servers.common import need_module
from tests.stores.places import Values, labels
from tests.support.platforms import tighten

FROZEN = Path(__file__).parents[1] / "format"


@pytest.fixture
def thaw(tmp_path):
    """A function that copies a frozen sample, and returns the copy's folder and its open vault."""

    def thaw(name, without=()):
        root = shutil.copytree(FROZEN / name, tmp_path / name, ignore=shutil.ignore_patterns(*without))
        for path in (root, *root.rglob("*")):
            tighten(path)
        return root, stack.enter_context(Vault(root / "vault.db", key=f"file:{root}/throwaway.key"))

    with contextlib.ExitStack() as stack:
        yield thaw


def assert_all_encrypted(report, count):
    """The form "encrypted" is format 2's. Format 1 is counted apart."""
    assert (report.failed, report.migrated_count, report.forms) == ([], count, {"encrypted": count})


async def check_first_release(root, vault):
    wrap = Protection(vault, scope=SCOPE, config={"API_KEY": "todays-value"}).wrap
    for id_ in MODES:
        loaded = await wrap(FileCheckpointStorage(root / "checkpoints")).load(id_)
        assert plain(loaded.to_dict()) == plain(sample_checkpoint(id_, "todays-value").to_dict())
        session = await wrap(FileSessionStore(root / "sessions")).get(id_)
        assert plain(vars(session)) == plain(vars(sample_session("todays-value")))


def test_the_first_release_and_the_last_two_steps_of_the_upgrade(thaw):
    root, vault = thaw("v1")
    folders = [root / "checkpoints", root / "sessions"]
    with pytest.raises(IntegrityError, match="migrate"):
        asyncio.run(check_first_release(root, vault))

    assert_all_encrypted(maintenance.migrate(vault, folders, dry_run=False), 4)
    asyncio.run(check_first_release(root, vault))

    named = maintenance.gc(vault, folders, dry_run=False)
    assert (named.ok, named.has_changes, sum(named.left.values())) == (True, False, 4)
    assert all(identity in named.notes[-1] for identity in named.left)
    for day, marked, removed in ((0, 4, 0), (29, 0, 0), (31, 0, 4), (32, 0, 0)):
        with days_later(day):
            report = maintenance.gc(vault, folders, store=[*named.left], dry_run=False)
        assert (report.findings, report.marked, report.removable) == ([], marked, removed)
    assert Role.DOCUMENT not in {label.role for label in labels(root / "vault.db")}
    asyncio.run(check_first_release(root, vault))


async def test_messages(thaw):
    root, vault = thaw("v1-messages")
    assert_all_encrypted(maintenance.migrate(vault, root / "checkpoints", dry_run=False), 1)
    loaded = await Protection(vault).wrap(FileCheckpointStorage(root / "checkpoints")).load("messages")
    assert described(loaded.state["conversation"]) == described(conversation())


@pytest.mark.parametrize("mode", MODES)
async def test_histories_files_and_todos(thaw, mode):
    root, vault = thaw("v1-stores")
    folder = shutil.copytree(root / mode, root / "migrated" / "encrypted")  # where `stores` has the default mode

    assert_all_encrypted(maintenance.migrate(vault, [folder / "history", folder / "todos"], dry_run=False), 3)
    assert_all_encrypted(maintenance.migrate(vault, folder / "files", files=True, scope=SCOPE, dry_run=False), 3)

    histories, files, todos = sample_stores.stores(folder.parent, vault, "encrypted")
    for history in histories:
        assert described(await history.get_messages("chat")) == described(sample_stores.messages())
    assert {name: await files.read(name) for name in sample_stores.TEXTS} == sample_stores.TEXTS
    assert await todos.load_state(sample_stores.SESSION, source_id=sample_stores.SOURCE) == (sample_stores.TODOS, 7)


@pytest.mark.parametrize("mode", test_frozen_json.MODES)
async def test_json_values(thaw, mode):
    (root, vault), values = thaw("v1-json"), test_frozen_json.VALUES
    (bare := Values()).rows = json.loads((root / f"{mode}-values.json").read_bytes())
    store = Protection(vault, scope="acme").wrap(bare, kind="json", ids=lambda _: values)
    assert_all_encrypted(await maintenance.migrate_storage(store, stopped=True, dry_run=False), 2)
    assert {id_: await store.get(id_) for id_ in values} == values


@pytest.mark.parametrize("mode", test_frozen_json.MODES)
async def test_a_snapshot(thaw, mode):
    (root, vault), ag_ui = thaw("v1-json"), need_module("agent_framework_ag_ui")
    stored = ag_ui.AGUIThreadSnapshot(**json.loads((root / f"{mode}-snapshot.json").read_bytes()))
    await (bare := ag_ui.InMemoryAGUIThreadSnapshotStore()).save(scope="a/b", thread_id="thread", snapshot=stored)
    store = Protection(vault, scope="acme").wrap(bare, ids=lambda _: [("a/b", "thread")])
    assert_all_encrypted(await maintenance.migrate_storage(store, stopped=True, dry_run=False), 1)
    assert await store.get(scope="a/b", thread_id="thread") == ag_ui.AGUIThreadSnapshot(**test_frozen_json.FIELDS)


@pytest.mark.parametrize("sample_type", sample_scoped.SAMPLES, ids=lambda each: each.name)
@pytest.mark.parametrize("mode", sample_scoped.MODES)
async def test_every_store_of_release_0_3(thaw, sample_type, mode, request):
    class WithDefaults(sample_type):
        def wrap(self, bare, **options):
            scope = (lambda: self.scope) if mode == "shared" else self.scope
            is_listed = self.path.is_dir() or sample_type is sample_scoped.RedisHistory
            options |= {} if is_listed and not is_bare else {"ids": self.listed}
            # `migrate` cannot replace an approval request, and leaves what is inside a session in the form that it has.
            is_left = is_approvals or isinstance(bare, InMemoryHistoryProvider | TodoSessionStore)
            options["allow_unencrypted"] = is_left and not self.encrypt_state
            return Protection(vault, scope=scope, config=sample_scoped.CONFIG).wrap(bare, **options)

        async def session(self, id_):
            return await (self.store.get(id_) if is_bare else super().session(id_))

        def listed(self, _):
            is_snapshot = sample_type is sample_scoped.Snapshots
            return [(self.snapshot_scope, id_) if is_snapshot else id_ for id_ in self.ids(self.scope)]

    is_approvals, is_bare = sample_type is sample_scoped.FoundryApprovals, sample_type is sample_scoped.InBareSession
    root, vault = thaw("v1-scoped", without=sample_scoped.MODES.keys() - {mode})
    async with WithDefaults(root, vault, mode, request).opened() as sample:
        for scope in sample.scopes:
            sample.scope, ids = scope, sample.ids(scope)
            report = await maintenance.migrate_storage(sample.store, stopped=True, dry_run=False)
            if is_approvals:
                assert [each.subject for each in report.failed if "never replaces" in each.detail] == ids
            elif is_bare and scope != sample.scopes[-1]:  # the next scope's session has no owner yet
                assert ([each.kind for each in report.failed], report.migrated_count) == (["no-owner"], 1)
            else:
                assert_all_encrypted(report, len(ids))
        await sample.check()
