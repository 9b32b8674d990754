"""Runs a history provider's own hooks and extra methods so that their loads and saves pass through its wrapper."""

import dis
import functools
import inspect
from collections.abc import Callable
from itertools import pairwise
from types import MethodType
from typing import Any

from agent_framework import Content, Message

from ...errors import SetupError
from ...redaction import Seen, is_reference

_ROUTED = ("get_messages", "save_messages", "clear")


def routed(provider: object, wrapper: object) -> Any:
    """Return a `self` for the provider's methods: the provider, but for the three methods that are `wrapper`'s."""

    class Routed:
        def __getattribute__(self, name: str) -> Any:
            value = getattr(provider, name)  # `__class__` too, so `isinstance` and `super()` work
            if name in _ROUTED:
                return getattr(wrapper, name)
            if not inspect.ismethod(value) or value.__self__ is not provider:
                return value
            _refuse_super(value.__func__)
            return MethodType(value.__func__, self)

        def __setattr__(self, name: str, value: object) -> None:
            setattr(provider, name, value)

    # The framework notes in each loaded message the name of the class that it came from.
    Routed.__name__ = type(provider).__name__
    return Routed()


@functools.lru_cache(maxsize=1024)
def _refuse_super(function: Callable[..., Any]) -> None:
    """`super()` looks in the class, and so passes by the wrapper."""
    names = [each.argval for each in dis.get_instructions(inspect.unwrap(function)) if each.opcode in dis.hasname]
    for first, second in pairwise(names):
        if first == "super" and second in ("get_messages", "save_messages"):
            raise SetupError(
                f"The provider's {function.__name__}() calls super().{second}(), which passes by the wrapper. Make it "
                f"call self.{second}()."
            )


def guarded(method: MethodType) -> Callable[..., Any]:
    """Return an extra method that raises `SetupError` where it is seen to reach the storage by a way of its own."""
    saves = "save_messages" in inspect.unwrap(method.__func__).__code__.co_names

    def check_arguments(arguments: object) -> None:
        reached = () if saves else Seen(arguments).look().copies.values()
        if any(isinstance(value, Message | Content) for value, _ in reached):
            raise SetupError(
                f"The provider's {method.__name__}() takes messages and does not call self.save_messages(), so it "
                "could store them unprotected. Make it call that, or use save_messages()."
            )

    def checked(result: object) -> Any:
        if any(type(text) is str and is_reference(text) for text in Seen(result).look().texts):
            raise SetupError(
                f"The provider's {method.__name__}() returns messages as they are stored, with references. Make it "
                "read through self.get_messages(), or use get_messages()."
            )
        return result

    async def checked_later(result: Any) -> Any:
        return checked(await result)

    async def each_checked(results: Any) -> Any:
        async for result in results:
            yield checked(result)

    @functools.wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        check_arguments([args, kwargs])
        result = method(*args, **kwargs)
        if inspect.isawaitable(result):
            return checked_later(result)
        if inspect.isasyncgen(result):
            return each_checked(result)
        return map(checked, result) if inspect.isgenerator(result) else checked(result)

    return call
