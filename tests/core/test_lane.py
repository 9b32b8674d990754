"""The thread that saves hand their blocking work to."""

import asyncio
import functools
import gc
import multiprocessing
import os
import subprocess
import sys
import threading

import pytest
from agent_framework import FileCheckpointStorage, InMemoryCheckpointStorage

from checkpoint_vault import Vault, VaultedCheckpointStorage
from checkpoint_vault._lane import Lane
from checkpoint_vault.stores.folder import private as folder_module
from checkpoint_vault.vault.writer import _BATCH
from tests.support.data import checkpoint, mode


async def run_on(lane, call):
    await asyncio.wait_for(lane.run(call), 60)


async def test_calls_run_in_order_on_one_other_thread():
    lane, seen = Lane("test"), []
    await asyncio.gather(*(lane.run(lambda n=n: seen.append((n, threading.get_ident()))) for n in range(100)))
    numbers, threads = zip(*seen, strict=True)
    assert numbers == tuple(range(100))
    assert len({*threads, threading.get_ident()}) == 2


async def test_an_error_reaches_its_caller_and_the_lane_goes_on():
    lane, seen = Lane("test"), []
    with pytest.raises(ZeroDivisionError):
        await run_on(lane, lambda: 1 / 0)
    await run_on(lane, lambda: seen.append("next"))
    assert seen == ["next"]


async def test_a_cancelled_call_still_runs_and_disturbs_nothing(caplog):
    lane, gate, seen = Lane("test"), threading.Event(), []
    lane.submit(gate.wait)
    lane.run(lambda: seen.append("cancelled")).cancel()
    gate.set()
    await run_on(lane, lambda: seen.append("next"))
    assert seen == ["cancelled", "next"]
    assert caplog.records == []


def test_a_call_that_outlives_its_loop_leaves_the_lane_working():
    lane, gate, seen = Lane("test"), threading.Event(), []

    async def abandon():
        lane.run(gate.wait)

    asyncio.run(abandon())
    gate.set()
    asyncio.run(run_on(lane, lambda: seen.append("next")))
    assert seen == ["next"]


def test_draining_waits_for_queued_jobs_and_leaves_the_lane_usable():
    lane, gate, seen = Lane("test"), threading.Event(), []
    lane.submit(gate.wait)
    lane.submit(lambda: seen.append("queued"))
    threading.Timer(0.05, gate.set).start()
    lane.drain()
    assert seen == ["queued"]
    lane.drain()
    asyncio.run(run_on(lane, lambda: seen.append("later")))
    assert seen == ["queued", "later"]


@pytest.mark.parametrize("last_line", ["", "del lane"])
def test_the_exit_waits_for_queued_jobs(last_line):
    program = f"""
import time
from checkpoint_vault._lane import Lane

lane = Lane("test")
lane.submit(lambda: time.sleep(1))
lane.submit(lambda: print("done"))
{last_line}
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=90, check=True)
    assert ended.stdout == "done\n"


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_gets_a_thread_of_its_own_and_none_of_the_parents_jobs():
    lane, gate, seen = Lane("test"), threading.Event(), []
    lane.submit(gate.wait)
    lane.submit(functools.partial(seen.append, "parent"))

    def work():
        asyncio.run(run_on(lane, functools.partial(seen.append, "child")))
        assert seen == ["child"]

    child = multiprocessing.get_context("fork").Process(target=work, daemon=True)
    child.start()
    child.join(90)
    gate.set()
    assert child.exitcode == 0


def threads_of_two_saves(bare, vault):
    before = set(threading.enumerate())
    for name in ("first", "second"):
        asyncio.run(VaultedCheckpointStorage(bare, vault).save(checkpoint(name)))
    threads = {thread for thread in set(threading.enumerate()) - before if thread.name.startswith("checkpoint-vault")}
    assert len(threads) == 2
    return threads


def test_a_closed_vault_leaves_no_thread(bare, vault):
    threads = threads_of_two_saves(bare, vault)
    vault.close()
    assert not any(thread.is_alive() for thread in threads)


def test_a_vault_that_is_never_closed_leaves_no_thread(bare, key):
    for thread in threads_of_two_saves(bare, Vault(":memory:", key=key)):
        for _ in range(600):
            gc.collect()
            thread.join(0.1)
            if not thread.is_alive():
                break
        assert not thread.is_alive()


async def test_saves_that_could_start_no_thread_do_not_hold_up_the_next(vault, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    storage = VaultedCheckpointStorage(InMemoryCheckpointStorage(), vault)
    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", refuse)
        for _ in range(_BATCH):
            with pytest.raises(RuntimeError):
                await storage.save(checkpoint())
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
    monkeypatch.setattr(folder_module, "_wide_files", sweep := Stall(folder_module._wide_files))
    sweeping = asyncio.create_task(storage.save(checkpoint()))
    assert await asyncio.to_thread(sweep.entered.wait, 60)
    assert await asyncio.wait_for(other.save(checkpoint("second")), 60) == "second"
    assert not sweeping.done()
    sweep.released.set()
    await sweeping


async def test_a_save_cancelled_at_its_chmod_leaves_the_loop_free(storage, vault, folder, monkeypatch):
    await storage.save(checkpoint("first"))
    monkeypatch.setattr(os, "chmod", chmod := Stall(os.chmod))
    umask = os.umask(0o022)
    try:
        saving = asyncio.create_task(storage.save(checkpoint("second")))
        assert await asyncio.to_thread(chmod.entered.wait, 60)
    finally:
        os.umask(umask)
    saving.cancel()
    with pytest.raises(asyncio.CancelledError):
        await saving
    chmod.released.set()
    vault.close()
    assert threading.current_thread() not in chmod.threads
    assert mode(folder / "second.json") == 0o600
