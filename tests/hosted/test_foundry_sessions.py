"""Sessions of agents in real Foundry hosts."""

import pytest
from agent_framework import AgentSession, InMemoryHistoryProvider, SecretString

from checkpoint_vault import IntegrityError, Protection, Vault
from tests.support.data import TOKEN, assert_no_cleartext, records
from tests.workflows.parts import SignIn, deployer, revealed

from .foundry_host import as_hosted, core, hosting, invoke, post

# isort: split
from checkpoint_vault.foundry import VaultedSessionStoreProvider

pytestmark = pytest.mark.usefixtures("state_root")


def store_of(provider, user="ann"):
    context = core.FoundryAgentRequestContext(user_id=user, call_id="call")
    return provider.get_store(config=as_hosted(core.AgentConfig.from_env(), "sandbox"), platform_context=context)


def session():
    made = AgentSession(session_id="chat")
    made.state["token"] = SecretString(TOKEN)
    return made


@pytest.mark.parametrize("hosted", [False, True])
async def test_the_invocations_host(hosted, encrypt_state, tmp_path, vault_path, key):
    used = []
    for token in (SecretString(TOKEN), None, None):
        with Vault(vault_path, key=key, create=True) as vault:
            own = hosting.AgentSessionStoreProvider(store_name="invocation_sessions")
            host = hosting.InvocationsHostServer(
                deployer(context_providers=[SignIn(used, token)]),
                agent_session_store_provider=VaultedSessionStoreProvider(vault, own, encrypt_state=encrypt_state),
                configure_observability=None,
            )
            if hosted:
                as_hosted(host.config, "sandbox")
            assert (await invoke(host, {"message": "hello"})).json() == {"response": "done"}
        assert len(records(vault_path)) == 2  # the key record and one secrets record, however many turns
        assert_no_cleartext(tmp_path)
    assert list(map(revealed, used)) == [TOKEN] * 3


async def test_the_responses_host(encrypt_state, tmp_path, vault):
    used, body = [], {"input": "hello", "store": True}
    for token in (SecretString(TOKEN), None, None):
        host = hosting.ResponsesHostServer(
            deployer(context_providers=[SignIn(used, token)]),
            agent_session_store_provider=VaultedSessionStoreProvider(vault, encrypt_state=encrypt_state),
            configure_observability=None,
        )
        answer = (await post(host, "/responses", body)).json()
        assert answer["status"] == "completed", answer
        body["previous_response_id"] = answer["id"]
    assert list(map(revealed, used)) == [TOKEN] * 3
    assert_no_cleartext(tmp_path)


@pytest.mark.parametrize("read_first", [False, True])
async def test_the_later_of_two_writers_loses_as_it_does_without_the_vault(read_first, vault):
    provider = VaultedSessionStoreProvider(vault)
    late = store_of(provider)
    if read_first:
        await store_of(provider).set("chat", session())
        await late.get("chat")
    early = store_of(provider)
    await early.get("chat")
    await early.set("chat", session())
    with pytest.raises(RuntimeError, match=r"^Another request advanced this agent session"):
        await late.set("chat", session())
    assert revealed((await store_of(provider).get("chat")).state["token"]) == TOKEN


async def test_another_user_cannot_open_the_record(encrypt_state, vault):
    bare, provider = (
        hosting.AgentSessionStoreProvider(),
        VaultedSessionStoreProvider(vault, encrypt_state=encrypt_state),
    )
    await store_of(provider).set("chat", session())
    await store_of(bare, "bob").set("chat", await store_of(bare).get("chat"))
    with pytest.raises(IntegrityError, match="scope differs"):
        await store_of(provider, "bob").get("chat")


async def test_without_the_platforms_session_id_the_request_fails(vault, caplog):
    used = []
    host = hosting.InvocationsHostServer(
        deployer(context_providers=[SignIn(used)]),
        agent_session_store_provider=VaultedSessionStoreProvider(vault),
        configure_observability=None,
    )
    as_hosted(host.config, "")
    assert (await invoke(host, {"message": "hello"})).status_code == 500
    assert "FOUNDRY_AGENT_SESSION_ID" in caplog.text
    assert used == []


async def test_a_verified_save_does_not_hide_another_writer(vault):
    class Interrupted(hosting.AgentSessionStoreProvider):
        """Another request writes just after the first write, and so before that is read back."""

        def get_store(self, **context):
            store = super().get_store(**context)
            write = store.set

            async def set_then_lose(*arguments):
                store.set = write
                await write(*arguments)
                other = store_of(VaultedSessionStoreProvider(vault))
                await other.set("chat", await other.get("chat"))

            store.set = set_then_lose
            return store

    store = store_of(VaultedSessionStoreProvider(vault, Interrupted(), verify_saves=True))
    await store.set("chat", session())
    with pytest.raises(RuntimeError, match=r"^Another request advanced this agent session"):
        await store.set("chat", session())


@pytest.mark.parametrize("is_stored", [False, True])
async def test_the_responses_host_takes_a_wrapped_in_memory_history(vault, is_stored):
    history = Protection(vault).wrap(InMemoryHistoryProvider())
    agent = deployer(context_providers=[history], default_options={"store": False})
    host = hosting.ResponsesHostServer(
        agent,
        history_source="agent",
        agent_session_store_provider=VaultedSessionStoreProvider(vault),
        configure_observability=None,
    )
    answer = (await post(host, "/responses", {"input": "hello", "store": is_stored})).json()
    assert answer["status"] == "completed", answer
