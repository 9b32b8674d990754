"""A chat service with three tenants in shared stores, whose workers are replaced one at a time under traffic."""

import asyncio
import contextlib
import contextvars
import json
import time

from agent_framework import AgentSession, FileCheckpointStorage, Message, SessionStore

from checkpoint_vault import Protection, Vault, maintenance
from tests.maintenance.helpers import FORK, exit_codes, forked
from tests.servers.common import need_module
from tests.support.data import checkpoint

TENANTS = ("acme", "globex", "initech")
CHATS = [f"{tenant}-{name}" for tenant in TENANTS for name in ("live", "idle", "old")]
LIVE = [chat for chat in CHATS if chat.endswith("-live")]
BARE = 0
STEPS = {1: {"write_unprotected": True}, 2: {"allow_unencrypted": True}, 4: {}}
WORKERS = 3
PASSWORD = "maple7204!"

tenant_now = contextvars.ContextVar("tenant")


def tenant_of(id_):
    return id_.partition("-")[0]


class PostgresSessions(SessionStore):
    def __init__(self, connection):
        self.sql = connection.execute

    async def get(self, session_id):
        row = self.sql("SELECT data FROM sessions WHERE id = %s", [session_id]).fetchone()
        return row and AgentSession.from_dict(row[0])

    async def set(self, session_id, session):
        statement = "INSERT INTO sessions VALUES (%s, %s) ON CONFLICT (id) DO UPDATE SET data = excluded.data"
        self.sql(statement, [session_id, json.dumps(session.to_dict())])

    async def delete(self, session_id):
        self.sql("DELETE FROM sessions WHERE id = %s", [session_id])


class Service:
    """`ledger` has each chat's number of acknowledged turns. Any worker takes any chat, one turn at a time."""

    def __init__(self, root, redis, postgres):
        need_module("agent_framework_redis")  # before any fork
        self.folder, self.redis, self.postgres = root / "checkpoints", redis, postgres
        self.database, self.vault, self.key = postgres.new_url(), postgres.new_url(), f"file:{root / 'root.key'}"
        postgres.execute(self.database, "CREATE TABLE sessions (id text PRIMARY KEY, data jsonb)")
        maintenance.init(self.vault, key=self.key)
        self.ledger = {chat: FORK.Value("i", 0) for chat in CHATS}
        self._is_paused = {tenant: FORK.Value("b", False, lock=False) for tenant in TENANTS}
        self._rounds, self._workers = FORK.Array("i", WORKERS, lock=False), {}

    def connect(self):
        return self.postgres.psycopg.connect(self.database, autocommit=True)

    def stores(self, vault, step, connection):
        bare = self.redis.provider("chat"), PostgresSessions(connection), FileCheckpointStorage(self.folder)
        if step == BARE:
            return bare

        def chats(scope):
            return [chat for chat in CHATS if tenant_of(chat) == scope]

        def checkpoints(scope):
            return [path.stem for path in self.folder.glob(f"{scope}-*.json")]

        wrap = Protection(vault, scope=tenant_now.get, **STEPS[step]).wrap
        return wrap(bare[0], ids=chats), wrap(bare[1], name="sessions", ids=chats), wrap(bare[2], ids=checkpoints)

    def command(self, function, step, scope=TENANTS, **options):
        """Run a command with this service, at this step, as its `--app`."""

        def app(vault, scope):
            tenant_now.set(scope)
            return self.stores(vault, step, connection)

        with Vault(self.vault, key=self.key) as opened, self.connect() as connection:
            return function(vault=opened, app=app, scope=scope, **options)

    def call(self, step, action):
        """Start the service at this step, in this process, and run `await action(stores)`."""

        async def run():
            opened = contextlib.nullcontext() if step == BARE else Vault(self.vault, key=self.key)
            with opened as vault, self.connect() as connection:
                stores = self.stores(vault, step, connection)
                async with contextlib.aclosing(stores[0]):
                    await action(stores)

        asyncio.run(run())

    async def turn(self, stores, chat):
        """Check that the history and the session have exactly the acknowledged turns, and add one to every store."""
        (history, sessions, checkpoints), count = stores, self.ledger[chat]
        with count.get_lock():
            if self._is_paused[tenant_of(chat)].value:
                return
            tenant_now.set(tenant_of(chat))
            number, session = count.value, await sessions.get(chat) or AgentSession(session_id=chat)
            said = [text_of(chat, each) for each in range(number)]
            assert [message.text for message in await history.get_messages(chat)] == said
            assert session.state.setdefault("said", []) == said
            if number:
                assert (await checkpoints.load(f"{chat}-{number - 1}")).state == {"said": said[-1]}
            session.state["said"].append(text := text_of(chat, number))
            await history.save_messages(chat, [Message("user", [text])])
            await checkpoints.save(checkpoint(f"{chat}-{number}", {"said": text}, chat))
            await sessions.set(chat, session)
            count.value += 1

    async def audit(self, stores):
        """Take a turn in every chat, and check that it has one checkpoint for each acknowledged turn."""
        for chat, count in self.ledger.items():
            with count.get_lock():
                await self.turn(stores, chat)
                said = [each.state["said"] for each in await stores[2].list_checkpoints(workflow_name=chat)]
                assert sorted(said) == sorted(text_of(chat, number) for number in range(count.value))

    def roll_out(self, step):
        """Replace the workers one at a time. After each, old and new ones take turns in the same chats."""
        for worker in range(WORKERS):
            self._stop(worker)
            stop, stack = FORK.Event(), contextlib.ExitStack()
            [process] = stack.enter_context(forked(lambda its=(worker, stop): self._work(step, *its)))
            self._workers[worker] = process, stop, stack
            self.advance()

    def advance(self):
        """Wait until each worker has begun and ended another turn in every chat that is served."""
        deadline = time.monotonic() + 120
        for worker, seen in [(worker, self._rounds[worker]) for worker in self._workers]:
            while self._rounds[worker] <= seen + 1:
                time.sleep(0.01)
                assert all(process.is_alive() for process, *_ in self._workers.values()), "a worker met an error"
                assert time.monotonic() < deadline, "a worker hangs"

    @contextlib.contextmanager
    def paused(self, tenant):
        with self.ledger[f"{tenant}-live"].get_lock():
            self._is_paused[tenant].value = True
        yield
        self._is_paused[tenant].value = False

    def stop(self):
        for worker in range(WORKERS):
            self._stop(worker)

    def close(self):
        for *_, stack in self._workers.values():
            stack.close()

    def _stop(self, worker):
        if worker in self._workers:
            process, stop, stack = self._workers.pop(worker)
            with stack:
                stop.set()
                assert exit_codes([process]) == [0]

    def _work(self, step, worker, stop):
        async def serve(stores):
            while not stop.wait(0.25):
                for chat in LIVE:
                    await self.turn(stores, chat)
                self._rounds[worker] += 1

        self.call(step, serve)


def text_of(chat, number):
    return f"Turn {number} of {chat}" + ("" if number else f": DB_PASSWORD={PASSWORD}")
