"""Stores a long conversation as a tuple, and makes it a list again.

The framework pickles each item of a list by itself, and a tuple as one. That saves more than a vault commit costs, and
the messages stay where they were, readable without the vault.
"""

from collections.abc import Iterator
from typing import Any

from agent_framework import Message

from ..errors import IntegrityError

Path = list[str]

_SHORTEST = 32
_DEPTH = 8


def bundle(state: object) -> list[Path]:
    """Change a private `state` in place, and return the paths of the lists that are now tuples."""
    found = list(_conversations(state, []))
    for holder, path in found:
        holder[path[-1]] = tuple(holder[path[-1]])
    return [path for _, path in found]


def unbundle(state: Any, paths: list[Path]) -> None:
    for path in paths:
        try:
            holder = state
            for key in path[:-1]:
                holder = holder[key]
            if type(holder[path[-1]]) not in (tuple, list):
                raise TypeError
            holder[path[-1]] = list(holder[path[-1]])
        except (LookupError, TypeError):
            raise IntegrityError("The stored data has lost a conversation. Restore it from a backup.") from None


def _conversations(holder: Any, path: Path) -> Iterator[tuple[Any, Path]]:
    # Only the spine of plain dicts is followed. A storage would change a key that is not a str.
    for key, value in holder.items() if type(holder) is dict and len(path) < _DEPTH else ():
        if type(key) is not str:
            continue
        if type(value) is dict:
            yield from _conversations(value, [*path, key])
        elif type(value) is list and len(value) >= _SHORTEST and _is_conversation(value):
            yield holder, [*path, key]


def _is_conversation(items: list[object]) -> bool:
    """One pickle would keep a repeated message as one object, where the storage gives two."""
    return all(type(item) is Message for item in items) and len(set(map(id, items))) == len(items)
