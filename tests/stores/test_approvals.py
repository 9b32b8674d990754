"""Approval requests in a real Foundry host, which keeps its state in local files."""

import datetime
import json

import pytest
from agent_framework import Agent, ChatResponseUpdate, Content, tool
from pydantic import BaseModel, SecretStr

from checkpoint_vault import SetupError, VaultError
from tests.hosted.foundry_host import hosting, post
from tests.support.data import files_holding
from tests.workflows.parts import ScriptedClient

from .places import Approvals, github_token


def provider(vault, *arguments, **options):
    from checkpoint_vault.foundry import VaultedApprovalStoreProvider

    return VaultedApprovalStoreProvider(vault, *arguments, **options)


async def test_an_approved_call_gets_its_arguments_back(state_root, vault, encrypt_state):
    from checkpoint_vault.foundry import VaultedSessionStoreProvider

    token, used = github_token(), []

    class Client(ScriptedClient):
        def _inner_get_response(self, *, messages, **kwargs):
            async def updates():
                call = Content.from_function_call("call-1", "deploy", arguments=json.dumps({"token": token}))
                yield ChatResponseUpdate(role="assistant", contents=[Content.from_text("done") if used else call])

            return self._build_response_stream(updates())

    @tool(approval_mode="always_require")
    def deploy(token: str) -> str:
        """Deploy."""
        used.append(token)
        return "deployed"

    async def turn(**body):
        host = hosting.ResponsesHostServer(
            Agent(client=Client(), tools=[deploy]),
            function_approval_store_provider=provider(vault, encrypt_state=encrypt_state),
            agent_session_store_provider=VaultedSessionStoreProvider(vault, encrypt_state=encrypt_state),
            configure_observability=None,
        )
        return (await post(host, "/responses", {"store": True, **body})).json()

    paused = await turn(input="go")
    [request] = [item for item in paused["output"] if item["type"] == "mcp_approval_request"]
    reply = {"type": "mcp_approval_response", "approval_request_id": request["id"], "approve": True}
    await turn(input=[reply], previous_response_id=paused["id"])

    assert used == [token]
    # The host also keeps the responses that it sent, in a store that is not the framework's.
    assert {path.relative_to(state_root).parts[0] for path in files_holding(state_root, token)} == {"responses"}


async def test_the_stores_own_errors_come_through(request, vault):
    async with Approvals(request).connected() as place:
        store, token = place.wrap(vault), github_token()
        await place.put(store, "one", token)
        with pytest.raises(ValueError, match="already exists"):
            await place.put(store, "one", github_token())
        with pytest.raises(KeyError):
            await place.get(store, "none")
        assert await place.get(store, "one") == token


def test_a_wrong_argument_fails_at_start_up(vault):
    with pytest.raises(SetupError, match="provider"):
        provider(vault, hosting.FunctionApprovalStoreProvider)
    with pytest.raises(SetupError, match="detect"):
        provider(vault, detect=["("])


class Login(BaseModel):
    password: SecretStr


@pytest.mark.parametrize(
    "argument", [Login(password=github_token()), {github_token()}, datetime.date(2030, 1, 1)], ids=range(3)
)
async def test_an_argument_that_is_not_json_comes_back_or_fails_the_save(request, vault, encrypt_state, argument):
    """Nobody may approve a call that has lost an argument, or one that will not load."""
    async with Approvals(request).connected() as place:
        with pytest.raises(TypeError):
            await place.put(place.bare, "one", argument)
        store = place.wrap(vault, encrypt_state=encrypt_state)
        if isinstance(argument, set) or (encrypt_state and isinstance(argument, datetime.date)):
            await place.put(store, "one", argument)
            assert await place.get(store, "one") == argument
            return
        with pytest.raises(VaultError):
            await place.put(store, "one", argument)
        with pytest.raises(KeyError):
            await place.get(store, "one")
