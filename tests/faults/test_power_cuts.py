"""A power cut at each write, which drops any of what was not synced. The vault is SQLite, on the same disk."""

import asyncio
import collections
from datetime import timedelta

import pytest

from checkpoint_vault import KeyMissingError, _files
from checkpoint_vault.backends import SQLiteBackend
from checkpoint_vault.keys import file as key_file
from checkpoint_vault.maintenance import gc_storage, init
from checkpoint_vault.maintenance.migration import documents
from checkpoint_vault.maintenance.migration import folder as migration
from checkpoint_vault.maintenance.stored import folder as folders
from checkpoint_vault.maintenance.transfer import backup as backups
from checkpoint_vault.stores.checkpoints.store import CheckpointStore as CheckpointFiles
from checkpoint_vault.stores.folder import folder as private
from tests.faults import commands
from tests.faults.cuts import cut_operation, cut_saves
from tests.faults.kinds import ABSENT
from tests.faults.ledger import FOLDER_MODES, SOAK, scale
from tests.faults.operations import MIXED
from tests.faults.scene import Scene
from tests.faults.writes import hooks

MODES = [mode for mode in FOLDER_MODES if SOAK or mode in MIXED]
# Whether a store that is not a folder has durably removed a document is that store's own matter.
COMMANDS = [each for each in commands.COMMANDS if not isinstance(each, commands.GcStorage)]

checked = collections.Counter()


@pytest.fixture
def scene(root, monkeypatch):
    with hooks(monkeypatch):
        yield Scene(root)


def cut_life(scene, mode, *, durable, **options):
    """The first save makes the store's folder and the one above. The version -3 needs no record."""
    one, other = f"{mode}-one", f"{mode}-other"
    init(scene.location, key=scene.key)
    saves = [(one, 1), (other, 1), (one, 2), (one, -3), (other, ABSENT)]
    return cut_saves(Scene(scene.root, durable=durable), saves, **options)


@pytest.mark.parametrize("mode", MODES)
def test_a_durable_save_survives(scene, mode):
    checked["durable=True"] += cut_life(
        scene, mode, durable=True, ordered=True, may_damage="new", at_most=scale(15, None)
    )


@pytest.mark.parametrize("mode", MODES)
def test_a_disk_that_orders_nothing_can_damage_only_the_document_under_way(scene, mode):
    """The framework renames a file before the wrapper can sync it. Checkpoints and files are renamed by ours."""
    is_ours = mode.startswith(("checkpoint", "file"))
    options = {"may_damage": "nothing" if is_ours else "any", "at_most": scale(5, None)}
    checked["durable=True"] += cut_life(scene, mode, durable=True, ordered=False, **options)


@pytest.mark.parametrize("mode", MODES)
def test_without_durable_no_document_outlives_its_record(scene, mode):
    options = {"may_lose": True, "may_damage": "any", "at_most": scale(8, 80)}
    checked["durable=False"] += cut_life(scene, mode, durable=False, ordered=False, **options)


@pytest.mark.parametrize("operation", COMMANDS if SOAK else COMMANDS[::3], ids=str)
def test_a_command_loses_nothing_and_its_result_is_durable(scene, operation):
    # These two leave a finished first run's work as they find it. A temporary file that comes back is the next gc's.
    twice = SOAK and not isinstance(operation, commands.Init | commands.GcTemporaries)
    checked["commands"] += cut_operation(scene, operation, twice=twice, at_most=scale(3, 40))


@pytest.mark.parametrize(
    "operation",
    [commands.MigrateStorage("checkpoint", False), commands.Erase(), commands.PruneThroughWrappers()],
    ids=str,
)
def test_a_second_run_makes_a_killed_one_durable(scene, operation):
    assert cut_operation(scene, operation, twice=True, at_most=3)


@pytest.fixture
def subclasses():
    with commands.as_subclasses():
        yield


class GcSubclass(commands.Gc):
    def collect(self, scene):
        options = {"exists": lambda id_: "gone" not in id_, "grace": timedelta(0), "dry_run": False}
        return asyncio.run(gc_storage(scene.stores.wrapper(self.kept[0]), **options))


@pytest.mark.parametrize("kind", ["checkpoint", "session", "history", "file", "todos"])
def test_gc_storage_syncs_a_subclasss_folder_before_it_removes_a_record(scene, subclasses, kind):
    assert cut_operation(scene, GcSubclass(kind), at_most=20)


def test_a_second_migrate_storage_syncs_the_files_that_a_subclass_wrote(scene, subclasses, monkeypatch):
    operation = commands.MigrateStorage("checkpoint", False)
    monkeypatch.setattr(operation, "check_unfinished", nothing)  # the framework renames a file before it is synced
    assert cut_operation(scene, operation, twice=True, at_most=1)


@pytest.mark.parametrize("kind", ["checkpoint", "file"])
def test_a_second_delete_makes_a_killed_one_durable(scene, monkeypatch, kind):
    init(scene.location, key=scene.key)
    scene.save([(name := f"{kind}-one", 1)])
    [path] = (each for each in scene.data.rglob("*") if each.is_file() and name in str(each))
    path.unlink()
    monkeypatch.setattr(private, "sync", (synced := []).append)
    scene.save([(name, ABSENT)])
    assert path.parent in synced


@pytest.mark.skipif(not SOAK, reason="only `make soak` checks them all")
def test_the_soak_checks_many_outcomes():
    print("", *(f"{count:7,} outcomes of power cuts, {what}" for what, count in checked.items()), sep="\n")
    assert min(checked[what] for what in ("durable=True", "durable=False", "commands")) >= 300


def test_without_durable_an_acknowledged_checkpoint_is_lost(scene):
    with pytest.raises(AssertionError, match=r"is (0|damaged), not one of \{-?[1-3]\}"):
        cut_life(scene, "checkpoint", durable=False, ordered=True, may_damage="new")


def test_a_disk_that_orders_nothing_does_damage_a_session_that_is_being_overwritten(scene):
    """A limit of `durable=True`, which the docs state."""
    with pytest.raises(AssertionError, match="session-one is damaged"):
        cut_life(scene, "session", durable=True, ordered=False, may_damage="new")


def nothing(*_):
    pass


async def nothing_async(*_):
    pass


@pytest.mark.parametrize(
    ("owner", "name", "spoiled", "mode", "complaint"),
    [
        (private, "sync", lambda path: path.is_dir() and _files.sync(path), "checkpoint", "is damaged"),
        (private, "sync", lambda path: path.is_dir() or _files.sync(path), "history", "not one of"),
        (private, "sync", lambda path: path.name == "notes" or _files.sync(path), "file", "is 0"),
        (private, "sync_parents", nothing, "session", "is 0"),
        (private.Folder, "make_durable", nothing_async, "session", "is without its record"),
    ],
    ids=["the file", "its folder", "a new subfolder", "a new folder", "a removal"],
)
def test_a_wrapper_without_one_of_its_syncs_is_caught(scene, monkeypatch, owner, name, spoiled, mode, complaint):
    monkeypatch.setattr(owner, name, spoiled)
    with pytest.raises(AssertionError, match=complaint):
        cut_life(scene, mode, durable=True, ordered=True, may_damage="new")


def test_a_vault_that_does_not_sync_its_commits_is_caught(scene, monkeypatch):
    def hasty(backend):
        return connect(backend).execute("PRAGMA synchronous = OFF").connection

    connect = SQLiteBackend._connect
    monkeypatch.setattr(SQLiteBackend, "_connect", hasty)
    with pytest.raises(AssertionError, match="is without its record"):
        cut_life(scene, "checkpoint", durable=True, ordered=True, may_damage="new")


@pytest.mark.parametrize(
    ("module", "name", "operation", "twice", "complaint"),
    [
        (folders, "sync", commands.Gc("session"), False, "is without its record"),
        (folders, "sync_folders", commands.Prune(), False, "is without its record"),
        (folders, "sync_folders", commands.EraseLeavingTombstones(), False, "is without its record"),
        (documents, "sync", commands.Migrate("checkpoint", False), False, "is damaged|cleartext"),
        (backups, "sync", commands.BackupFolders(), False, "is 0"),
        (key_file, "sync_parents", commands.AddKey(), True, "key file .* does not exist"),
        (migration, "sync", commands.Migrate("session", False), True, "cleartext is left"),
        (CheckpointFiles, "make_durable", commands.MigrateStorage("checkpoint", False), True, "cleartext is left"),
    ],
    ids=["gc", "prune", "erase", "migrate", "backup", "key add twice", "migrate twice", "migrate_storage twice"],
)
def test_a_command_without_one_of_its_syncs_is_caught(scene, monkeypatch, module, name, operation, twice, complaint):
    monkeypatch.setattr(module, name, nothing_async if module is CheckpointFiles else nothing)
    with pytest.raises((AssertionError, KeyMissingError), match=complaint):
        cut_operation(scene, operation, twice=twice)
