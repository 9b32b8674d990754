"""A cancellation at every await of every operation."""

import asyncio
import contextlib
import itertools
import types

import pytest
from agent_framework import FileSessionStore

from checkpoint_vault import VaultedSessionStore
from tests.faults import commands
from tests.faults.injection import run_again
from tests.faults.kinds import ABSENT
from tests.faults.ledger import KINDS, SOAK, Ledger, names, scale
from tests.faults.scene import Scene
from tests.support.data import mode

OPERATIONS = {
    "save": lambda ledger, stores, name: ledger.write(stores, name.replace("kept", "new")),
    "overwrite": lambda ledger, stores, name: ledger.write(stores, name),
    "delete": lambda ledger, stores, name: ledger.write(stores, name, delete=True),
    "load": lambda ledger, stores, name: stores.read(name),
    "get_latest": lambda ledger, stores, name: stores.wrapper(name).get_latest(workflow_name="flow"),
    "list": lambda ledger, stores, name: stores.wrapper(name).list_checkpoints(workflow_name="flow"),
}
CANCELLED_KINDS = scale(("checkpoint", "session-readable", "history"), (*KINDS, "history", "file", "sqlsession"))
CASES = [(kind, doing) for kind in CANCELLED_KINDS for doing in list(OPERATIONS)[: None if "checkpoint" in kind else 4]]
# That store never awaits, and neither does a wrapper that has just read its records.
CASES = [case for case in CASES if case not in (("sqlsession", "load"), ("sqlsession", "delete"))]


@types.coroutine
def watched(coroutine, on_suspend):
    resume, value = coroutine.send, None
    while True:
        try:
            awaited = resume(value)
        except StopIteration as stop:
            return stop.value
        on_suspend(awaited)
        try:
            resume, value = coroutine.send, (yield awaited)
        except asyncio.CancelledError as error:
            resume, value = coroutine.throw, error


async def cancel_at(coroutine, number, moment):
    """Cancel as suspension `number` begins or ends, or as the loop shuts down there. Say whether it was reached."""
    suspensions, reached = itertools.count(), []

    def cancel(_=None):
        for each in asyncio.all_tasks() - {caller} if moment == "shutdown" else [task]:
            each.cancel()

    def on_suspend(awaited):
        if next(suspensions) == number:
            reached.append(True)
            if moment == "end" and awaited is not None:
                awaited.add_done_callback(cancel)
            else:
                asyncio.get_running_loop().call_soon(cancel)

    async def work():
        await watched(coroutine, on_suspend)

    caller, task = asyncio.current_task(), asyncio.create_task(work())
    with contextlib.suppress(asyncio.CancelledError):
        await task
    assert task.cancelled() == bool(reached), "the cancellation was swallowed"
    await asyncio.gather(*asyncio.all_tasks() - {caller}, return_exceptions=True)
    return bool(reached)


@pytest.mark.parametrize(("kind", "operation"), CASES)
def test_cancellation_at_every_await(site, kind, operation):
    name = f"{kind}-kept"
    ledger = Ledger(site, [name])
    with site.open(verify_saves=SOAK) as stores:
        for moment in ("start", "end", "shutdown"):
            for number in itertools.count():
                reached = asyncio.run(cancel_at(OPERATIONS[operation](ledger, stores, name), number, moment))
                asyncio.run(ledger.check(stores))
                assert site.cleartext() == []
                assert {mode(path) for path in site.data.rglob("*.json")} <= {0o600}
                if operation == "save":
                    asyncio.run(ledger.write(stores, f"{kind}-new", delete=True))
                asyncio.run(ledger.write(stores, name))
                if not reached:
                    break
            assert number >= 1
    ledger.check_afresh()


@pytest.mark.parametrize("operation", [commands.EraseThroughWrappers(), commands.PruneThroughWrappers()], ids=str)
def test_a_removal_that_is_cancelled_at_any_call_on_a_store_finishes_when_repeated(root, monkeypatch, operation):
    async def is_cancelled_at(number):
        async def cancelling(call):
            if next(calls) == number:
                task.cancel()
            return await call

        calls, task = itertools.count(), asyncio.create_task(operation.call(scene))
        with monkeypatch.context() as patch:
            patch.setattr(asyncio, "run_coroutine_threadsafe", lambda call, loop: submit(cancelling(call), loop))
            await asyncio.wait([task])
        assert task.cancelled() == (next(calls) > number), "the cancellation was swallowed"
        return task.cancelled()

    scene, submit, halfway = Scene(root), asyncio.run_coroutine_threadsafe, 0
    operation.prepare(scene)
    before = scene.read()
    for number in itertools.count(0, scale(3, 1)):
        scene.write(before)
        if not asyncio.run(is_cancelled_at(number)):
            break
        operation.check_unfinished(scene)
        halfway += len({scene.version_of(name) == ABSENT for name in operation.changes}) == 2
        run_again(operation, scene)
        operation.check_finished(scene)
    operation.check_finished(scene)
    scene.close()
    assert halfway, "no cancellation stopped it between two removals"


def test_cancelled_saves_do_not_disturb_those_that_share_their_commit(site, ledger):
    async def scenario(stores):
        for turns in range(12):
            tasks = [asyncio.create_task(ledger.write(stores, name)) for name in names(f"turn{turns}x", 2)]
            await asyncio.sleep(turns / 2000)
            for task in tasks[::3]:
                task.cancel()
            await asyncio.gather(*(task for task in tasks if task not in tasks[::3]))
            await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True)

    with site.open() as stores:
        asyncio.run(scenario(stores))
    ledger.check_afresh()


def test_a_cancelled_set_does_not_land_on_top_of_a_later_one(site, ledger):
    """Unwrapped, this store drops the cancelled write."""

    async def scenario(stores):
        writing, overtaken = asyncio.Event(), asyncio.Event()

        class SlowOnce(FileSessionStore):
            async def set(self, session_id, session):
                if not writing.is_set():
                    writing.set()
                    with contextlib.suppress(TimeoutError):
                        await asyncio.wait_for(overtaken.wait(), 0.5)
                await super().set(session_id, session)

        stores.kind("session").store = VaultedSessionStore(SlowOnce(site.folders[1]), stores.vault)
        first = asyncio.create_task(ledger.write(stores, "session-kept0"))
        await writing.wait()
        first.cancel()
        await asyncio.wait([first])
        await ledger.write(stores, "session-kept0")
        overtaken.set()
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})

    with site.open() as stores:
        asyncio.run(scenario(stores))
    ledger.check_afresh()
