"""A long chat history: loading it, and appending a turn to it, against the bare file provider."""

import itertools
import warnings
from functools import partial
from typing import Any

from agent_framework import FileHistoryProvider, Message

from checkpoint_vault import VaultedHistoryProvider

from .harness import Row, medians, milliseconds, texts, timed_row, tokens, workspace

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
            timed_row("Load a history of 1,000 turns, encrypted", bare, encrypted, 1.5),
        ]
        appends = (partial(append, sides[name], id_) for name in ("bare", "encrypted") for id_ in ("short", "long"))
        bare_short, bare_long, short, long = await medians(21, *appends)
        bare, ours = bare_long - bare_short, max(long - short, 0)
        work = "What 1,000 earlier turns add to an append, encrypted"
        return [*rows, Row(work, milliseconds(bare), milliseconds(ours), ours / bare, 1)]
