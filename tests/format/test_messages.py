"""Messages in encrypted state are stored as their fields, with the version of the framework that had them."""

import shutil
import threading
from pathlib import Path

import pytest
from agent_framework import Content, FileCheckpointStorage, Message, SecretString
from agent_framework.exceptions import WorkflowCheckpointException

from checkpoint_vault import Vault, VaultedCheckpointStorage, maintenance
from checkpoint_vault.envelope import unpickling
from tests.support.data import TOKEN, checkpoint
from tests.support.platforms import tighten


def conversation():
    """What tests/format/v1-messages holds, so it never changes."""
    return [
        Message("user", ["deploy 🔑"], message_id="m1", additional_properties={"key": SecretString(TOKEN)}),
        Message("assistant", [Content.from_function_call("call-1", "deploy", arguments="{}")], author_name="deployer"),
        Message("tool", [Content.from_function_result("call-1", result="done")]),
    ]


def fields_of(value):
    if isinstance(value, Message | Content):
        return type(value), {name: fields_of(item) for name, item in vars(value).items()}
    return list(map(fields_of, value)) if isinstance(value, list) else value


@pytest.fixture
def encrypted(bare, vault):
    return VaultedCheckpointStorage(bare, vault, encrypt_state=True)


@pytest.mark.parametrize("is_upgraded", [False, True])
async def test_they_come_back_as_through_their_own_hooks(bare, encrypted, monkeypatch, is_upgraded):
    messages = conversation()[1:]
    messages[0].raw_representation = messages[1].contents[0].raw_representation = threading.Lock()
    messages[1].contents[0].items[0].annotations = [{"type": "citation", "raw_representation": threading.Lock()}]
    messages[1].custom = [1]
    state = {"messages": messages, "classes": [Message, Content]}
    await bare.save(checkpoint("bare", state))
    expected = (await bare.load("bare")).state
    await encrypted.save(checkpoint("c1", state))

    hooked, hook = [], Message.__setstate__
    monkeypatch.setattr(
        Message, "__setstate__", lambda self, fields: hooked.append(fields["role"]) or hook(self, fields)
    )
    if is_upgraded:
        monkeypatch.setattr(unpickling, "__version__", "99")
    loaded = (await encrypted.load("c1")).state

    assert fields_of(loaded["messages"]) == fields_of(expected["messages"])
    assert loaded["classes"] == [Message, Content]
    assert hooked == (["assistant", "tool"] if is_upgraded else [])


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("encrypt_state", [False, True])
@pytest.mark.parametrize("server_name", [None, "docs"])
@pytest.mark.parametrize("properties", [{}, {"fc_id": "1"}, {"server_label": "mail"}, {"server_label": 1}, None])
@pytest.mark.parametrize("hosted", [False, True, None, 1, "absent"])
async def test_a_call_comes_back_or_is_refused_as_by_its_own_hooks(
    bare, vault, encrypt_state, hosted, properties, server_name
):
    call = Content.from_function_call("call-1", "deploy", arguments="{}")
    vars(call).update(hosted=hosted, additional_properties=properties, server_name=server_name)
    if hosted == "absent":
        del call.hosted

    async def outcome(storage, id_):
        try:
            await storage.save(checkpoint(id_, {"message": Message("assistant", [call])}))
        except WorkflowCheckpointException:
            return "refused"
        return fields_of((await storage.load(id_)).state["message"])

    wrapper = VaultedCheckpointStorage(bare, vault, encrypt_state=encrypt_state)
    assert await outcome(wrapper, "wrapped") == await outcome(bare, "bare")


async def test_show_leaves_the_version_out(encrypted, vault, folder):
    await encrypted.save(checkpoint(state={"message": Message("user")}))
    assert maintenance.show(vault, folder / "c1.json").document["state"]["message"] == {
        "__class__": "agent_framework._types:Message",
        "role": "user",
        "contents": [],
        "additional_properties": {},
    }


async def test_the_sample_opens_whole(tmp_path):
    root = shutil.copytree(Path(__file__).parent / "v1-messages", tmp_path / "v1")
    for path in root.rglob("*"):
        tighten(path)
    with Vault(root / "vault.db", key=f"file:{root}/throwaway.key", create=False) as vault:
        storage = VaultedCheckpointStorage(FileCheckpointStorage(root / "checkpoints"), vault, encrypt_state=True)
        loaded = (await storage.load("messages")).state["conversation"]
    assert [message.to_dict() for message in loaded] == [message.to_dict() for message in conversation()]
    assert loaded[0].additional_properties["key"].get_secret_value() == TOKEN
