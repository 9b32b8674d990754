"""What the framework does to a secret before any storage is called. The docs list these as limits."""

import pytest
from agent_framework import (
    AgentSession,
    Content,
    Message,
    SecretString,
    tool,
)

from checkpoint_vault import VaultedCheckpointStorage
from tests.support.data import TOKEN, files_holding

from .parts import gated, resume

SECRET, MASK = SecretString(TOKEN), "**********"


def test_formatting_and_concatenation_mask():
    assert f"Bearer {SECRET}" == "Bearer " + SECRET == f"Bearer {MASK}"


async def test_tool_results_mask():
    @tool
    def fetch() -> SecretString:
        """Fetch."""
        return SECRET

    for result in ((await fetch.invoke(arguments={}))[0].text, Content.from_function_result("c", result=SECRET).result):
        assert type(result) is str
        assert MASK in result


def test_a_session_warns_of_a_secret_and_masks_a_secret_key():
    session = AgentSession()
    session.state = {"token": SECRET, "keyed": {SECRET: 1}}
    with pytest.warns(RuntimeWarning):
        state = session.to_dict()["state"]
    assert state["token"] is SECRET
    assert list(state["keyed"]) == [MASK]


def test_a_session_drops_a_secret_in_a_message():
    session = AgentSession()
    session.state = {"messages": [Message("user", ["hi"], additional_properties={"token": SECRET, "plain": 1})]}
    assert session.to_dict()["state"]["messages"][0]["additional_properties"] == {"plain": 1}


async def test_a_reply_to_a_str_request_is_stored_unless_the_state_is_encrypted(bare, folder, vault, encrypt_state):
    storage = VaultedCheckpointStorage(bare, vault, encrypt_state=encrypt_state)
    await gated([]).run("sign in", checkpoint_storage=storage)
    await resume(gated([]), storage, TOKEN)
    assert bool(files_holding(folder, TOKEN)) is not encrypt_state
