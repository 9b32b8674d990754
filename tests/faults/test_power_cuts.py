"""A power cut at each write, which drops any of what was not synced. The vault is SQLite, on the same disk."""

import collections

import pytest

from checkpoint_vault import _files
from checkpoint_vault.backends import SQLiteBackend
from checkpoint_vault.maintenance import init
from checkpoint_vault.stores.folder import folder as private
from checkpoint_vault.stores.history import folder as history
from tests.faults import commands
from tests.faults.cuts import cut_operation, cut_saves
from tests.faults.kinds import ABSENT
from tests.faults.ledger import FOLDER_MODES, SOAK, scale
from tests.faults.operations import MIXED
from tests.faults.scene import Scene

MODES = [mode for mode in FOLDER_MODES if SOAK or mode in MIXED]
COMMANDS = [each for each in commands.COMMANDS if each.on_folders]

checked = collections.Counter()


def cut_life(scene, mode, *, durable=True, **options):
    """The first save makes the store's folder and the one above. Version 3 has the secret of 2, and -4 has none."""
    one, other = f"{mode}-one", f"{mode}-other"
    init(scene.location, key=scene.key)
    saves = [(one, 1), (other, 1), (one, 2), (one, 3), (one, -4), (other, ABSENT)]
    return cut_saves(Scene(scene.root, durable=durable), saves, **options)


@pytest.mark.parametrize("mode", MODES)
def test_an_acknowledged_save_survives_and_no_document_is_damaged(scene, mode):
    checked["durable=True"] += cut_life(scene, mode, at_most=scale(20, None))


@pytest.mark.parametrize("mode", MODES)
def test_without_durable_no_document_outlives_its_record(scene, mode):
    init(scene.location, key=scene.key)
    saves = [(f"{mode}-{label}", version) for version in (1, 2) for label in ("one", "other")]
    checked["durable=False"] += cut_saves(Scene(scene.root, durable=False), saves, durable=False, at_most=scale(8, 80))


@pytest.mark.parametrize("operation", scale(COMMANDS[::3], COMMANDS), ids=str)
def test_a_command_loses_nothing_and_its_result_is_durable(scene, operation):
    # These two leave a finished first run's work as they find it. A temporary file that comes back is the next gc's.
    twice = SOAK and not isinstance(operation, commands.Init | commands.GcTemporaries)
    checked["commands"] += cut_operation(scene, operation, twice=twice, at_most=scale(3, 40))


@pytest.mark.parametrize("operation", [commands.MigrateStorage("checkpoint"), commands.Prune()], ids=str)
def test_a_second_run_makes_a_killed_one_durable(scene, operation):
    assert cut_operation(scene, operation, twice=True, at_most=3)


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
    with pytest.raises(AssertionError, match=r"is (0|damaged), not one of"):
        cut_life(scene, "checkpoint", durable=False)


def nothing(*_):
    pass


def unsynced_temporary(beside, data, **_):
    return _files.private_temporary(beside, data)


@pytest.mark.parametrize(
    ("owner", "name", "spoiled", "mode", "complaint"),
    [
        (private, "private_temporary", unsynced_temporary, "checkpoint", "is damaged"),
        (history, "flush", nothing, "history", "not one of"),
        (private, "sync", nothing, "session", "not one of"),
        (private, "sync", lambda path: path.name == "file-one" or _files.sync(path), "file", "not one of"),
        (private, "sync_parents", nothing, "session", "is 0"),
    ],
    ids=["the file", "an append", "its folder", "a subfolder", "a new folder"],
)
def test_a_wrapper_without_one_of_its_syncs_is_caught(scene, monkeypatch, owner, name, spoiled, mode, complaint):
    monkeypatch.setattr(owner, name, spoiled)
    with pytest.raises(AssertionError, match=complaint):
        cut_life(scene, mode)


def test_a_vault_that_does_not_sync_its_commits_is_caught(scene, monkeypatch):
    def hasty(backend):
        return connect(backend).execute("PRAGMA synchronous = OFF").connection

    connect = SQLiteBackend._connect
    monkeypatch.setattr(SQLiteBackend, "_connect", hasty)
    with pytest.raises(AssertionError, match="is without its record"):
        cut_life(scene, "checkpoint")
