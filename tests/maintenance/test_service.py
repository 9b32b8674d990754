"""An operator's whole day on the recommended set-up, from the command line, while two workers serve three tenants."""

import shutil
import sys

import pytest

from tests.cli.conftest import cli  # noqa: F401
from tests.maintenance.helpers import days_later
from tests.maintenance.service import MAX_MESSAGES, TENANTS, Chat, Traffic, call
from tests.servers.redis import RedisServer
from tests.stores.places import github_token
from tests.support.data import holds
from tests.support.platforms import needs_fork

pytestmark = needs_fork

APP = ("--app", "tests.maintenance.service:stores")
CONVERSATIONS = ("--kind", "history", "--kind", "session", "--kind", "todos")
LEAVING, *STAYING = TENANTS


class Operator:
    def __init__(self, cli, postgres, redis, root, monkeypatch):  # noqa: F811
        self.cli, self.postgres, self.root, self.data = cli, postgres, root, root / "data"
        self._monkeypatch = monkeypatch
        monkeypatch.setattr(sys, "path", [*sys.path])  # --app adds the working directory
        monkeypatch.setenv("SERVICE_DATA", str(self.data))
        monkeypatch.setenv("CHECKPOINT_VAULT_KEY", f"file:{root / 'root.key'}")
        self.point_at(postgres.new_url(), redis)

    def point_at(self, vault_url, redis_server):
        self.redis = redis_server
        self._monkeypatch.setenv("CHECKPOINT_VAULT_URL", vault_url)
        self._monkeypatch.setenv("SERVICE_REDIS_URL", redis_server.url)

    def run(self, *arguments, code=0):
        return self.cli(*arguments, "--json", code=code).json

    def ask_redis(self, *command):
        with self.redis.sdk.Redis.from_url(self.redis.url, decode_responses=True) as client:
            return client.execute_command(*command)

    def traces_of(self, tenant):
        """Return a tenant's Redis keys, files and records."""
        files = [path for path in self.data.glob(f"*/{tenant}/**/[!.]*") if path.is_file()]
        return self.ask_redis("KEYS", f"*{tenant}*"), files, self.run("list", "--scope", tenant)["records"]


@pytest.fixture
def operator(cli, postgres, redis, tmp_path, monkeypatch):  # noqa: F811
    return Operator(cli, postgres, redis, tmp_path, monkeypatch)


def say(tenants, chat, text):
    async def turns(service):
        for tenant in tenants:
            await service.turn(tenant, chat, text)

    call(turns)


def read(tenants, *chats):
    async def reads(service):
        return {(tenant, chat): await service.read(tenant, chat) for tenant in tenants for chat in chats}

    return call(reads)


def begin_chats_long_ago(*chats):
    with days_later(-40):
        for chat in chats:
            say(TENANTS, chat, "long ago")


def find_a_pasted_token(operator):
    token, tenant = github_token(), STAYING[0]
    say([tenant], "pasted", f"Why does {token} not work?")
    files = [path.read_bytes() for path in operator.data.rglob("[!.]*.json")]  # temporary files come and go
    assert files
    assert not any(holds(data, token.encode()) for data in (*files, operator.redis.everything("chat")))
    (operator.root / "leaked.txt").write_text(token)

    report = operator.run("find", "--value", "file:leaked.txt", *APP, code=1)

    assert token not in str(report)
    found = {(row["scope"], row["kind"], row["workflow"] or row["id"]) for row in report["records"]}
    assert found == {
        (tenant, "history", "pasted"),
        (tenant, "session", "pasted"),
        (tenant, "todos", "pasted/todo"),
        (tenant, "checkpoint", "pasted"),
    }


def erase_a_tenant(operator):
    assert all(operator.traces_of(LEAVING))

    # With the folders alone, Redis is forgotten. The command says so, and the next run finishes.
    missed = operator.run("erase", "data", "--scope", LEAVING, "--yes", code=1)["findings"]
    assert [(each["kind"], each["subject"]) for each in missed] == [
        ("not-reached", "the history store name:redis in scope 'acme'")
    ]
    operator.run("erase", *APP, "--scope", LEAVING, "--yes")

    assert operator.traces_of(LEAVING) == ([], [], [])


def prune_idle_conversations(operator):
    kept = read(STAYING, "resumed", "pasted")
    assert len(operator.ask_redis("KEYS", "*idle*")) == len(STAYING)

    operator.run("prune", *APP, "--older-than", "30d", *CONVERSATIONS, "--yes")
    assert list(read(STAYING, "idle").values()) == [Chat([], None, [], "long ago")] * len(STAYING)
    operator.run("prune", "data/checkpoints", "--recursive", "--older-than", "30d", "--yes")

    assert list(read(STAYING, "idle").values()) == [Chat([], None, [], None)] * len(STAYING)
    assert operator.ask_redis("KEYS", "*idle*") == []
    assert [row for row in operator.run("list", *APP)["records"] if "idle" in row["id"] + row["workflow"]] == []
    assert read(STAYING, "resumed", "pasted") == kept


def back_up(operator, traffic):
    """Redis goes first and the vault last. Between the two, every live chat's saved messages are trimmed away."""
    folder = operator.root / "redis-backup"
    folder.mkdir()
    operator.ask_redis("SAVE")
    shutil.copy(operator.redis.log.with_name("dump.rdb"), folder)
    traffic.advance(MAX_MESSAGES)
    operator.run("backup", "backups/vault.db", "--folder", "data")
    return folder


def restore(operator, new_redis):
    shutil.rmtree(operator.data)
    shutil.copytree(operator.root / "backups/vault.db.folders/data", operator.data)
    new_vault = operator.postgres.new_url()
    operator.run("copy", "--vault", "backups/vault.db", "--to", new_vault)
    operator.point_at(new_vault, new_redis)
    collected = operator.run("gc", *APP, "--grace", "0", "--yes")
    assert (collected["removable"] > 0, collected["left"]) == (True, {})
    assert list(operator.run("verify", *APP)["forms"]) == ["encrypted"]


def test_a_service_is_operated_while_it_runs(operator):
    operator.run("init")
    begin_chats_long_ago("idle", "resumed")
    say(TENANTS, "resumed", "today")

    with Traffic(TENANTS).running() as traffic:
        find_a_pasted_token(operator)
        traffic.stop_serving(LEAVING)
        erase_a_tenant(operator)
        traffic.advance()
        prune_idle_conversations(operator)
        quiet = read(STAYING, "resumed", "pasted")
        redis_backup = back_up(operator, traffic)
        say(STAYING, "resumed", "after the backup")

    with RedisServer(redis_backup) as new_redis:
        restore(operator, new_redis)
        assert read(STAYING, "resumed", "pasted") == quiet
        assert all(all(chat) for chat in read(STAYING, *Traffic.chats).values())
        assert operator.traces_of(LEAVING) == ([], [], [])
        with Traffic(STAYING).running():
            operator.run("verify", *APP)
