"""`show`."""

import asyncio
import base64
import dataclasses
import json
import os
import pickle
from collections import deque

import pytest
from agent_framework import (
    AgentSession,
    FileCheckpointStorage,
    FileHistoryProvider,
    FileSessionStore,
    Message,
    SecretString,
)
from pydantic import SecretStr

from checkpoint_vault import (
    IntegrityError,
    RecordMissingError,
    SetupError,
    StorageError,
    Vault,
    VaultedCheckpointStorage,
    VaultedSessionStore,
    maintenance,
)
from tests.maintenance.helpers import chain
from tests.support.data import checkpoint, edit, holds, sql

K, LOOSE, WEAK = "correct horse battery", "ghp_" + "a1B2c3D4e5F6" * 3, "plum-tree"
COPY = "<withheld: text with a credential>"


@dataclasses.dataclass
class Login:
    user: str
    code: object


ALLOWED = [f"{Login.__module__}:Login", "pydantic.types:SecretStr"]


def show(site, path, text=True, **options):
    document = maintenance.show(site.vault, path, key=site.key, text=text, **options).document
    shown = json.dumps(document, allow_nan=False).encode()
    assert not [value for value in (K, LOOSE, WEAK) if holds(shown, value.encode())]
    return document


def test_a_checkpoint_in_either_mode(empty, encrypt_state, monkeypatch):
    monkeypatch.setenv("DB", "from the environment")
    state = {
        "login": Login("ada", SecretString(K)),
        "named": SecretString("from the environment"),
        "basic": "Basic " + base64.b64encode(f"svc:{K}".encode()).decode(),
        "history": [Message("user", ["hello"]), Message("user", [f"use {LOOSE}"])],
        "nested": ({"password": WEAK, f"{K}1": 1, f"{K}2": 2}, K.encode(), float("nan")),
    }
    [paused] = chain("c", paused=True)
    paused.state = state
    with Vault(empty.vault, key=empty.key) as vault:
        bare = FileCheckpointStorage(empty.folder, allowed_checkpoint_types=ALLOWED)
        wrapper = VaultedCheckpointStorage(bare, vault, encrypt_state=encrypt_state, config=["DB"])
        asyncio.run(wrapper.save(paused))
    document = show(empty, empty.file("c"))
    shown = document["state"]
    assert (document["checkpoint_id"], document["metadata"]) == ("c", {})
    assert shown["login"] == {"__class__": ALLOWED[0], "user": "ada", "code": "<withheld: SecretString>"}
    assert (shown["named"], shown["basic"]) == ("<withheld: config name DB>", COPY)
    assert [message["contents"][0]["text"] for message in shown["history"]] == ["hello", COPY]
    assert None not in shown["history"][0]["contents"][0].values()
    assert list(shown["nested"][0].values()) == [COPY, 1, 2]
    assert "Go ahead?" in str(document["pending_request_info_events"])


def test_a_copy_of_a_secret_that_only_another_record_holds(empty):
    empty.store(checkpoint("first", {"k": SecretString(K)}))
    empty.store(checkpoint("second", {"note": f"it was {K}", "step": 2}), encrypt_state=True)
    assert show(empty, empty.file("second"))["state"] == {"note": COPY, "step": 2}


@pytest.mark.parametrize("serialization_format", ["json", "msgpack"])
def test_a_session(empty, encrypt_state, serialization_format):
    session = AgentSession(session_id="chat")
    session.state.update(k=SecretString(K), said=[Message("user", [f"it is {K}", "hello"])])
    with Vault(empty.vault, key=empty.key) as vault:
        bare = FileSessionStore(empty.sessions, serialization_format=serialization_format)
        asyncio.run(VaultedSessionStore(bare, vault, encrypt_state=encrypt_state).set("chat", session))
    state = show(empty, empty.sessions / f"chat.{serialization_format}")["state"]
    assert state["k"] == "<withheld: SecretString>"
    assert [content["text"] for content in state["said"][0]["contents"]] == [COPY, "hello"]


@pytest.mark.parametrize("serialization_format", ["json", "msgpack"])
def test_files_from_before_the_wrapper(empty, serialization_format):
    state = {
        "s": SecretStr(K),
        "again": f"it is {K}",
        "headers": [["Authorization", WEAK]],
        "env": {"name": "PASSWORD", "value": WEAK + "2"},
    }
    asyncio.run(FileCheckpointStorage(empty.folder, allowed_checkpoint_types=ALLOWED).save(checkpoint("c", state)))
    assert show(empty, empty.file("c"))["state"]["s"] == "<withheld: secret>"
    history = FileHistoryProvider(empty.root / "history", serialization_format=serialization_format)
    asyncio.run(history.save_messages("chat", [Message("user", ["hello"]), Message("user", [LOOSE])]))
    [path] = (empty.root / "history").iterdir()
    assert [message["contents"][0]["text"] for message in show(empty, path)] == ["hello", COPY]


def with_pickle(site, value):
    pickled = {"__pickled__": base64.b64encode(pickle.dumps(value)).decode(), "__type__": "builtins:list"}
    site.save("c0", encrypt_state=False)
    edit(site.file("c0"), lambda document: document["state"].update(x=pickled))
    return site.file("c0")


@pytest.mark.parametrize(
    "value",
    [
        {"password": deque([WEAK])},
        {b"username": "ada", b"password": WEAK},
        [(b"authorization", WEAK)],
        {"name": b"PASSWORD", "value": WEAK},
        {"url": f"postgres://ada:{WEAK}@db/app".encode(), "note": f"it is {WEAK}"},
    ],
    ids=range(5),
)
def test_what_scan_finds_by_way_of_bytes_or_a_container_is_withheld(site, value):
    path = with_pickle(site, value)
    assert maintenance.scan([path]).findings
    assert COPY in str(show(site, path)["state"]["x"])


def test_nothing_is_unpickled_and_no_pickle_runs_away(site, monkeypatch):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(site.root / "unpickled"),)

    cycle = [Trap()]
    cycle.append(cycle)
    assert show(site, with_pickle(site, cycle))["state"]["x"][1] == "<the object that holds this>"
    assert not (site.root / "unpickled").exists()
    monkeypatch.setattr("checkpoint_vault.detect.limits.MAX_VALUES", 10_000)
    for leaf, doublings in ((1, 60), ("x" * 2**20, 9)):
        shared = [leaf]
        for _ in range(doublings):
            shared = [shared, shared]
        with pytest.raises(StorageError, match="limit"):
            show(site, with_pickle(site, shared))


def test_what_cannot_be_shown(site):
    (site.root / "settings.json").write_text('{"pin": 1}')
    for name in ("root.key", "vault.db", "settings.json", "checkpoints", "absent"):
        with pytest.raises(SetupError, match=name):
            show(site, site.root / name)
    site.file("c0").write_text(site.file("c0").read_text()[:-3])
    with pytest.raises(IntegrityError, match="damaged"):
        show(site, site.file("c0"))
    sql(site.vault, "DELETE FROM vault_records")
    with pytest.raises(RecordMissingError):
        show(site, site.file("c1"))


def test_by_default_no_text_of_the_application_is_shown(empty, encrypt_state):
    """Nothing tells this process that the worker had marked the value, and it looks like no credential."""
    marked, pin = "ordinary words here", 48213
    state = {"said": [Message("user", [f"it is {marked}"])], "pin": pin, marked: (marked.encode(), True)}
    empty.store(checkpoint("c", state), encrypt_state=encrypt_state)
    document = show(empty, empty.file("c"), text=False)
    assert [word for word in (marked, str(pin)) if word in json.dumps(document["state"])] == []
    [message] = document["state"].pop("said")
    assert (document["checkpoint_id"], document["workflow_name"], message["role"]) == ("c", "flow", "user")
    assert (message["contents"][0]["type"], message["contents"][0]["text"]) == ("text", "<text of 25 characters>")
    assert document["state"] == {"pin": "<int>", "<text of 19 characters>": ["<19 bytes>", True]}
