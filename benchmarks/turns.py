"""What a service pays for a whole turn of an agent, against the bare file stores."""

import itertools
import json
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from agent_framework import AgentSession, Content, FileHistoryProvider, FileSessionStore, Message, SecretString

from checkpoint_vault import Protection

from .harness import Row, medians, texts, timed_row, tokens, workspace

TURNS, RUNS = 30, 15


async def turns() -> list[Row]:
    """Each run is a new conversation of 30 turns with new text. The session holds the user's token."""
    warnings.filterwarnings("ignore", ".*(FILE_HISTORY|SESSION_STORE)")
    said, numbers = iter(texts(3 * (RUNS + 1) * TURNS * 12)), itertools.count()

    async def conversation(folder: Path, wrap: Callable[[Any], Any], secret: Callable[[str], object]) -> None:
        number = next(numbers)
        token = secret(tokens(number + 1)[-1])
        for _ in range(TURNS):
            await _turn(folder, wrap, f"user-{number}", token, said)

    with workspace() as (root, vault):
        bare, default, encrypted = await medians(
            RUNS,
            partial(conversation, root / "bare", lambda store: store, str),
            partial(conversation, root / "default", Protection(vault, scope="acme").wrap, SecretString),
            partial(
                conversation, root / "encrypted", Protection(vault, scope="acme", encrypt_state=True).wrap, SecretString
            ),
        )
    return [
        timed_row("A whole turn", bare / TURNS, default / TURNS),
        timed_row("A whole turn, encrypted", bare / TURNS, encrypted / TURNS),
    ]


async def _turn(folder: Path, wrap: Callable[[Any], Any], id_: str, token: object, said: Iterator[str]) -> None:
    """Make new stores, load a session and its history, append three messages with a 5 KB result, save the session."""
    sessions, history = wrap(FileSessionStore(folder / "sessions")), wrap(FileHistoryProvider(folder / "history"))
    session = await sessions.get(id_) or AgentSession(session_id=id_)
    call_id = f"call_{len(await history.get_messages(id_))}"
    result = json.dumps([{"rank": rank, "text": next(said)} for rank in range(10)])
    messages = [
        Message("user", [next(said)]),
        Message("assistant", [Content.from_function_call(call_id, "search", arguments={"query": next(said)[:60]})]),
        Message("tool", [Content.from_function_result(call_id, result=result)]),
    ]
    await history.save_messages(id_, messages)
    session.state |= {"token": token, "last_call": call_id}
    await sessions.set(id_, session)
