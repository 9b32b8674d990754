"""A run whose checkpoint was not saved fails, however it is run."""

import contextlib
import itertools

import pytest
from agent_framework import (
    Executor,
    FileCheckpointStorage,
    InMemoryCheckpointStorage,
    SecretString,
    WorkflowBuilder,
    WorkflowContext,
    WorkflowExecutor,
    handler,
    response_handler,
)
from agent_framework.orchestrations import ConcurrentBuilder, SequentialBuilder

from checkpoint_vault import Protection, SetupError, StorageError, Vault, VaultUnavailableError
from checkpoint_vault.vault import shared_records_of
from tests.servers.postgres import PostgresServer
from tests.support.data import TOKEN

from .parts import Gate, deployer, gated, resume


class Failing(InMemoryCheckpointStorage):
    """Fails its save number `at`, counted from 0."""

    def __init__(self, at):
        super().__init__()
        self.left = at

    async def save(self, checkpoint):
        self.left -= 1
        if self.left == -1:
            raise ConnectionError
        return await super().save(checkpoint)


async def streamed(storage):
    async for _ in gated([]).run("go", checkpoint_storage=storage, stream=True):
        pass


def nested(storage):
    inner = WorkflowBuilder(name="inner", start_executor=Gate([]), checkpoint_storage=storage).build()
    return WorkflowBuilder(name="outer", start_executor=WorkflowExecutor(inner, "inner")).build().run("go")


def sequence(storage):
    return SequentialBuilder(participants=[deployer()], checkpoint_storage=storage).build()


def agents(*names):
    made = [deployer() for _ in names]
    for agent, name in zip(made, names, strict=True):
        agent.name = agent.id = name
    return made


RUNS = {
    "run": lambda storage: gated([]).run("go", checkpoint_storage=storage),
    "stream": streamed,
    "sub-workflow": nested,
    "sequence": lambda storage: sequence(storage).run("go"),
    "fan-in": lambda storage: (
        ConcurrentBuilder(participants=agents("a", "b"), checkpoint_storage=storage).build().run("go")
    ),
    "as_agent": lambda storage: sequence(storage).as_agent().run("go"),
}


@pytest.mark.parametrize("way", RUNS)
async def test_each_failed_save_fails_the_run_and_a_bare_storage_is_as_before(vault, way):
    told = []
    protection = Protection(vault, on_save_error=lambda error, _: told.append(error))
    await RUNS[way](protection.wrap(counting := Failing(-1)))
    saves = range(-1 - counting.left)
    assert len(saves) >= 2
    for at in saves:
        with pytest.raises(StorageError, match="ConnectionError") as raised:
            await RUNS[way](protection.wrap(bare := Failing(at)))
        assert (told.pop(), bare.left) == (raised.value, -1)
        await RUNS[way](Failing(at))


async def test_a_scope_that_is_not_set_fails_the_run(vault, bare):
    with pytest.raises(SetupError, match="scope"):
        await RUNS["run"](Protection(vault, scope=lambda: "").wrap(bare))


async def test_a_storage_of_the_applications_may_retry_around_the_wrapper(vault):
    class Retrying:
        def __getattr__(self, name):
            return getattr(wrapper, name)

        async def save(self, checkpoint):
            with contextlib.suppress(StorageError):
                return await wrapper.save(checkpoint)
            return await wrapper.save(checkpoint)

    wrapper = Protection(vault).wrap(Failing(1))
    assert (await RUNS["run"](Retrying())).get_request_info_events()


async def test_state_that_the_framework_cannot_collect_fails_the_run(storage, bare):
    class Broken(Gate):
        async def on_checkpoint_save(self):
            raise RuntimeError

    def run(on):
        return WorkflowBuilder(name="flow", start_executor=Broken([]), checkpoint_storage=on).build().run("go")

    await run(bare)
    with pytest.raises(StorageError, match="on_checkpoint_save"):
        await run(storage)


class Ask(Executor):
    @handler
    async def ask(self, token: SecretString, ctx: WorkflowContext) -> None:
        ctx.set_state("token", token)
        await ctx.request_info("Pay?", str)

    @response_handler
    async def approved(self, question: str, reply: str, ctx: WorkflowContext[str]) -> None:
        await ctx.send_message(reply)


class Pay(Executor):
    def __init__(self, payments):
        super().__init__("pay")
        self.payments = payments

    @handler
    async def pay(self, reply: str, ctx: WorkflowContext[str, str]) -> None:
        self.payments.append(ctx.get_state("token").get_secret_value())
        await ctx.yield_output("paid")


async def test_postgresql_stops_at_each_save_of_a_workflow_that_pauses_and_pays(tmp_path, key):
    class Stopping(FileCheckpointStorage):
        """Stops the vault's server once it has `at` checkpoints, and lets the five seconds of trust run out."""

        def stop_if_due(self):
            if len(list(self.storage_path.glob("*.json"))) == at:
                server.stop(crash=True)
                shared_records_of(vault).forget()

        async def save(self, checkpoint):
            saved = await super().save(checkpoint)
            self.stop_if_due()
            return saved

    def workflow():
        ask = Ask("ask")
        return WorkflowBuilder(name="pay", start_executor=ask).add_edge(ask, Pay(payments)).build()

    outcomes = []
    with PostgresServer() as server, Vault(f"{server.new_url()}?timeout=1", key=key, create=True) as vault:
        for at in itertools.count():
            payments, is_paused = [], False
            storage = Protection(vault).wrap(bare := Stopping(tmp_path / str(at)))
            bare.stop_if_due()
            try:
                paused = await workflow().run(SecretString(TOKEN), checkpoint_storage=storage)
                is_paused = bool(paused.get_request_info_events())
                await resume(workflow(), storage, "yes")
            except VaultUnavailableError:
                outcomes.append((is_paused, len(payments)))
            else:
                break  # the server stopped after the last save
            server.start()
            storage = Protection(vault).wrap(FileCheckpointStorage(bare.storage_path))
            saved = await storage.list_checkpoints(workflow_name="pay")
            assert len(saved) == at
            if is_paused and not payments:
                [pause, *_] = (each for each in saved if each.pending_request_info_events)
                replies = dict.fromkeys(pause.pending_request_info_events, "yes")
                await workflow().run(checkpoint_id=pause.checkpoint_id, checkpoint_storage=storage, responses=replies)
                assert payments == [TOKEN]
    assert (len(outcomes), payments) == (at, [TOKEN])
    assert list(dict.fromkeys(outcomes)) == [(False, 0), (True, 0), (True, 1)]
