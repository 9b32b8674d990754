"""Defines which other values a value contains ("reaches"), for the code that searches live objects for secrets.

- Text, bytes, numbers and `None` reach nothing. Nor does code (classes, functions, modules), which is stored by name.
- A plain `dict`, `list` or `tuple` reaches its keys and items.
- Any other object reaches its *recipe*: what pickle would store in order to rebuild it.
- An object that pickle refuses reaches its attributes, since a storage in memory may take it all the same.
"""

import copyreg
import functools
from collections import deque
from collections.abc import Callable, Iterator
from types import FunctionType, MappingProxyType, MemberDescriptorType, ModuleType
from typing import Any, NamedTuple

from agent_framework import Content, Message
from pydantic import BaseModel

SEQUENCES = (list, tuple, set, frozenset, deque)
ATOMS = frozenset({type(None), bool, int, float})
PROTOCOL = 4
"""The pickle protocol. Protocol 5 can write buffers that are not `bytes`, which the search for copies would miss."""


class Recipe(NamedTuple):
    """The result of `__reduce_ex__`, with its iterators read into lists."""

    make: Callable[..., Any]
    arguments: tuple[Any, ...]
    state: Any
    items: list[Any]
    pairs: list[tuple[Any, Any]]
    set_state: Callable[[Any, Any], object] | None


def is_code(value: object) -> bool:
    return isinstance(value, type | FunctionType | ModuleType)


def recipe_of(value: object) -> Recipe | str | None:
    """Return the object's recipe, or `None` if pickle refuses it.

    For a value that pickle stores by name, return that name, which is `""` for a class, function or module.
    """
    if is_code(value):
        return ""
    reducer = copyreg.dispatch_table.get(type(value))
    try:
        reduced: Any = reducer(value) if reducer else value.__reduce_ex__(PROTOCOL)
        if isinstance(reduced, str):
            return reduced
        make, arguments, state, items, pairs, set_state = reduced + (None,) * (6 - len(reduced))
        return Recipe(make, arguments, state, list(items or ()), list(pairs or ()), set_state)
    except RecursionError:
        raise
    except Exception:
        return None


def attributes_of(value: object) -> dict[Any, Any]:
    """Return the attributes in an object's `__dict__` and slots, bypassing its pickle hooks."""
    if type(value) is MappingProxyType:
        return dict(value)
    fields = {}
    for cls in type(value).__mro__:
        if "__slots__" in vars(cls):
            for name, slot in vars(cls).items():
                if type(slot) is MemberDescriptorType:
                    try:
                        fields[name] = slot.__get__(value)
                    except AttributeError:
                        continue
    try:
        return fields | dict(object.__getattribute__(value, "__dict__"))
    except AttributeError:
        return fields


def parts_of(value: object) -> list[object]:
    """Return the values directly inside `value`: its keys and items, its recipe's parts, or its attributes."""
    if type(value) is dict:
        return [*value, *value.values()]
    if type(value) is list or type(value) is tuple:
        return list(value)
    if type(value) in ATOMS or type(value) in (str, bytes):
        return []
    recipe = recipe_of(value)
    return [attributes_of(value)] if recipe is None else [] if isinstance(recipe, str) else list(recipe)


def reached(value: object) -> Iterator[object]:
    """Yield `value` and everything that it reaches, each once. A wrapped secret is not looked into."""
    pending, seen = [value], dict[int, object]()  # holding a value keeps its id from being used again
    while pending:
        if type(value := pending.pop()) not in ATOMS and id(value) not in seen:
            seen[id(value)] = value
            yield value
            if not hasattr(type(value), "get_secret_value"):
                pending += parts_of(value)


@functools.lru_cache(maxsize=4096)
def chooses_its_state(cls: type) -> bool:
    """Return True if a class has its own pickle hooks, which may leave a secret out of its recipe or unwrap it."""
    return any(
        all(getattr(cls, hook) is not getattr(base, hook) for base in (object, BaseModel, Message, Content))
        for hook in ("__getstate__", "__reduce__", "__reduce_ex__")
    )


def held_by(value: object, seen: set[int], depth: int = 4) -> Iterator[object]:
    """Yield `value` and its attributes and items down to `depth` levels, ignoring its recipe and skipping `str`.

    This finds wrapped secrets that pickle hooks hide. The results are only searched, never stored.
    """
    yield value
    if depth and type(value) not in ATOMS and not is_code(value) and id(value) not in seen:
        seen.add(id(value))
        items = [*value, *value.values()] if type(value) is dict else value if isinstance(value, SEQUENCES) else ()
        for part in [*items, *attributes_of(value).values()]:
            if type(part) is not str:
                yield from held_by(part, seen, depth - 1)


def plain_scalar(value: object) -> object:
    """Convert an instance of a subclass of `str`, `int` or `float`, such as an enum member, to the base type.

    Any other value is returned as it is.
    """
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int) and type(value) is not bool:
        return int.__int__(value)
    return float.__float__(value) if isinstance(value, float) else value
