"""Where the wrapper meets a store, a config source or a framework that is not the usual one."""

import asyncio
import contextvars
import copy
import functools
import gc
import itertools
import json
import os
import pickle
import subprocess
import sys
from datetime import timedelta

import pytest
from agent_framework import (
    AgentSession,
    FileCheckpointStorage,
    FileSessionStore,
    InMemoryCheckpointStorage,
    Message,
    SecretString,
    SessionStore,
    register_checkpoint_type,
)
from agent_framework.exceptions import WorkflowCheckpointException

from checkpoint_vault import (
    ConfigMissingError,
    IntegrityError,
    VaultedCheckpointStorage,
    VaultedSessionStore,
    maintenance,
)
from checkpoint_vault.config import from_callable
from checkpoint_vault.stores import protector_of
from checkpoint_vault.stores.folder import folder as private
from checkpoint_vault.stores.sealer import Sealer
from checkpoint_vault.vault import shared_records_of
from tests.core.models import Box
from tests.core.test_sessions import Remote, session
from tests.support.data import TOKEN, assert_no_cleartext, checkpoint, flipped, mode, records, set_record, sql

SECRET = SecretString(TOKEN)


class PerWorkflow(FileCheckpointStorage):
    """Keeps a subfolder for each workflow, and hides drafts from its listing."""

    def _of(self, workflow_name):
        return FileCheckpointStorage(self.storage_path / workflow_name)

    async def save(self, checkpoint):
        return await self._of(checkpoint.workflow_name).save(checkpoint)

    async def load(self, checkpoint_id):
        [path] = self.storage_path.glob(f"*/{checkpoint_id}.json")
        return await self._of(path.parent.name).load(checkpoint_id)

    async def list_checkpoints(self, *, workflow_name):
        listed = await self._of(workflow_name).list_checkpoints(workflow_name=workflow_name)
        return [each for each in listed if each.checkpoint_id != "draft"]


async def test_a_subclass_with_its_own_methods_is_not_taken_for_a_plain_folder(vault, folder):
    storage = VaultedCheckpointStorage(PerWorkflow(folder), vault)
    for name in ("c1", "draft"):
        await storage.save(checkpoint(name))
    await VaultedCheckpointStorage(FileCheckpointStorage(folder), vault).save(checkpoint("plain", workflow="other"))
    assert (await storage.get_latest(workflow_name="flow")).state == {"token": SECRET}
    assert [each.checkpoint_id for each in await storage.list_checkpoints(workflow_name="flow")] == ["c1"]
    (folder / "flow").rename(folder.parent / "elsewhere")
    assert maintenance.gc(vault, folder, grace=timedelta(0)).marked == 0


async def test_a_session_subclass_with_its_own_methods_is_not_taken_for_a_plain_folder(vault, folder):
    class Prefixed(FileSessionStore):
        async def get(self, session_id):
            return await super().get(f"app-{session_id}")

        async def set(self, session_id, session):
            await super().set(f"app-{session_id}", session)

        async def delete(self, session_id):
            await super().delete(f"app-{session_id}")

    store = VaultedSessionStore(Prefixed(folder), vault)
    for turn in range(3):
        await store.set("s", session(k=SECRET, turn=turn))
    assert (await store.get("s")).state == {"k": SECRET, "turn": 2}
    assert [path.name for path in folder.glob("*.json")] == ["app-s.json"]
    await store.delete("s")
    assert list(folder.glob("*.json")) == []


def test_only_the_frameworks_own_behaviour_counts_as_a_folder(vault, folder):
    tenant = contextvars.ContextVar("tenant", default="a")

    class Configured(FileCheckpointStorage):
        def __init__(self):
            super().__init__(folder)

        def describe(self):
            return "an added method changes nothing"

    class Moving(FileCheckpointStorage):
        storage_path = property(lambda self: folder / tenant.get(), lambda self, _: None)

    patched = FileCheckpointStorage(folder)
    patched.list_checkpoints = patched.list_checkpoint_ids
    storages = [FileCheckpointStorage(folder), Configured(), Moving(folder), patched]
    found = [protector_of(VaultedCheckpointStorage(each, vault)).store.folder for each in storages]
    assert found == [folder, folder, None, None]


async def test_a_subclass_that_keeps_the_usual_names_still_gets_private_files(vault, folder):
    class Logging(FileCheckpointStorage):
        async def save(self, checkpoint):
            return await super().save(checkpoint)

    await VaultedCheckpointStorage(Logging(folder), vault).save(checkpoint())
    assert (mode(folder), mode(folder / "c1.json")) == (0o700, 0o600)


@pytest.mark.parametrize("in_memory", [False, True])
async def test_another_scopes_checkpoint_is_not_deleted(bare, vault, in_memory, encrypt_state):
    inner = InMemoryCheckpointStorage() if in_memory else bare
    ours, theirs = (VaultedCheckpointStorage(inner, vault, scope=s, encrypt_state=encrypt_state) for s in "AB")
    await theirs.save(checkpoint())
    with pytest.raises(IntegrityError, match="another scope") as caught:
        await ours.delete("c1")
    assert "'B'" not in str(caught.value)
    assert (await theirs.load("c1")).state == {"token": SECRET}


@pytest.mark.parametrize("make", [FileSessionStore, lambda _: SessionStore(), lambda _: Remote()])
async def test_another_scopes_session_is_not_deleted(folder, vault, make):
    inner = make(folder)
    ours, theirs = (VaultedSessionStore(inner, vault, scope=scope) for scope in "AB")
    await theirs.set("s", session(k=SECRET))
    with pytest.raises(IntegrityError, match="another scope"):
        await ours.delete("s")
    assert (await theirs.get("s")).state == {"k": SECRET}


@pytest.mark.parametrize("damage", ["file", "label", "no record"])
async def test_a_damaged_checkpoint_stays_deletable(bare, vault, folder, vault_path, damage):
    storage = VaultedCheckpointStorage(bare, vault, scope="tenant")
    await storage.save(checkpoint())
    record_id, record = records(vault_path).popitem()
    if damage == "file":
        (folder / "c1.json").write_text("{")
    elif damage == "label":
        set_record(vault_path, record_id, flipped(record, record.index(b"tenant")))
    else:
        sql(vault_path, "DELETE FROM vault_records")
    shared_records_of(vault).forget()
    assert await storage.delete("c1")
    assert not (folder / "c1.json").exists()


@pytest.mark.parametrize("kind", ["checkpoint", "session"])
async def test_a_files_removal_is_durable(storage, vault, folder, monkeypatch, kind):
    if kind == "checkpoint":
        await storage.save(checkpoint())
    else:
        await (storage := VaultedSessionStore(FileSessionStore(folder), vault)).set("c1", session(k=SECRET))
    synced, sync = [], private.sync

    def note(path):
        sync(path)
        synced.append((path, (folder / "c1.json").exists()))

    monkeypatch.setattr(private, "sync", note)
    await storage.delete("c1")
    assert synced == [(folder, False)]


@pytest.mark.parametrize("config_only", [False, True])
async def test_a_secret_that_was_loaded_from_a_name_is_saved_as_that_name(
    bare, vault, monkeypatch, config_only, encrypt_state
):
    def wrapper():
        return VaultedCheckpointStorage(bare, vault, config=["K"], config_only=config_only, encrypt_state=encrypt_state)

    monkeypatch.setenv("K", TOKEN)
    await wrapper().save(checkpoint())
    loaded = await wrapper().load("c1")
    monkeypatch.setenv("K", "the-new-key")
    await wrapper().save(checkpoint("c2", loaded.state))
    for name in ("c1", "c2"):
        assert (await wrapper().load(name)).state == {"token": SecretString("the-new-key")}


async def test_a_value_that_has_moved_to_another_name_is_saved_as_the_name_that_has_it_now(bare, vault):
    storage = VaultedCheckpointStorage(bare, vault, config=(config := {"A": TOKEN, "B": "other-value"}))
    await storage.save(checkpoint())
    await storage.load("c1")
    config.update(A="new-value", B=TOKEN)
    await storage.save(checkpoint("c2"))
    assert (await storage.load("c2")).state == {"token": SECRET}


@pytest.mark.parametrize("config_only", [False, True])
async def test_saves_go_on_with_a_failing_sources_last_value(bare, vault, tmp_path, caplog, config_only):
    answers = iter([TOKEN])
    config = from_callable(lambda name: next(answers, None) or int(TOKEN), "K", cache_seconds=0)
    storage = VaultedCheckpointStorage(bare, vault, config=config, config_only=config_only)
    await storage.save(checkpoint("first", {}))
    assert caplog.text == ""
    await storage.save(checkpoint("plain", {"n": 1}))
    await storage.save(checkpoint())
    assert "last value" in caplog.text
    assert "'K'" in caplog.text
    assert TOKEN not in caplog.text
    assert_no_cleartext(tmp_path)
    with pytest.raises(ConfigMissingError, match="'K'"):
        await storage.load("c1")


async def test_dicts_that_hold_each_other_are_refused_without_following_every_path(readable):
    dicts = [{} for _ in range(10)]
    for one, (number, other) in itertools.product(dicts, enumerate(dicts)):
        one[str(number)] = other
    calls = itertools.count()

    def count(frame, event, _):
        assert next(calls) < 200_000  # there are millions of paths through them

    sys.setprofile(count)
    try:
        with pytest.raises(WorkflowCheckpointException, match="cannot be encoded"):
            await readable.save(checkpoint(state={"k": SECRET, "all": dicts[0]}))
    finally:
        sys.setprofile(None)
    assert next(calls) < 200_000


async def test_a_message_that_stands_twice_loads_in_both_places(readable):
    message = Message("user", [TOKEN])
    await readable.save(checkpoint(state={"k": SECRET, "a": [message], "b": [message]}))
    state = (await readable.load("c1")).state
    assert (state["a"][0].text, state["b"][0].text) == (TOKEN, TOKEN)


async def test_a_name_that_another_wrapper_reads_from_elsewhere_is_not_used(bare, vault):
    first, second = (VaultedCheckpointStorage(bare, vault, config={"K": value}) for value in (TOKEN, "another-value"))
    await first.save(checkpoint())
    await second.save(checkpoint("c2", (await first.load("c1")).state))
    assert (await second.load("c2")).state == {"token": SECRET}


class Slow(InMemoryCheckpointStorage):
    """Waits, as for a connection, before it serialises."""

    async def save(self, checkpoint):
        await asyncio.sleep(0.01)
        self.written = pickle.dumps(checkpoint)
        return checkpoint.checkpoint_id


async def test_a_secret_that_is_added_during_a_clean_save_is_not_stored(vault):
    state = {"plain": {}, "box": Box([])}
    saving = asyncio.create_task(
        VaultedCheckpointStorage(inner := Slow(), vault, encrypt_state=False).save(checkpoint(state=state))
    )
    await asyncio.sleep(0)
    state["plain"]["k"] = SECRET
    state["box"].item.append(SECRET)
    await saving
    assert pickle.loads(inner.written).state == {"plain": {}, "box": Box([])}


async def save_and_add_a_secret(storage):
    """Return the state that loads, when a secret is put into it as soon as its save waits."""
    state = {"plain": {}}
    saving = asyncio.create_task(storage.save(checkpoint(state=state)))
    await asyncio.sleep(0)
    state["plain"]["k"] = TOKEN
    await saving
    return (await storage.load("c1")).state


@pytest.mark.parametrize("in_memory", [False, True], ids=["files", "memory"])
@pytest.mark.parametrize("patched_first", [False, True], ids=["patched later", "patched first"])
async def test_a_patched_save_that_waits_is_given_a_copy(bare, vault, monkeypatch, in_memory, patched_first):
    inner = InMemoryCheckpointStorage() if in_memory else bare
    storage, save = VaultedCheckpointStorage(inner, vault, encrypt_state=False), type(inner).save

    @functools.wraps(save)
    async def traced(self, saved):
        await asyncio.sleep(0.01)
        return await save(self, saved)

    monkeypatch.setattr(type(inner), "save", traced)
    storage = VaultedCheckpointStorage(inner, vault, encrypt_state=False) if patched_first else storage
    assert await save_and_add_a_secret(storage) == {"plain": {}}


async def test_a_save_that_is_tried_again_after_a_lock_is_given_a_copy(folder, vault, monkeypatch):
    class Listing(FileCheckpointStorage):
        async def list_checkpoint_ids(self, *, workflow_name):
            return []

    def locked(*paths):
        if next(tries) < 5:  # as many as the framework makes by itself
            raise PermissionError
        replace(*paths)

    storage, replace, tries = (
        VaultedCheckpointStorage(Listing(folder), vault, encrypt_state=False),
        os.replace,
        itertools.count(),
    )
    monkeypatch.setattr(private, "LOCK_PAUSES", (0.01,) * 5)
    monkeypatch.setattr(os, "replace", locked)
    assert await save_and_add_a_secret(storage) == {"plain": {}}


@pytest.mark.parametrize("in_memory", [False, True], ids=["files", "memory"])
async def test_a_secret_that_a_thread_adds_just_after_the_search_is_not_stored(bare, vault, monkeypatch, in_memory):
    async def then_another_thread_runs(*arguments):
        sealed = await seal(*arguments)
        state["plain"]["k"] = TOKEN
        return sealed

    inner, state, seal = InMemoryCheckpointStorage() if in_memory else bare, {"plain": {}}, Sealer.seal
    monkeypatch.setattr(Sealer, "seal", then_another_thread_runs)
    await VaultedCheckpointStorage(inner, vault, encrypt_state=False).save(checkpoint(state=state))
    assert (await inner.load("c1")).state == {"plain": {}}


async def test_a_secret_that_is_added_to_a_sessions_own_attribute_during_a_save_is_not_stored(vault):
    class SlowSessions(SessionStore):
        async def set(self, session_id, session):
            await asyncio.sleep(0.01)
            self.written = copy.deepcopy(session.extra)

    saved = AgentSession(session_id="s1")
    saved.extra = {"tenant": "a"}
    saving = asyncio.create_task(VaultedSessionStore(inner := SlowSessions(), vault).set("s1", saved))
    await asyncio.sleep(0)
    saved.extra["k"] = SECRET
    await saving
    assert inner.written == {"tenant": "a"}


class SignsIn(Box):
    def __setstate__(self, state):
        self.item = state["item"] or os.environ["K"]


register_checkpoint_type(SignsIn)


async def test_what_an_objects_hooks_put_into_its_copy_is_searched(bare, vault, tmp_path, monkeypatch):
    monkeypatch.setenv("K", TOKEN)
    storage = VaultedCheckpointStorage(bare, vault, config=["K"], encrypt_state=False)
    await storage.save(checkpoint(state={"client": SignsIn()}))
    assert (await storage.load("c1")).state["client"].item == TOKEN
    assert_no_cleartext(tmp_path)


class Scratch(Box):
    def __del__(self):
        self.item.unlink(missing_ok=True)


async def test_a_save_runs_no_finalizer(vault, tmp_path, encrypt_state):
    (path := tmp_path / "scratch").touch()
    state = {"scratch": Scratch(path)}
    await VaultedCheckpointStorage(Slow(), vault, encrypt_state=encrypt_state).save(checkpoint(state=state))
    gc.collect()
    assert path.exists()


RENAMED = """
import importlib, json, sys
from agent_framework import FileCheckpointStorage, FileSessionStore
from agent_framework._workflows import _checkpoint_encoding as codec, _const

vault, key, folder = sys.argv[1:]
names = ["_RestrictedUnpickler", "_PICKLE_MARKER", "_TYPE_MARKER", "encode_checkpoint_value"]
missing = [*((codec, name) for name in names), (_const, "EXECUTOR_STATE_KEY"), (FileSessionStore, "_session_file_path")]
kept = [vars(holder)[name] for holder, name in missing]
for holder, name in missing:
    delattr(holder, name)

import checkpoint_vault as cv
from checkpoint_vault.cli.main import main

commands = [["rotate"], ["backup", vault + ".backup"], ["status"], ["verify"]]
codes = [main([*command, "--vault", vault, "--key", key]) for command in commands]
complaints = []
with cv.Vault(vault, key=key) as opened:
    for (holder, name), value in zip(missing, kept):
        try:
            cv.VaultedCheckpointStorage(FileCheckpointStorage(folder), opened)
            cv.VaultedSessionStore(FileSessionStore(folder), opened)
        except cv.SetupError as error:
            complaints.append(str(error))
        setattr(holder, name, value)
print(json.dumps([codes, complaints]))
"""


async def test_a_framework_without_the_private_names(storage, vault_path, key, folder):
    await storage.save(checkpoint())
    command = [sys.executable, "-c", RENAMED, vault_path, key, folder]
    codes, complaints = json.loads((await asyncio.to_thread(subprocess.check_output, command)).splitlines()[-1])
    assert (codes, len(complaints)) == ([0] * 4, 6)
    assert "_RestrictedUnpickler" in complaints[0]
    assert "_session_file_path" in complaints[-1]
    assert (await storage.load("c1")).state == {"token": SECRET}


async def test_sessions_of_a_subclass_keep_their_type(vault):
    class Own(AgentSession):
        pass

    store = VaultedSessionStore(SessionStore(), vault)
    (saved := Own()).state["k"] = SECRET
    await store.set("s", saved)
    assert (type(loaded := await store.get("s")), loaded.state) == (Own, {"k": SECRET})


async def test_a_session_subclass_keeps_what_pickle_would_drop(vault):
    class Cart:
        def __init__(self):
            self.items = ["book"]

        def __getstate__(self):
            return {"items": []}

        def __deepcopy__(self, memo):
            return Cart()

    class Own(AgentSession):
        pass

    store, saved = VaultedSessionStore(SessionStore(), vault), Own()
    saved.state["k"], saved.carts = SECRET, [Cart()]
    await store.set("s", saved)
    assert [cart.items for cart in (await store.get("s")).carts] == [["book"]]
