"""Finds the stores that agents and workflows hold, and reports those that are unwrapped or have weak options."""

import contextlib
import functools
import sys
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from types import FunctionType, MappingProxyType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from .._text import printable
from ..envelope import ATOMS, attributes_of
from ..options import Settings
from ..vault import Vaults
from .recognise import framework_bases, is_in_memory, kind_of_store
from .wrapper import ShowsOptions, Wrapper

_HOLDERS = (dict, list, tuple, set, frozenset, deque, MappingProxyType, SimpleNamespace, functools.partial)
_CODE = (FunctionType, MethodType)


def weak_stores(roots: Iterable[object], wanted: Settings, allowed: Collection[object]) -> list[str]:
    """Return a report line for each store reachable from `roots` that is unwrapped or has weaker options than `wanted`.

    Each line gives the shortest path from a root to the store. Unwrapped in-memory stores are not reported, and the
    objects in `allowed` are skipped.
    """
    pending = deque((root, _name_of(root)) for root in roots)
    seen, lines = {id(each): each for each in allowed}, []
    while pending:
        value, path = pending.popleft()
        if id(value) in seen:
            continue
        seen[id(value)] = value
        if isinstance(value, ShowsOptions):
            gaps = _gaps(value._settings, wanted, has_files=isinstance(value, Wrapper) and bool(value._store.files))
        elif _is_store(value):
            gaps = [] if is_in_memory(value) else ["is not wrapped"]
        else:
            gaps = []
            pending += (
                (part, path + step) for step, part in _parts_of(value) if type(part) not in (*ATOMS, str, bytes)
            )
        lines += [printable(f"{path}: this {type(value).__name__} {' and '.join(gaps)}")] if gaps else []
    return lines


def _is_store(value: object) -> bool:
    """Return True if `value` is a store. The framework's private adapters do not count: they only forward calls."""
    cls = type(value)
    is_adapter = cls.__name__.startswith("_") and cls.__module__.startswith("agent_framework")
    return not is_adapter and (kind_of_store(value) is not None or "MemoryStore" in framework_bases(value))


def _gaps(its: Settings, wanted: Settings, *, has_files: bool) -> list[str]:
    """Return the ways in which a wrapper's options (`its`) protect less than the `wanted` options."""
    is_strict = not wanted.allow_unencrypted and not wanted.write_unprotected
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


def _parts_of(value: Any) -> Iterator[tuple[str, object]]:
    """Yield each object that `value` holds, with its step in a path, such as `.name` or `[0]`. No property is run."""
    is_standard = type(value).__module__.partition(".")[0] in sys.stdlib_module_names
    if isinstance(value, type | ModuleType | Vaults) or (is_standard and not isinstance(value, _HOLDERS + _CODE)):
        return  # a logger, a lock or an event loop leads to everything in the process
    if isinstance(value, dict | MappingProxyType):
        yield from ((f"[{key!r:.60}]" if isinstance(key, str | int) else "[…]", item) for key, item in [*value.items()])
    elif isinstance(value, list | tuple | set | frozenset | deque):
        yield from ((f"[{index}]", item) for index, item in enumerate([*value]))
    elif isinstance(value, MethodType):
        yield from ((".__self__", value.__self__), (".__func__", value.__func__))
    elif isinstance(value, functools.partial):
        yield from ((".func", value.func), (".args", value.args), (".keywords", value.keywords))
    elif isinstance(value, FunctionType):
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # a variable that is not set yet
                yield f".<{name}>", cell.cell_contents
        if not _is_frameworks(value):
            used = ((name, value.__globals__.get(name)) for name in value.__code__.co_names)
            yield from ((f".<{name}>", each) for name, each in used if _may_hold_a_store(each, value))
    yield from ((f".{name}", item) for name, item in attributes_of(value).items())
    for cls in type(value).__mro__ if framework_bases(value) else ():  # an executor's methods and class attributes
        members = () if _is_frameworks(cls) or cls.__module__ in sys.stdlib_module_names else vars(cls).items()
        yield from ((f".{name}", item) for name, item in members if not name.startswith("__"))


def _may_hold_a_store(value: object, user: FunctionType) -> bool:
    """Return True if the search should follow `value`, a global that the function `user` refers to.

    The search follows wrappers, stores, the framework's objects, and functions from the same module as `user`.
    """
    is_neighbour = isinstance(value, FunctionType) and value.__globals__ is user.__globals__
    return is_neighbour or isinstance(value, ShowsOptions) or _is_store(value) or bool(framework_bases(value))


def _is_frameworks(code: type | FunctionType) -> bool:
    return str(code.__module__).startswith("agent_framework")


def _name_of(root: object) -> str:
    name = attributes_of(root).get("name")
    return f"{type(root).__name__} {name!r}" if isinstance(name, str) else type(root).__name__
