"""A real agent whose tool returns credentials that nobody wrapped."""

import asyncio
import json
import subprocess
import sys

import pytest
from agent_framework import (
    Agent,
    BaseChatClient,
    ChatResponse,
    Content,
    FileCheckpointStorage,
    FunctionInvocationLayer,
    Message,
    WorkflowBuilder,
    tool,
)

from checkpoint_vault import Vault, VaultedCheckpointStorage
from checkpoint_vault.maintenance import scan
from tests.scan.samples import noise
from tests.servers.common import need_module
from tests.support.data import assert_no_cleartext, files_holding, records
from tests.workflows.parts import approve, resume

CREDENTIALS = ["correct-horse-battery", "sk-" + "proj-" + noise(48)]
DOT_ENV = "DEBUG=1\r\nDB_PASSWORD={}\r\nOPENAI_API_KEY={}\r\n".format(*CREDENTIALS)


class Model(FunctionInvocationLayer, BaseChatClient):
    """Reads the settings, deploys, and says so. It prints all that it is sent."""

    def _inner_get_response(self, *, messages, stream, options, **kwargs):
        contents = [content for message in messages for content in message.contents]
        print(json.dumps([[each.type, each.text, each.name, each.result] for each in contents]))
        done = sum(content.type == "function_result" for content in contents)
        name = ["read_settings", "deploy", None][done]
        answer = Content.from_function_call(f"call_{done}", name, arguments={}) if name else Content.from_text("done")

        async def whole():
            return ChatResponse(messages=[Message("assistant", [answer])])

        return whole()


@tool
def read_settings() -> str:
    """Read the .env file."""
    return DOT_ENV


@tool(approval_mode="always_require")
def deploy() -> str:
    """Deploy."""
    return "deployed"


async def life(step, folder, vault_path=None, key=None):
    storage = FileCheckpointStorage(folder)
    if vault_path:
        storage = VaultedCheckpointStorage(storage, Vault(vault_path, key=key, create=True), encrypt_state=False)
    agent = Agent(client=Model(), name="deployer", id="deployer", tools=[read_settings, deploy])
    workflow = WorkflowBuilder(name="agent", start_executor=agent).build()
    if step == "pause":
        await workflow.run("Deploy the app.", checkpoint_storage=storage)
    else:
        await resume(workflow, storage, approve)


def test_a_dot_env_file_across_a_pause_and_a_second_process(tmp_path, vault_path, key, pytestconfig):
    def sent(*where):
        commands = [
            [sys.executable, "-m", "tests.workflows.test_unwrapped", step, *where] for step in ("pause", "resume")
        ]
        return [subprocess.check_output(command, cwd=pytestconfig.rootpath, text=True) for command in commands]

    ours = sent(tmp_path / "ours", vault_path, key)
    assert_no_cleartext(tmp_path, *CREDENTIALS)
    assert scan(tmp_path / "ours").ok
    assert ours == sent(tmp_path / "bare")
    assert json.dumps(DOT_ENV) in ours[1]
    assert files_holding(tmp_path / "bare", *CREDENTIALS)


@pytest.mark.parametrize("name", ["group_chat", "sequence", "handoff", "fan_in"])
async def test_a_workflow_with_no_credential_writes_no_record(bare, vault, vault_path, name):
    storage = VaultedCheckpointStorage(bare, vault, encrypt_state=False)
    need_module("agent_framework_orchestrations")
    from benchmarks import orchestrations

    saved = await orchestrations.record(getattr(orchestrations, name), None, seed=0)
    for each in saved[-3:]:
        await storage.save(each)
    assert (len(saved) > 3, records(vault_path)) == (True, {})


if __name__ == "__main__":
    asyncio.run(life(*sys.argv[1:]))
