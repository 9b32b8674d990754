"""Each wrapper as a store of names that have a version. A read checks every value and type, and returns the version."""

import dataclasses
import functools
import importlib.util
import json
import os
import pkgutil
import sqlite3
import time
from datetime import UTC, datetime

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
    TodoItem,
    TodoSessionStore,
)
from agent_framework.exceptions import WorkflowCheckpointException

from checkpoint_vault import (
    VaultedCheckpointStorage,
    VaultedFileStore,
    VaultedHistoryProvider,
    VaultedJsonStore,
    VaultedSessionStore,
    VaultedTodoStore,
    VaultError,
)
from checkpoint_vault.stores.hosts.approvals import VaultedApprovalStore
from tests.support.data import checkpoint
from tests.support.sql_stores import SqlCheckpoints, SqlSessions

CANARY = "canary7Q2x"
ABSENT = 0


class WrongValuesError(AssertionError):
    pass


def require(condition, name):
    if not condition:
        raise WrongValuesError(f"{name} has wrong values")


def secret_of(name, version):
    """Versions 2 and 3 have the same secret, as have 4 and 5, so that a save can use a record again."""
    return f"{CANARY}-{name}-{version // 2}-9fK3"


def text_of(name, version):
    """Only detection protects it."""
    return (
        f"{version}: nothing secret" if version < 0 else f"{version}: Authorization: Bearer {secret_of(name, version)}"
    )


def version_in(text, name):
    version = text.partition(":")[0]
    require(version.lstrip("-").isdigit(), name)
    require(text == text_of(name, int(version)), name)
    return int(version)


def revealed(value):
    if isinstance(value, dict | tuple):
        return {key: revealed(item) for key, item in (value.items() if isinstance(value, dict) else enumerate(value))}
    return type(value), value.get_secret_value() if isinstance(value, SecretString) else value


class Kind:
    """`store` is the wrapper, or without a vault the bare store. A negative version has no secret."""

    overwrites = deletes = is_folder = wraps_secrets = True
    errors = (WorkflowCheckpointException,)

    def __init__(self, vault, root, wrap, **options):
        try:
            bare = self.bare(root / self.folder)
        except (OSError, sqlite3.Error) as error:
            raise WorkflowCheckpointException("The bare store cannot be made.") from error
        self.store, self._wrap = bare if vault is None else self.wrapper(bare, vault, **options), wrap

    async def delete(self, name):
        await self.store.delete(name)


class Sessions(Kind):
    folder, bare, wrapper = "sessions", FileSessionStore, VaultedSessionStore

    def state_of(self, name, version):
        """A secret and a copy of it."""
        if version < 0:
            return {"version": version}
        secret = secret_of(name, version)
        return {"version": version, "api_key": self._wrap(secret), "header": f"Bearer {secret}"}

    async def write(self, name, version):
        await self.save(name, self.state_of(name, version))

    async def read(self, name):
        if (loaded := await self.load(name)) is None:
            return ABSENT
        version = loaded.state["version"]
        require(revealed(loaded.state) == revealed(self.state_of(name, version)), name)
        return version

    async def save(self, name, state):
        session = AgentSession(session_id=name)
        session.state = state
        await self.store.set(name, session)

    async def load(self, name):
        return await self.store.get(name)


class Checkpoints(Sessions):
    folder, bare, wrapper = "checkpoints", FileCheckpointStorage, VaultedCheckpointStorage

    def state_of(self, name, version):
        """Also a pickle that holds the secret."""
        state = super().state_of(name, version)
        return state if version < 0 else state | {"pair": (1, state["api_key"])}

    async def save(self, name, state):
        saved = datetime.fromtimestamp(0 if "stale" in name else time.time(), UTC)  # by a clock that a test can stop
        await self.store.save(checkpoint(name, state, timestamp=saved.isoformat()))

    async def load(self, name):
        try:
            return await self.store.load(name)
        except WorkflowCheckpointException as error:
            if isinstance(error, VaultError) or "No checkpoint found" not in str(error):
                raise
        return None


def _in_table(table, folder):
    folder.mkdir(parents=True, exist_ok=True)
    return table(folder / "store.db")


class SessionTable(Sessions):
    folder, bare, is_folder = "sqlsessions", staticmethod(functools.partial(_in_table, SqlSessions)), False


class CheckpointTable(Checkpoints):
    folder, bare, is_folder = "sqlcheckpoints", staticmethod(functools.partial(_in_table, SqlCheckpoints)), False

    @staticmethod
    def wrapper(table, vault, ids=None, **options):
        """A checkpoint that `ids` lists and that does not load counts as damaged, so it lists only what is there."""
        existing = ids and (lambda scope: list(filter(table.exists, ids(scope))))
        return VaultedCheckpointStorage(table, vault, ids=existing, **options)


class History(Kind):
    """A write appends a turn of two messages. The answer names the turn before, so that no turn can go missing.

    A write that was not acknowledged may leave its question without the answer.
    """

    folder, bare, wrapper = "history", FileHistoryProvider, VaultedHistoryProvider

    async def write(self, name, version):
        if (last := await self.read(name)) != version:
            text, properties = text_of(name, version), self._properties(name, version)
            question = Message("user", [text], additional_properties=properties)
            await self.append(name, [question, Message("assistant", [f"{text} after {last}"])])

    async def read(self, name):
        question, version = None, ABSENT
        for message in await self.load(name):
            if message.role == "user":
                properties = self._properties(name, version_in(question := message.text, name))
                require(revealed(message.additional_properties) == revealed(properties), name)
            else:
                require(message.text == f"{question} after {version}", name)
                question, version = None, version_in(question, name)
        return version

    async def delete(self, name):
        await self.store.clear(name)

    async def append(self, name, messages):
        await self.store.save_messages(name, messages)

    async def load(self, name):
        return await self.store.get_messages(name)

    def _properties(self, name, version):
        return {} if version < 0 else {"api_key": self._wrap(secret_of(name, version))}


class MsgpackHistory(History):
    folder, bare = "msgpack", staticmethod(functools.partial(FileHistoryProvider, serialization_format="msgpack"))


class Files(Kind):
    """Each is in a subfolder of its own."""

    folder, bare, wrapper = "files", FileSystemAgentFileStore, VaultedFileStore
    errors = (*Kind.errors, OSError)  # as from the bare store
    wraps_secrets = False

    async def write(self, name, version):
        await self.store.write(f"notes/{name}/note.md", text_of(name, version))

    async def read(self, name):
        text = await self.store.read(f"notes/{name}/note.md")
        return ABSENT if text is None else version_in(text, name)

    async def delete(self, name):
        await self.store.delete(f"notes/{name}/note.md")


class Todos(Kind):
    folder, bare, wrapper = "todos", TodoFileStore, VaultedTodoStore
    wraps_secrets = False

    async def write(self, name, version):
        await self._save(name, [TodoItem(1, text_of(name, version))])

    async def read(self, name):
        items = await self.store.load_items(AgentSession(session_id=name), source_id="todo")
        require(len(items) <= 1, name)
        return version_in(items[0].title, name) if items else ABSENT

    async def delete(self, name):
        await self._save(name, [])

    async def _save(self, name, items):
        await self.store.save_state(AgentSession(session_id=name), items, next_id=2, source_id="todo")


class JsonFiles:
    """A stand-in for an application's database: it takes each value whole, and keeps what it has acknowledged."""

    def __init__(self, folder):
        self._folder = folder

    async def get(self, name):
        return json.loads((self._folder / name).read_text()) if (self._folder / name).exists() else None

    async def set(self, name, value):
        self._folder.mkdir(parents=True, exist_ok=True)
        (self._folder / "incoming").write_text(json.dumps(value))
        os.replace(self._folder / "incoming", self._folder / name)

    async def delete(self, name):
        (self._folder / name).unlink(missing_ok=True)


class Json(Kind):
    folder, bare, wrapper, is_folder = "json", JsonFiles, VaultedJsonStore, False

    async def write(self, name, version):
        await self.store.set(name, self._value(name, version))

    async def read(self, name):
        if (value := await self.store.get(name)) is None:
            return ABSENT
        require(revealed(value) == revealed(self._value(name, version := version_in(value["text"], name))), name)
        return version

    def _value(self, name, version):
        return {"text": text_of(name, version), "api_key": self._wrap(secret_of(name, version))}


class ApprovalFiles:
    """A stand-in for a Foundry host's store, which takes a request only once."""

    def __init__(self, folder):
        self._files = JsonFiles(folder)

    async def save_approval_request(self, name, request):
        if await self._files.get(name):
            raise ValueError(f"{name} already exists")
        await self._files.set(name, request.to_dict())

    async def load_approval_request(self, name):
        if (stored := await self._files.get(name)) is None:
            raise KeyError(name)
        return Content.from_dict(stored)


class Approvals(Kind):
    folder, bare, wrapper = "approvals", ApprovalFiles, VaultedApprovalStore
    overwrites = deletes = is_folder = wraps_secrets = False

    async def write(self, name, version):
        if await self.read(name) != version:
            call = Content.from_function_call("call", "deploy", arguments={"note": text_of(name, version)})
            await self.store.save_approval_request(name, Content.from_function_approval_request("request", call))

    async def read(self, name):
        try:
            return version_in((await self.store.load_approval_request(name)).function_call.arguments["note"], name)
        except KeyError:
            return ABSENT


def _snapshot(**fields):
    return pkgutil.resolve_name("agent_framework_ag_ui:AGUIThreadSnapshot")(**fields)


class SnapshotFiles:
    """A stand-in for an application's store of AG-UI threads."""

    def __init__(self, folder):
        self._files = JsonFiles(folder)

    async def save(self, *, scope, thread_id, snapshot):
        await self._files.set(thread_id, dataclasses.asdict(snapshot))

    async def get(self, *, scope, thread_id):
        return (stored := await self._files.get(thread_id)) and _snapshot(**stored)

    async def delete(self, *, scope, thread_id):
        await self._files.delete(thread_id)

    async def clear(self, *, scope=None):
        raise NotImplementedError


class Snapshots(Kind):
    folder, bare = "snapshots", SnapshotFiles
    is_folder = wraps_secrets = False

    @staticmethod
    def wrapper(*arguments, **options):
        return pkgutil.resolve_name("checkpoint_vault.ag_ui:VaultedSnapshotStore")(*arguments, **options)

    async def write(self, name, version):
        messages = [{"id": "first", "role": "user", "content": text_of(name, version)}]
        await self.store.save(scope="", thread_id=name, snapshot=_snapshot(messages=messages))

    async def read(self, name):
        snapshot = await self.store.get(scope="", thread_id=name)
        return ABSENT if snapshot is None else version_in(snapshot.messages[0]["content"], name)

    async def delete(self, name):
        await self.store.delete(scope="", thread_id=name)


class InSession(History):
    """A history and a todo list inside a session, which the application keeps without a wrapper."""

    folder, is_folder = "insession", False
    errors = (*Kind.errors, OSError)

    def __init__(self, vault, root, wrap, **options):
        self.store = VaultedHistoryProvider(InMemoryHistoryProvider(), vault, **options)
        self._todos = VaultedTodoStore(TodoSessionStore(), vault, **options)
        self._files, self._wrap = JsonFiles(root / self.folder), wrap

    async def append(self, name, messages):
        session = await self._session(name)
        await self.store.save_messages(name, messages, state=session.state)
        await self._todos.save_state(session, [TodoItem(1, messages[-1].text)], next_id=2, source_id="todo")
        await self._files.set(name, session.to_dict())

    async def load(self, name):
        session = await self._session(name)
        messages = await self.store.get_messages(name, state=session.state)
        items = await self._todos.load_items(session, source_id="todo")
        require([item.title for item in items] == [message.text for message in messages[-1:]], name)
        return messages

    async def delete(self, name):
        await self._files.delete(name)

    async def _session(self, name):
        stored = await self._files.get(name)
        return AgentSession.from_dict(stored) if stored else AgentSession(session_id=name)


EVERY_KIND = {
    "checkpoint": Checkpoints,
    "session": Sessions,
    "history": History,
    "msgpack": MsgpackHistory,
    "file": Files,
    "todos": Todos,
    "approval": Approvals,
    "json": Json,
    "sqlcheckpoint": CheckpointTable,
    "sqlsession": SessionTable,
    "insession": InSession,
    **({"snapshot": Snapshots} if importlib.util.find_spec("agent_framework_ag_ui") else {}),
}


def kind_of(name):
    return EVERY_KIND[name.partition("-")[0]]
