"""Stores a long conversation as a tuple, and makes it a list again.

The framework pickles each item of a list by itself, and a tuple as one. That saves more than a vault commit costs, and
the messages stay where they were, readable without the vault.
"""

from typing import Any

from agent_framework import Message

from ..errors import IntegrityError

Path = list[str]

_SHORTEST = 32
_DEPTH = 8


def bundle(state: Any) -> tuple[Any, list[Path]]:
    """Return `state` with tuples, and their paths. A dict on such a path is copied, as it may stand elsewhere too."""
    paths: list[Path] = []

    def bundled(value: Any, path: Path) -> Any:
        if type(value) is list and path and len(value) >= _SHORTEST and _is_conversation(value):
            paths.append(path)
            return tuple(value)
        if type(value) is not dict or len(path) >= _DEPTH:
            return value
        known = len(paths)
        # A storage would change a key that is not a str, and the path with it.
        inner = {
            key: bundled(item, [*path, key])
            for key, item in value.items()
            if type(key) is str and type(item) in (dict, list)
        }
        return value | inner if len(paths) > known else value

    return bundled(state, []), paths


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


def _is_conversation(items: list[object]) -> bool:
    """One pickle would keep a repeated message as one object, where the storage gives two."""
    return all(type(item) is Message for item in items) and len(set(map(id, items))) == len(items)
