"""Runs every command block of the reference and the runbook, and the walk-through."""

import asyncio
import contextlib
import json
import logging
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import click
import pytest
from agent_framework import AgentSession, Message, SecretString, SessionStore, TodoItem

from checkpoint_vault import Vault, VaultedSessionStore, VaultError, maintenance
from checkpoint_vault.backends import PostgresBackend
from checkpoint_vault.cli.main import commands
from tests.maintenance.helpers import Site, check_loads, holding
from tests.servers.common import need_module, need_program
from tests.servers.postgres import postgres  # noqa: F401
from tests.servers.redis import RedisServer
from tests.support.data import checkpoint, flipped
from tests.support.pages import blocks

ROOT = Path(__file__).parents[2]
REFERENCE = (ROOT / "docs/commands.md").read_text("utf-8")
RUNBOOK = (ROOT / "docs/runbook.md").read_text("utf-8")
LEAKED = "the leaked value"
LONG_AGO = 10**9
MOVING = "Moving a tenant to its own key"


class Service:
    """The runbook's set-up in the working folder. Each tenant has a checkpoint and a conversation for each name."""

    def __init__(self, redis):
        self.redis = redis
        self.names = {"acme": ["c0"], "globex": ["c1", "c2"]}
        Path("service.py").write_text(re.search(r"```python\n(.*?)```", RUNBOOK, re.DOTALL)[1])
        maintenance.init(os.environ["CHECKPOINT_VAULT_URL"])
        for scope, names in self.names.items():
            for name in names:
                self.save(scope, name)

    def use(self, scope, work):
        async def run():
            module = runpy.run_path("service.py")
            async with module["client"]:
                with Vault(os.environ["CHECKPOINT_VAULT_URL"], create=False) as vault:
                    return await work(*module["stores"](vault, scope))

        return asyncio.run(run())

    def save(self, scope, name, **fields):
        async def work(checkpoints, sessions, history, todos):
            session = AgentSession(session_id=name)
            await checkpoints.save(holding(name, **fields))
            await sessions.set(name, session)
            await history.save_messages(name, [Message("user", [f"Use {LEAKED}" if name == "c0" else "Hello"])])
            await todos.save_state(session, [TodoItem(id=1, title=name)], next_id=2, source_id="todo")

        self.use(scope, work)

    def assert_loads(self):
        for scope, names in self.names.items():

            async def work(checkpoints, sessions, history, todos, names=names):
                for name in names:
                    await check_loads(checkpoints, name)
                    session = await sessions.get(name)
                    assert len(await history.get_messages(name)) == 1
                    assert (await todos.load_state(session, source_id="todo"))[0][0].title == name

            self.use(scope, work)

    def loads_from_its_own_vault(self, scope):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("CHECKPOINT_VAULT_URL", os.environ["NEW_VAULT_URL"])
            patch.setenv("CHECKPOINT_VAULT_KEY", f"file:{scope}.key")
            return [message.text for message in self.use(scope, lambda *s: s[2].get_messages("c0"))] == [
                f"Use {LEAKED}"
            ]

    def opens_with(self, vault, folder):
        """Whether a copy of the vault from before a rotation, or else today's, opens any checkpoint in the folder."""
        key = "file:root.key" if vault else None
        for path in Path(folder).glob("*/checkpoints/*.json"):
            with contextlib.suppress(VaultError):
                return maintenance.show(vault or os.environ["CHECKPOINT_VAULT_URL"], path, key=key).ok
        return False

    def traces(self):
        """The names of all files and Redis keys, and the scope of every record."""
        rows = maintenance.list_records(os.environ["CHECKPOINT_VAULT_URL"]).records
        files = [path for path in Path("data").rglob("[!.]*") if path.is_file()]
        with self.redis.sdk.Redis.from_url(self.redis.url) as client:
            return str([files, client.keys(), [f"scope={row.scope}" for row in rows]])


OUTCOMES = {
    "A leaked token": lambda service: (
        service.use("acme", lambda checkpoints, *_: checkpoints.load("leaky")).state["k"].get_secret_value()
        == "its successor"
    ),
    "Erasing a tenant": lambda service: "acme" not in service.traces(),
    MOVING: lambda service: "scope=acme" not in service.traces() and service.loads_from_its_own_vault("acme"),
    "Daily jobs": lambda service: "idle" not in service.traces(),
    "Restoring": lambda service: "later" not in service.traces(),
    "A leaked key": lambda service: (
        not service.opens_with("leaked.db", "data") and not service.opens_with(None, "leaked")
    ),
}


def sections(page):
    parts = re.split(r"^## ", page, flags=re.MULTILINE)
    lines = {part.partition("\n")[0]: "".join(re.findall(r"```sh\n(.*?)```", part, re.DOTALL)) for part in parts}
    return {title: text.splitlines() for title, text in lines.items() if text}


@pytest.fixture
def follow(cli, monkeypatch, tmp_path):
    """Run a section's lines, and check each exit code."""
    monkeypatch.setenv("CHECKPOINT_VAULT_KEY", "file:root.key")
    monkeypatch.setenv("CHECKPOINT_VAULT_AUDIT_LOG", "")
    monkeypatch.setenv("LEAKED", LEAKED)
    (tmp_path / "token.txt").write_text("its successor\n")

    def run(lines):
        for line in lines:
            program, *arguments = shlex.split(os.path.expandvars(line), comments=True)
            code = 1 if line.endswith("# exit 1") else 0
            if "--app" in arguments:  # the module's Redis client lasts for one event loop, so for one process
                command = [sys.executable, "-m", "checkpoint_vault.cli", *arguments]
                done = subprocess.run(command, capture_output=True, text=True)
                assert (done.returncode, "Traceback" in done.stderr) == (code, False), done.stdout + done.stderr
            elif program == "checkpoint-vault":
                cli(*arguments, code=code)
            elif program == "export":
                monkeypatch.setenv(*arguments[0].split("=", 1))
            else:
                subprocess.run([need_program(program), *arguments], check=True)

    return run


@pytest.fixture
def service(follow, postgres, monkeypatch, tmp_path_factory):  # noqa: F811
    need_module("agent_framework_redis")
    with RedisServer(tmp_path_factory.mktemp("redis")) as redis:
        with redis.sdk.Redis.from_url(redis.url) as client:
            client.config_set("repl-diskless-sync-delay", 0)  # or `redis-cli --rdb` waits for five seconds
        monkeypatch.setenv("REDIS_URL", redis.url)
        monkeypatch.setenv("CHECKPOINT_VAULT_URL", postgres.new_url())
        monkeypatch.setenv("NEW_VAULT_URL", postgres.new_url())
        yield Service(redis)


@pytest.mark.parametrize("title", sections(REFERENCE))
def test_a_section_of_the_reference_runs_and_leaves_the_checkpoints_loading(follow, monkeypatch, tmp_path, title):
    monkeypatch.setenv("CHECKPOINT_VAULT_URL", "vault.db")
    site = Site(tmp_path, count=3)
    site.set_sessions("chat")
    site.store(checkpoint("leaky", {"k": SecretString(LEAKED)}), scope="acme")
    if "expire" in title:
        with Vault(site.vault) as vault:
            asyncio.run(VaultedSessionStore(SessionStore(), vault, name="cache").set("chat", AgentSession()))
    follow(sections(REFERENCE)[title])
    site.assert_loads()


@pytest.mark.parametrize("title", sections(RUNBOOK))
def test_a_procedure_runs_and_leaves_the_other_data_loading(follow, service, monkeypatch, title):
    vault = os.environ["CHECKPOINT_VAULT_URL"]
    if title == "A leaked token":
        service.use("acme", lambda checkpoints, *_: checkpoints.save(checkpoint("leaky", {"k": SecretString(LEAKED)})))
    if title in ("Erasing a tenant", MOVING):
        del service.names["acme"]
    if title == "Daily jobs":
        with monkeypatch.context() as patch:
            patch.setattr("time.time", lambda: LONG_AGO)
            service.save("acme", "idle", timestamp=datetime.fromtimestamp(LONG_AGO, UTC).isoformat())
    if title == "A leaked key":
        maintenance.backup(vault, "leaked.db")
        shutil.copytree("data", "leaked")
        assert service.opens_with("leaked.db", "data")
        assert service.opens_with(None, "leaked")
    if title == "Restoring":
        follow(sections(RUNBOOK)["Backing up"])
        service.save("acme", "later")
        service.redis.stop()
        shutil.copy("backups/monday.rdb", service.redis.log.with_name("dump.rdb"))
        service.redis.start()
    if "damaged" in title:
        maintenance.backup(vault, "backups/last.db")
        saved = json.loads(Path("data/globex/checkpoints/c2.json").read_text())
        _, record_id = saved["metadata"]["__checkpoint_vault__"]["records"]
        with contextlib.closing(PostgresBackend(vault)) as backend:
            backend.put({record_id: flipped(backend.get(record_id), -1)})
        if "no backup" in title:
            service.names["globex"].remove("c2")
    follow(sections(RUNBOOK)[title])
    service.assert_loads()
    if title in OUTCOMES:
        assert OUTCOMES[title](service)


def test_each_outcome_is_that_of_a_procedure():
    assert OUTCOMES.keys() <= sections(RUNBOOK).keys()


async def test_the_runbooks_python_logs_a_load(storage, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    audit, page = logging.getLogger("checkpoint_vault.audit"), {}
    exec("\n".join(blocks(ROOT / "docs/runbook.md", "python")), page)
    try:
        await storage.load(await storage.save(checkpoint()))
    finally:
        audit.setLevel(logging.NOTSET)
        audit.removeHandler(page["handler"])
        page["handler"].close()
    assert "load ok kind='checkpoint' workflow='flow' owner_id='c1'" in Path("audit.log").read_text()


def test_the_reference_names_every_command_and_option():
    pending = list(commands.commands.items())
    for name, command in pending:
        assert f"checkpoint-vault {name}" in REFERENCE
        assert not [
            flag for option in command.params for flag in option.opts if flag[0] == "-" and flag not in REFERENCE
        ]
        if isinstance(command, click.Group):
            pending += [(f"{name} {inner}", each) for inner, each in command.commands.items()]


def test_the_reference_names_every_kind_of_finding():
    folders = [
        ROOT / "src/checkpoint_vault/maintenance" / name
        for name in ("inspect", "remove", "stored", "transfer", "migration")
    ]
    source = "".join(path.read_text("utf-8") for folder in folders for path in folder.glob("*.py"))
    kinds = set(re.findall(r'Problem\(\s*"([a-z-]+)"', source))
    assert kinds
    assert [kind for kind in kinds if f"| `{kind}` |" not in REFERENCE] == []


def test_the_walk_through(tmp_path):
    command = [sys.executable, ROOT / "examples/rotation.py"]
    out = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert (out.count(": True"), "its save fails" in out, list(tmp_path.iterdir())) == (2, True, [])
