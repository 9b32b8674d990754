"""The JSON values and snapshots that were first stored open whole, with their guesses and scope tags."""

import json
import shutil
from pathlib import Path

import pytest
from agent_framework import SecretString

from checkpoint_vault import Protection, Vault
from tests.servers.common import need_module
from tests.stores.places import Values
from tests.support.platforms import tighten

VALUES = {
    "object": {"key": SecretString("frozen-secret"), "found": "DB_PASSWORD=maple7204!", "suspected": "pw: walrus"},
    "text": "DB_PASSWORD=maple7204!",
}
FIELDS = {"messages": [{"role": "user", "content": "DB_PASSWORD=maple7204!"}], "session_state": {"turn": 1}}
MODES = {
    "default": {"scope": "acme", "encrypt_state": False},
    "shared": {"scope": lambda: "acme", "encrypt_state": True},
}


@pytest.fixture
def root(tmp_path):
    copy = shutil.copytree(Path(__file__).parent / "v1-json", tmp_path / "v1")
    for path in copy.rglob("*"):
        tighten(path)
    return copy


@pytest.fixture
def vault(root):
    with Vault(root / "vault.db", key=f"file:{root}/throwaway.key", create=False) as opened:
        yield opened


@pytest.mark.parametrize("mode", MODES)
async def test_the_values_open_whole(root, vault, mode):
    (bare := Values()).rows = json.loads((root / f"{mode}-values.json").read_bytes())
    store = Protection(vault, **MODES[mode]).wrap(bare, kind="json")
    assert {id_: await store.get(id_) for id_ in VALUES} == VALUES
    assert ("maple" in vault.mask("maple7204!"), vault.mask("walrus")) == (mode == "shared", "walrus")
    assert await store.delete("text")


@pytest.mark.parametrize("mode", MODES)
async def test_the_snapshot_opens_whole(root, vault, mode):
    ag_ui, key = need_module("agent_framework_ag_ui"), {"scope": "a/b", "thread_id": "thread"}
    stored = ag_ui.AGUIThreadSnapshot(**json.loads((root / f"{mode}-snapshot.json").read_bytes()))
    await (bare := ag_ui.InMemoryAGUIThreadSnapshotStore()).save(**key, snapshot=stored)
    assert await Protection(vault, **MODES[mode]).wrap(bare).get(**key) == ag_ui.AGUIThreadSnapshot(**FIELDS)
