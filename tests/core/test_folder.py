"""Over a FileCheckpointStorage: private files, and listings that hide nothing."""

import asyncio
import json
import os
import tempfile
from pathlib import Path

import agent_framework._workflows._checkpoint as framework
import pytest
from agent_framework import FileCheckpointStorage
from hypothesis import given, settings
from hypothesis import strategies as st

from checkpoint_vault import DamagedCheckpointError, SetupError, Vault, VaultedCheckpointStorage
from checkpoint_vault.stores.checkpoints import store as checkpoint_store
from tests.core.models import Unregistered
from tests.support.data import checkpoint, mode, records
from tests.support.platforms import WINDOWS, needs_posix, widen


@pytest.mark.parametrize("umask", [0o000, *(pytest.param(each, marks=needs_posix("umask")) for each in (0o022, 0o277))])
async def test_private_under_any_umask(tmp_path, umask):
    previous = os.umask(umask)
    try:
        root = tmp_path / "new"
        with Vault(root / "a" / "vault.db", key=f"file:{root}/b/root.key", create=True) as vault:
            storage = VaultedCheckpointStorage(FileCheckpointStorage(root / "checkpoints"), vault)
            assert mode(root / "checkpoints") == 0o700
            await storage.save(checkpoint("secret"))
            await storage.save(checkpoint("plain", {}))
            modes = {path.name: mode(path) for path in [root, *root.rglob("*")]}
    finally:
        assert os.umask(previous) == umask
    files = ["vault.db", "vault.db-journal", "root.key", "secret.json", "plain.json", ".checkpoint-vault-id"]
    assert modes == dict.fromkeys(files, 0o600) | dict.fromkeys(["new", "a", "b", "checkpoints"], 0o700)


async def test_older_checkpoints_become_private_and_other_files_stay(bare, storage, folder):
    await bare.save(checkpoint("older", {}))
    (folder / "notes.json").write_text("{}")
    for name in ("older.json", "notes.json"):
        widen(folder / name)
    await storage.save(checkpoint())
    assert (mode(folder / "older.json"), mode(folder / "notes.json")) == (0o600, 0o644)


@pytest.mark.parametrize(
    "why",
    [
        *(pytest.param(why, marks=needs_posix("sticky bit or user id")) for why in ("sticky", "another user")),
        "home folder",
        "working directory",
    ],
)
async def test_a_shared_folder_is_not_changed(bare, vault, folder, monkeypatch, why):
    widen(folder)
    folder.chmod(wide := 0o1777 if why == "sticky" else 0o755)
    if why == "another user":
        monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    elif why == "home folder":
        monkeypatch.setenv("USERPROFILE" if WINDOWS else "HOME", str(folder))
    elif why == "working directory":
        monkeypatch.chdir(folder)
    with pytest.raises(SetupError, match=f"{why}.*private_files=False"):
        VaultedCheckpointStorage(bare, vault)
    await bare.save(checkpoint("bare", {}))
    await VaultedCheckpointStorage(bare, vault, private_files=False).save(checkpoint())
    assert (mode(folder), mode(folder / "c1.json")) == (wide, mode(folder / "bare.json"))


DAMAGE = {
    "cut short": lambda data: data[: len(data) // 2],
    "cut inside the routing fields": lambda data: data[:60],
    "not UTF-8": lambda data: data.replace(b'"state"', b'"\xff"'),
    "a bad pickle": lambda data: data.replace(b'"state": {', b'"state": {"x": {"__pickled__": "AA", "__type__": "a"},'),
    "an unknown field": lambda data: data.replace(b'"version"', b'"versoin"'),
    "a damaged field name": lambda data: data.replace(b"graph_signature", b"grape_signature"),
}


@pytest.mark.parametrize("damage", DAMAGE)
async def test_a_damaged_checkpoint_is_never_hidden(storage, folder, damage):
    await storage.save(checkpoint("older"))
    await storage.save(checkpoint("newest"))
    path = folder / "newest.json"
    path.write_bytes(DAMAGE[damage](path.read_bytes()))

    assert sorted(await storage.list_checkpoint_ids(workflow_name="flow")) == ["newest", "older"]
    flow = {"workflow_name": "flow"}
    for call in (storage.load("newest"), storage.list_checkpoints(**flow), storage.get_latest(**flow)):
        with pytest.raises(DamagedCheckpointError, match="'newest'"):
            await call
    assert await storage.get_latest(workflow_name="other") is None
    assert await storage.delete("newest")
    assert (await storage.get_latest(**flow)).checkpoint_id == "older"


async def test_a_type_that_is_no_longer_allowed_is_not_skipped(storage, folder):
    await storage.save(checkpoint("older"))
    allowing = FileCheckpointStorage(folder, allowed_checkpoint_types=["tests.core.models:Unregistered"])
    await allowing.save(checkpoint("newest", {"a": Unregistered()}))
    with pytest.raises(DamagedCheckpointError, match="Unregistered"):
        await storage.get_latest(workflow_name="flow")


async def test_an_older_damaged_checkpoint_does_not_stop_get_latest(storage, folder, vault_path):
    await storage.save(checkpoint("older"))
    await storage.save(checkpoint("newest"))
    (folder / "older.json").write_bytes((folder / "older.json").read_bytes()[:300])
    assert (await storage.get_latest(workflow_name="flow")).checkpoint_id == "newest"
    assert len(records(vault_path)) == 2


@pytest.mark.parametrize("content", [b"", b"{", b"\0" * 4096, b"[" * 100_000], ids=["empty", "brace", "zeros", "deep"])
async def test_a_file_too_damaged_to_tell_whose_it_is(storage, folder, content):
    (folder / "junk.json").write_bytes(content)
    with pytest.raises(DamagedCheckpointError, match="'junk'"):
        await storage.get_latest(workflow_name="flow")
    await storage.save(checkpoint())
    for listing in (storage.list_checkpoint_ids, storage.list_checkpoints):
        with pytest.raises(DamagedCheckpointError, match=r"delete\('junk'\)"):
            await listing(workflow_name="flow")

    saved_at = (folder / "c1.json").stat().st_mtime
    os.utime(folder / "junk.json", (0, saved_at - 1))
    assert (await storage.get_latest(workflow_name="flow")).checkpoint_id == "c1"
    os.utime(folder / "junk.json", (0, saved_at + 1))
    with pytest.raises(DamagedCheckpointError, match="'junk'"):
        await storage.get_latest(workflow_name="flow")
    assert await storage.delete("junk")
    assert await storage.list_checkpoint_ids(workflow_name="flow") == ["c1"]


async def test_other_json_files_are_ignored(storage, folder, caplog):
    await storage.save(checkpoint())
    for name, text in {"list": "[1]", "settings": '\ufeff{"workflow_name": "flow"}', "null": "null"}.items():
        (folder / f"{name}.json").write_text(text, encoding="utf-8")
    (folder / "folder.json").mkdir()
    if not WINDOWS:
        os.mkfifo(folder / "pipe.json")
    assert await storage.list_checkpoint_ids(workflow_name="flow") == ["c1"]
    assert (await storage.get_latest(workflow_name="flow")).checkpoint_id == "c1"
    assert caplog.text == ""


async def test_get_latest_loads_one_checkpoint_and_sees_other_writers(storage, vault, folder, monkeypatch):
    for n in range(5):
        await storage.save(checkpoint(str(n)))
    assert (await storage.get_latest(workflow_name="flow")).checkpoint_id == "4"
    await VaultedCheckpointStorage(FileCheckpointStorage(folder), vault).save(checkpoint("from-elsewhere", {}))
    built, from_dict = [], framework.WorkflowCheckpoint.from_dict
    monkeypatch.setattr(framework.WorkflowCheckpoint, "from_dict", lambda data: built.append(data) or from_dict(data))
    assert len(await storage.list_checkpoint_ids(workflow_name="flow")) == 6
    assert (await storage.get_latest(workflow_name="flow")).checkpoint_id == "from-elsewhere"
    assert len(built) == 1


async def test_a_checkpoint_deleted_during_a_listing_is_no_error(storage, folder, monkeypatch):
    def list_then_delete(*arguments, list_folder=checkpoint_store.list_folder):
        listed = list_folder(*arguments)
        (folder / "newest.json").unlink(missing_ok=True)
        return listed

    monkeypatch.setattr(checkpoint_store, "list_folder", list_then_delete)
    await storage.save(checkpoint("older"))
    await storage.save(checkpoint("newest"))
    assert (await storage.get_latest(workflow_name="flow")).checkpoint_id == "older"
    await storage.save(checkpoint("newest"))
    assert [each.checkpoint_id for each in await storage.list_checkpoints(workflow_name="flow")] == ["older"]


TIMES = ["2026-01-01T12:00:00+00:00", "2026-01-01T12:00:00", "2026-01-01T14:00:00+02:00", "2026-01-01T11:30:00-01:00"]
WORKFLOWS = ["flow", 'a "quoted"\\ näme', "x" * 2000]
LAYOUTS = [
    lambda text: text,
    lambda text: text.replace("\n", "\r\n"),
    lambda text: json.dumps(json.loads(text), sort_keys=True),
    lambda text: json.dumps(dict(reversed(json.loads(text).items())), indent=2),
]
files = st.tuples(*map(st.sampled_from, [WORKFLOWS, TIMES, [None, *"abcde"], LAYOUTS]))


def test_listings_agree_with_the_bare_storage(tmp_path, vault):
    async def compare(described):
        folder = Path(tempfile.mkdtemp(dir=tmp_path))
        storage = VaultedCheckpointStorage(bare := FileCheckpointStorage(folder), vault, allow_unencrypted=True)
        decoy = {"workflow_name": "flow", "checkpoint_id": "decoy", "timestamp": "2099-01-01T00:00:00"}
        for name, (workflow, timestamp, previous, layout) in described.items():
            await bare.save(checkpoint(name, decoy, workflow, timestamp=timestamp, previous_checkpoint_id=previous))
            path = folder / f"{name}.json"
            path.write_bytes(layout(path.read_bytes().decode()).encode())
        for name in WORKFLOWS:
            ids = [sorted(await each.list_checkpoint_ids(workflow_name=name)) for each in (storage, bare)]
            assert ids[0] == ids[1]
            # Older versions of the framework leave ties to the order of the folder.
            if hasattr(framework, "_select_latest_checkpoint") or len(ids[0]) < 2:
                assert await storage.get_latest(workflow_name=name) == await bare.get_latest(workflow_name=name)

    @settings(max_examples=80)
    @given(st.dictionaries(st.sampled_from("abcde"), files))
    def check(described):
        asyncio.run(compare(described))

    check()


async def test_a_relative_path_follows_the_working_directory_as_the_storage_does(vault, tmp_path, monkeypatch):
    for name in "ab":
        (tmp_path / name).mkdir(0o700)
        (tmp_path / name / "checkpoints").mkdir()
    monkeypatch.chdir(tmp_path / "a")
    storage = VaultedCheckpointStorage(FileCheckpointStorage("checkpoints"), vault)
    monkeypatch.chdir(tmp_path / "b")
    await storage.save(checkpoint())
    assert await storage.list_checkpoint_ids(workflow_name="flow") == ["c1"]
    assert (mode("checkpoints"), mode("checkpoints/c1.json")) == (0o700, 0o600)
