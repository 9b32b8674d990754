"""A service that is set up as the guides recommend: its stores, one turn of a chat, and its worker processes.

It takes its settings from the environment, so the workers and `--app tests.maintenance.service:stores` share them.
"""

import asyncio
import contextlib
import os
import secrets
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from agent_framework import (
    AgentSession,
    FileCheckpointStorage,
    FileSessionStore,
    Message,
    SecretString,
    TodoFileStore,
    TodoItem,
)

from checkpoint_vault import (
    Vault,
    VaultedCheckpointStorage,
    VaultedHistoryProvider,
    VaultedSessionStore,
    VaultedTodoStore,
)
from tests.maintenance.helpers import FORK, exit_codes, forked
from tests.servers.common import need_module
from tests.support.data import checkpoint

TENANTS = ("acme", "globex", "initech")
MAX_MESSAGES = 4
WORKERS = 2


class Stores(NamedTuple):
    history: VaultedHistoryProvider
    sessions: VaultedSessionStore
    todos: VaultedTodoStore
    checkpoints: VaultedCheckpointStorage


def stores(vault, scope):
    """One tenant's wrappers. Its folders are `<kind>/<tenant>`, and all tenants share one Redis."""
    data, options = Path(os.environ["SERVICE_DATA"]), {"scope": scope}
    redis = need_module("agent_framework_redis").RedisHistoryProvider(
        redis_url=os.environ["SERVICE_REDIS_URL"], application_id="chat", tenant_id=scope, max_messages=MAX_MESSAGES
    )
    return Stores(
        VaultedHistoryProvider(redis, vault, name="redis", **options),
        VaultedSessionStore(FileSessionStore(data / "sessions" / scope), vault, **options),
        VaultedTodoStore(TodoFileStore(data / "todos" / scope), vault, **options),
        VaultedCheckpointStorage(FileCheckpointStorage(data / "checkpoints" / scope), vault, **options),
    )


class Chat(NamedTuple):
    """What each of a tenant's stores has for one chat."""

    history: list[str]
    session: str | None
    todos: list[str]
    checkpoint: str | None


class Service:
    def __init__(self, vault):
        self.tenants = {tenant: stores(vault, tenant) for tenant in TENANTS}

    async def read(self, tenant, chat):
        its = self.tenants[tenant]
        session, latest = await its.sessions.get(chat), await its.checkpoints.get_latest(workflow_name=chat)
        return Chat(
            [message.text for message in await its.history.get_messages(chat)],
            session and session.state["said"].get_secret_value(),
            [item.title for item in await its.todos.load_items(AgentSession(session_id=chat), source_id="todo")],
            latest and latest.state["said"],
        )

    async def turn(self, tenant, chat, text):
        """Load the chat, add `text` to each of its stores, and check that all of it comes back."""
        its, before = self.tenants[tenant], await self.read(tenant, chat)
        session = AgentSession(session_id=chat)
        session.state["said"] = SecretString(text)
        latest = await its.checkpoints.get_latest(workflow_name=chat)
        fields = {
            "previous_checkpoint_id": latest and latest.checkpoint_id,
            "timestamp": datetime.fromtimestamp(time.time(), UTC).isoformat(),
        }
        await its.history.save_messages(chat, [Message("user", [text])])
        await its.todos.save_state(session, [TodoItem(1, text)], next_id=2, source_id="todo")
        await its.checkpoints.save(checkpoint(secrets.token_hex(8), {"said": text}, chat, **fields))
        await its.sessions.set(chat, session)
        assert await self.read(tenant, chat) == Chat([*before.history, text][-MAX_MESSAGES:], text, [text], text)


def call(action):
    """Start the service in this process, and return what `await action(service)` does."""

    async def run():
        with Vault(os.environ["CHECKPOINT_VAULT_URL"]) as vault:
            service = Service(vault)
            try:
                return await action(service)
            finally:
                for its in service.tenants.values():
                    await its.history.aclose()

    return asyncio.run(run())


class Traffic:
    """Worker processes that each keep one chat going for every tenant. The first error ends a worker."""

    chats = tuple(f"live-{worker}" for worker in range(WORKERS))

    def __init__(self, tenants):
        self._is_served = FORK.Array("b", [tenant in tenants for tenant in TENANTS], lock=False)
        self._rounds, self._stop = FORK.Array("i", WORKERS, lock=False), FORK.Event()

    @contextlib.contextmanager
    def running(self):
        jobs = [lambda worker=worker: call(lambda service: self._work(service, worker)) for worker in range(WORKERS)]
        with forked(*jobs) as self._processes:
            try:
                self.advance()
                yield self
                self.advance()
            finally:
                self._stop.set()
            assert exit_codes(self._processes) == [0] * WORKERS

    def advance(self, rounds=1):
        """Wait until each worker has begun and ended so many more turns for every tenant."""
        deadline = time.monotonic() + 120
        for worker, seen in enumerate(self._rounds[:]):
            while self._rounds[worker] <= seen + rounds:
                self._processes[worker].join(0.01)
                assert self._processes[worker].exitcode is None, "a worker met an error"
                assert time.monotonic() < deadline, "a worker hangs"

    def stop_serving(self, tenant):
        self._is_served[TENANTS.index(tenant)] = False
        self.advance()

    async def _work(self, service, worker):
        while not self._stop.wait(0.05):
            for number, tenant in enumerate(TENANTS):
                if self._is_served[number]:
                    await service.turn(tenant, self.chats[worker], f"{tenant} says {secrets.token_hex(4)}")
            self._rounds[worker] += 1
