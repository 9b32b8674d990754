"""What a service pays for a whole turn of an agent, against the bare stores."""

import contextlib
import itertools
import json
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from agent_framework import (
    AgentSession,
    Content,
    FileHistoryProvider,
    FileSessionStore,
    Message,
    SecretString,
    SessionStore,
)

from checkpoint_vault import Protection, Vault, maintenance
from tests.servers.postgres import PostgresServer
from tests.servers.redis import RedisServer

from .harness import Row, medians, running, texts, timed_row, tokens, workspace

TURNS, RUNS = 30, 15
_numbers = itertools.count()


class Turn(NamedTuple):
    """What one turn adds to the conversation `id`: a question, a tool call, and its result of 5 KB."""

    id: str
    token: str
    question: str
    call_id: str
    query: str
    result: str


async def time_per_turn(*sides: Callable[[Turn], Awaitable[None]]) -> list[float]:
    """Return each side's time for a turn. Each run is a new conversation of 30 turns with new text."""
    said = iter(texts(len(sides) * (RUNS + 1) * TURNS * 12))
    conversations = [list(_conversation(said)) for _ in range(len(sides) * (RUNS + 1))]

    async def converse(take: Callable[[Turn], Awaitable[None]]) -> None:
        for turn in conversations.pop():
            await take(turn)

    return [seconds / TURNS for seconds in await medians(RUNS, *(partial(converse, side) for side in sides))]


def _conversation(said: Iterator[str], length: int = TURNS) -> Iterator[Turn]:
    number = next(_numbers)
    token = tokens(number + 1)[-1]
    for at in range(length):
        result = json.dumps([{"rank": rank, "text": next(said)} for rank in range(10)])
        yield Turn(f"user-{number}", token, next(said), f"call_{at}", next(said)[:60], result)


async def take_turn(make_stores: Callable[[], Any], protection: Protection | None, turn: Turn) -> None:
    """Make the stores, load a session and its history, append three messages, and save the session with its token."""
    sessions, history = map(protection.wrap, make_stores()) if protection else make_stores()
    session = await sessions.get(turn.id) or AgentSession(session_id=turn.id)
    await history.get_messages(turn.id)
    messages = [
        Message("user", [turn.question]),
        Message("assistant", [Content.from_function_call(turn.call_id, "search", arguments={"query": turn.query})]),
        Message("tool", [Content.from_function_result(turn.call_id, result=turn.result)]),
    ]
    await history.save_messages(turn.id, messages)
    session.state |= {"token": SecretString(turn.token) if protection else turn.token, "last_call": turn.call_id}
    await sessions.set(turn.id, session)


def on_files(folder: Path, protection: Protection | None = None) -> Callable[[Turn], Awaitable[None]]:
    def stores() -> Any:
        return FileSessionStore(folder / "sessions"), FileHistoryProvider(folder / "history")

    return partial(take_turn, stores, protection)


async def turns() -> list[Row]:
    with workspace() as (root, vault):
        bare, default, readable = await time_per_turn(
            on_files(root / "bare"),
            on_files(root / "default", Protection(vault, scope="acme")),
            on_files(root / "readable", Protection(vault, scope="acme", encrypt_state=False)),
        )
    return [timed_row("A whole turn, on files", bare, default), timed_row("The same in readable mode", bare, readable)]


async def turns_on_servers() -> list[Row]:
    """The history is in Redis and the vault in PostgreSQL. Sessions are on files."""
    with contextlib.ExitStack() as stack:
        root, _ = stack.enter_context(workspace())
        postgres, redis = (stack.enter_context(running(each)) for each in (PostgresServer, partial(RedisServer, root)))
        if postgres is None or redis is None:
            return []
        vault = stack.enter_context(Vault(postgres.new_url(), key=f"file:{root}/root.key", create=True))

        def side(name: str, protection: Protection | None) -> Any:
            history = redis.provider(name)
            return partial(take_turn, lambda: (FileSessionStore(root / name), history), protection)

        times = await time_per_turn(side("bare", None), side("ours", Protection(vault, scope="acme")))
    return [timed_row("A whole turn: Redis history, PostgreSQL vault", *times)]


async def vault_size() -> list[Row]:
    """One conversation, whose Redis history keeps its last 12 messages."""
    with workspace() as (root, vault), running(partial(RedisServer, root)) as redis:
        if redis is None:
            return []
        stores, sizes = (SessionStore(), redis.provider("ours", max_messages=12)), []
        for number, turn in enumerate(_conversation(itertools.cycle(texts(1009)), 10_000), 1):
            await take_turn(lambda: stores, Protection(vault, scope="acme"), turn)
            if number in (1, 10_000):
                sizes.append((maintenance.status(vault).records, (root / "vault.db").stat().st_size))
    before, after = (f"{records} records, {size:,} bytes" for records, size in sizes)
    return [Row("A vault's size after 10,000 turns, against one", before, after, sizes[1][1] / sizes[0][1])]
