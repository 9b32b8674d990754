"""Checkpoints of workflows in real Foundry hosts."""

import dataclasses
import datetime
import hashlib
import json
import re
import sys

import pytest
from agent_framework import (
    Executor,
    FileCheckpointStorage,
    Message,
    SecretString,
    WorkflowBuilder,
    WorkflowContext,
    handler,
    response_handler,
)

from checkpoint_vault import IntegrityError, SetupError, UnprotectableError, Vault, maintenance
from checkpoint_vault._framework import encode_checkpoint_value
from tests.stores.places import github_token
from tests.support.data import TOKEN, assert_no_cleartext, checkpoint, files_holding, mode, records
from tests.workflows.parts import Gate, revealed

from .foundry_host import Invocations, Responses, RoutedInvocations, as_hosted, core, hosting, invoke, post

# isort: split
from checkpoint_vault.foundry import VaultedCheckpointStoreProvider

pytestmark = pytest.mark.usefixtures("state_root")

TODAY = "tok-e81d07c65fa3b924"
every_host = pytest.mark.parametrize("host_type", [Invocations, RoutedInvocations, Responses])


@dataclasses.dataclass
class Order:
    token: SecretString


ORDER = f"{Order.__module__}:Order"


class FileProvider(hosting.ContextScopedStoreProvider):
    """A provider of the application's own, whose stores have no `load_with_hash`."""

    def __init__(self, folder):
        self.folder = folder

    def get_store(self, *, config, context_id, platform_context):
        return FileCheckpointStorage(self.folder)


@every_host
async def test_pause_and_resume(host_type, encrypt_state, tmp_path, vault_path, key):
    host = host_type()
    held = {"token": SecretString(TOKEN), "header": f"Bearer {TOKEN}"}
    for turn in (lambda provider: host.pause(provider, held), host.resume):
        with Vault(vault_path, key=key, create=True) as vault:
            assert await turn(VaultedCheckpointStoreProvider(vault, encrypt_state=encrypt_state)), host.answer.text
        assert_no_cleartext(tmp_path, TOKEN, hashlib.sha256(TOKEN.encode()).hexdigest())
    assert host.used == [held]
    assert revealed(host.used[0]["token"]) == TOKEN


@pytest.mark.filterwarnings("ignore:Hosting WorkflowAgent")
async def test_a_workflow_hosted_as_an_agent(encrypt_state, vault, tmp_path):
    class SignIn(Executor):
        @handler
        async def sign_in(self, messages: list[Message], ctx: WorkflowContext[object]) -> None:
            await ctx.send_message(SecretString(TOKEN))

    async def turn(**body):
        sign_in = SignIn("sign_in")
        host = hosting.ResponsesHostServer(
            WorkflowBuilder(name="inner", start_executor=sign_in).add_edge(sign_in, Gate(used)).build().as_agent(),
            checkpoint_store_provider=VaultedCheckpointStoreProvider(vault, encrypt_state=encrypt_state),
            configure_observability=None,
        )
        return (await post(host, "/responses", {"store": True, **body})).json()

    used = []
    paused = await turn(input="go")
    reply = {"type": "function_call_output", "call_id": paused["output"][-1]["call_id"], "output": "yes"}
    assert (await turn(input=[reply], previous_response_id=paused["id"]))["status"] == "completed"
    assert list(map(revealed, used)) == [TOKEN]
    assert_no_cleartext(tmp_path)


async def test_the_search_sees_into_the_hosts_store(tmp_path):
    assert await Invocations().pause(None, TOKEN)
    assert files_holding(tmp_path, TOKEN)


@every_host
async def test_a_config_value_changes_during_the_pause(host_type, encrypt_state, vault, tmp_path, monkeypatch):
    host = host_type()
    provider = VaultedCheckpointStoreProvider(vault, config=iter(["API_TOKEN"]), encrypt_state=encrypt_state)
    monkeypatch.setenv("API_TOKEN", TOKEN)
    assert await host.pause(provider)
    monkeypatch.delenv("API_TOKEN")
    assert not await host.resume(provider)
    monkeypatch.setenv("API_TOKEN", TODAY)
    assert await host.resume(provider), host.answer.text
    assert list(map(revealed, host.used)) == [TODAY]
    assert_no_cleartext(tmp_path, TOKEN, TODAY)


async def test_a_secret_reply(encrypt_state, vault, tmp_path):
    class Ask(Executor):
        @handler
        async def ask(self, message: str, ctx: WorkflowContext) -> None:
            await ctx.request_info("Your token?", SecretString)

        @response_handler
        async def forward(self, request: str, reply: SecretString, ctx: WorkflowContext[object]) -> None:
            await ctx.send_message(reply)

    def build(used):
        ask = Ask("ask")
        return WorkflowBuilder(name="ask", start_executor=ask).add_edge(ask, Gate(used)).build()

    host, provider = Invocations(build), VaultedCheckpointStoreProvider(vault, encrypt_state=encrypt_state)
    assert await host.pause(provider, "go")
    assert await host.resume(provider, SecretString(TOKEN)), host.answer.text
    host.request_id = host.answer.json()["output"][-1]["request_id"]
    assert await host.resume(provider)
    assert list(map(revealed, host.used)) == [TOKEN]
    assert_no_cleartext(tmp_path)


@pytest.mark.parametrize("host_type", [Invocations, Responses])
@pytest.mark.parametrize("allowed_by", ["provider", "option"])
async def test_the_allow_list(host_type, allowed_by, encrypt_state, vault, vault_path, tmp_path):
    host, order = host_type(), Order(SecretString(TOKEN))
    assert not await host.pause(VaultedCheckpointStoreProvider(vault, encrypt_state=encrypt_state), order)
    assert "not checkpoint-allowlisted" in host.answer.text
    assert records(vault_path) == {}

    options = {"allowed_checkpoint_types": [ORDER]}
    if allowed_by == "provider":
        options = {"provider": hosting.CheckpointStoreProvider(**options)}
    provider = VaultedCheckpointStoreProvider(vault, encrypt_state=encrypt_state, **options)
    assert await host.pause(provider, order), host.answer.text
    assert await host.resume(provider)
    assert host.used == [order]
    assert_no_cleartext(tmp_path)


async def test_a_store_without_a_hash_of_its_own(encrypt_state, vault, folder, tmp_path):
    host, config = Invocations(), {"API_TOKEN": TOKEN}
    provider = VaultedCheckpointStoreProvider(vault, FileProvider(folder), config=config, encrypt_state=encrypt_state)
    assert await host.pause(provider), host.answer.text
    assert mode(folder) == 0o700

    # The host's hash can be had without the vault, so it gives a guess at the secret nothing to check against.
    stored = await FileCheckpointStorage(folder).get_latest(workflow_name="gated")
    digest = hashlib.sha256(json.dumps(encode_checkpoint_value(stored.to_dict()), sort_keys=True).encode())
    assert files_holding(tmp_path / "host", digest.hexdigest())

    config["API_TOKEN"] = TODAY
    assert await host.resume(provider), host.answer.text
    assert list(map(revealed, host.used)) == [TODAY]
    assert_no_cleartext(tmp_path, TOKEN, TODAY)


@pytest.mark.parametrize("own", [False, True])
async def test_a_workflow_that_paused_before_the_provider_was_added(own, vault, folder):
    host, bare = Invocations(), FileProvider(folder) if own else None
    assert await host.pause(bare, "plain")
    assert await host.resume(VaultedCheckpointStoreProvider(vault, bare, allow_unencrypted=True)), host.answer.text
    assert host.used == ["plain"]


async def test_a_later_turn_and_the_hosts_clean_up_leave_the_vault_as_it_is(vault, vault_path, encrypt_state):
    host, provider = Invocations(), VaultedCheckpointStoreProvider(vault, encrypt_state=encrypt_state)
    assert await host.pause(provider)
    first = records(vault_path)
    assert await host.resume(provider)
    assert (len(first), records(vault_path)) == (2, first)  # the key record, and one secrets record


async def test_a_failed_save_is_reported_and_the_turn_fails(vault, tmp_path):
    errors = []
    provider = VaultedCheckpointStoreProvider(vault, config_only=True, on_save_error=lambda *args: errors.append(args))
    assert not await Invocations().pause(provider)
    assert errors
    assert_no_cleartext(tmp_path)


@pytest.mark.parametrize("host_type", [Invocations, Responses])
async def test_a_failed_save_late_in_a_turn_is_not_passed_off_as_a_pause(host_type, vault):
    class SignIn(Executor):
        @handler
        async def sign_in(self, message: str, ctx: WorkflowContext[object]) -> None:
            await ctx.send_message(SecretString(TOKEN))

    def build(used):
        sign_in = SignIn("sign_in")
        return WorkflowBuilder(name="late", start_executor=sign_in).add_edge(sign_in, Gate(used)).build()

    assert not await host_type(build).pause(VaultedCheckpointStoreProvider(vault, config_only=True), "go")


@pytest.mark.parametrize("host_type", [Invocations, Responses])
async def test_the_host_keeps_what_a_workflow_sends_to_its_caller(host_type, encrypt_state, vault, state_root):
    class Tell(Executor):
        @handler
        async def tell(self, token: SecretString, ctx: WorkflowContext[str, str]) -> None:
            await ctx.yield_output(token.get_secret_value())
            await ctx.request_info("Go ahead?", str)

        @response_handler
        async def finish(self, request: str, reply: str, ctx: WorkflowContext) -> None:
            await ctx.yield_output(reply)

    host = host_type(lambda used: WorkflowBuilder(name="tell", start_executor=Tell("tell")).build())
    assert await host.pause(VaultedCheckpointStoreProvider(vault, encrypt_state=encrypt_state))
    assert files_holding(state_root, TOKEN)


@pytest.mark.parametrize(("host_type", "kept"), [(Invocations, False), (Responses, True)])
async def test_only_the_responses_host_keeps_the_callers_input(host_type, kept, vault, state_root):
    host, provider = host_type(), VaultedCheckpointStoreProvider(vault, encrypt_state=True)
    assert await host.pause(provider)
    assert await host.resume(provider, TODAY)
    assert bool(files_holding(state_root, TODAY)) is kept


@pytest.mark.parametrize("host_type", [Invocations, Responses])
async def test_a_secret_in_a_request_cannot_be_sent_to_the_caller(host_type, vault, tmp_path):
    class Ask(Executor):
        @handler
        async def ask(self, token: SecretString, ctx: WorkflowContext) -> None:
            await ctx.request_info({"token": token}, str)

        @response_handler
        async def finish(self, request: dict, reply: str, ctx: WorkflowContext) -> None:
            await ctx.yield_output(reply)

    host = host_type(lambda used: WorkflowBuilder(name="ask", start_executor=Ask("ask")).build())
    assert not await host.pause(VaultedCheckpointStoreProvider(vault))
    assert TOKEN not in host.answer.text
    assert_no_cleartext(tmp_path)


@pytest.mark.parametrize("other", [{"user": "bob"}, {"sandbox": "two"}, {"scope": "staging"}])
async def test_another_scope_cannot_open_the_records(other, encrypt_state, vault):
    def stores(user="ann", sandbox="one", scope="", call="first"):
        config = as_hosted(core.AgentConfig.from_env(), sandbox)
        context = core.FoundryAgentRequestContext(user_id=user, call_id=call)
        wrapped = VaultedCheckpointStoreProvider(vault, scope=scope, encrypt_state=encrypt_state)
        arguments = {"config": config, "context_id": "lineage", "platform_context": context}
        return hosting.CheckpointStoreProvider().get_store(**arguments), wrapped.get_store(**arguments)

    bare, ours = stores()
    await ours.save(checkpoint())
    their_bare, theirs = stores(**other)
    stored = await bare.load("c1")
    await their_bare.save(stored)
    with pytest.raises(IntegrityError, match="scope differs"):
        await theirs.load("c1")
    with pytest.raises(IntegrityError, match="another scope"):
        await theirs.delete("c1")
    await bare.save(stored)
    assert revealed((await stores(call="second")[1].load("c1")).state["token"]) == TOKEN


async def test_the_host_gives_each_user_a_scope(vault, vault_path):
    host = RoutedInvocations().host(VaultedCheckpointStoreProvider(vault), input=SecretString(TOKEN))
    for user in ("ann", "bob"):
        assert (await invoke(host, {}, user)).is_success
    labels = set(re.findall(rb"/foundry/([0-9a-f]{64})", b" ".join(records(vault_path).values())))
    expected = {hosting.FoundryRequestScope("sandbox", user, None, True).storage_key for user in ("ann", "bob")}
    assert set(map(bytes.decode, labels)) == expected


@pytest.mark.parametrize(
    "options",
    [
        {"scope": 7},
        {"config": 7},
        {"allowed_checkpoint_types": ["Order"]},
        {"provider": "x"},
        {"provider": FileProvider},
    ],
)
def test_a_wrong_option_fails_at_start_up(options, vault):
    with pytest.raises(SetupError, match=next(iter(options))):
        VaultedCheckpointStoreProvider(vault, **options)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "agent_framework_foundry_hosting", None)
    for name in ("checkpoint_vault.foundry", "checkpoint_vault.stores.hosts.foundry"):
        monkeypatch.delitem(sys.modules, name)
    with pytest.raises(SetupError, match=r"checkpoint-vault\[foundry\]"):
        __import__("checkpoint_vault.foundry")


@pytest.mark.usefixtures("no_wait")
async def test_one_conversation_says_nothing_about_anothers_records(vault, vault_path):
    provider, context = (
        VaultedCheckpointStoreProvider(vault),
        core.FoundryAgentRequestContext(user_id="ann", call_id="1"),
    )
    first, second = (
        provider.get_store(config=core.AgentConfig.from_env(), context_id=name, platform_context=context)
        for name in "ab"
    )
    await first.save(checkpoint("c1"))
    await second.save(checkpoint("c2"))
    await first.delete("c1")
    before = records(vault_path)
    report = await maintenance.gc_storage(first, grace=datetime.timedelta(0), dry_run=False)
    assert (report.ok, records(vault_path)) == (False, before)  # the store cannot be listed
    assert revealed((await second.load("c2")).state["token"]) == TOKEN


async def test_detection_and_refresh_reach_the_hosts_store(vault, state_root, encrypt_state):
    provider = VaultedCheckpointStoreProvider(vault, refresh=lambda *_: TODAY, encrypt_state=encrypt_state)
    context = core.FoundryAgentRequestContext(user_id="ann", call_id="1")
    store = provider.get_store(config=core.AgentConfig.from_env(), context_id="a", platform_context=context)
    await store.save(checkpoint(state={"token": SecretString(TOKEN), "result": "DB_PASSWORD=purple-walrus"}))
    (loaded, digest), (_, again) = await store.load_with_hash("c1"), await store.load_with_hash("c1")
    assert (revealed(loaded.state["token"]), loaded.state["result"]) == (TODAY, "DB_PASSWORD=purple-walrus")
    assert digest == again
    assert_no_cleartext(state_root, TOKEN, "purple-walrus")


@pytest.mark.parametrize("is_marked", [False, True])
async def test_a_refused_input_shows_no_key(is_marked, vault, caplog):
    token = TODAY if is_marked else github_token()
    if is_marked:
        vault.mark_secret(token)
    provider, value = VaultedCheckpointStoreProvider(vault, encrypt_state=True), {token: Order(SecretString(TOKEN))}
    with pytest.raises(UnprotectableError, match=r"^A value in the input or reply .*Order") as caught:
        provider.validate_checkpoint_value(value)
    host = Invocations()
    assert not await host.pause(provider, value)
    assert token not in str(caught.value) + caplog.text + host.answer.text
