"""The stores of the upkeep model. Two scopes share each.

Run as a module under release 0.3, it fills them with documents of format 1. So it uses only names that both have.
"""

import asyncio
import json
import sys
from pathlib import Path

import agent_framework as af

import checkpoint_vault as cv
from tests.support.sql_stores import SqlCheckpoints, SqlSessions

MAX_MESSAGES = 3


class Store:
    """`write` and `read` take a wrapper. `raw` and `put_raw` go past it, as the store's own tools would.

    A document is read as a list of `(text, secret)`, with one pair for each message of a history.
    """

    is_folder, holds_secrets, keeps = True, True, 1

    def __init__(self, root, redis_url):
        self.name, self.redis_url = type(self).__name__, redis_url
        self.path = Path(root) / "stores" / self.name
        self.path.parent.mkdir(exist_ok=True)

    def __repr__(self):
        return self.name

    def wrap(self, vault, **options):
        return self.wrapper(self.bare(), vault, **options, **{} if self.is_folder else {"name": self.name})

    def raw(self, id_):
        return self.file(id_).read_bytes() if self.file(id_).exists() else None

    def put_raw(self, id_, data):
        if data is None:
            self.file(id_).unlink()
        else:
            self.file(id_).parent.mkdir(mode=0o700, exist_ok=True)
            self.file(id_).touch(mode=0o600)
            self.file(id_).write_bytes(data)

    def file(self, id_):
        return self.path / f"{id_}.json"

    def listed_as(self, id_):
        return id_


class Table:
    is_folder = False

    def bare(self):
        return self.bare_type(self.path)

    def ids(self, scope):
        return [id_ for (id_,) in self.bare().sql("SELECT id FROM documents WHERE id LIKE ?", f"{scope}-%")]

    def raw(self, id_):
        return next((data for (data,) in self.bare().sql("SELECT data FROM documents WHERE id = ?", id_)), None)

    def put_raw(self, id_, data):
        self.bare().sql("DELETE FROM documents WHERE id = ?", id_)
        if data is not None:
            self.bare().sql("INSERT INTO documents VALUES (?, 'flow', ?)", id_, data)


def pair(state):
    return state["text"], state["secret"].get_secret_value()


class Checkpoints(Store):
    kind, wrapper = "checkpoint", cv.VaultedCheckpointStorage

    def bare(self):
        return af.FileCheckpointStorage(self.path)

    async def write(self, store, id_, text, secret, previous):
        state = {"text": text, "secret": af.SecretString(secret)}
        await store.save(af.WorkflowCheckpoint("flow", "graph", id_, previous_checkpoint_id=previous, state=state))

    async def read(self, store, id_):
        return [pair((await store.load(id_)).state)]


class Sessions(Store):
    kind, wrapper = "session", cv.VaultedSessionStore

    def bare(self):
        return af.FileSessionStore(self.path)

    async def write(self, store, id_, text, secret, previous):
        session = af.AgentSession(session_id=id_)
        session.state = {"text": text, "secret": af.SecretString(secret)}
        await store.set(id_, session)

    async def read(self, store, id_):
        return [pair((await store.get(id_)).state)]


class CheckpointTable(Table, Checkpoints):
    bare_type = SqlCheckpoints


class Cache(Table, Sessions):
    """It drops a session some time after its last write, so `expire` may take its records."""

    bare_type = SqlSessions


class Histories(Store):
    kind, wrapper, keeps = "history", cv.VaultedHistoryProvider, sys.maxsize

    def bare(self):
        return af.FileHistoryProvider(self.path)

    def file(self, id_):
        return self.path / f"{id_}.jsonl"

    async def write(self, store, id_, text, secret, previous):
        await store.save_messages(
            id_, [af.Message("user", [text], additional_properties={"k": af.SecretString(secret)})]
        )

    async def read(self, store, id_):
        return [(it.text, it.additional_properties["k"].get_secret_value()) for it in await store.get_messages(id_)]


class RedisHistories(Histories):
    is_folder, keeps = False, MAX_MESSAGES

    def __init__(self, root, redis_url):
        import redis

        super().__init__(root, redis_url)
        self.client, self._key = redis.Redis.from_url(redis_url), self.bare()._redis_key

    def bare(self):
        from agent_framework_redis import RedisHistoryProvider

        return RedisHistoryProvider(redis_url=self.redis_url, application_id=str(self.path), max_messages=MAX_MESSAGES)

    def raw(self, id_):
        return b"\n".join(self.client.lrange(self._key(id_), 0, -1)) or None

    def put_raw(self, id_, data):
        self.client.delete(self._key(id_))
        if data is not None:
            self.client.rpush(self._key(id_), *data.split(b"\n"))


class Todos(Store):
    kind, wrapper, holds_secrets = "todos", cv.VaultedTodoStore, False

    def bare(self):
        return af.TodoFileStore(self.path)

    def file(self, id_):
        return self.path / id_ / "todos.todo.json"

    def listed_as(self, id_):
        return f"{id_}/todo"

    async def write(self, store, id_, text, secret, previous):
        await store.save_state(af.AgentSession(session_id=id_), [af.TodoItem(1, text)], next_id=2, source_id="todo")

    async def read(self, store, id_):
        return [(it.title, None) for it in await store.load_items(af.AgentSession(session_id=id_), source_id="todo")]


class Files(Store):
    kind, wrapper, holds_secrets = "file", cv.VaultedFileStore, False

    def bare(self):
        return af.FileSystemAgentFileStore(self.path)

    def file(self, id_):
        return self.path / "notes" / f"{id_}.md"

    def listed_as(self, id_):
        return f"notes/{id_}.md"

    async def write(self, store, id_, text, secret, previous):
        await store.write(self.listed_as(id_), text)

    async def read(self, store, id_):
        return [(await store.read(self.listed_as(id_)), None)]


STORES = {each.__name__: each for each in (Checkpoints, CheckpointTable, Sessions, Cache)}
STORES |= {each.__name__: each for each in (Histories, RedisHistories, Todos, Files)}


async def fill(root, redis_url, encrypt_state, saves):
    with cv.Vault(f"{root}/vault.db", key=f"file:{root}/root.key", create=False) as vault:
        for name, scope, *arguments in saves:
            store = STORES[name](root, redis_url)
            await store.write(store.wrap(vault, scope=scope, encrypt_state=encrypt_state), *arguments)


if __name__ == "__main__":
    asyncio.run(fill(*json.load(sys.stdin)))
