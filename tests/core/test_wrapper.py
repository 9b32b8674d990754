"""The storage protocol through the wrapper: order of writes, errors, isolation and options."""

import asyncio
import dataclasses
import datetime
import enum
import logging
import pickle
import subprocess
import sys
import threading
import uuid

import pytest
from agent_framework import (
    FileCheckpointStorage,
    InMemoryCheckpointStorage,
    Message,
    SecretString,
    WorkflowCheckpoint,
    WorkflowMessage,
)
from agent_framework.exceptions import WorkflowCheckpointException

from checkpoint_vault import (
    SetupError,
    StorageError,
    UnprotectableError,
    Vault,
    VaultedCheckpointStorage,
    VaultUnavailableError,
)
from checkpoint_vault.backends import SQLiteBackend
from checkpoint_vault.maintenance import gc
from checkpoint_vault.vault import shared_records_of
from tests.core.models import Box, Unregistered
from tests.support.data import TOKEN, assert_no_cleartext, checkpoint, error_chain_text, round_trip, secrets_records


class Watched(SQLiteBackend):
    """Notes every call and its thread, and fails on request with an error that a careless driver could raise."""

    def __init__(self, path):
        super().__init__(path)
        self.calls, self.broken, self.gate = [], False, None

    def __getattribute__(self, name):
        if name in ("read_header", "put", "get", "get_many", "page", "replace", "delete"):
            self.calls.append((name, threading.current_thread()))
            if self.broken:
                return lambda *_: int("postgresql://user:hunter2@db")
            if name == "put" and self.gate:
                self.gate.wait(30)
        return super().__getattribute__(name)


@pytest.fixture
def backend(vault_path):
    backend = Watched(vault_path)
    yield backend
    backend.close()


@pytest.fixture
def vault(backend, key):
    with Vault(backend, key=key, create=True) as opened:
        backend.calls.clear()
        yield opened


class Keeping(InMemoryCheckpointStorage):
    """A third party's storage, which neither copies nor checks what it is given."""

    async def save(self, checkpoint):
        self._checkpoints[checkpoint.checkpoint_id] = checkpoint
        return checkpoint.checkpoint_id

    async def load(self, checkpoint_id):
        await super().load(checkpoint_id)
        return self._checkpoints[checkpoint_id]


async def test_all_six_methods(any_storage):
    assert await any_storage.get_latest(workflow_name="flow") is None
    for checkpoint_id, workflow in [("a", "flow"), ("b", "flow"), ("c", "other")]:
        saved = checkpoint(checkpoint_id, {"k": SecretString(checkpoint_id)}, workflow)
        assert await any_storage.save(saved) == checkpoint_id
    assert await any_storage.load("c") == saved
    assert sorted(await any_storage.list_checkpoint_ids(workflow_name="flow")) == ["a", "b"]
    listed = await any_storage.list_checkpoints(workflow_name="flow")
    assert sorted(each.state["k"].get_secret_value() for each in listed) == ["a", "b"]
    assert (await any_storage.get_latest(workflow_name="flow")).state["k"].get_secret_value() == "b"
    assert [await any_storage.delete("b"), await any_storage.delete("b")] == [True, False]
    with pytest.raises(WorkflowCheckpointException, match="No checkpoint found") as caught:
        await any_storage.load("b")
    assert type(caught.value) is WorkflowCheckpointException


async def test_no_secret_costs_no_vault_call_and_older_checkpoints_load(readable, bare, backend):
    plain = checkpoint(state={"a": Box(1), "text": "hello"}, metadata={"m": 1})
    await readable.save(plain)
    assert await bare.load("c1") == await readable.load("c1") == plain
    await bare.save(older := checkpoint("older", {"n": 1}))
    assert await readable.load("older") == older
    assert backend.calls == []


async def test_one_write_for_the_key_one_for_the_secrets_and_no_call_on_the_event_loop(any_storage, vault, backend):
    await round_trip(any_storage, [SecretString(str(n)) for n in range(20)])
    assert [name for name, _ in backend.calls if name != "read_header"] == ["page", "put", "put"]
    shared_records_of(vault).forget()
    await any_storage.load("c1")
    await any_storage.delete("c1")
    assert threading.current_thread() not in {thread for _, thread in backend.calls}


async def test_saves_that_arrive_together_share_a_commit(in_memory, backend, vault_path):
    await in_memory.save(checkpoint(state={}))
    backend.calls.clear()
    backend.gate = threading.Event()
    saves = asyncio.gather(*(in_memory.save(checkpoint(str(n), {"k": SecretString(str(n))})) for n in range(64)))
    await asyncio.sleep(0)
    backend.gate.set()
    await saves
    assert len(secrets_records(vault_path)) == 64
    assert [name for name, _ in backend.calls].count("put") <= 2


async def test_changes_after_save_was_called_do_not_reach_the_storage(any_storage, backend, tmp_path):
    message, box, items = Message("user", ["before"]), Box([1]), [1]
    secret = SecretString("first-secret")
    saved = checkpoint(
        state={"k": secret, "m": message, "b": box, "l": items}, messages={"a": [WorkflowMessage(box, "a")]}
    )
    backend.gate = threading.Event()
    saving = asyncio.create_task(any_storage.save(saved))
    await asyncio.sleep(0)
    message.contents[0].text, saved.iteration_count = TOKEN, 9
    box.item.append(TOKEN)
    items.append(TOKEN)
    backend.gate.set()
    await saving
    loaded = await any_storage.load("c1")
    assert (loaded.state["m"].text, loaded.state["b"], loaded.state["l"]) == ("before", Box([1]), [1])
    assert (loaded.messages["a"][0].data, loaded.iteration_count) == (Box([1]), 0)
    assert_no_cleartext(tmp_path)


async def test_the_callers_objects_stay_and_each_load_is_its_own(any_storage):
    secret = SecretString(TOKEN)
    sent = WorkflowMessage(Box([secret]), "a")
    saved = checkpoint(state={"l": [secret], secret: 1}, messages={"a": [sent]})
    before = pickle.dumps(saved)
    await any_storage.save(saved)
    assert pickle.dumps(saved) == before
    first = await any_storage.load("c1")
    first.state["l"].clear()
    first.messages["a"][0].data.item.clear()
    assert await any_storage.load("c1") == saved


async def test_a_load_puts_no_secret_into_a_storage_that_hands_out_its_own_objects(vault):
    inner = Keeping()
    storage = VaultedCheckpointStorage(inner, vault)
    value = {"l": [SecretString(TOKEN)], "b": Box(SecretString(TOKEN))}
    assert await round_trip(storage, value) == (await storage.load("c1")).state["value"] == value
    assert TOKEN.encode() not in pickle.dumps(inner._checkpoints)


async def test_a_failing_vault_leaves_the_earlier_checkpoint_and_tells_the_callback(bare, vault, backend):
    seen = []
    storage = VaultedCheckpointStorage(bare, vault, on_save_error=lambda *arguments: seen.append(arguments))
    await storage.save(checkpoint())
    backend.broken = True
    with pytest.raises(VaultUnavailableError) as caught:
        await storage.save(checkpoint(state={"token": SecretString("newer")}))
    backend.broken = False
    assert seen == [(caught.value, "c1")]
    assert "hunter2" not in error_chain_text(caught.value)
    assert (await storage.load("c1")).state["token"].get_secret_value() == TOKEN


async def test_an_async_callback_that_fails_does_not_hide_the_error(bare, vault, caplog):
    async def callback(error, checkpoint_id):
        raise RuntimeError(checkpoint_id)

    storage = VaultedCheckpointStorage(bare, vault, config_only=True, on_save_error=callback)
    with pytest.raises(UnprotectableError):
        await storage.save(checkpoint())
    assert "RuntimeError: c1" in caplog.text


@pytest.mark.parametrize("error", [TimeoutError(), WorkflowCheckpointException("timed out")])
async def test_a_write_that_failed_but_landed_keeps_its_record(vault, error):
    class Landing(InMemoryCheckpointStorage):
        async def save(self, checkpoint):
            await super().save(checkpoint)
            raise error

    storage = VaultedCheckpointStorage(Landing(), vault)
    with pytest.raises(WorkflowCheckpointException) as caught:
        await storage.save(checkpoint())
    assert caught.value is error or (type(caught.value) is StorageError and caught.value.__cause__ is error)
    assert (await storage.load("c1")).state["token"].get_secret_value() == TOKEN


async def test_a_delete_that_fails_leaves_the_checkpoint_whole(vault):
    class Stuck(InMemoryCheckpointStorage):
        async def delete(self, checkpoint_id):
            raise OSError

    storage = VaultedCheckpointStorage(Stuck(), vault)
    await storage.save(checkpoint())
    with pytest.raises(StorageError):
        await storage.delete("c1")
    assert (await storage.load("c1")).state["token"].get_secret_value() == TOKEN


async def test_100_concurrent_saves_of_one_id(any_storage):
    await asyncio.gather(*(any_storage.save(checkpoint(state={"n": n, "k": SecretString(str(n))})) for n in range(100)))
    state = (await any_storage.load("c1")).state
    assert state["k"].get_secret_value() == str(state["n"])


def test_one_vault_serves_many_threads_and_event_loops(bare, vault):
    loaded = {}

    async def work(name):
        storage = VaultedCheckpointStorage(bare, vault)
        for n in range(10):
            await storage.save(checkpoint(name, {"k": SecretString(f"{name}-{n}")}))
        loaded[name] = (await storage.load(name)).state["k"].get_secret_value()

    threads = [threading.Thread(target=asyncio.run, args=[work(name)]) for name in "abcd"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert loaded == {name: f"{name}-9" for name in "abcd"}


async def test_a_load_that_races_an_overwrite_gets_the_checkpoint_that_it_read(vault):
    class Racing(InMemoryCheckpointStorage):
        async def load(self, checkpoint_id):
            stored = await super().load(checkpoint_id)
            await storage.save(checkpoint(state={"token": SecretString("newer")}))
            shared_records_of(vault).forget()
            return stored

    storage = VaultedCheckpointStorage(Racing(), vault)
    await storage.save(checkpoint())
    assert [(await storage.load("c1")).state["token"] for _ in range(2)] == [TOKEN, "newer"]


async def test_verify_saves_notices_what_the_storage_cannot_load(vault, bare):
    class Careless(InMemoryCheckpointStorage):
        async def load(self, checkpoint_id):
            await bare.save(await super().load(checkpoint_id))
            return await bare.load(checkpoint_id)

        async def save(self, checkpoint):
            return await super().save(checkpoint)

    saved = checkpoint(state={"a": Unregistered(), "k": SecretString(TOKEN)})
    assert await VaultedCheckpointStorage(Careless(), vault, encrypt_state=False).save(saved) == "c1"
    with pytest.raises(WorkflowCheckpointException, match="Unregistered"):
        await VaultedCheckpointStorage(Careless(), vault, encrypt_state=False, verify_saves=True).save(saved)


async def test_close_and_hash_are_offered_as_the_storage_has_them(vault, in_memory):
    class Hosted(InMemoryCheckpointStorage):
        closed = 0

        async def close(self):
            self.closed += 1

        async def load_with_hash(self, checkpoint_id):
            return await self.load(checkpoint_id), "the stored form's hash"

        def __len__(self):
            return 0

    async with VaultedCheckpointStorage(inner := Hosted(), vault) as storage:
        await storage.save(saved := checkpoint())
        assert await storage.load_with_hash("c1") == (saved, "the stored form's hash")
        assert storage
    assert inner.closed == 1
    assert not hasattr(storage, "closed")
    assert not hasattr(in_memory, "load_with_hash")
    await in_memory.close()


async def test_the_back_ends_record_size_limit(bare, backend, key, folder):
    backend.max_record_size = 4096
    with Vault(backend, key=key, create=True) as vault, pytest.raises(UnprotectableError, match="record size limit"):
        await VaultedCheckpointStorage(bare, vault).save(checkpoint(state={"k": SecretString("x" * 5000)}))
    assert list(folder.glob("*.json")) == []


async def test_no_secret_in_logs_or_reprs(any_storage, vault, caplog):
    caplog.set_level(logging.DEBUG)
    await round_trip(any_storage, Box(SecretString(TOKEN)))
    assert TOKEN not in caplog.text + repr(vault) + repr(any_storage) + repr(vars(any_storage))


async def test_a_closed_vault_says_so(storage, vault):
    await storage.save(checkpoint())
    vault.close()
    for call in (storage.save(checkpoint()), storage.load("c1")):
        with pytest.raises(SetupError, match="closed"):
            await call


def test_wrong_arguments_fail_at_start_up(bare, vault):
    for arguments, options in [
        (("checkpoints", vault), {}),
        ((vault, bare), {}),
        ((bare, "vault.db"), {}),
        ((bare, vault), {"scope": 7}),
        ((bare, vault), {"config": [SecretString(TOKEN)]}),
        ((bare, vault), {"allowed_checkpoint_types": [Box]}),
        ((bare, vault), {"on_save_error": "log"}),
    ]:
        with pytest.raises(SetupError):
            VaultedCheckpointStorage(*arguments, **options)


def test_importing_loads_no_service_client_and_no_command_line():
    heavy = ["azure", "boto3", "botocore", "click", "hvac", "keyring", "psycopg", "pytest", "checkpoint_vault.cli"]
    code = f"import sys, checkpoint_vault; print([name for name in {heavy} if name in sys.modules])"
    printed = subprocess.check_output([sys.executable, "-c", code], text=True, stderr=subprocess.STDOUT)
    assert printed.splitlines()[-1] == "[]"
    assert "experimental" not in printed


class Names(str, enum.Enum):  # noqa: UP042
    ORDERS = "orders"


async def test_names_and_ids_that_are_not_plain_text(any_storage):
    checkpoint_id = uuid.uuid4()
    await any_storage.save(checkpoint(checkpoint_id, workflow=Names.ORDERS))
    for loaded in (await any_storage.load(checkpoint_id), await any_storage.get_latest(workflow_name="orders")):
        assert loaded.state["token"].get_secret_value() == TOKEN


async def test_a_field_that_a_later_framework_adds_is_protected(vault, encrypt_state):
    @dataclasses.dataclass
    class Later(WorkflowCheckpoint):
        extra: dict = dataclasses.field(default_factory=dict)

    storage = VaultedCheckpointStorage(inner := InMemoryCheckpointStorage(), vault, encrypt_state=encrypt_state)
    await storage.save(saved := Later("flow", "graph", "c1", state={"k": SecretString(TOKEN)}, extra={"h": TOKEN}))
    assert TOKEN not in repr(await inner.load("c1"))
    assert await storage.load("c1") == saved


async def test_a_subclass_with_its_own_file_names_is_listed_and_never_collected(vault, folder):
    class Sharded(FileCheckpointStorage):
        def _validate_file_path(self, checkpoint_id):
            return self.storage_path / f"shard-{checkpoint_id}.json"

    storage = VaultedCheckpointStorage(Sharded(folder), vault)
    await storage.save(checkpoint())
    await VaultedCheckpointStorage(FileCheckpointStorage(folder), vault).save(checkpoint("other", workflow="other"))
    (folder / "shard-c1.json").rename(folder / "moved")
    assert gc(vault, folder, grace=datetime.timedelta(0)).marked == 0
    (folder / "moved").rename(folder / "shard-c1.json")
    assert (await storage.get_latest(workflow_name="flow")).checkpoint_id == "c1"
