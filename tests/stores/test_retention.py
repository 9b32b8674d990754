"""Whole conversations go by their last activity, and a Redis history's trimmed records go by `gc`."""

import os
import time
from datetime import timedelta
from types import SimpleNamespace

import pytest
from agent_framework import AgentSession, FileSessionStore, Message, TodoFileStore, TodoItem

from checkpoint_vault import VaultedHistoryProvider, VaultedSessionStore, VaultedTodoStore, maintenance
from tests.stores.places import RedisHistory, github_token
from tests.support.data import records

KINDS = ["session", "history", "todos"]
DAY = 86400


@pytest.fixture
async def place(request):
    async with RedisHistory(request).connected() as place:
        yield place


@pytest.fixture
def days_ago(monkeypatch):
    """Sets the time in the labels of later saves, and of their files."""

    def set_clock(days):
        clock = SimpleNamespace(time_ns=lambda: time.time_ns() - days * DAY * 10**9)
        monkeypatch.setattr("checkpoint_vault.vault.record.time", clock)
        monkeypatch.setattr(Tenant, "days_ago", days)

    return set_clock


class Tenant:
    days_ago = 0

    def __init__(self, place, vault, scope, encrypt_state=True):
        options = {"scope": scope, "encrypt_state": encrypt_state}
        self.folder = place.folder / scope
        self.history = VaultedHistoryProvider(place.bare, vault, **options)
        self.sessions = VaultedSessionStore(FileSessionStore(self.folder / "sessions"), vault, **options)
        self.todos = VaultedTodoStore(TodoFileStore(self.folder / "todos"), vault, **options)
        self.wrappers = [self.history, self.sessions, self.todos]

    async def say(self, id_, text=None):
        await self.history.save_messages(id_, [Message("user", [text or github_token()])])

    async def talk(self, id_):
        """Write to each of the three stores, and give the new files the time of the labels."""
        session, before = AgentSession(session_id=id_), set(self.folder.rglob("*"))
        session.state["note"] = github_token()
        await self.say(id_)
        await self.sessions.set(id_, session)
        await self.todos.save_state(session, [TodoItem(1, github_token())], next_id=2, source_id="todo")
        for path in set(self.folder.rglob("*.json")) - before:
            os.utime(path, (time.time() - self.days_ago * DAY,) * 2)

    async def parts(self, id_):
        items = await self.todos.load_items(AgentSession(session_id=id_), source_id="todo")
        return [bool(await self.history.get_messages(id_)), bool(await self.sessions.get(id_)), bool(items)]

    async def prune(self, kinds=KINDS):
        return await maintenance.prune_storage(self.wrappers, older_than=timedelta(30), kinds=kinds, dry_run=False)


async def test_a_conversation_goes_whole_and_only_if_none_of_it_is_newer(place, vault, days_ago, encrypt_state):
    acme, globex = (Tenant(place, vault, scope, encrypt_state) for scope in ("acme", "globex"))
    days_ago(40)
    for tenant, id_ in [(acme, "idle"), (acme, "resumed"), (globex, "theirs")]:
        await tenant.talk(id_)
    days_ago(0)
    await acme.say("resumed")

    assert not (await acme.prune(["session"])).findings
    assert await acme.parts("idle") == [True, False, True]
    assert (await acme.prune()).ok

    assert await acme.parts("idle") == [False] * 3
    assert await acme.parts("resumed") == await globex.parts("theirs") == [True] * 3
    assert {row.id.partition("/")[0] for row in maintenance.list_records(vault).records} == {"resumed", "theirs"}


async def test_a_newest_message_without_a_record_keeps_its_conversation(place, vault, days_ago):
    acme = Tenant(place, vault, "acme", encrypt_state=False)
    days_ago(40)
    await acme.talk("chat")
    days_ago(0)
    await acme.say("chat", "nothing secret")

    report = await acme.prune()

    assert [problem.kind for problem in report.findings] == ["no-record"]
    assert await acme.parts("chat") == [True] * 3


async def test_a_turn_just_before_the_delete_keeps_its_conversation(place, vault, days_ago, monkeypatch):
    acme = Tenant(place, vault, "acme")
    days_ago(40)
    await acme.talk("chat")
    days_ago(0)
    read, turns = type(place.bare).get_messages, [1]

    async def read_then_talk(self, *arguments, **options):
        messages = await read(self, *arguments, **options)
        if turns and turns.pop():
            await acme.say("chat")
        return messages

    monkeypatch.setattr(type(place.bare), "get_messages", read_then_talk)

    assert (await acme.prune()).documents == []
    assert (turns, await acme.parts("chat")) == ([], [True] * 3)


@pytest.mark.parametrize("command", ["erase", "prune"])
async def test_an_id_that_another_tenant_has_reused_is_left(place, vault, days_ago, command):
    acme, globex = (Tenant(place, vault, scope) for scope in ("acme", "globex"))
    days_ago(40)
    await acme.say("chat")
    await place.bare.clear("chat")
    await globex.say("chat", "theirs")
    days_ago(0)

    report = await (acme.prune() if command == "prune" else maintenance.erase_storage(acme.wrappers, dry_run=False))

    assert (report.documents, [each.text for each in await globex.history.get_messages("chat")]) == ([], ["theirs"])


async def test_a_backup_of_redis_still_loads_after_the_next_turn_has_trimmed_it(place, vault, vault_path):
    place.bare.max_messages = 2
    acme = Tenant(place, vault, "acme")
    for text in ("one", "two"):
        await acme.say("chat", text)
    backup = await place.bare.get_messages("chat")
    await acme.say("chat", "three")

    assert (await maintenance.gc_storage(acme.history, dry_run=False)).removable == 0
    await place.bare.clear("chat")
    await place.bare.save_messages("chat", backup)
    assert [each.text for each in await acme.history.get_messages("chat")] == ["one", "two"]

    # The record of "three" is newer than a surviving message's, so it stays.
    assert (await maintenance.gc_storage(acme.history, grace=timedelta(0), dry_run=False)).removable == 0
    for text in ("four", "five"):
        await acme.say("chat", text)
    assert (await maintenance.gc_storage(acme.history, grace=timedelta(0), dry_run=False)).removable == 3
    assert (len(await acme.history.get_messages("chat")), len(records(vault_path))) == (2, 2)
