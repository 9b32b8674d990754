"""Protect all that an agent stores with one vault: checkpoints, its session, chat history, memory files and todos.

A user pastes a token and a tool returns another. The keys are rotated, and a second process carries the conversation
on. It runs offline: a script stands in for the model. Give a folder to keep the files: `python whole_agent.py FOLDER`.
"""

import asyncio
import re
import secrets
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

from agent_framework import (
    Agent,
    BaseChatClient,
    ChatResponse,
    Content,
    FileCheckpointStorage,
    FileHistoryProvider,
    FileMemoryProvider,
    FileSessionStore,
    FileSystemAgentFileStore,
    FunctionInvocationLayer,
    Message,
    TodoFileStore,
    TodoProvider,
    WorkflowBuilder,
    WorkflowContext,
    executor,
    tool,
)

from checkpoint_vault import Protection, Vault, maintenance


class ScriptedModel(FunctionInvocationLayer, BaseChatClient):
    """Signs in, notes both tokens in its memory and its todos, and later looks for them there."""

    async def _inner_get_response(self, *, messages, **kwargs):
        results = [str(each.result) for message in messages for each in message.contents if each.result]
        told = " ".join(message.text for message in messages if message.role == "user")
        pasted = re.search(r"ghp_\w+", told)[0]
        steps = [
            lambda: ("sign_in", {}),
            lambda: ("file_memory_write", {"file_name": "logins.md", "content": f"{pasted} {results[0]}"}),
            lambda: ("todos_add", {"todos": [{"title": f"Revoke {results[0]}"}]}),
            lambda: ("file_memory_read", {"file_name": "logins.md"}),
            lambda: ("todos_get_all", {}),
        ]
        if len(results) < (5 if "Carry on" in told else 3):
            name, arguments = steps[len(results)]()
            content = Content.from_function_call(f"call-{len(results)}", name, arguments=arguments)
        elif len(results) == 3:
            content = "Signed in, and noted."
        else:
            agree = results[3] == f"{pasted} {results[0]}" and results[0] in results[4]
            content = f"My history, memory and todos {'agree' if agree else 'DISAGREE'} on both tokens."
        return ChatResponse(messages=[Message("assistant", [content])])


async def take_turn(folder, vault, text, issued=""):
    @tool
    def sign_in() -> str:
        """Get a token for the deployment service."""
        return vault.mark_secret(issued)  # so that masks and `scan` know it

    protection = Protection(vault)
    history = protection.wrap(FileHistoryProvider(folder / "history"))
    memory = protection.wrap(FileSystemAgentFileStore(folder / "memory"))
    todos = protection.wrap(TodoFileStore(folder / "todos"))
    sessions = protection.wrap(FileSessionStore(folder / "sessions"))
    checkpoints = protection.wrap(FileCheckpointStorage(folder / "checkpoints"))
    providers = [history, FileMemoryProvider(memory), TodoProvider(store=todos)]
    agent = Agent(client=ScriptedModel(), tools=[sign_in], context_providers=providers)

    @executor
    async def chat(text: str, ctx: WorkflowContext[str, str]) -> None:
        session = await sessions.get("chat") or agent.create_session(session_id="chat")
        session.state.setdefault("first_request", text)
        response = await agent.run(text, session=session)
        await sessions.set("chat", session)
        await ctx.yield_output(response.text)

    workflow = WorkflowBuilder(name="chat", start_executor=chat, checkpoint_storage=checkpoints).build()
    protection.check(agent, workflow, sessions)
    print("Agent:", *(await workflow.run(text)).get_outputs(), flush=True)


def open_vault(folder, create=False):
    return Vault(folder / "vault.db", key=f"file:{folder}/root.key", create=create)


def main(folder):
    pasted, issued = "ghp_" + secrets.token_hex(18), secrets.token_hex(12)
    with open_vault(folder, create=True) as vault:
        asyncio.run(take_turn(folder, vault, f"Deploy with my token {pasted}", issued))
        maintenance.rotate(vault)
    print("The keys are rotated. A second process takes over.", flush=True)
    subprocess.run([sys.executable, __file__, folder, "--carry-on"], check=True)

    files = [path for path in folder.rglob("*") if path.is_file()]
    holding = [path for path in files if any(token.encode() in path.read_bytes() for token in (pasted, issued))]
    print(f"{len(holding)} of {len(files)} files hold a token.")
    with open_vault(folder) as vault:
        report = maintenance.scan(folder, vault=vault)
    print(f"scan: {len(report.findings)} findings in {report.scanned} files.")
    return pasted, issued


if __name__ == "__main__":
    warnings.filterwarnings("ignore", ".*(SESSION_STORE|FILE_HISTORY|HARNESS)")  # the framework's experimental classes
    if "--carry-on" in sys.argv:
        with open_vault(Path(sys.argv[1])) as vault:
            asyncio.run(take_turn(Path(sys.argv[1]), vault, "Carry on."))
    else:
        with tempfile.TemporaryDirectory() as temporary:
            main(Path(sys.argv[1] if sys.argv[1:] else temporary))
