"""Agents, orchestrations and the functional API pause, and resume in a new workflow, storage and vault."""

import os

import pytest
from agent_framework import (
    AgentSession,
    Content,
    Executor,
    FileSessionStore,
    InMemoryHistoryProvider,
    Message,
    RunContext,
    SecretString,
    WorkflowBuilder,
    WorkflowContext,
    handler,
    step,
    workflow,
)

from checkpoint_vault import ConfigMissingError, Vault, VaultedSessionStore
from tests.servers.common import need_module
from tests.support.data import TOKEN, assert_no_cleartext, records

from .parts import Gate, SignIn, approve, deployer, resume, revealed

TODAY = "tok-e81d07c65fa3b924"

pytestmark = pytest.mark.filterwarnings("ignore:.*FUNCTIONAL_WORKFLOWS.*")
# The framework's `AgentSession.to_dict()` warns of any secret in the state, and hands it on unchanged.
session_warning = pytest.mark.filterwarnings("ignore:.*SecretString.*:RuntimeWarning")


def alone(agent):
    return WorkflowBuilder(name="agent", start_executor=agent).build()


@session_warning
async def test_session_state(start):
    with start() as storage:
        agent = deployer(context_providers=[SignIn([], SecretString(TOKEN))])
        await alone(agent).run("deploy", checkpoint_storage=storage)
    used = []
    with start() as storage:
        await resume(alone(deployer(context_providers=[SignIn(used)])), storage, approve)
    assert list(map(revealed, used)) == [TOKEN]


async def test_run_kwargs(start):
    with start(TOKEN, TODAY) as storage:
        await alone(deployer()).run(
            "deploy",
            checkpoint_storage=storage,
            function_invocation_kwargs={"token": SecretString(TOKEN)},
            client_kwargs={"api_key": SecretString(TODAY)},
        )
    used = []
    with start(TOKEN, TODAY) as storage:
        await resume(alone(deployer(used)), storage, approve)
    assert list(map(revealed, used)) == [TOKEN]


async def test_a_run_kwarg_kept_as_a_config_name_resumes_with_todays_value(start, monkeypatch):
    options = {"config": ["DEPLOY_TOKEN"], "config_only": True}
    monkeypatch.setenv("DEPLOY_TOKEN", TOKEN)
    with start(**options) as storage:
        kwargs = {"token": SecretString(TOKEN)}
        await alone(deployer()).run("deploy", checkpoint_storage=storage, function_invocation_kwargs=kwargs)
    used = []
    with start(TOKEN, TODAY, **options) as storage:
        monkeypatch.delenv("DEPLOY_TOKEN")
        with pytest.raises(ConfigMissingError, match="DEPLOY_TOKEN"):
            await resume(alone(deployer(used)), storage, approve)
        monkeypatch.setenv("DEPLOY_TOKEN", TODAY)
        await resume(alone(deployer(used)), storage, approve)
    assert list(map(revealed, used)) == [TODAY]


async def test_an_orchestration(start):
    sequential = need_module("agent_framework_orchestrations").SequentialBuilder

    def build(used):
        return sequential(participants=[deployer(used)]).build()

    with start(TOKEN, TODAY) as storage:
        first = build([])
        message = Message("user", ["deploy"], additional_properties={"on_behalf_of": SecretString(TODAY)})
        await first.run(message, checkpoint_storage=storage, function_invocation_kwargs={"token": SecretString(TOKEN)})
    used = []
    with start(TOKEN, TODAY) as storage:
        latest = await storage.get_latest(workflow_name=first.name)
        responses = {name: approve(event.data) for name, event in latest.pending_request_info_events.items()}
        await build(used).run(checkpoint_id=latest.checkpoint_id, checkpoint_storage=storage, responses=responses)
    assert list(map(revealed, used)) == [TOKEN]
    conversation = latest.state["_executor_state"]["deployer"]["full_conversation"]
    assert revealed(conversation[0].additional_properties["on_behalf_of"]) == TODAY


async def test_a_workflow_as_an_agent(start):
    class Unpack(Executor):
        @handler
        async def unpack(self, messages: list[Message], ctx: WorkflowContext[object]) -> None:
            await ctx.send_message(messages[-1].additional_properties["token"])

    def build(used):
        unpack = Unpack("unpack")
        return WorkflowBuilder(name="inner", start_executor=unpack).add_edge(unpack, Gate(used)).build().as_agent()

    with start() as storage:
        message = Message("user", ["go"], additional_properties={"token": SecretString(TOKEN)})
        await build([]).run(message, checkpoint_storage=storage)
    used = []
    with start() as storage:
        latest = await storage.get_latest(workflow_name="inner")
        (request_id,) = latest.pending_request_info_events
        reply = Message("tool", [Content.from_function_result(request_id, result="yes")])
        response = await build(used).run(reply, checkpoint_id=latest.checkpoint_id, checkpoint_storage=storage)
    assert response.text == "done"
    assert list(map(revealed, used)) == [TOKEN]


async def sign_in(user: str) -> SecretString:
    return SecretString(os.environ["ISSUED_TOKEN"])


async def test_the_functional_api(start, monkeypatch):
    used, sign_in_once = [], step(sign_in)
    monkeypatch.setenv("ISSUED_TOKEN", TODAY)

    @workflow
    async def release(password: SecretString, ctx: RunContext) -> str:
        token = await sign_in_once("ci")
        await ctx.request_info("Go ahead?", str)
        used.extend([password, token])
        return "done"

    with start(TOKEN, TODAY) as storage:
        await release.build(checkpoint_storage=storage).run(SecretString(TOKEN))
    monkeypatch.delenv("ISSUED_TOKEN")  # the step's result has to come from the checkpoint
    with start(TOKEN, TODAY) as storage:
        result = await resume(release.build(), storage, "yes")
    assert result.get_outputs() == ["done"]
    assert list(map(revealed, used)) == [TOKEN, TODAY]


async def test_several_turns_with_a_session_store(tmp_path, vault_path, key, encrypt_state):
    used = []
    for turn, token in enumerate([SecretString(TOKEN), None, None]):
        with Vault(vault_path, key=key, create=True) as vault:
            store = VaultedSessionStore(FileSessionStore(tmp_path / "sessions"), vault, encrypt_state=encrypt_state)
            session = await store.get("chat") or AgentSession(session_id="chat")
            agent = deployer(context_providers=[SignIn(used, token), InMemoryHistoryProvider()])
            message = Message("user", [f"turn {turn}, with {TOKEN}"], additional_properties={"as": SecretString(TODAY)})
            await agent.run(message, session=session)
            await store.set("chat", session)
        assert len(records(vault_path)) == 2
        assert_no_cleartext(tmp_path, TOKEN, TODAY)
    assert list(map(revealed, used)) == [TOKEN] * 3
    asked = [message for message in session.state["in_memory"]["messages"] if message.role == "user"]
    assert [message.text for message in asked] == [f"turn {turn}, with {TOKEN}" for turn in range(3)]
    assert [revealed(message.additional_properties["as"]) for message in asked] == [TODAY] * 3
