"""Copies chat messages directly. They are most of a checkpoint, and this costs a third of pickling them."""

from typing import Any

from agent_framework import Content, Message

from .objects import ATOMS

_DEPTH = 8


class _Unusual(Exception):
    pass


def copy_message(message: Message, texts: list[str]) -> Message | None:
    """Return a private copy and add its text to `texts`, or return `None` if it holds anything but plain data."""
    try:
        copy: Message = _copy(message, texts, _DEPTH)
    except _Unusual:
        return None
    return copy


def _copy(value: Any, texts: list[str], depth: int) -> Any:
    cls = type(value)
    if cls is Message or cls is Content:
        copy = object.__new__(cls)
        holder = copy.__dict__ = value.__dict__.copy()
        holder["raw_representation"] = None  # as pickling does
        items: Any = holder.items()
    elif cls is list:
        holder = copy = value.copy()
        items = enumerate(holder)
    elif cls is dict and all(type(key) is str for key in value):
        holder = copy = value.copy()
        items = holder.items()
        texts += holder
    else:
        raise _Unusual
    for key, item in items:
        if item is not None:
            cls = type(item)
            if cls is str:
                texts.append(item)
            elif cls is dict and not item:
                holder[key] = {}
            elif cls not in ATOMS:
                if not depth:
                    raise _Unusual
                holder[key] = _copy(item, texts, depth - 1)
    return copy
