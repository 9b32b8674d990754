"""Defines which other values a value contains ("reaches"), for the code that searches live objects for secrets.

- Text, bytes, numbers and `None` reach nothing. Nor does code (classes, functions, modules), which is stored by name.
- A plain `dict`, `list` or `tuple` reaches its keys and items.
- Any other object reaches its *recipe*: what pickle would store in order to rebuild it.
- An object that pickle refuses reaches its attributes, since a storage in memory may take it all the same.

Capturing and packing follow these rules, but not every traversal calls this module. capture.py has its own fast paths
for plain containers and messages, and restore.py and the scanner traverse stored data on their own.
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


def rebuild(instance: Any, recipe: Recipe) -> None:
    """Add the recipe's items and state to an `instance` that `recipe.make` created, in the order that pickle uses."""
    if recipe.items:
        instance.extend(recipe.items) if hasattr(instance, "extend") else list(map(instance.append, recipe.items))
    for key, item in recipe.pairs:
        instance[key] = item
    if (state := recipe.state) is None:
        return
    if recipe.set_state is not None:
        recipe.set_state(instance, state)
    elif hasattr(instance, "__setstate__"):
        instance.__setstate__(state)
    else:
        fields, slots = state if isinstance(state, tuple) else (state, None)
        if fields:
            vars(instance).update(fields)
        for name, item in (slots or {}).items():
            setattr(instance, name, item)


@functools.lru_cache(maxsize=4096)
def chooses_its_state(cls: type) -> bool:
    """Return True if a class has its own pickle hooks, which may leave a secret out of its recipe or unwrap it."""
    return any(
        all(getattr(cls, hook) is not getattr(base, hook) for base in (object, BaseModel, Message, Content))
        for hook in ("__getstate__", "__reduce__", "__reduce_ex__")
    )


@functools.lru_cache(maxsize=4096)
def sets_its_state(cls: type) -> bool:
    """Return True if a class has its own `__setstate__`, which may add values that are not in the recipe."""
    return getattr(cls, "__setstate__", None) not in (None, BaseModel.__setstate__, Message.__setstate__)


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
