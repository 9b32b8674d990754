"""Lists the objects that an object or a function holds, for `check`. None of the application's code is run."""

import contextlib
import dataclasses
import functools
import sys
from collections import deque
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from ..envelope import attributes_of
from ..vault import Vaults
from .recognise import framework_bases

_HOLDERS = (dict, list, tuple, set, frozenset, deque, MappingProxyType, SimpleNamespace, functools.partial)


def parts_of(value: Any, is_wanted: Callable[[object], bool]) -> Iterator[tuple[str, object]]:
    """Yield each object that `value` holds, with its step in a path, such as `.name` or `[0]`.

    For an application's function, that includes each global that it uses, if `is_wanted` or `_may_hold` accepts it.
    """
    is_standard = _package_of(type(value)) in sys.stdlib_module_names
    if isinstance(value, type | ModuleType | Vaults) or (
        is_standard and not isinstance(value, (*_HOLDERS, FunctionType, MethodType))
    ):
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
        yield from ((".__defaults__", value.__defaults__), (".__kwdefaults__", value.__kwdefaults__))
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # a variable that is not set yet
                yield f".<{name}>", cell.cell_contents
        if not is_frameworks(value) and _package_of(value) not in sys.stdlib_module_names:
            yield from (each for each in _globals_of(value) if is_wanted(each[1]) or _may_hold(each[1], value))
    yield from ((f".{name}", item) for name, item in attributes_of(value).items())
    for cls in type(value).__mro__ if framework_bases(value) else ():  # an executor's methods and class attributes
        members = () if is_frameworks(cls) or cls.__module__ in sys.stdlib_module_names else vars(cls).items()
        yield from ((f".{name}", item) for name, item in members if not name.startswith("__"))


def names_in(code: CodeType) -> set[str]:
    """Return the globals, attributes and string constants that the code uses, in comprehensions and lambdas too."""
    inner = (names_in(each) for each in code.co_consts if isinstance(each, CodeType))
    return {*code.co_names, *(each for each in code.co_consts if isinstance(each, str))}.union(*inner)


def is_frameworks(code: type | FunctionType) -> bool:
    return _package_of(code).startswith("agent_framework")


def _globals_of(function: FunctionType) -> Iterator[tuple[str, object]]:
    """Yield the globals that the function names, and what it names in those that are modules or classes."""
    names = names_in(function.__code__)
    for name in sorted(names & function.__globals__.keys()):
        yield f".<{name}>", (value := function.__globals__[name])
        if isinstance(value, type | ModuleType) and _package_of(value) not in sys.stdlib_module_names:
            yield from ((f".<{name}>.{inner}", vars(value)[inner]) for inner in sorted(names & vars(value).keys()))


def _may_hold(value: object, user: FunctionType) -> bool:
    """Return True for a container, a dataclass, or a function or object from the same package as `user`."""
    package = _package_of(value if isinstance(value, FunctionType) else type(value))
    return isinstance(value, _HOLDERS) or dataclasses.is_dataclass(type(value)) or package == _package_of(user)


def _package_of(code: type | FunctionType | ModuleType) -> str:
    return str(code.__name__ if isinstance(code, ModuleType) else code.__module__).partition(".")[0]
