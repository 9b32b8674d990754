"""Runs a history provider's own hooks and extra methods so that their loads and saves pass through its wrapper."""

import contextlib
import copy
import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from itertools import islice
from types import CodeType, FrameType, MethodType
from typing import Any, NoReturn

from agent_framework import Content, HistoryProvider, Message

from ...envelope import is_reference, reached
from ...errors import SetupError
from ..wrapper import is_passed_on

_STORAGE = ("get_messages", "save_messages")
_ROUTED = (*_STORAGE, "clear")
_WRAPPER_PACKAGES = ("checkpoint_vault.stores", "checkpoint_vault.stores.history")


def redirected(provider: object, wrapper: object) -> Any:
    """Return a proxy to use as `self` in the provider's methods, so that their storage calls go through `wrapper`.

    The proxy acts like the provider, except that `get_messages`, `save_messages` and `clear` are the wrapper's.

    The wrapper calls the provider's `get_messages` and `save_messages` with the real provider as `self`. So if either
    runs with the proxy, a hook has bypassed the wrapper, and the proxy raises `SetupError` as soon as it is used.
    """
    proxy = _proxy_class(type(provider).__name__)()
    object.__setattr__(proxy, "_ends", (provider, wrapper))
    return proxy


class _Proxy:
    def __getattribute__(self, name: str) -> Any:
        provider, wrapper = object.__getattribute__(self, "_ends")
        _refuse_inside_storage(type(provider))
        value = getattr(provider, name)  # `__class__` too, so `isinstance` and `super()` work
        if name in _ROUTED:
            return getattr(wrapper, name)
        if not inspect.ismethod(value) or value.__self__ is not provider:
            _refuse_kept_methods(value, provider)
            return value
        return MethodType(value.__func__, self)

    def __setattr__(self, name: str, value: object) -> None:
        provider, _ = object.__getattribute__(self, "_ends")
        _refuse_inside_storage(type(provider))
        setattr(provider, name, value)


@functools.lru_cache(maxsize=1024)
def _proxy_class(name: str) -> type:
    """Return a `_Proxy` class with the provider's class name, which the framework notes in each loaded message."""
    return type(name, (_Proxy,), {})


def _refuse_inside_storage(cls: type) -> None:
    """Raise `SetupError` if the call comes, directly or not, from the class's `get_messages` or `save_messages`."""
    codes = _storage_code(cls)
    frame: FrameType | None = sys._getframe(2)
    while frame is not None and frame.f_globals.get("__package__") not in _WRAPPER_PACKAGES:
        if id(frame.f_code) in codes:
            raise _passes_by("hook or method", codes[id(frame.f_code)][0])
        frame = frame.f_back


@functools.lru_cache(maxsize=1024)
def _storage_code(cls: type) -> dict[int, tuple[str, CodeType]]:
    """Return the code objects of `get_messages` and `save_messages` in the class and its bases.

    The result maps the `id()` of each code object to the method's name and the code object.
    """
    members = [
        (name, member) for base in cls.__mro__ for name, member in vars(base).items() if inspect.isfunction(member)
    ]
    ours = {member for name, member in members if name in _STORAGE}
    # Leave out code that other methods share, as they do when they have the same decorator.
    shared = {id(code) for _, member in members if member not in ours for code in _code_in(member)}
    found = {id(code): (name, code) for name, member in members if name in _STORAGE for code in _code_in(member)}
    return {key: value for key, value in found.items() if key not in shared}


def _code_in(function: Callable[..., Any]) -> Iterator[CodeType]:
    """Yield a function's code, and that of the functions which it defines."""
    pending = [getattr(inspect.unwrap(function), "__code__", None)]
    while pending:
        if isinstance(code := pending.pop(), CodeType):
            yield code
            pending += code.co_consts


def _refuse_kept_methods(value: Any, provider: object) -> None:
    """Raise `SetupError` if an attribute's value holds the provider's unwrapped `get_messages` or `save_messages`.

    The method may be bound or in a `partial`, and may be among the first 16 items of a dict, list or tuple.
    """
    items = value.values() if type(value) is dict else value if type(value) in (list, tuple) else [value]
    for item in islice(items, 16):
        function, arguments = (item.func, item.args) if isinstance(item, functools.partial) else (item, ())
        is_bound = (inspect.ismethod(function) and function.__self__ is provider) or any(
            each is provider for each in arguments
        )
        if inspect.isroutine(function) and is_bound and function.__name__ in _STORAGE:
            raise _passes_by("hook or method", function.__name__)


@contextlib.contextmanager
def watching_state(state: dict[str, Any], context: Any) -> Iterator[None]:
    """Guard a hook: if it puts the run's unprotected messages into `state`, undo that and raise `SetupError`.

    The wrapper stores new message objects, so finding the run's own objects shows that it was bypassed. `redirected`
    cannot catch this, because an `InMemoryHistoryProvider` never uses `self` when it saves.
    """
    before = {name: copy.copy(value) for name, value in state.items()}
    yield
    said = {id(each) for each in (*context.input_messages, *getattr(context.response, "messages", ()))}
    if any(id(each) in said for value in state.values() if type(value) is list for each in value):
        state.clear()
        state.update(before)
        raise _passes_by("after_run()", "save_messages")


def _passes_by(caller: str, method: str) -> SetupError:
    return SetupError(
        f"The provider's {caller} calls a class's own {method}(), which bypasses the wrapper. Make it call "
        f"self.{method}()."
    )


def keeps_to_scope(name: str, method: Any, *, is_redirected: bool) -> bool:
    """Return True if one of the provider's extra methods may be called through a wrapper that has a scope.

    It must be a known one, or load or save through the wrapper, which only one that `is_redirected` can do. Another,
    such as `delete_all` or an unknown `purge`, would reach other scopes' histories.
    """
    if is_passed_on(name, method, has_scope=True) or hasattr(HistoryProvider, name):
        return True
    return name != "purge" and is_redirected and not _names_in(method).isdisjoint(_STORAGE)


def refuse_under_scope(name: str, /, *args: object, **kwargs: object) -> NoReturn:
    raise SetupError(
        f"The provider's {name}() is not known to keep to self.get_messages() and self.save_messages(), so it could "
        "reach another scope's history. Call it on the bare provider."
    )


def _names_in(method: MethodType) -> set[str]:
    return {name for code in _code_in(method.__func__) for name in code.co_names}


def guarded(method: MethodType) -> Callable[..., Any]:
    """Wrap one of the provider's extra methods so that it raises `SetupError` if it appears to bypass the wrapper.

    There are two signs of that: the method is given messages but does not call `save_messages`, or it returns
    references.
    """
    saves = "save_messages" in _names_in(method)

    def checked(result: object) -> Any:
        if any(type(text) is str and is_reference(text) for text in reached(result)):
            raise SetupError(
                f"The provider's {method.__name__}() returns messages as they are stored, with references. Make it "
                "read through self.get_messages(), or use get_messages()."
            )
        return result

    async def later(result: Any) -> Any:
        return checked(await result)

    async def each_checked(results: Any) -> Any:
        async for result in results:
            yield checked(result)

    @functools.wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not saves and any(isinstance(value, Message | Content) for value in reached([args, kwargs])):
            raise SetupError(
                f"The provider's {method.__name__}() takes messages and does not call self.save_messages(), so it "
                "could store them unprotected. Make it call that, or use save_messages()."
            )
        result = method(*args, **kwargs)
        if inspect.isawaitable(result):
            return later(result)
        if inspect.isasyncgen(result):
            return each_checked(result)
        return map(checked, result) if inspect.isgenerator(result) else checked(result)

    return call
