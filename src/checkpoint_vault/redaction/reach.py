"""What is reachable from a value. This is the one definition, and every traversal in the package is built on it.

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
"""Under protocol 5, buffers would be written without passing as `bytes`, where copies of secrets are looked for."""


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
    """Return the object's recipe, or the name that pickle would store it by, or `None` if pickle refuses it."""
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
    """Return what is in an object's `__dict__` and slots, whatever it tells pickle."""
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
    """Return what `value` reaches in one step."""
    if type(value) is dict:
        return [*value, *value.values()]
    if type(value) is list or type(value) is tuple:
        return list(value)
    if type(value) in ATOMS or type(value) in (str, bytes):
        return []
    recipe = recipe_of(value)
    return [attributes_of(value)] if recipe is None else [] if isinstance(recipe, str) else list(recipe)


def rebuild(instance: Any, recipe: Recipe) -> None:
    """Finish an `instance` that `recipe.make` has made, in the order in which pickle does."""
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
    """Whether a class has pickle hooks of its own, which may leave a secret out of its recipe or unwrap it."""
    return any(
        all(getattr(cls, hook) is not getattr(base, hook) for base in (object, BaseModel, Message, Content))
        for hook in ("__getstate__", "__reduce__", "__reduce_ex__")
    )


@functools.lru_cache(maxsize=4096)
def sets_its_state(cls: type) -> bool:
    """Whether a class has a `__setstate__` of its own, which may put more into an object than its recipe has."""
    return getattr(cls, "__setstate__", None) not in (None, BaseModel.__setstate__, Message.__setstate__)


def held_by(value: object, seen: set[int], depth: int = 4) -> Iterator[object]:
    """Yield an object's attributes and a few levels below, whatever its recipe says. They are searched, not stored."""
    yield value
    if depth and type(value) not in ATOMS and not is_code(value) and id(value) not in seen:
        seen.add(id(value))
        items = [*value, *value.values()] if type(value) is dict else value if isinstance(value, SEQUENCES) else ()
        for part in [*items, *attributes_of(value).values()]:
            if type(part) is not str:
                yield from held_by(part, seen, depth - 1)
