"""What tests/format/v2 holds. Those files are never written again, so these values never change either.

Each of `SAMPLES` was written in each of `MODES`, into `<mode>/<its name>`. The framework was core 1.19, whose messages
every later one reads. The keys were rotated between the two modes, so the readable samples' keys are not current.
"""

import json
from pathlib import Path

from agent_framework import (
    AgentSession,
    Content,
    FileCheckpointStorage,
    FileHistoryProvider,
    FileSessionStore,
    FileSystemAgentFileStore,
    InMemoryHistoryProvider,
    Message,
    SecretString,
    TodoFileStore,
    TodoSessionStore,
    WorkflowCheckpoint,
    WorkflowEvent,
    WorkflowMessage,
)

from checkpoint_vault import Protection
from tests.format.sample_scoped import ALLOWED, CONFIG, FOUND, SECRET, TEXTS, Login, Unwrapping, data, todos

FROZEN = Path(__file__).parent / "v2"
MODES = ("readable", "whole")
SCOPE = "acme/ä"


def conversation():
    call = Content.from_function_call("call-1", "deploy", arguments=json.dumps({"note": FOUND}))
    return [
        Message("user", ["first 漢字"], message_id="m1", additional_properties=data("full")),
        Message("assistant", [call], author_name="deployer", additional_properties={"_excluded": True}),
        Message("tool", [Content.from_function_result("call-1", result="done")]),
    ]


class Sample:
    """One folder of a copy of the samples. `expected` has its documents by id."""

    def __init__(self, root, vault, mode, **options):
        self.path = root / mode / self.name
        options = {"scope": SCOPE, "config": CONFIG, "encrypt_state": mode == "whole"} | options
        self.protection = Protection(vault, **options)
        self.store = self.protection.wrap(self.bare())


class Checkpoints(Sample):
    name = "checkpoints"

    def bare(self):
        return FileCheckpointStorage(self.path, allowed_checkpoint_types=ALLOWED)

    def expected(self):
        login = Login("ann", SecretString(SECRET))
        small = WorkflowCheckpoint("flow", "graph", "small", None, "2026-01-01T00:00:00.120000+00:00")
        small.state = {"key": SecretString(SECRET), "note": "hello"}
        full = WorkflowCheckpoint(
            'flow "é" 🔑', "graph", "full", "small", "2026-01-01T02:00:00+01:00", iteration_count=3
        )
        full.state = data("full") | {"objects": [login, (1, {SECRET.encode()})], "chat": conversation()}
        full.messages, full.metadata = {"a": [WorkflowMessage(login, "a")]}, {"key": SecretString(SECRET)}
        full.pending_request_info_events = {"r": WorkflowEvent.request_info("r", "a", FOUND, str)}
        return {"small": small, "full": full}

    async def load(self, id_):
        return await self.store.load(id_)


class Sessions(Sample):
    name, encoding = "sessions", "json"

    def bare(self):
        return FileSessionStore(self.path, serialization_format=self.encoding)

    def expected(self):
        session = AgentSession(session_id="own-id", service_session_id="thread")
        logins = [Login("ann", SecretString(SECRET)), Unwrapping("bob", SecretString("unwrapped-secret"))]
        session.state = data("full") | {"objects": logins, "chat": conversation()}
        return {"user/é": session}

    async def load(self, id_):
        return await self.store.get(id_)


class MsgpackSessions(Sessions):
    name, encoding = "msgpack-sessions", "msgpack"


class InSession(Sessions):
    """A wrapped `InMemoryHistoryProvider` and `TodoSessionStore`, inside a session that was saved without a wrapper."""

    name = "in-session"

    def expected(self):
        return {"chat": (conversation(), todos("full"))}

    async def load(self, id_):
        session, wrap = await self.bare().get(id_), self.protection.wrap
        return (
            await wrap(InMemoryHistoryProvider()).get_messages(id_, state=session.state["in_memory"]),
            await wrap(TodoSessionStore()).load_state(session, source_id="todo"),
        )


class History(Sample):
    name, encoding = "history", "json"

    def bare(self):
        return FileHistoryProvider(self.path, serialization_format=self.encoding)

    def expected(self):
        return {"chat": conversation()}

    async def load(self, id_):
        return await self.store.get_messages(id_)


class MsgpackHistory(History):
    name, encoding = "msgpack-history", "msgpack"


class Files(Sample):
    name = "files"

    def bare(self):
        return FileSystemAgentFileStore(self.path)

    def expected(self):
        return {"Notes/Login.md": TEXTS["full"]}

    async def load(self, id_):
        return await self.store.read(id_)


class Todos(Sample):
    name = "todos"

    def bare(self):
        return TodoFileStore(self.path)

    def expected(self):
        return {"chat": todos("full")}

    async def load(self, id_):
        return await self.store.load_state(AgentSession(session_id=id_), source_id="to do")


SAMPLES = [Checkpoints, Sessions, MsgpackSessions, InSession, History, MsgpackHistory, Files, Todos]
