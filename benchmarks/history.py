"""A long chat history: loading it, saving it, and an agent's turn on it, against the bare provider."""

import itertools
import statistics
from functools import partial
from typing import Any

from agent_framework import AgentSession, FileHistoryProvider, Message, SessionContext
from agent_framework_community_postgres import PostgresPersistence

from checkpoint_vault import Protection
from tests.servers.postgres import PostgresServer
from tests.servers.redis import RedisServer

from .harness import Row, longest_stall, medians, running, texts, timed_row, workspace


def _messages(count: int) -> list[Message]:
    return [Message(role, [text]) for role, text in zip(itertools.cycle(["user", "assistant"]), texts(count))]


async def long_history() -> list[Row]:
    """Load 10,000 messages of 450 characters."""
    with workspace() as (root, vault), running(partial(RedisServer, root)) as redis:
        places = {"files": lambda name: FileHistoryProvider(root / name)} | ({"Redis": redis.provider} if redis else {})
        rows, messages = [], _messages(10_000)
        for place, make in places.items():
            providers = make("bare"), Protection(vault).wrap(make("ours"))
            for provider in providers:
                await provider.save_messages("long", messages)
            times = await medians(9, *(partial(provider.get_messages, "long") for provider in providers))
            rows.append(timed_row(f"Loading 10,000 messages: {place}", *times))
    return rows


async def large_save() -> list[Row]:
    with workspace() as (root, vault):
        providers = FileHistoryProvider(root / "bare"), Protection(vault).wrap(FileHistoryProvider(root / "ours"))
        messages = _messages(100_000)
        runs = [[await longest_stall(each.save_messages(f"c{n}", messages)) for each in providers] for n in range(3)]
    work = "The event loop's longest stall: one save of 100,000 messages"
    return [timed_row(work, *map(statistics.median, zip(*runs, strict=True)))]


async def third_party_history() -> list[Row]:
    """An agent's turn calls both hooks of a `PostgresHistoryProvider` that has 2,000 messages."""
    said = iter(texts(2100)[2000:])

    async def turn(provider: Any) -> None:
        context = SessionContext(session_id="long", input_messages=[Message("user", [next(said)])])
        for hook in (provider.before_run, provider.after_run):
            await hook(agent=None, session=AgentSession(session_id="long"), context=context, state={})

    with workspace() as (_, vault), running(PostgresServer) as server:
        if server is None:
            return []
        async with PostgresPersistence(application_id="app", connection_string=server.new_url()) as stores:
            await stores.migrate()
            providers = stores.history_provider("bare"), Protection(vault).wrap(stores.history_provider("ours"))
            for provider in providers:
                await provider.save_messages("long", _messages(2000))
            times = await medians(21, *(partial(turn, provider) for provider in providers))
    return [timed_row("A turn on `community-agent-framework-postgres`'s history of 2,000 messages", *times)]
