"""Protecting data that was stored without the wrapper."""

import dataclasses
import json
import os
import shutil
import sys
import uuid
from datetime import UTC, datetime
from pathlib import Path

import pytest
from agent_framework import (
    AgentSession,
    FileCheckpointStorage,
    FileSessionStore,
    InMemoryCheckpointStorage,
    Message,
    SecretString,
    WorkflowMessage,
)
from agent_framework._workflows._checkpoint_encoding import encode_checkpoint_value
from agent_framework.exceptions import WorkflowCheckpointException
from pydantic import SecretStr

from checkpoint_vault import SetupError, VaultedCheckpointStorage, VaultedSessionStore
from checkpoint_vault.maintenance import migrate, migrate_storage, scan, verify
from checkpoint_vault.maintenance.migration.equality import same
from checkpoint_vault.stores import CheckpointFolder
from tests.core.models import Box, Node
from tests.support.data import TOKEN, assert_no_cleartext, checkpoint, files_holding, mode, records
from tests.support.platforms import widen

GITHUB = "ghp_" + "Ab3dE6gH9jK2mN5pQ8sT1vW4yZ7cF0hJ3lM6"
PASSWORD = "hunter2"
# Written by the framework's own FileCheckpointStorage, at the versions in their names.
LEGACY = Path(__file__).parents[1] / "support" / "legacy"


def old(checkpoint_id="old"):
    state = {
        "settings": {"api_key": TOKEN, "password": PASSWORD, "region": "north"},
        "object": Box({"headers": ("x", f"token {GITHUB}"), "password": PASSWORD}),
        "note": f"someone pasted {TOKEN} here",
        GITHUB: 1,
    }
    return checkpoint(checkpoint_id, state, messages={"a": [WorkflowMessage(Box(GITHUB.encode()), "a")]})


def as_file(saved):
    """What the framework would write, even for a checkpoint that it refuses to save today."""
    return json.dumps(encode_checkpoint_value(saved.to_dict())).encode()


def snapshot(root):
    return {path: (path.read_bytes(), mode(path)) for path in root.rglob("*") if path.is_file()}


@pytest.mark.parametrize("encrypt_state", [False, True])
async def test_a_folder_is_protected_in_place(bare, vault, folder, tmp_path, encrypt_state):
    saved = [old(), checkpoint("elsewhere", {"text": f"unlabelled {TOKEN}"}), checkpoint("clean", {"n": 1})]
    for each in saved:
        await bare.save(each)
    for path in folder.iterdir():
        widen(path)
    before = snapshot(tmp_path)

    planned = migrate(vault, folder, encrypt_state=encrypt_state)
    assert (planned.ok, planned.failed, snapshot(tmp_path)) == (False, [], before)
    done = migrate(vault, folder, encrypt_state=encrypt_state, dry_run=False)

    assert done.ok
    assert done.migrated == planned.migrated
    assert (len(done.migrated), done.unchanged) == ((3, 0) if encrypt_state else (2, 1))
    assert_no_cleartext(tmp_path, TOKEN, GITHUB, PASSWORD)
    assert {mode(folder), *map(mode, folder.iterdir())} == {0o700, 0o600}
    assert scan(folder, vault=vault).ok
    assert verify(vault, folder).ok
    storage = VaultedCheckpointStorage(bare, vault, encrypt_state=encrypt_state)
    assert [await storage.load(each.checkpoint_id) for each in saved] == saved

    after = snapshot(tmp_path)
    assert migrate(vault, folder, encrypt_state=encrypt_state, dry_run=False).migrated == []
    assert snapshot(tmp_path) == after


@pytest.mark.parametrize("name", ["core-1.17", "core-1.18"])
async def test_a_pickled_secret_string_is_recovered(bare, vault_path, vault, key, folder, tmp_path, name):
    shutil.copy(LEGACY / f"{name}.json", folder)
    assert migrate(vault_path, folder, key=key, dry_run=False).ok
    loaded = await VaultedCheckpointStorage(bare, vault).load(name)
    for secret in (loaded.state["pair"][0], *loaded.state["set"], loaded.messages["a"][0].data):
        assert (type(secret), secret.get_secret_value()) == (SecretString, "legacy-secret-0123456789")
    assert loaded.state["pair"][1] is SecretString
    assert_no_cleartext(tmp_path, "legacy-secret-0123456789")


async def test_the_framework_cannot_load_what_core_1_18_wrote(bare, folder):
    shutil.copy(LEGACY / "core-1.18.json", folder)
    with pytest.raises(WorkflowCheckpointException, match="immutable"):
        await bare.load("core-1.18")


async def test_a_resumed_workflow_does_not_write_migrated_values_in_cleartext_again(
    bare, storage, vault, folder, tmp_path
):
    await bare.save(old())
    assert migrate(vault, folder, dry_run=False).ok
    await storage.save(checkpoint("next", (await storage.load("old")).state))
    assert_no_cleartext(tmp_path, TOKEN, GITHUB, PASSWORD)


async def test_an_empty_secret_string_is_recovered_too(storage, vault, folder):
    (folder / "c1.json").write_bytes(as_file(saved := checkpoint(state={"k": SecretString("")})))
    assert migrate(vault, folder, dry_run=False).ok
    assert await storage.load("c1") == saved


async def test_an_allow_listed_pydantic_secret(folder, bare, vault, tmp_path):
    allowing = FileCheckpointStorage(folder, allowed_checkpoint_types=["pydantic.types:SecretStr"])
    await allowing.save(checkpoint(state={"k": SecretStr("short")}))
    assert migrate(vault, folder, dry_run=False).ok
    assert (await VaultedCheckpointStorage(bare, vault).load("c1")).state == {"k": SecretStr("short")}
    assert_no_cleartext(folder, "short")


@pytest.mark.parametrize("encrypt_state", [False, True])
async def test_a_protected_checkpoint_keeps_its_scope_and_config_names(bare, vault, folder, tmp_path, encrypt_state):
    config = {"API_KEY": TOKEN}
    storage = VaultedCheckpointStorage(bare, vault, config=config, scope="tenant", detect=False, encrypt_state=False)
    await storage.save(checkpoint(state={"box": Box([SecretString(TOKEN), SecretString("kept")]), "note": GITHUB}))
    assert migrate(vault, folder, encrypt_state=encrypt_state, dry_run=False).migrated == [str(folder / "c1.json")]
    config["API_KEY"] = "today"
    assert (await storage.load("c1")).state == {
        "box": Box([SecretString("today"), SecretString("kept")]),
        "note": GITHUB,
    }
    assert_no_cleartext(tmp_path, GITHUB)


@pytest.mark.parametrize("encrypt_state", [False, True])
async def test_an_applications_type_needs_its_module(vault, folder, tmp_path, monkeypatch, encrypt_state):
    (tmp_path / "app").mkdir()
    (tmp_path / "app" / "my_models.py").write_text("class Client:\n    class Inner: pass\n")
    monkeypatch.syspath_prepend(tmp_path / "app")
    client = __import__("my_models").Client()
    client.api_key, client.inner = TOKEN, client.Inner()
    bare = FileCheckpointStorage(folder, allowed_checkpoint_types=["my_models:Client", "my_models:Client.Inner"])
    await bare.save(checkpoint(state={"client": client}))
    del sys.modules["my_models"], sys.path[0]
    monkeypatch.chdir(tmp_path / "app")

    [failure] = migrate(vault, folder, dry_run=False).failed
    assert "--import my_models" in failure.detail
    assert "my_models" not in sys.modules
    with pytest.raises(SetupError, match="my_modles"):
        migrate(vault, folder, imports=["my_modles"])
    assert migrate(vault, folder, imports=["my_models"], encrypt_state=encrypt_state, dry_run=False).ok
    storage = VaultedCheckpointStorage(bare, vault, encrypt_state=encrypt_state)
    assert (await storage.load("c1")).state["client"].api_key == TOKEN
    del sys.modules["my_models"]


async def test_what_cannot_be_done_is_named_and_left(bare, vault, folder, tmp_path):
    for name in ("good", "cut", "linked"):
        await bare.save(old(name))
    (folder / "cut.json").write_bytes((folder / "cut.json").read_bytes()[:-40])
    os.link(folder / "linked.json", tmp_path / "backup")
    shutil.copy(folder / "good.json", folder / ".maf-ckpt-0.tmp")
    shutil.copy(folder / "good.json", folder / "good copy.json")
    left = {name: (folder / name).read_bytes() for name in os.listdir(folder) if name != "good.json"}

    report = migrate(vault, folder, dry_run=False)

    assert (report.ok, report.migrated) == (False, [str(folder / "good.json")])
    assert {Path(failure.subject).name for failure in report.failed} == set(left)
    assert {name: (folder / name).read_bytes() for name in left} == left
    assert TOKEN not in repr(report)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_a_file_that_an_editor_saved(bare, storage, vault, folder, encoding):
    await bare.save(saved := old())
    text = json.dumps(json.loads((folder / "old.json").read_text()), indent=1, sort_keys=True)
    (folder / "old.json").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert migrate(vault, folder, dry_run=False).ok
    assert await storage.load("old") == saved


async def test_a_result_that_differs_replaces_nothing(bare, vault, vault_path, folder, monkeypatch):
    await bare.save(old())
    encode = CheckpointFolder.encode
    monkeypatch.setattr(CheckpointFolder, "encode", lambda *given: encode(*given).replace(b"north", b"south"))
    [failure] = migrate(vault, folder, encrypt_state=False, dry_run=False).failed
    assert failure.kind == "not-migrated"
    assert (await bare.load("old")).state == old().state


async def test_a_file_that_is_saved_meanwhile_is_migrated_as_it_is_then(bare, storage, vault, folder, monkeypatch):
    await bare.save(old())
    newer, encode = checkpoint("old", {"step": 2}), CheckpointFolder.encode

    def encode_after_a_save(*given):
        monkeypatch.setattr(CheckpointFolder, "encode", encode)
        (folder / "old.json").write_bytes(as_file(newer))
        return encode(*given)

    monkeypatch.setattr(CheckpointFolder, "encode", encode_after_a_save)
    report = migrate(vault, folder, dry_run=False)
    assert (report.failed, report.forms) == ([], {"encrypted": 1})
    assert await storage.load("old") == newer


@pytest.mark.parametrize("encrypt_state", [False, True])
@pytest.mark.parametrize("serialization", ["json", "msgpack"])
async def test_session_folders(vault, folder, tmp_path, serialization, encrypt_state):
    bare = FileSessionStore(folder, serialization_format=serialization)
    session = AgentSession()
    session.state = {"api_key": TOKEN, "history": [Message("user", ["hello"]), Message("user", [f"use {GITHUB}"])]}
    for session_id in ("plain", "User/1"):
        await bare.set(session_id, session)
    assert migrate(vault, folder, encrypt_state=encrypt_state, dry_run=False).ok
    assert_no_cleartext(tmp_path, TOKEN, GITHUB)
    for session_id in ("plain", "User/1"):
        loaded = await VaultedSessionStore(bare, vault, encrypt_state=encrypt_state).get(session_id)
        assert loaded.to_dict() == session.to_dict()


@pytest.mark.parametrize("encrypt_state", [False, True])
@pytest.mark.parametrize("kind", ["memory", "file"])
async def test_any_storage(vault, vault_path, bare, tmp_path, kind, encrypt_state):
    inner = bare if kind == "file" else InMemoryCheckpointStorage()
    await inner.save(saved := old())
    planned = await migrate_storage(vault, inner, ["flow"], encrypt_state=encrypt_state)
    assert (len(planned.migrated), records(vault_path), await inner.load("old")) == (1, {}, saved)
    assert (await migrate_storage(vault, inner, ["flow"], encrypt_state=encrypt_state, dry_run=False)).ok
    (tmp_path / "stored").write_bytes(as_file(await inner.load("old")))
    assert files_holding(tmp_path, TOKEN, GITHUB, PASSWORD) == []
    assert await VaultedCheckpointStorage(inner, vault, encrypt_state=encrypt_state).load("old") == saved
    assert (await migrate_storage(vault, inner, "flow", encrypt_state=encrypt_state)).unchanged == 1


def test_the_comparison_sees_every_kind_of_difference():
    def build(text="a", number=1, secret="s", member=1):
        node = Node([Message("user", [text]), number, SecretString(secret), {Node(member)}, float("nan")])
        node.peer = node
        return node

    assert same(build(), build())
    for changed in (build(text="b"), build(number=True), build(secret="t"), build(member=2)):
        assert not same(build(), changed)


async def test_a_failure_withholds_a_key_that_is_a_credential(bare, vault, folder):
    (folder / "c1.json").write_bytes(as_file(checkpoint(state={GITHUB: SecretStr(5)})))
    [failure] = migrate(vault, folder, dry_run=False).failed
    assert "state[<secret>]" in failure.detail


async def test_an_id_and_a_time_that_are_not_text(bare, storage, vault, folder):
    await bare.save(saved := dataclasses.replace(old(uuid.uuid4()), timestamp=datetime.now(UTC)))
    assert migrate(vault, folder, dry_run=False).ok
    assert verify(vault, folder).ok
    assert await storage.load(saved.checkpoint_id) == saved
