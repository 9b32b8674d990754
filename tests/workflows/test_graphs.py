"""Graph workflows pause, and resume in a new workflow, storage and vault."""

import dataclasses

from agent_framework import (
    Executor,
    SecretString,
    WorkflowBuilder,
    WorkflowContext,
    WorkflowExecutor,
    handler,
    register_checkpoint_type,
    response_handler,
)
from pydantic import SecretBytes, SecretStr

from tests.support.data import TOKEN

from .parts import Gate, gated, resume, revealed

OTHER = "tok-90be55d1c3a7f248"


@dataclasses.dataclass
class Login:
    user: str
    password: SecretString


register_checkpoint_type(Login)


class Forward(Executor):
    @handler
    async def forward(self, message: object, ctx: WorkflowContext[object]) -> None:
        await ctx.send_message(message)


async def test_executor_state(start):
    held = {"token": SecretString(TOKEN), "text": SecretStr(OTHER), "bytes": SecretBytes(b"\xff" + OTHER.encode())}
    with start(TOKEN, OTHER) as storage:
        await gated([]).run(held, checkpoint_storage=storage)
    used = []
    with start(TOKEN, OTHER) as storage:
        result = await resume(gated(used), storage, "yes")
    assert result.get_outputs() == ["done"]
    assert used == [held]
    assert revealed(used[0]["token"]) == TOKEN


async def test_shared_state(start):
    used = []

    class Keeper(Executor):
        @handler
        async def keep(self, token: SecretString, ctx: WorkflowContext) -> None:
            ctx.set_state("login", Login("ci", token))
            await ctx.request_info("Go ahead?", str)

        @response_handler
        async def use(self, request: str, reply: str, ctx: WorkflowContext) -> None:
            used.append(ctx.get_state("login"))

    def build(storage):
        return WorkflowBuilder(name="shared", start_executor=Keeper("keeper"), checkpoint_storage=storage).build()

    with start() as storage:
        await build(storage).run(SecretString(TOKEN))
    with start() as storage:
        await resume(build(storage), storage, "yes")
    assert [revealed(login.password) for login in used] == [TOKEN]


async def test_a_message_in_flight(start):
    def build(used):
        first = Forward("first")
        return WorkflowBuilder(name="relay", start_executor=first).add_edge(first, Gate(used)).build()

    with start() as storage:
        await build([]).run(Login("ci", SecretString(TOKEN)), checkpoint_storage=storage)
    used = []
    with start() as storage:
        checkpoints = await storage.list_checkpoints(workflow_name="relay")
        (in_flight,) = [checkpoint for checkpoint in checkpoints if checkpoint.messages.get("first")]
        await build([]).run(checkpoint_id=in_flight.checkpoint_id, checkpoint_storage=storage)
        await resume(build(used), storage, "yes")
    assert [revealed(login.password) for login in used] == [TOKEN]


async def test_a_fan_in_that_waits_for_one_branch(start):
    used = []

    class Slow(Executor):
        @handler
        async def ask(self, message: object, ctx: WorkflowContext) -> None:
            await ctx.request_info("The second token?", SecretString)

        @response_handler
        async def forward(self, request: str, reply: SecretString, ctx: WorkflowContext[SecretString]) -> None:
            await ctx.send_message(reply)

    class Join(Executor):
        @handler
        async def join(self, tokens: list[object], ctx: WorkflowContext) -> None:
            used.extend(tokens)

    def build():
        split, branches = Forward("split"), [Forward("fast"), Slow("slow")]
        builder = WorkflowBuilder(name="fan", start_executor=split).add_fan_out_edges(split, branches)
        return builder.add_fan_in_edges(branches, Join("join")).build()

    with start() as storage:
        await build().run(SecretString(TOKEN), checkpoint_storage=storage)
    with start(TOKEN, OTHER) as storage:
        await resume(build(), storage, SecretString(OTHER))
    assert sorted(map(revealed, used)) == [TOKEN, OTHER]


async def test_a_request_and_its_reply(start):
    class Renew(Executor):
        @handler
        async def ask(self, token: SecretString, ctx: WorkflowContext) -> None:
            await ctx.request_info(Login("ci", token), SecretString)

        @response_handler
        async def renew(self, request: Login, reply: SecretString, ctx: WorkflowContext[object]) -> None:
            await ctx.send_message((request.password, reply))

    def build(used):
        renew = Renew("renew")
        return WorkflowBuilder(name="renew", start_executor=renew).add_edge(renew, Gate(used)).build()

    with start() as storage:
        result = await build([]).run(SecretString(TOKEN), checkpoint_storage=storage)
    assert revealed(result.get_request_info_events()[0].data.password) == TOKEN
    with start(TOKEN, OTHER) as storage:
        await resume(build([]), storage, SecretString(OTHER))
    used = []
    with start(TOKEN, OTHER) as storage:
        await resume(build(used), storage, "yes")
    assert list(map(revealed, used[0])) == [TOKEN, OTHER]


async def test_a_sub_workflow(start):
    def build(used):
        child = WorkflowExecutor(gated(used), id="child", propagate_request=True, allow_direct_output=True)
        return WorkflowBuilder(name="parent", start_executor=child).build()

    with start() as storage:
        await build([]).run(SecretString(TOKEN), checkpoint_storage=storage)
    used = []
    with start() as storage:
        result = await resume(build(used), storage, "yes")
    assert result.get_outputs() == ["done"]
    assert list(map(revealed, used)) == [TOKEN]


async def test_a_bearer_copy(start):
    held = {"token": SecretString(TOKEN), "headers": {"Authorization": f"Bearer {TOKEN}"}}
    with start() as storage:
        await gated([]).run(held, checkpoint_storage=storage)
    used = []
    with start() as storage:
        await resume(gated(used), storage, "yes")
    assert used == [held]
    assert type(used[0]["headers"]["Authorization"]) is str


async def test_a_bearer_copy_of_a_config_value_that_is_never_wrapped(start):
    with start(config={"API_TOKEN": TOKEN}) as storage:
        await gated([]).run(f"Bearer {TOKEN}", checkpoint_storage=storage)
    used = []
    with start(config={"API_TOKEN": TOKEN}) as storage:
        await resume(gated(used), storage, "yes")
    assert used == [f"Bearer {TOKEN}"]
