"""Finds the stores that agents and workflows hold, and reports those that are unwrapped or have weak options."""

import functools
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from types import FunctionType, MethodType
from typing import Any

from .._text import printable
from ..envelope import ATOMS, attributes_of
from ..errors import SetupError
from ..options import Settings
from .holdings import is_frameworks, names_in, parts_of
from .recognise import framework_bases, is_in_memory, kind_of_store
from .store import Store
from .wrapper import ShowsOptions, Wrapper


def weak_stores(roots: Iterable[object], wanted: Settings, allowed: Collection[object]) -> list[str]:
    """Return a report line for each store reachable from `roots` that is unwrapped or has weaker options than `wanted`.

    Each line gives the shortest path from a root to the store. Unwrapped in-memory stores are not reported, and the
    objects in `allowed` are skipped. Raises `SetupError` for a root in which there is nothing to check.
    """
    lines: dict[int, str] = {}
    for number, root in enumerate(roots, 1):
        if isinstance(root, type | FunctionType | MethodType | functools.partial):
            raise SetupError(f"Argument {number} of `check` is a function or a class. Call it, and pass what it makes.")
        if not any(_is_of_interest(value) for value, _ in _held_by(root)):
            raise SetupError(
                f"Argument {number} of `check`, a {type(root).__name__}, is no agent, workflow or store, and holds "
                "none. Pass those."
            )
        for value, path in _held_by(root, allowed):
            if isinstance(value, ShowsOptions):
                gaps = _gaps(value._settings, wanted, value._store if isinstance(value, Wrapper) else None)
            else:
                gaps = ["is not wrapped"] if _is_store(value) and not is_in_memory(value) else []
            if gaps:
                lines.setdefault(id(value), printable(f"{path}: this {type(value).__name__} {' and '.join(gaps)}"))
    return list(lines.values())


def _held_by(root: object, allowed: Collection[object] = ()) -> Iterator[tuple[object, str]]:
    """Yield each object that `root` leads to, with its path. The search ends at stores and wrappers.

    An application's object may hold both a bare store and that store's wrapper. The bare store is then yielded only if
    one of the application's functions that the search found, other than `__init__`, uses the name it is held under.
    """
    pending, seen = deque([(root, _name_of(root))]), {id(each): each for each in allowed}
    named, kept = set[str](), list[tuple[object, str, str]]()
    while pending:
        value, path = pending.popleft()
        if id(value) in seen:
            continue
        seen[id(value)] = value
        yield value, path
        if isinstance(value, FunctionType) and value.__name__ != "__init__" and not is_frameworks(value):
            named |= names_in(value.__code__)
        parts = [] if isinstance(value, ShowsOptions) or _is_store(value) else list(parts_of(value, _is_of_interest))
        can_keep = not isinstance(value, list | tuple | set | deque | FunctionType) and not is_frameworks(type(value))
        wrapped = {id(part._store.bare) for _, part in parts if can_keep and isinstance(part, Wrapper)}
        for step, part in parts:
            if id(part) in wrapped:
                kept.append((part, path + step, step.strip(".[']")))
            elif type(part) not in (*ATOMS, str, bytes):
                pending.append((part, path + step))
    yield from ((store, path) for store, path, name in kept if name in named and id(store) not in seen)


def _is_of_interest(value: object) -> bool:
    return isinstance(value, ShowsOptions) or _is_store(value) or bool(framework_bases(value))


def _is_store(value: object) -> bool:
    """Return True if `value` is a store. The framework's private adapters do not count: they only forward calls."""
    cls = type(value)
    is_adapter = cls.__name__.startswith("_") and cls.__module__.startswith("agent_framework")
    return not is_adapter and (kind_of_store(value) is not None or "MemoryStore" in framework_bases(value))


def _gaps(its: Settings, wanted: Settings, store: Store[Any] | None) -> list[str]:
    """Return the ways in which a wrapper's options (`its`) protect less than the `wanted` options."""
    has_files, is_in_session = bool(store and store.files), bool(store and store.is_in_session)
    is_strict = not wanted.allow_unencrypted and not wanted.write_unprotected and not is_in_session
    checks = {
        "has encrypt_state=False": wanted.encrypt_state and not its.encrypt_state,
        "has allow_unencrypted=True": its.encrypt_state and its.allow_unencrypted and is_strict,
        "has write_unprotected=True": its.write_unprotected > wanted.write_unprotected,
        "has config_only=False": wanted.config_only and not its.config_only,
        "detects less": not its.encrypt_state and not _rules(its) >= _rules(wanted),
        "lacks a config name": not its.encrypt_state and not set(its.config or ()) >= set(wanted.config or ()),
        "has no scope": bool(wanted.scope) and not its.scope,
        "has one scope for all tenants": callable(wanted.scope) and bool(its.scope) and not callable(its.scope),
        "has private_files=False": has_files and wanted.private_files > its.private_files,
        "has durable=False": has_files and wanted.durable > its.durable,
    }
    return [gap for gap, holds in checks.items() if holds]


def _rules(options: Settings) -> set[object]:
    """Return the kinds of detection that these options turn on, as a set that can be compared with another."""
    detect = not options.config_only if options.detect is None else options.detect
    if isinstance(detect, bool | str):
        return {"matches", "suspicions"} if detect is True else {"matches"} if detect else set()
    return {"matches", "suspicions", *detect}


def _name_of(root: object) -> str:
    name = attributes_of(root).get("name")
    return f"{type(root).__name__} {name!r}" if isinstance(name, str) else type(root).__name__
