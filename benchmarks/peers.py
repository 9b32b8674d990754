"""The same conversation through two peers' encryption and ours, each against its own bare store."""

import contextlib
import json
import os
import sqlite3
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from agents import SQLiteSession
from agents.extensions.memory import EncryptedSession
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.sqlite import SqliteSaver

from checkpoint_vault import Protection

from .harness import Row, timed_row, workspace
from .turns import Turn, on_files, time_per_turn


async def peers() -> list[Row]:
    with workspace() as (root, vault), contextlib.ExitStack() as stack:

        def saver(name: str, serializer: object) -> SqliteSaver:
            return SqliteSaver(stack.enter_context(contextlib.closing(sqlite3.connect(root / name))), serde=serializer)

        def session(name: str) -> Callable[[str], Any]:
            """The SDK makes its tables when a session object is made, so each conversation keeps its own."""
            made: dict[str, SQLiteSession] = {}
            stack.callback(lambda: [each.close() for each in made.values()])
            return lambda id_: made.get(id_) or made.setdefault(id_, SQLiteSession(id_, root / name))

        key, under = os.urandom(32), session("agents-encrypted.db")
        sides = {
            "LangGraph's `EncryptedSerializer`": (
                partial(_langgraph_turn, saver("graph.db", None)),
                partial(
                    _langgraph_turn, saver("graph-encrypted.db", EncryptedSerializer.from_pycryptodome_aes(key=key))
                ),
            ),
            "The OpenAI Agents SDK's `EncryptedSession`": (
                partial(_agents_turn, session("agents.db")),
                partial(_agents_turn, lambda id_: EncryptedSession(id_, under(id_), key.hex())),
            ),
            "checkpoint-vault": (on_files(root / "bare"), on_files(root / "ours", Protection(vault, scope="acme"))),
        }
        times = iter(await time_per_turn(*(side for pair in sides.values() for side in pair)))
    return [timed_row(f"A turn: {name}", next(times), next(times)) for name in sides]


async def _langgraph_turn(saver: SqliteSaver, turn: Turn) -> None:
    thread = {"configurable": {"thread_id": turn.id, "checkpoint_ns": ""}}
    latest = saver.get_tuple(thread)
    messages = [
        *(latest.checkpoint["channel_values"]["messages"] if latest else ()),
        HumanMessage(turn.question),
        AIMessage("", tool_calls=[{"id": turn.call_id, "name": "search", "args": {"query": turn.query}}]),
        ToolMessage(turn.result, tool_call_id=turn.call_id),
    ]
    values = {"messages": messages, "token": turn.token, "last_call": turn.call_id}
    saver.put(thread, empty_checkpoint() | {"id": str(time.time_ns()), "channel_values": values}, {}, {})


async def _agents_turn(session_for: Callable[[str], Any], turn: Turn) -> None:
    session, arguments = session_for(turn.id), json.dumps({"query": turn.query})
    await session.get_items()
    await session.add_items(
        [
            {"role": "user", "content": turn.question},
            {"type": "function_call", "call_id": turn.call_id, "name": "search", "arguments": arguments},
            {"type": "function_call_output", "call_id": turn.call_id, "output": turn.result},
        ]
    )
