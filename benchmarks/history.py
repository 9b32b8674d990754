"""A long chat history: loading it, and appending a turn to it, against the bare provider."""

import itertools
import statistics
import warnings
from functools import partial
from pathlib import Path
from typing import Any

from agent_framework import FileHistoryProvider, Message

from checkpoint_vault import Vault, VaultedHistoryProvider
from tests.servers.postgres import PostgresServer
from tests.servers.redis import RedisServer

from .harness import Row, longest_stall, medians, milliseconds, running, texts, timed_row, tokens, workspace

TURNS = 1000


async def history() -> list[Row]:
    """A turn is two messages of 450 characters. One turn in twenty has a token pasted into it."""
    warnings.filterwarnings("ignore", ".*FILE_HISTORY")
    said, pasted, numbers = texts(2 * TURNS), tokens(TURNS), itertools.count()

    def turn(number: int) -> list[Message]:
        question = said[2 * number] if number % 20 else f"{said[2 * number][:400]} {pasted[number]}"
        return [Message("user", [question]), Message("assistant", [said[2 * number + 1]])]

    async def append(provider: Any, session_id: str) -> None:
        await provider.save_messages(session_id, turn(next(numbers) % TURNS))

    with workspace() as (root, vault):
        sides = {
            "bare": FileHistoryProvider(root / "bare"),
            "default": VaultedHistoryProvider(FileHistoryProvider(root / "default"), vault),
            "encrypted": VaultedHistoryProvider(FileHistoryProvider(root / "encrypted"), vault, encrypt_state=True),
        }
        for provider in sides.values():
            await provider.save_messages("long", [message for number in range(TURNS) for message in turn(number)])
        bare, default, encrypted = await medians(21, *(partial(side.get_messages, "long") for side in sides.values()))
        rows = [
            timed_row("Load a history of 1,000 turns", bare, default),
            timed_row("Load a history of 1,000 turns, encrypted", bare, encrypted),
        ]
        appends = (partial(append, sides[name], id_) for name in ("bare", "encrypted") for id_ in ("short", "long"))
        bare_short, bare_long, short, long = await medians(21, *appends)
        bare, ours = bare_long - bare_short, max(long - short, 0)
        work = "What 1,000 earlier turns add to an append, encrypted"
        return [*rows, Row(work, milliseconds(bare), milliseconds(ours), ours / bare)]


async def long_history() -> list[Row]:
    """Load an encrypted history of 10,000 messages of 450 characters, from files and from servers."""
    warnings.filterwarnings("ignore", ".*FILE_HISTORY")
    with workspace() as (root, vault):
        ours = VaultedHistoryProvider(FileHistoryProvider(root / "ours"), vault, encrypt_state=True)
        bare_time, our_time = await _load_times(FileHistoryProvider(root / "bare"), ours)
        stall = statistics.median([await longest_stall(ours.get_messages("long")) for _ in range(7)])
        return [
            timed_row("Load 10,000 encrypted messages: files and SQLite", bare_time, our_time),
            timed_row("The longest loop stall in that load, against the load", our_time, stall),
            *await _on_servers(root),
        ]


async def _on_servers(root: Path) -> list[Row]:
    with running(PostgresServer) as postgres, running(partial(RedisServer, root)) as redis:
        if postgres is None or redis is None:
            return []
        with Vault(postgres.new_url(), key=f"file:{root}/root.key") as vault:
            ours = VaultedHistoryProvider(redis.provider("ours"), vault, encrypt_state=True)
            times = await _load_times(redis.provider("bare"), ours)
    return [timed_row("Load 10,000 encrypted messages: Redis and PostgreSQL", *times)]


async def _load_times(*providers: Any) -> list[float]:
    messages = [Message(role, [text]) for role, text in zip(itertools.cycle(["user", "assistant"]), texts(10_000))]
    for provider in providers:
        await provider.save_messages("long", messages)
    return await medians(9, *(partial(provider.get_messages, "long") for provider in providers))
