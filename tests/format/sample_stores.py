"""What tests/format/v1-stores holds. Those files are never written again, so these values never change either."""

from agent_framework import (
    AgentSession,
    Content,
    FileHistoryProvider,
    FileSystemAgentFileStore,
    Message,
    SecretString,
    TodoFileStore,
    TodoItem,
)

from checkpoint_vault import VaultedFileStore, VaultedHistoryProvider, VaultedTodoStore

from .sample import SCOPE, TOKEN

TEXTS = {
    "Notes/Login.md": f"é\r\n{TOKEN}\n",
    "lookalike.txt": '{"__checkpoint_vault__": 1}\ntext',
    "plain.txt": "hello",
}
TODOS = [TodoItem(1, "Sign in", f"with {TOKEN}"), TodoItem(3, "Done", is_complete=True)]
SESSION = AgentSession(session_id="chat")
SOURCE = "to do"


def request():
    call = Content.from_function_call("call-1", "deploy", arguments={"header": f"Bearer {TOKEN}"})
    return Content.from_function_approval_request("request-1", call)


def messages():
    return [
        Message("user", [f"use {TOKEN} 🔑"], message_id="m1", additional_properties={"key": SecretString(TOKEN)}),
        Message("assistant", [request()], author_name="deployer"),
        Message("assistant", ["plain"]),
    ]


def stores(root, vault, mode):
    """Return the two histories, the file store and the todo store."""
    options = {"scope": SCOPE, "encrypt_state": mode == "encrypted"}
    providers = (
        FileHistoryProvider(root / mode / "history", serialization_format=each) for each in ("json", "msgpack")
    )
    return (
        [VaultedHistoryProvider(provider, vault, **options) for provider in providers],
        VaultedFileStore(FileSystemAgentFileStore(root / mode / "files"), vault, **options),
        VaultedTodoStore(TodoFileStore(root / mode / "todos"), vault, **options),
    )
