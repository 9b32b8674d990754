"""Every wrapper over every real store, behind one face: put a text under an id, and get it back."""

import contextlib
import json
import pickle
import secrets

from agent_framework import (
    AgentSession,
    Content,
    FileCheckpointStorage,
    FileHistoryProvider,
    FileSessionStore,
    FileSystemAgentFileStore,
    HistoryProvider,
    InMemoryAgentFileStore,
    Message,
    SessionStore,
    TodoFileStore,
    TodoItem,
)

from checkpoint_vault import (
    VaultedCheckpointStorage,
    VaultedFileStore,
    VaultedHistoryProvider,
    VaultedJsonStore,
    VaultedSessionStore,
    VaultedTodoStore,
)
from checkpoint_vault.vault import Role, read_label, shared_records_of
from tests.servers.common import need_module
from tests.support.data import checkpoint, records, sql


def github_token():
    return "ghp_" + secrets.token_hex(18)


def labels(vault_path):
    return [read_label(*record) for record in records(vault_path).items()]


def count_secrets_records(vault_path):
    return sum(label.role is Role.SECRETS for label in labels(vault_path))


def lose_records(vault, vault_path):
    """Remove every record, and let the open vault notice at once."""
    sql(vault_path, "DELETE FROM vault_records")
    shared_records_of(vault).forget()


def session(**state):
    made = AgentSession(session_id="conversation")
    made.state = state
    return made


class Pickling(SessionStore):
    """A user's own session store, which takes any object."""

    async def get(self, session_id):
        return pickle.loads(self._sessions[session_id]) if session_id in self._sessions else None

    async def set(self, session_id, session):
        self._sessions[session_id] = pickle.dumps(session)


class ListHistory(HistoryProvider):
    """A user's own provider. It keeps the objects that it is given, and drops no replay."""

    def __init__(self, **flags):
        super().__init__("list", **flags)
        self.rows = {}

    async def get_messages(self, session_id, **kwargs):
        return list(self.rows.get(session_id, []))

    async def save_messages(self, session_id, messages, **kwargs):
        self.rows.setdefault(session_id, []).extend(messages)

    async def clear(self, session_id):
        self.rows.pop(session_id, None)


class Place:
    """`async with place.connected()` sets `bare`. A forked process can connect again if the place `is_shared`."""

    is_shared = True
    delete = None
    """A place whose store can delete has a method here, as it has `put` and `get`."""

    def __init__(self, request):
        self.folder = request.getfixturevalue("tmp_path") / "store"
        self.request, self.name = request, f"app{secrets.token_hex(6)}"

    @contextlib.asynccontextmanager
    async def connected(self):
        self.bare = self.make()
        yield self

    def stored(self):
        files = [path for path in self.folder.rglob("*") if path.is_file()]
        assert files
        return b"\n".join(path.read_bytes() for path in files)

    def wrap(self, vault, **options):
        return self.wrapper(self.bare, vault, **options)


class Checkpoints(Place):
    wrapper, kind = VaultedCheckpointStorage, "checkpoint"

    def make(self):
        return FileCheckpointStorage(self.folder)

    async def put(self, store, id_, text):
        await store.save(checkpoint(id_, {"text": text}))

    async def get(self, store, id_):
        return (await store.load(id_)).state["text"]

    async def delete(self, store, id_):
        await store.delete(id_)


class Sessions(Place):
    wrapper, kind = VaultedSessionStore, "session"

    def make(self):
        return FileSessionStore(self.folder)

    async def put(self, store, id_, text):
        session = AgentSession(session_id=id_)
        session.state["text"] = text
        await store.set(id_, session)

    async def get(self, store, id_):
        return (await store.get(id_)).state["text"]

    async def delete(self, store, id_):
        await store.delete(id_)


class JsonHistory(Place):
    wrapper, kind = VaultedHistoryProvider, "history"

    def make(self):
        return FileHistoryProvider(self.folder)

    async def put(self, store, id_, text):
        await store.save_messages(id_, [Message("user", [text])])

    async def get(self, store, id_):
        return (await store.get_messages(id_))[-1].text

    async def delete(self, store, id_):
        await store.clear(id_)


class MsgpackHistory(JsonHistory):
    def make(self):
        return FileHistoryProvider(self.folder, serialization_format="msgpack")


class SubclassHistory(JsonHistory):
    delete = None

    class Provider(FileHistoryProvider):
        def _session_file_stem(self, session_id):
            return "chat-" + super()._session_file_stem(session_id)

    def make(self):
        return self.Provider(self.folder)


class OwnHistory(JsonHistory):
    is_shared = False

    def make(self):
        return ListHistory()

    def stored(self):
        return json.dumps([message.to_dict() for rows in self.bare.rows.values() for message in rows]).encode()


class RedisHistory(JsonHistory):
    def __init__(self, request):
        super().__init__(request)
        self.server = request.getfixturevalue("redis")

    @contextlib.asynccontextmanager
    async def connected(self):
        self.bare = self.server.provider(self.name)
        yield self
        await self.bare.aclose()

    def stored(self):
        return self.server.everything(self.name)


class CosmosHistory(JsonHistory):
    def __init__(self, request):
        super().__init__(request)
        self.server = request.getfixturevalue("cosmos")
        with self.server.client() as client:
            client.create_database(self.name).create_container("history", self.server.sdk.PartitionKey("/session_id"))

    @contextlib.asynccontextmanager
    async def connected(self):
        need_module("aiohttp")
        provider_type = need_module("agent_framework_azure_cosmos").CosmosHistoryProvider
        client_type = need_module("azure.cosmos.aio").CosmosClient
        async with client_type(self.server.endpoint, self.server.key, enable_endpoint_discovery=False) as client:
            container = client.get_database_client(self.name).get_container_client("history")

            async def one_by_one(batch_operations, partition_key):  # the stand-in has no transactional batches
                for operation, [item] in batch_operations:
                    await (
                        container.upsert_item(item)
                        if operation == "upsert"
                        else container.delete_item(item, partition_key)
                    )

            def query_items(query, real=container.query_items, **options):  # nor does it know DISTINCT
                return real(query=query.replace("DISTINCT ", ""), **options)

            container.execute_item_batch, container.query_items = one_by_one, query_items
            self.bare = provider_type(container_client=container)
            yield self

    def stored(self):
        with self.server.client() as client:
            items = list(client.get_database_client(self.name).get_container_client("history").read_all_items())
        assert items
        return json.dumps(items).encode()


class Files(Place):
    wrapper, kind = VaultedFileStore, "file"

    def make(self):
        return FileSystemAgentFileStore(self.folder)

    async def put(self, store, id_, text):
        await store.write(f"notes/{id_}.md", text)

    async def get(self, store, id_):
        return await store.read(f"notes/{id_}.md")

    async def delete(self, store, id_):
        await store.delete(f"notes/{id_}.md")


class MemoryFiles(Files):
    is_shared = False

    def make(self):
        return InMemoryAgentFileStore()

    def stored(self):
        return repr(vars(self.bare)).encode()


class Todos(Place):
    wrapper, kind = VaultedTodoStore, "todos"

    def make(self):
        return TodoFileStore(self.folder)

    async def put(self, store, id_, text):
        await store.save_state(AgentSession(session_id=id_), [TodoItem(1, text)], next_id=2, source_id="todo")

    async def get(self, store, id_):
        [item] = await store.load_items(AgentSession(session_id=id_), source_id="todo")
        return item.title


class Approvals(Place):
    kind = "approval"

    def __init__(self, request):
        super().__init__(request)
        self.hosting = need_module("agent_framework_foundry_hosting")
        self.folder = request.getfixturevalue("state_root")
        core = need_module("azure.ai.agentserver.core")
        self.context = {"config": core.AgentConfig.from_env(), "platform_context": core.FoundryAgentRequestContext()}

    def make(self):
        return self.hosting.FunctionApprovalStoreProvider().get_store(**self.context)

    def wrap(self, vault, **options):
        from checkpoint_vault.foundry import VaultedApprovalStoreProvider

        return VaultedApprovalStoreProvider(vault, **options).get_store(**self.context)

    async def put(self, store, id_, text):
        call = Content.from_function_call("call-1", "deploy", arguments={"note": text})
        await store.save_approval_request(id_, Content.from_function_approval_request("request-1", call))

    async def get(self, store, id_):
        return (await store.load_approval_request(id_)).function_call.arguments["note"]


class Values:
    """An application's own store of JSON."""

    def __init__(self):
        self.rows = {}

    async def get(self, id_):
        return json.loads(self.rows.get(id_, "null"))

    async def set(self, id_, value):
        self.rows[id_] = json.dumps(value)

    async def delete(self, id_):
        self.rows.pop(id_, None)


class Json(Place):
    wrapper, kind, is_shared = VaultedJsonStore, "json", False

    def make(self):
        return Values()

    def stored(self):
        return json.dumps(self.bare.rows).encode()

    async def put(self, store, id_, text):
        await store.set(id_, {"text": text})

    async def get(self, store, id_):
        return (await store.get(id_))["text"]

    async def delete(self, store, id_):
        await store.delete(id_)


class JsonText(Json):
    async def put(self, store, id_, text):
        await store.set(id_, text)
        assert type(await self.bare.get(id_)) is str

    async def get(self, store, id_):
        return await store.get(id_)


class Snapshots(Place):
    kind, is_shared = "snapshot", False

    def __init__(self, request):
        super().__init__(request)
        self.ag_ui = need_module("agent_framework_ag_ui")
        self.wrapper = need_module("checkpoint_vault.ag_ui").VaultedSnapshotStore

    def make(self):
        return self.ag_ui.InMemoryAGUIThreadSnapshotStore()

    def stored(self):
        return repr(vars(self.bare)).encode()

    async def put(self, store, id_, text):
        snapshot = self.ag_ui.AGUIThreadSnapshot([{"role": "user", "content": text}])
        await store.save(scope="user", thread_id=id_, snapshot=snapshot)

    async def get(self, store, id_):
        return (await store.get(scope="user", thread_id=id_)).messages[0]["content"]

    async def delete(self, store, id_):
        await store.delete(scope="user", thread_id=id_)


class Community:
    """One of the stores of `community-agent-framework-postgres`, which nobody here wrote, in a real PostgreSQL."""

    def __init__(self, request):
        super().__init__(request)
        self.package, self.server = (
            need_module("agent_framework_community_postgres"),
            request.getfixturevalue("postgres"),
        )
        self.url, self.is_shared = self.server.new_url(), True

    @contextlib.asynccontextmanager
    async def connected(self):
        async with self.package.PostgresPersistence(
            application_id=self.name, connection_string=self.url
        ) as self.stores:
            await self.stores.migrate()
            self.bare = getattr(self.stores, self.factory)()
            yield self

    def stored(self):
        rows = self.server.execute(self.url, f"SELECT each::text FROM af_{self.table} each")
        assert rows
        return repr(rows).encode()


class CommunityCheckpoints(Community, Checkpoints):
    factory, table = "checkpoint_storage", "checkpoints"


class CommunitySessions(Community, Sessions):
    factory, table = "session_store", "sessions"


class CommunityHistory(Community, JsonHistory):
    factory, table = "history_provider", "history_messages"


class CommunitySnapshots(Community, Snapshots):
    factory, table = "thread_snapshot_store", "thread_snapshots"


COMMUNITY = [CommunityCheckpoints, CommunitySessions, CommunitySnapshots, CommunityHistory]
HISTORIES = [JsonHistory, MsgpackHistory, SubclassHistory, OwnHistory, RedisHistory, CosmosHistory, CommunityHistory]
PLACES = [Checkpoints, Sessions, *HISTORIES, Files, MemoryFiles, Todos, Approvals, Json, JsonText, Snapshots]
PLACES += COMMUNITY[:3]
FOLDERS = [Checkpoints, Sessions, JsonHistory, MsgpackHistory, Files, Todos]
"""The framework's own file stores, whose files the wrappers write themselves."""
