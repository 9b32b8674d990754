"""Builds a stand-in for an exception: one that prints like it, but with masked text and no variables."""

import linecache
import traceback
from collections.abc import Callable, Iterator
from types import FunctionType, TracebackType
from typing import Any, TypeGuard

ExcInfo = tuple[type[BaseException], BaseException, TracebackType | None]
_Mask = Callable[[Any], Any]


def is_exc_info(value: object) -> TypeGuard[ExcInfo]:
    """Return True if `value` is a `(type, exception, traceback)` tuple, as `sys.exc_info` returns."""
    if not isinstance(value, tuple) or len(value) != 3:
        return False
    return isinstance(value[0], type) and isinstance(value[1], BaseException)


def linked_to(error: BaseException) -> list[BaseException | None]:
    """Return the exception's cause, its context, and all its members if it is a group."""
    return [error.__cause__, error.__context__, *(error.exceptions if isinstance(error, BaseExceptionGroup) else ())]


def frames_of(trace: TracebackType | None) -> Iterator[tuple[str, int, str, str]]:
    """Yield each frame's file, line number, function and line of source."""
    for frame, number in traceback.walk_tb(trace):
        file = frame.f_code.co_filename
        yield file, number or 0, frame.f_code.co_name, linecache.getline(file, number or 0)


def stand_in(error: BaseException, trace: TracebackType | None, mask: _Mask) -> BaseException:
    """Return a stand-in for `error` and `trace`. Its cause, context and members are stand-ins too."""
    originals: list[BaseException] = []
    copies: dict[int, Exception] = {}

    def copy_of(original: Any) -> Any:
        if original is not None and id(original) not in copies:
            members = list(map(copy_of, linked_to(original)[2:]))
            copies[id(original)] = _unlinked(original, members, mask)
            originals.append(original)
        return copies.get(id(original))

    copy_of(error)
    for original in originals:  # this list grows, and the links may form a loop
        copy = copy_of(original)
        copy.__cause__, copy.__context__ = copy_of(original.__cause__), copy_of(original.__context__)
        copy.__suppress_context__ = original.__suppress_context__
        copy.__traceback__ = _without_variables(trace if original is error else original.__traceback__, mask)
    return copies[id(error)]


def _unlinked(error: BaseException, members: list[Exception], mask: _Mask) -> Exception:
    """Return a masked copy of `error` without its cause, context or traceback.

    The copy has a new class with the same name, because the original class's own methods could print a secret.
    """
    cls, text = type(error), mask(str(error))
    namespace = {"__module__": cls.__module__, "__qualname__": cls.__qualname__, "__str__": lambda _: text}
    if isinstance(error, BaseExceptionGroup):
        copy: Exception = type(cls.__name__, (ExceptionGroup,), namespace)(mask(error.message), members)
    else:
        # An exception among the arguments becomes text: it has frames of its own, and may lead back to this one.
        arguments = (str(each) if isinstance(each, BaseException) else each for each in error.args)
        copy = type(cls.__name__, (Exception,), namespace)(*map(mask, arguments))
    for note in getattr(error, "__notes__", ()):
        copy.add_note(mask(str(note)))
    return copy


def _without_variables(trace: TracebackType | None, mask: _Mask) -> TracebackType | None:
    """Return a traceback with the same files and line numbers, but with frames that have no variables.

    Some formatters print the variables of each frame and of its callers, so the real frames cannot be kept. Each new
    frame comes from a generator that has not started, because such a frame has no variables and no caller.
    """
    copy = None
    for file, number, function, line in reversed(list(frames_of(trace))):
        # Formatters read the line from the file, unless the file's name is in angle brackets.
        file = mask(file) if mask(line) == line else f"<{mask(file)}>"
        code = _empty.__code__.replace(co_filename=file, co_name=mask(function), co_firstlineno=number)
        copy = TracebackType(copy, FunctionType(code, {})().gi_frame, -1, number)
    return copy


def _empty() -> Iterator[None]:
    yield
