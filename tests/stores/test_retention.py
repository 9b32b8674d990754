"""Whole conversations go by their last activity, and a Redis history's trimmed records go by `gc`."""

import pytest
from agent_framework import AgentSession, FileSessionStore, Message, SecretString, TodoFileStore, TodoItem

from checkpoint_vault import VaultedHistoryProvider, VaultedSessionStore, VaultedTodoStore, maintenance, stores
from tests.maintenance.conftest import wait_for_workers  # noqa: F401
from tests.maintenance.helpers import MONTH, days_later, kinds_of
from tests.stores.places import RedisHistory, github_token
from tests.support.data import secrets_records
from tests.support.sql_stores import SqlSessions

KINDS = ["session", "history", "todos"]


@pytest.fixture
async def place(request):
    async with RedisHistory(request).connected() as place:
        yield place


class Tenant:
    def __init__(self, place, vault, scope, encrypt_state=True):
        options = {"scope": scope, "encrypt_state": encrypt_state}
        self.folder = place.folder / scope
        self.history = VaultedHistoryProvider(place.bare, vault, name="chats", **options)
        self.sessions = VaultedSessionStore(FileSessionStore(self.folder / "sessions"), vault, **options)
        self.todos = VaultedTodoStore(TodoFileStore(self.folder / "todos"), vault, **options)
        self.wrappers = [self.history, self.sessions, self.todos]

    async def say(self, id_, text=None):
        await self.history.save_messages(id_, [Message("user", [text or github_token()])])

    async def talk(self, id_, days_ago=40):
        """Write to each of the three stores."""
        session = AgentSession(session_id=id_)
        session.state["note"] = github_token()
        with days_later(-days_ago):
            await self.say(id_)
            await self.sessions.set(id_, session)
            await self.todos.save_state(session, [TodoItem(1, github_token())], next_id=2, source_id="todo")

    async def parts(self, id_):
        items = await self.todos.load_items(AgentSession(session_id=id_), source_id="todo")
        return [bool(await self.history.get_messages(id_)), bool(await self.sessions.get(id_)), bool(items)]

    async def prune(self, kinds=KINDS):
        return await maintenance.prune_storage(self.wrappers, older_than=MONTH, kinds=kinds, dry_run=False)


async def test_a_conversation_goes_whole_and_only_if_none_of_it_is_newer(place, vault, encrypt_state):
    acme, globex = (Tenant(place, vault, scope, encrypt_state) for scope in ("acme", "globex"))
    for tenant, id_ in [(acme, "idle"), (acme, "resumed"), (globex, "theirs")]:
        await tenant.talk(id_)
    await acme.say("resumed")

    assert not (await acme.prune(["session"])).findings
    assert await acme.parts("idle") == [True, False, True]
    assert (await acme.prune()).ok

    assert await acme.parts("idle") == [False] * 3
    assert await acme.parts("resumed") == await globex.parts("theirs") == [True] * 3


async def test_a_newest_message_without_a_record_keeps_its_conversation(place, vault):
    acme = Tenant(place, vault, "acme", encrypt_state=False)
    await acme.talk("chat")
    await acme.say("chat", "nothing secret")

    report = await acme.prune()

    assert [problem.kind for problem in report.findings] == ["no-record"]
    assert await acme.parts("chat") == [True] * 3


@pytest.mark.parametrize("reads", [1, 2, 3], ids=["after the listing", "after the last look", "inside the delete"])
async def test_a_turn_just_before_the_delete_keeps_its_conversation(place, vault, monkeypatch, reads):
    acme = Tenant(place, vault, "acme")
    await acme.talk("chat")
    turns = [*[False] * (reads - 1), True]

    async def parse_then_talk(self, rows, real=stores.RedisHistory.parse):
        if turns and turns.pop(0):
            await acme.say("chat")
        return await real(self, rows)

    monkeypatch.setattr(stores.RedisHistory, "parse", parse_then_talk)

    assert (await acme.prune()).documents == []
    assert (turns, await acme.parts("chat")) == ([], [True] * 3)


@pytest.mark.parametrize("where", ["folder", "sql", "sql that fails"])
async def test_a_session_that_is_stored_under_another_key_keeps_its_conversation(place, vault, tmp_path, where):
    acme, table = Tenant(place, vault, "acme"), SqlSessions(tmp_path / "app.db")
    for id_ in ("active", "idle"):
        await acme.talk(id_)
        await acme.sessions.delete(id_)
    if where != "folder":
        acme.sessions = acme.wrappers[1] = VaultedSessionStore(table, vault, scope="acme", ids=lambda _: ["user-7"])
    await acme.sessions.set("user-7", AgentSession(session_id="active"))
    if where == "sql that fails":
        table.damage("user-7")

    report = await acme.prune()

    assert await acme.parts("active") == [True, False, True]
    assert (kinds_of(report), len(report.documents)) == ((["damaged-file"], 0) if "fails" in where else ([], 2))


async def test_a_store_of_the_conversation_that_cannot_be_listed_keeps_all_of_it(place, vault, tmp_path):
    acme = Tenant(place, vault, "acme")
    await acme.talk("chat")
    acme.wrappers.append(VaultedSessionStore(SqlSessions(tmp_path / "app.db"), vault, scope="acme"))
    assert (kinds_of(await acme.prune()), await acme.parts("chat")) == (["not-listed"], [True] * 3)


async def test_a_history_from_before_the_wrapper_is_named(place, vault):
    await place.bare.save_messages("unwrapped", [Message("user", ["hello"])])
    [problem] = (await Tenant(place, vault, "acme").prune()).findings
    assert (problem.kind, problem.subject, "migrate" in problem.detail) == ("no-record", "unwrapped", True)


@pytest.mark.parametrize("command", ["erase", "prune"])
async def test_an_id_that_another_tenant_has_reused_is_left(place, vault, command):
    acme, globex = (Tenant(place, vault, scope) for scope in ("acme", "globex"))
    with days_later(-40):
        await acme.say("chat")
        await place.bare.clear("chat")
        await globex.say("chat", "theirs")

    report = await (acme.prune() if command == "prune" else maintenance.erase_storage(acme.wrappers, dry_run=False))

    assert (report.documents, [each.text for each in await globex.history.get_messages("chat")]) == ([], ["theirs"])


async def test_a_backup_of_redis_loads_until_the_grace_of_what_was_trimmed_has_passed(place, vault, vault_path):
    async def say(text):
        message = Message("user", [text], additional_properties={"token": SecretString(f"for {text}")})
        await acme.history.save_messages("chat", [message])

    place.bare.max_messages, acme = 2, Tenant(place, vault, "acme")
    for text in ("one", "two"):
        await say(text)
    backup = await place.bare.get_messages("chat")
    await say("three")
    assert (await maintenance.gc_storage(acme.history, dry_run=False)).marked == 1

    await place.bare.clear("chat")
    await place.bare.save_messages("chat", backup)
    with days_later(31):
        report = await maintenance.gc_storage(acme.history, dry_run=False)
    assert (report.unmarked, report.marked, report.removable) == (1, 1, 0)
    with days_later(62):
        assert (await maintenance.gc_storage(acme.history, dry_run=False)).removable == 1
    assert [each.text for each in await acme.history.get_messages("chat")] == ["one", "two"]
    assert len(secrets_records(vault_path)) == 2
