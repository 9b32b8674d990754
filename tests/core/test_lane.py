"""The thread that saves hand their blocking work to."""

import asyncio
import functools
import gc
import multiprocessing
import threading

import pytest
from agent_framework import InMemoryCheckpointStorage

from checkpoint_vault import Vault, VaultedCheckpointStorage
from checkpoint_vault._lane import Lane
from tests.support.data import checkpoint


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


def test_closing_waits_for_queued_jobs_and_can_be_repeated():
    lane, gate, seen = Lane("test"), threading.Event(), []
    lane.submit(gate.wait)
    lane.submit(lambda: seen.append("queued"))
    threading.Timer(0.05, gate.set).start()
    lane.close()
    assert seen == ["queued"]
    lane.close()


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


def test_a_vault_that_is_never_closed_leaves_no_thread(key):
    before, vault = set(threading.enumerate()), Vault(":memory:", key=key)
    asyncio.run(VaultedCheckpointStorage(InMemoryCheckpointStorage(), vault).save(checkpoint()))
    (thread,) = set(threading.enumerate()) - before
    del vault
    for _ in range(600):
        gc.collect()
        thread.join(0.1)
        if not thread.is_alive():
            break
    assert not thread.is_alive()
