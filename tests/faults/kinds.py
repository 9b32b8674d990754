"""Each wrapper as a store of names that have a version. A read checks every value and type, and returns the version."""

import functools
import json
import os
import time
from datetime import UTC, datetime

from agent_framework import (
    AgentSession,
    Content,
    FileCheckpointStorage,
    FileHistoryProvider,
    FileSessionStore,
    FileSystemAgentFileStore,
    Message,
    SecretString,
    TodoFileStore,
    TodoItem,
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
from checkpoint_vault.stores.options import Options
from tests.support.data import checkpoint

CANARY = "canary7Q2x"
ABSENT = 0


class WrongValuesError(AssertionError):
    pass


def require(condition, name):
    if not condition:
        raise WrongValuesError(f"{name} has wrong values")


def secret_of(name, version):
    return f"{CANARY}-{name}-{version}-9fK3"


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

    overwrites = deletes = is_folder = True
    errors = (WorkflowCheckpointException,)

    def __init__(self, vault, root, wrap, **options):
        try:
            bare = self.bare(root / self.folder)
        except OSError as error:
            raise WorkflowCheckpointException("The framework cannot make its folder.") from error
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


class History(Kind):
    """A write appends a turn of two messages. The second names the turn before, so that no turn can go missing."""

    folder, bare, wrapper = "history", FileHistoryProvider, VaultedHistoryProvider

    async def write(self, name, version):
        if (last := await self.read(name)) != version:
            answer = f"{text_of(name, version)} after {last}"
            await self.store.save_messages(
                name, [Message("user", [text_of(name, version)]), Message("assistant", [answer])]
            )

    async def read(self, name):
        texts, version = [message.text for message in await self.store.get_messages(name)], ABSENT
        require(len(texts) % 2 == 0, name)
        for question, answer in zip(texts[::2], texts[1::2], strict=True):
            require(answer == f"{question} after {version}", name)
            version = version_in(question, name)
        return version

    async def delete(self, name):
        await self.store.clear(name)


class MsgpackHistory(History):
    folder, bare = "msgpack", staticmethod(functools.partial(FileHistoryProvider, serialization_format="msgpack"))


class Files(Kind):
    """Each is in a subfolder of its own."""

    folder, bare, wrapper = "files", FileSystemAgentFileStore, VaultedFileStore
    errors = (*Kind.errors, OSError)  # as from the bare store

    async def write(self, name, version):
        await self.store.write(f"notes/{name}/note.md", text_of(name, version))

    async def read(self, name):
        text = await self.store.read(f"notes/{name}/note.md")
        return ABSENT if text is None else version_in(text, name)

    async def delete(self, name):
        await self.store.delete(f"notes/{name}/note.md")


class Todos(Kind):
    folder, bare, wrapper = "todos", TodoFileStore, VaultedTodoStore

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


class ApprovalFiles:
    """A stand-in for a Foundry host's store, which is a service: it too takes a request whole, and only once."""

    def __init__(self, folder):
        self._folder = folder

    async def save_approval_request(self, name, request):
        self._folder.mkdir(parents=True, exist_ok=True)
        if (self._folder / name).exists():
            raise ValueError(f"{name} already exists")
        (self._folder / "incoming").write_text(json.dumps(request.to_dict()))
        os.replace(self._folder / "incoming", self._folder / name)

    async def load_approval_request(self, name):
        if not (self._folder / name).exists():
            raise KeyError(name)
        return Content.from_dict(json.loads((self._folder / name).read_text()))


class Approvals(Kind):
    folder, bare = "approvals", ApprovalFiles
    overwrites = deletes = is_folder = False

    @staticmethod
    def wrapper(store, vault, *, durable=False, **options):
        return VaultedApprovalStore(store, vault, Options(**options), "approvals")

    async def write(self, name, version):
        if await self.read(name) != version:
            call = Content.from_function_call("call", "deploy", arguments={"note": text_of(name, version)})
            await self.store.save_approval_request(name, Content.from_function_approval_request("request", call))

    async def read(self, name):
        try:
            return version_in((await self.store.load_approval_request(name)).function_call.arguments["note"], name)
        except KeyError:
            return ABSENT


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

    def __init__(self, vault, root, wrap, *, durable=False, **options):
        super().__init__(vault, root, wrap, **options)

    async def write(self, name, version):
        await self.store.set(name, {"text": text_of(name, version)})

    async def read(self, name):
        value = await self.store.get(name)
        return ABSENT if value is None else version_in(value["text"], name)


EVERY_KIND = {
    "checkpoint": Checkpoints,
    "session": Sessions,
    "history": History,
    "msgpack": MsgpackHistory,
    "file": Files,
    "todos": Todos,
    "approval": Approvals,
    "json": Json,
}


def kind_of(name):
    return EVERY_KIND[name.partition("-")[0]]
