"""The threads that a vault's blocking work runs on."""

import asyncio
import os
import subprocess
import sys
import threading

import pytest
from agent_framework import FileCheckpointStorage, InMemoryCheckpointStorage

from checkpoint_vault import Vault, VaultedCheckpointStorage, VaultUnavailableError
from checkpoint_vault.backends import SQLiteBackend
from checkpoint_vault.stores.folder import folder as folder_module
from checkpoint_vault.vault import shared_records_of
from tests.support.data import TOKEN, checkpoint, mode, records
from tests.support.platforms import needs_posix

LATE_SAVE = """
import asyncio, atexit, sys, threading
from agent_framework import InMemoryCheckpointStorage, SecretString, WorkflowCheckpoint
from checkpoint_vault import Vault, VaultedCheckpointStorage

storage = VaultedCheckpointStorage(InMemoryCheckpointStorage(), Vault(sys.argv[1], key=sys.argv[2], create=True))

async def work():
    await storage.save(WorkflowCheckpoint("flow", "graph", "c", state={"k": SecretString("late")}))
    print((await storage.load("c")).state["k"].get_secret_value())

asyncio.run(work())
atexit.register(lambda: asyncio.run(work()))
threading.Thread(target=lambda: (threading.main_thread().join(), asyncio.run(work()))).start()
"""


def test_saves_and_loads_while_the_interpreter_exits(vault_path, key):
    assert subprocess.check_output([sys.executable, "-c", LATE_SAVE, vault_path, key], text=True) == "late\n" * 3
    assert len(records(vault_path)) == 2


async def test_calls_to_a_stalled_vault_all_fail_together_and_leave_the_executor_free(vault_path, key, monkeypatch):
    """The back end never answers, so only a time-out that counts from the call can end any of them."""
    backend, released = SQLiteBackend(vault_path, timeout=0.2), threading.Event()
    with Vault(backend, key=key, create=True) as vault:
        storage = VaultedCheckpointStorage(InMemoryCheckpointStorage(), vault)
        await storage.save(checkpoint())
        shared_records_of(vault).forget()
        stalled = set()
        for method in ("get", "get_many", "page", "put"):
            monkeypatch.setattr(
                backend, method, lambda *_: stalled.add(threading.current_thread()) or released.wait(90)
            )
        calls = [call for n in range(40) for call in (storage.load("c1"), storage.save(checkpoint(str(n))))]
        try:
            outcomes = await asyncio.wait_for(asyncio.gather(*calls, return_exceptions=True), 60)
            assert {type(outcome) for outcome in outcomes} == {VaultUnavailableError}
            assert await asyncio.wait_for(asyncio.to_thread(threading.current_thread), 60) not in stalled
            assert all(thread.name.startswith("checkpoint-vault") for thread in stalled)
        finally:
            monkeypatch.undo()
            released.set()
        assert await storage.list_checkpoint_ids(workflow_name="flow") == ["c1"]
        assert (await storage.load("c1")).state["token"].get_secret_value() == TOKEN
    backend.close()


async def test_saves_work_where_no_thread_can_start(vault, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    storage = VaultedCheckpointStorage(InMemoryCheckpointStorage(), vault)
    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", refuse)
        for _ in range(3):
            await storage.save(checkpoint())
            assert (await storage.load("c1")).state["token"].get_secret_value() == TOKEN
    assert await asyncio.wait_for(storage.save(checkpoint("next")), 60) == "next"


class Stall:
    """Stands in for `call`, and blocks its first use until it is released."""

    def __init__(self, call):
        self._call, self.entered, self.released, self.threads = call, threading.Event(), threading.Event(), []

    def __call__(self, *arguments):
        self.threads.append(threading.current_thread())
        if not self.entered.is_set():
            self.entered.set()
            self.released.wait(90)
        return self._call(*arguments)


async def test_the_first_sweep_of_one_folder_does_not_hold_up_another(storage, vault, tmp_path, monkeypatch):
    other = VaultedCheckpointStorage(FileCheckpointStorage(tmp_path / "other"), vault)
    await other.save(checkpoint("first"))
    monkeypatch.setattr(folder_module, "sweep", sweep := Stall(folder_module.sweep))
    sweeping = asyncio.create_task(storage.save(checkpoint()))
    assert await asyncio.to_thread(sweep.entered.wait, 60)
    assert await asyncio.wait_for(other.save(checkpoint("second")), 60) == "second"
    assert not sweeping.done()
    sweep.released.set()
    await sweeping


class Subclass(FileCheckpointStorage):
    async def save(self, checkpoint):
        return await super().save(checkpoint)


@needs_posix("chmod to stall")
@pytest.mark.parametrize(("cls", "step"), [(FileCheckpointStorage, "replace"), (Subclass, "chmod")])
async def test_a_save_cancelled_as_its_file_lands_leaves_the_loop_free(vault, folder, monkeypatch, cls, step):
    await (storage := VaultedCheckpointStorage(cls(folder), vault)).save(checkpoint("first"))
    monkeypatch.setattr(os, step, stall := Stall(getattr(os, step)))
    umask = os.umask(0o022)
    try:
        saving = asyncio.create_task(storage.save(checkpoint("second")))
        assert await asyncio.to_thread(stall.entered.wait, 60)
    finally:
        os.umask(umask)
    saving.cancel()
    await asyncio.sleep(0)
    stall.released.set()
    with pytest.raises(asyncio.CancelledError):
        await saving
    assert threading.current_thread() not in stall.threads
    assert mode(folder / "second.json") == 0o600


async def test_saves_of_one_id_land_in_the_order_of_their_calls(storage, monkeypatch):
    await storage.save(checkpoint("first"))
    monkeypatch.setattr(os, "replace", stall := Stall(os.replace))
    earlier = asyncio.create_task(storage.save(checkpoint(state={"n": 1})))
    assert await asyncio.to_thread(stall.entered.wait, 60)
    later = asyncio.create_task(storage.save(checkpoint(state={"n": 2})))
    await asyncio.wait([later], timeout=0.2)
    stall.released.set()
    await asyncio.gather(earlier, later)
    assert (await storage.load("c1")).state == {"n": 2}
