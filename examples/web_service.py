"""Serve many tenants from one agent, behind a FastAPI app with an AG-UI endpoint.

Each tenant pastes a token, and gets it back in a later request. No file holds either token. It needs the `ag-ui` extra
and httpx, and runs offline: a script stands in for the model, and no port is opened.
Give a folder to keep the files: `python web_service.py FOLDER`.
"""

import asyncio
import dataclasses
import json
import re
import secrets
import shutil
import sys
import tempfile
import warnings
from contextvars import ContextVar
from pathlib import Path
from typing import Annotated

import httpx
from agent_framework import (
    Agent,
    BaseChatClient,
    ChatResponse,
    ChatResponseUpdate,
    Content,
    FileHistoryProvider,
    FileMemoryProvider,
    FileSystemAgentFileStore,
    FunctionInvocationLayer,
    ResponseStream,
)
from agent_framework_ag_ui import AGUIThreadSnapshot, add_agent_framework_fastapi_endpoint
from fastapi import Depends, FastAPI, HTTPException
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from checkpoint_vault import Protection, Vault

tenant: ContextVar[str] = ContextVar("tenant")  # no default, so a store that is used outside a request fails


class ScriptedModel(FunctionInvocationLayer, BaseChatClient):
    """Notes a pasted token in its memory. Asked for it later, it reads the note and compares it with the thread."""

    def _inner_get_response(self, *, messages, **kwargs):
        told = [message.text for message in messages if message.role == "user"]
        pasted = re.search(r"ghp_\w+", " ".join(told))
        result = messages[-1].contents[0].result
        if not pasted:
            content = Content.from_text("You gave me no token.")
        elif result is None:
            note = {"content": pasted[0]} if pasted[0] in told[-1] else {}
            name = "file_memory_write" if note else "file_memory_read"
            content = Content.from_function_call(secrets.token_hex(4), name, arguments={"file_name": "login.md"} | note)
        else:
            content = Content.from_text(f"Your token is {result}" if result == pasted[0] else "Noted.")

        async def updates():
            yield ChatResponseUpdate(role="assistant", contents=[content])

        return ResponseStream(updates(), finalizer=ChatResponse.from_updates)


class FileSnapshots:
    """Stands in for your database. AG-UI itself has only a snapshot store that lives in memory."""

    def __init__(self, folder):
        self.folder = folder

    def _path(self, scope, thread_id):
        return self.folder / scope.encode().hex() / f"{thread_id.encode().hex()}.json"

    async def save(self, *, scope, thread_id, snapshot):
        path = self._path(scope, thread_id)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(dataclasses.asdict(snapshot)))

    async def get(self, *, scope, thread_id):
        path = self._path(scope, thread_id)
        return AGUIThreadSnapshot(**json.loads(path.read_text())) if path.exists() else None

    async def delete(self, *, scope, thread_id):
        path = self._path(scope, thread_id)
        existed = path.exists()
        path.unlink(missing_ok=True)
        return existed

    async def clear(self, *, scope=None):
        shutil.rmtree(self.folder / (scope or "").encode().hex(), ignore_errors=True)

    def threads_of(self, scope):
        return [(scope, bytes.fromhex(path.stem).decode()) for path in self._path(scope, "").parent.glob("*.json")]


def authenticator(tenants_by_key):
    # It must be async: FastAPI runs a plain function in a thread, and the request would not see what it sets.
    async def authenticate(bearer: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> str:
        if bearer.credentials not in tenants_by_key:  # ask your identity provider here
            raise HTTPException(401)
        tenant.set(tenants_by_key[bearer.credentials])
        return tenant.get()

    return authenticate


def create_app(folder, protection, tenants_by_key):
    # AG-UI gives the model the thread from its snapshot, so this history only keeps the transcript.
    history = protection.wrap(FileHistoryProvider(folder / "history", load_messages=False))
    memory = protection.wrap(FileSystemAgentFileStore(folder / "memory"))
    threads = FileSnapshots(folder / "snapshots")
    snapshots = protection.wrap(threads, name="threads", ids=threads.threads_of)  # `clear` and `erase` need the ids
    agent = Agent(client=ScriptedModel(), name="support", context_providers=[history, FileMemoryProvider(memory)])
    protection.check(agent, snapshots)  # the agent does not hold the snapshot store, so it is given too

    # Tenants share the stores, so every id must be made from the authenticated tenant. AG-UI makes the session's id
    # from the resolver's result and the thread's id. The history's file and the memory's folder are named after that.
    app, authenticate = FastAPI(), authenticator(tenants_by_key)
    add_agent_framework_fastapi_endpoint(
        app, agent, "/chat", snapshot_store=snapshots, authorization_scope_resolver=authenticate
    )

    @app.delete("/snapshots/{thread_id}")
    async def delete_snapshot(thread_id: str, scope: Annotated[str, Depends(authenticate)]) -> bool:
        return await snapshots.delete(scope=scope, thread_id=thread_id)

    return app


async def post(app, key, text=None, thread="main", **fields):
    """Return the events of one request. With no text, AG-UI sends the stored thread, as for a page that reloads."""
    messages = [{"id": secrets.token_hex(4), "role": "user", "content": text}] if text else []
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://service") as client:
        body = {"threadId": thread, "messages": messages} | fields
        response = await client.post("/chat", json=body, headers={"Authorization": f"Bearer {key}"})
    lines = response.raise_for_status().text.splitlines()
    return [json.loads(line.removeprefix("data:")) for line in lines if line.startswith("data:")]


def reply_in(events):
    return "".join(event["delta"] for event in events if event["type"] == "TEXT_MESSAGE_CONTENT")


async def main(folder):
    tenants_by_key = {secrets.token_hex(16): name for name in ("acme", "globex", "initech")}
    tokens = {key: "ghp_" + secrets.token_hex(18) for key in tenants_by_key}
    with Vault(folder / "vault.db", key=f"file:{folder}/root.key", create=True) as vault:
        app = create_app(folder, Protection(vault, scope=tenant.get), tenants_by_key)
        await asyncio.gather(*(post(app, key, f"Deploy with {token}") for key, token in tokens.items()))
        for key, token in tokens.items():
            reply = reply_in(await post(app, key, "What is my token?"))
            print(f"{tenants_by_key[key]} gets {'its own token back' if token in reply else 'A WRONG REPLY'}.")

    files = [path for path in folder.rglob("*") if path.is_file()]
    holding = [path for path in files if any(token.encode() in path.read_bytes() for token in tokens.values())]
    print(f"{len(holding)} of {len(files)} files hold a token.")
    return list(tokens.values())


if __name__ == "__main__":
    warnings.filterwarnings("ignore", ".*(FILE_HISTORY|HARNESS)")  # the framework's experimental classes
    with tempfile.TemporaryDirectory() as temporary:
        asyncio.run(main(Path(sys.argv[1] if sys.argv[1:] else temporary)))
