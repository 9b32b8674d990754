"""What tests/format/v1-scoped holds. Those files are never written again, so these values never change either.

Release 0.3 wrote each of `SAMPLES` in each of `MODES`. A sample's folder is `<mode>/<its name>`. A store that is no
folder has `<mode>/<its name>.json`, with the rows that it held. The framework was core 1.19, whose messages every later
one reads, or 1.26 for the stores that need another package.

Ids mean the same in every sample. Without `encrypt_state`, "full" has references, "lookalike" has a marker with a null
record, "plain" has no marker, and "large" was encrypted whole because its back end took only small records.
"""

import contextlib
import dataclasses
import json

from agent_framework import (
    AgentSession,
    Content,
    FileCheckpointStorage,
    FileHistoryProvider,
    FileSessionStore,
    FileSystemAgentFileStore,
    InMemoryAgentFileStore,
    InMemoryHistoryProvider,
    Message,
    SecretString,
    TodoFileStore,
    TodoItem,
    TodoSessionStore,
    WorkflowCheckpoint,
    WorkflowEvent,
    WorkflowMessage,
    register_state_type,
)
from pydantic import SecretBytes, SecretStr

from checkpoint_vault import Protection
from tests.servers.common import need_module

MODES = {
    "readable": (False, [""]),
    "encrypted": (True, [""]),
    "fixed": (False, ["acme/ä"]),
    "shared": (True, ["acme/ä", "globex"]),
}
"""Each mode's `encrypt_state` and scopes.

"shared" has a function as `scope`, and so scope tags. Its second scope has one document in each store, which was
written with a fixed scope and has no tag.
"""

CONFIG = {"API_KEY": "todays-value"}
"""The name had another value when the samples were written."""
MARKER, FIELDS = "__checkpoint_vault__", "__checkpoint_vault_fields__"
SECRET = "frozen-secret-value"
FOUND, SUSPECTED = "DB_PASSWORD=maple7204!", "pw: walrus"
REFERENCE = f"vault:{'0' * 32}:0"
LARGE = f"{SECRET} {'and so on ' * 60}"
TEXTS = {"full": f"é\r\n{FOUND}\n", "lookalike": REFERENCE, "plain": "hello", "large": f"{FOUND} {'and so on ' * 60}"}


class Labelled(SecretStr):
    def __init__(self, value, label):
        super().__init__(value)
        self.label, self.uses, self.is_live, self.owner = label, 1, True, None


class KeyBytes(SecretBytes):
    pass


@dataclasses.dataclass
class Login:
    user: str
    password: object


@dataclasses.dataclass
class Unwrapping(Login):
    """Its codec takes the secret out of its wrapper."""


register_state_type(
    Login, type_id="frozen.login", encoder=vars, decoder=lambda data: Login(data["user"], data["password"])
)
register_state_type(
    Unwrapping,
    type_id="frozen.unwrapping",
    encoder=lambda login: {"user": login.user, "password": login.password.get_secret_value()},
    decoder=lambda data: Unwrapping(data["user"], SecretString(data["password"])),
)
ALLOWED = [f"{__name__}:Login"]


def described(value):
    """Return `value` with its types and secrets spelled out, and without attributes that vary between frameworks."""
    if isinstance(value, dict):  # in any order, since Foundry's store sorts keys
        return dict, {repr(described(key)): described(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set):
        return type(value), list(map(described, value))
    if isinstance(value, Labelled):
        return Labelled, described([value.get_secret_value(), value.label, value.uses, value.is_live, value.owner])
    if hasattr(value, "get_secret_value"):
        return type(value), value.get_secret_value()
    if isinstance(value, Message):
        parts = [value.role, value.message_id, value.author_name, value.contents, value.additional_properties]
        return Message, described(parts)
    if isinstance(value, Content):
        parts = [value.type, value.id, value.call_id, value.name, value.text, value.arguments, value.result]
        return Content, described([*parts, value.function_call, value.additional_properties])
    if isinstance(value, WorkflowEvent | WorkflowMessage):
        return type(value), described(value.data), getattr(value, "source_id", None) or value.request_id
    if dataclasses.is_dataclass(value):
        return type(value), {each.name: described(getattr(value, each.name)) for each in dataclasses.fields(value)}
    if isinstance(value, AgentSession | TodoItem):
        return type(value), described(vars(value))
    return type(value), value


def data(what):
    """Return JSON data and wrapped secrets, which every kind of store takes."""
    return {
        "full": {
            "secrets": [SecretString(SECRET), Labelled("labelled-secret", "é"), KeyBytes(b"\0\xff")],
            "configured": SecretString(CONFIG["API_KEY"]),
            "texts": [f"use {SECRET} 🔑", FOUND, SUSPECTED, REFERENCE],
            "keyed": {SecretString(SECRET): 1, FOUND: 1.0},
        },
        "lookalike": {MARKER: {"format": 1, "record": "0" * 32}, "text": REFERENCE},
        "plain": {"text": "hello"},
        "large": {"key": SecretString(SECRET), "text": LARGE},
    }[what]


def request(what):
    call = Content.from_function_call("call-1", "deploy", arguments={"note": TEXTS[what]})
    return Content.from_function_approval_request("request-1", call, additional_properties=data(what))


def conversation():
    """Return a message of each form, and one that compaction has excluded."""
    call = Content.from_function_call("call-1", "deploy", arguments=json.dumps({"note": FOUND}))
    return [
        Message("user", ["first"], message_id="m1", additional_properties=data("full")),
        Message("assistant", [call], author_name="deployer", additional_properties={"_excluded": True}),
        Message("user", ["second"], additional_properties=data("lookalike")),
        Message("assistant", ["third"]),
        Message("user", [TEXTS["large"]]),
    ]


def todos(what):
    return [TodoItem(1, "Sign in", TEXTS[what]), TodoItem(3, "Done", is_complete=True)], 7


class Sample:
    """One store of a copy of the samples.

    After `async with sample.opened()`, `bare` is the store and `store` its wrapper, whose scope is `sample.scope`. To
    test a command, run it on `store` or `path`, with `ids` if the store cannot be listed, and call `check` again.
    """

    whats = ("full", "lookalike", "plain", "large")
    options = ()

    def __init__(self, root, vault, mode, request):
        self.vault, self.mode, self.request = vault, mode, request
        self.path = root / mode / self.name
        self.encrypt_state, self.scopes = MODES[mode]
        self.scope = self.scopes[0]

    @contextlib.asynccontextmanager
    async def opened(self):
        async with contextlib.AsyncExitStack() as self.closing:
            self.bare = await self.make()
            self.store = self.wrap(self.bare, **dict(self.options))
            yield self

    def wrap(self, bare, **options):
        scope = (lambda: self.scope) if self.mode == "shared" else self.scope
        return Protection(self.vault, encrypt_state=self.encrypt_state, scope=scope, config=CONFIG).wrap(
            bare, **options
        )

    def rows(self):
        return json.loads(self.path.with_suffix(".json").read_bytes())

    def ids(self, scope):
        return list(self.expected(scope))

    def expected(self, scope):
        """Return the scope's documents by id. An encrypted store has no use for "plain" and "large"."""
        if scope != self.scopes[0]:
            return {"other": self.value("other", self.whats[0])}
        return {what: self.value(what, what) for what in self.whats[: 2 if self.encrypt_state else None]}

    async def check(self):
        for scope in reversed(self.scopes):
            self.scope = scope
            for id_, value in self.expected(scope).items():
                assert described(await self.load(id_)) == described(value), (scope, id_)


class Checkpoints(Sample):
    name = "checkpoints"

    async def make(self):
        return FileCheckpointStorage(self.path, allowed_checkpoint_types=ALLOWED)

    def value(self, id_, what):
        made = WorkflowCheckpoint("flow", "graph", id_, None, "2026-01-01T00:00:00+00:00", state=data(what))
        if what == "lookalike":
            made.metadata = data(what)
        if id_ == "full":
            login = Login("ann", SecretString(SECRET))
            made.state |= {
                "objects": [login, Login("bob", FOUND), (1, {SECRET.encode()}), {(1, SECRET): 2}],
                "agent": {"chat": [Message("user", [FOUND]), Message("assistant", ["done"])]},
                "clean": {"chat": [Message("user", ["a"]), Message("user", ["b"])]},
            }
            made.messages = {"a": [WorkflowMessage(login, "a")]}
            made.pending_request_info_events = {"r": WorkflowEvent.request_info("r", "a", FOUND, str)}
            made.metadata = {"__type__": "a key that the codec reserves", "key": SecretString(SECRET)}
        return made

    async def load(self, id_):
        return await self.store.load(id_)


class Sessions(Sample):
    name = "sessions"

    async def make(self):
        return FileSessionStore(self.path)

    def value(self, id_, what):
        made = AgentSession(session_id=f"own-{id_}", service_session_id="thread")
        made.state = data(what)
        if id_ == "full":
            made.state |= {
                "objects": [Login("ann", SecretString(SECRET)), Unwrapping("bob", SecretString("unwrapped-secret"))],
                "in_memory": {"messages": [Message("user", [FOUND]), Message("assistant", ["done"])]},
                MARKER: "the application's own",
                FIELDS: {"fields": {"note": "the application's own"}, "state": {}},
            }
        return made

    async def load(self, id_):
        return await self.store.get(id_)


class MsgpackSessions(Sessions):
    name = "msgpack-sessions"

    async def make(self):
        return FileSessionStore(self.path, serialization_format="msgpack")


class LaterSessions(Sessions):
    """The sessions of a framework whose `AgentSession` has one more field."""

    name, whats = "later-sessions", ("note",)

    async def make(self):
        init, patch = AgentSession.__init__, self.request.getfixturevalue("monkeypatch")

        def with_note(session, *arguments, note=None, **named):
            init(session, *arguments, **named)
            session.note = note

        patch.setattr(AgentSession, "__init__", with_note)
        return await super().make()

    def value(self, id_, what):
        made = AgentSession(session_id=id_, note={"key": SecretString(SECRET), "text": "hello"})
        made.state = {"turn": 1}
        return made


class History(Sample):
    """The id "default" is the history of the session id `None`."""

    name, whats = "history", ("default",)

    async def make(self):
        return FileHistoryProvider(self.path)

    def value(self, id_, what):
        return conversation()[: 1 if id_ == "other" else 3 if self.encrypt_state else None]

    async def load(self, id_):
        return await self.store.get_messages(None if id_ == "default" else id_)


class MsgpackHistory(History):
    name, whats = "msgpack-history", ("chat",)

    async def make(self):
        return FileHistoryProvider(self.path, serialization_format="msgpack")


class RedisHistory(History):
    name, whats, options = "redis-history", ("chat/é",), (("name", "chats"),)

    async def make(self):
        server = self.request.getfixturevalue("redis")
        with server.sdk.Redis.from_url(server.url) as client:
            client.flushdb()
            for key, rows in self.rows().items():
                client.rpush(key, *rows)
        provider = server.provider("frozen")
        self.closing.push_async_callback(provider.aclose)
        return provider


class Files(Sample):
    name = "files"

    async def make(self):
        return FileSystemAgentFileStore(self.path)

    def value(self, id_, what):
        return f'{{"{MARKER}": 1}}\n{REFERENCE}' if what == "lookalike" else TEXTS[what]

    async def load(self, id_):
        return await self.store.read(id_)


class NamedFiles(Files):
    """The owner's id is this path in NFC and lower case."""

    name, whats, options = "named-files", ("Notes/Cafe\u0301.md",), (("name", "memories"),)

    async def make(self):
        store = InMemoryAgentFileStore()
        for path, text in self.rows().items():
            await store.write(path, text)
        return store

    def value(self, id_, what):
        return TEXTS["full"]


class Todos(Sample):
    name = "todos"

    async def make(self):
        return TodoFileStore(self.path)

    def value(self, id_, what):
        return todos(what)

    async def load(self, id_):
        return await self.store.load_state(AgentSession(session_id=id_), source_id="todo")


class InSession(Sessions):
    """A wrapped `InMemoryHistoryProvider` and `TodoSessionStore`, inside a session whose store is wrapped too."""

    name, whats = "in-session", ("chat",)

    def value(self, id_, what):
        return conversation()[: 1 if id_ == "other" else 2], todos("full")

    async def session(self, id_):
        return await self.store.get(id_)

    async def load(self, id_):
        session = await self.session(id_)
        return (
            await self.wrap(InMemoryHistoryProvider()).get_messages(id_, state=session.state["in_memory"]),
            await self.wrap(TodoSessionStore()).load_state(session, source_id="todo"),
        )


class InBareSession(InSession):
    """The same two, inside a session that was saved without a wrapper."""

    name = "in-bare-session"

    async def session(self, id_):
        return await self.bare.get(id_)


class InCheckpoint(InSession):
    """The same two, inside a session that a checkpoint holds as a dict, as an agent's executor keeps it."""

    name = "in-checkpoint"

    async def make(self):
        return FileCheckpointStorage(self.path)

    async def session(self, id_):
        return AgentSession.from_dict((await self.store.load(id_)).state["session"])


class Table:
    """An application's own store of JSON."""

    def __init__(self, rows):
        self.rows = rows

    async def get(self, id_):
        return json.loads(self.rows.get(id_, "null"))

    async def set(self, id_, value):
        self.rows[id_] = json.dumps(value)

    async def delete(self, id_):
        self.rows.pop(id_, None)


class Json(Sample):
    name, options = "json", (("kind", "json"), ("name", "tasks"))
    whats = (*Sample.whats, "list", "lookalike-text")

    async def make(self):
        return Table(self.rows())

    def value(self, id_, what):
        return {"list": [SecretString(SECRET), None], "lookalike-text": REFERENCE}.get(what) or data(what)

    async def load(self, id_):
        return await self.store.get(id_)


class Snapshots(Sample):
    """Where the wrapper has no scope, the records have the snapshot's."""

    name, options, snapshot_scope = "snapshots", (("name", "threads"),), "user/é"

    async def make(self):
        self.ag_ui = need_module("agent_framework_ag_ui")
        store = self.ag_ui.InMemoryAGUIThreadSnapshotStore()
        for id_, fields in self.rows().items():
            await store.save(scope=self.snapshot_scope, thread_id=id_, snapshot=self.ag_ui.AGUIThreadSnapshot(**fields))
        return store

    def value(self, id_, what):
        messages = [{"id": "m1", "role": "user", "content": TEXTS[what]}]
        return self.ag_ui.AGUIThreadSnapshot(messages, {"note": TEXTS[what]}, [{"id": "i1"}], data(what))

    async def load(self, id_):
        return await self.store.get(scope=self.snapshot_scope, thread_id=id_)


class Foundry(Sample):
    """A Foundry host's store, on the SDK's local files. `provider` is the wrapped provider, and `store` one request's.

    The host's scope is "local" in the mode "readable", and elsewhere that of a user and a sandbox.
    """

    whats, context = ("full", "lookalike"), ()

    @contextlib.asynccontextmanager
    async def opened(self):
        self.hosting, core = need_module("agent_framework_foundry_hosting"), need_module("azure.ai.agentserver.core")
        self.request.getfixturevalue("state_root")
        for name, items in self.rows().items():
            state_store = need_module("azure.ai.agentserver.core.storage").FoundryStateStore
            async with await state_store.get_or_create(name, user_isolation=True) as state:
                for key, item in items.items():
                    await state.set_item(key, item)
        config = core.AgentConfig.from_env()
        config.is_hosted, config.session_id = self.mode != "readable", "sandbox"
        platform_context = core.FoundryAgentRequestContext(user_id="ann", call_id="call")
        self.arguments = {"config": config, "platform_context": platform_context, **dict(self.context)}
        self.bare = self.bare_provider().get_store(**self.arguments)
        self.provider = self.wrap(self.bare_provider())
        yield self

    @property
    def store(self):
        return self.provider.get_store(**self.arguments)


class FoundryCheckpoints(Foundry, Checkpoints):
    name, context = "foundry-checkpoints", (("context_id", "conversation"),)

    def bare_provider(self):
        return self.hosting.CheckpointStoreProvider(allowed_checkpoint_types=ALLOWED)


class FoundrySessions(Foundry, Sessions):
    name = "foundry-sessions"

    def bare_provider(self):
        return self.hosting.AgentSessionStoreProvider()


class FoundryApprovals(Foundry):
    name, whats = "foundry-approvals", Sample.whats

    def bare_provider(self):
        return self.hosting.FunctionApprovalStoreProvider()

    def value(self, id_, what):
        return request(what)

    async def load(self, id_):
        return await self.store.load_approval_request(id_)


SAMPLES = [
    *(Checkpoints, Sessions, MsgpackSessions, LaterSessions, History, MsgpackHistory, Files, Todos),
    *(InSession, InBareSession, InCheckpoint),
    *(RedisHistory, NamedFiles, Json, Snapshots, FoundryCheckpoints, FoundrySessions, FoundryApprovals),
]
