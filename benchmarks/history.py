"""A long chat history: loading it and saving it, against the bare provider."""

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

from .harness import Row, longest_stall, medians, running, texts, timed_row, workspace


async def long_history() -> list[Row]:
    """Load a history of 10,000 messages of 450 characters, from files and from servers."""
    warnings.filterwarnings("ignore", ".*FILE_HISTORY")
    with workspace() as (root, vault):
        ours = VaultedHistoryProvider(FileHistoryProvider(root / "ours"), vault)
        bare_time, our_time = await _load_times(FileHistoryProvider(root / "bare"), ours)
        stall = statistics.median([await longest_stall(ours.get_messages("long")) for _ in range(7)])
        return [
            timed_row("Load 10,000 messages: files and SQLite", bare_time, our_time),
            timed_row("The longest loop stall in that load, against the load", our_time, stall),
            *await _on_servers(root),
        ]


async def _on_servers(root: Path) -> list[Row]:
    with running(PostgresServer) as postgres, running(partial(RedisServer, root)) as redis:
        if postgres is None or redis is None:
            return []
        with Vault(postgres.new_url(), key=f"file:{root}/root.key", create=True) as vault:
            ours = VaultedHistoryProvider(redis.provider("ours"), vault)
            times = await _load_times(redis.provider("bare"), ours)
    return [timed_row("Load 10,000 messages: Redis and PostgreSQL", *times)]


async def _load_times(*providers: Any) -> list[float]:
    messages = [Message(role, [text]) for role, text in zip(itertools.cycle(["user", "assistant"]), texts(10_000))]
    for provider in providers:
        await provider.save_messages("long", messages)
    return await medians(9, *(partial(provider.get_messages, "long") for provider in providers))
