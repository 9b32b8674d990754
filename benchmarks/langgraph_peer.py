"""For comparison: what LangGraph's `EncryptedSerializer` adds to its own bare `SqliteSaver`."""

import contextlib
import os
import sqlite3
import time
from functools import partial

from langchain_core.messages import HumanMessage
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.sqlite import SqliteSaver

from .harness import Row, medians, texts, timed_row, tokens, workspace

_THREAD = {"configurable": {"thread_id": "1", "checkpoint_ns": ""}}


async def peer() -> list[Row]:
    values = {"messages": [HumanMessage(text) for text in texts(200)], "credentials": tokens(5)}

    async def save(saver: SqliteSaver) -> None:
        saver.put(_THREAD, empty_checkpoint() | {"id": str(time.time_ns()), "channel_values": values}, {}, {})

    async def load(saver: SqliteSaver) -> None:
        saver.get_tuple(_THREAD)

    with workspace() as (root, _), contextlib.ExitStack() as stack:
        serializers = {"bare": None, "encrypted": EncryptedSerializer.from_pycryptodome_aes(key=os.urandom(32))}
        savers = [
            SqliteSaver(stack.enter_context(contextlib.closing(sqlite3.connect(root / name))), serde=serializer)
            for name, serializer in serializers.items()
        ]
        return [
            timed_row(
                f"LangGraph {work.__name__}: `EncryptedSerializer` against its bare `SqliteSaver`",
                *await medians(150, *(partial(work, saver) for saver in savers)),
            )
            for work in (save, load)
        ]
