"""Reads a pickle's opcodes into inert nodes. Nothing is imported, called or unpickled."""

import pickletools
from collections.abc import Sequence
from typing import Any

from .limits import Budget, LimitError, UnreadableError
from .nodes import Global, Instance, Table

_LITERALS = frozenset(
    {"INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT", "NONE"}
    | {"STRING", "BINSTRING", "SHORT_BINSTRING", "BINBYTES", "SHORT_BINBYTES", "BINBYTES8"}
    | {"UNICODE", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8", "PERSID"}
)
_MEMO_SIZE = 2**32  # past this, chosen indexes could all share one hash


def read_pickle(data: bytes, budget: Budget, classes: Sequence[object] = ()) -> list[object]:
    """Parse a pickle without running it, and return nodes for its object and for any values that it discards.

    The object comes first. An integer persistent id is an index into `classes`. A memo reference gives the same node
    again, so the result is no larger than the pickle, and may have cycles. Raises `UnreadableError` if the pickle is
    damaged or exceeds `budget`.
    """
    budget.unpack(len(data))
    machine = _Machine(classes)
    try:
        for opcode, argument, position in pickletools.genops(data):
            budget.spend(1)
            if opcode.name != "STOP":
                machine.step(opcode.name, argument)
            elif position == len(data) - 1 and not machine.outer:
                return [machine.stack.pop(), *machine.stack, *machine.dropped]
    except LimitError:
        raise
    except Exception:  # noqa: S110 (pickletools names no error types, and its messages quote the data)
        pass
    raise UnreadableError("a pickle is damaged")


class _Machine:
    """The unpickler's stack and memo. A malformed pickle makes `step` raise a built-in error."""

    def __init__(self, classes: Sequence[object]) -> None:
        self.stack: list[Any] = []
        self.outer: list[list[Any]] = []
        self.dropped: list[object] = []
        self._memo: dict[int, object] = {}
        self._classes = classes

    def step(self, name: str, argument: Any) -> None:
        stack = self.stack
        if name in _LITERALS:
            stack.append(argument)
            return
        match name:
            case "MEMOIZE":
                self._memo[len(self._memo)] = stack[-1]
            case "PUT" | "BINPUT" | "LONG_BINPUT" if 0 <= argument < _MEMO_SIZE:
                self._memo[argument] = stack[-1]
            case "MARK":
                self.outer.append(stack)
                self.stack = []
            case "APPEND":
                self._extend([stack.pop()])
            case "APPENDS" | "ADDITEMS":
                self._extend(self._marked())
            case "SETITEM" | "SETITEMS":
                pairs = _paired(self._take(2) if name == "SETITEM" else self._marked())
                self.stack[-1].pairs.extend(pairs)
            case "BUILD":
                state = stack.pop()
                stack[-1].states.append(state)
            case "POP" if stack:
                self.dropped.append(stack.pop())
            case "POP" | "POP_MARK":
                self.dropped.extend(self._marked())
            case "PROTO" | "FRAME" | "READONLY_BUFFER":
                pass
            case _:
                value = self._make(name, argument)
                self.stack.append(value)

    def _make(self, name: str, argument: Any) -> object:
        match name:
            case "GET" | "BINGET" | "LONG_BINGET":
                return self._memo[argument]
            case "EMPTY_LIST" | "EMPTY_TUPLE" | "EMPTY_SET":
                return []
            case "EMPTY_DICT":
                return Table([])
            case "NEWTRUE" | "NEWFALSE":
                return name == "NEWTRUE"
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                return self._take(int(name[-1]))
            case "LIST" | "TUPLE" | "FROZENSET":
                return self._marked()
            case "DICT":
                return Table(_paired(self._marked()))
            case "STACK_GLOBAL":
                module, qualified = self._take(2)
                if isinstance(module, str) and isinstance(qualified, str):
                    return Global(module, qualified)
            case "GLOBAL":
                return Global(*argument.split(" ", 1))
            case "REDUCE" | "NEWOBJ":
                maker, arguments = self._take(2)
                return Instance(maker, arguments, allocated=name == "NEWOBJ")
            case "NEWOBJ_EX":
                maker, arguments, keywords = self._take(3)
                return Instance(maker, arguments, allocated=True, keywords=keywords)
            case "INST":
                return Instance(Global(*argument.split(" ", 1)), self._marked())
            case "OBJ":
                maker, *arguments = self._marked()
                return Instance(maker, arguments)
            case "BINPERSID":
                key = self.stack.pop()
                if isinstance(key, int):
                    return self._classes[key] if 0 <= key < len(self._classes) else Global("", "")
                return key
            case "EXT1" | "EXT2" | "EXT4":
                return Global("", "")
            case "BYTEARRAY8":
                return bytes(argument)
            case "DUP":
                return self.stack[-1]
        raise ValueError(name)

    def _take(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def _marked(self) -> list[Any]:
        items, self.stack = self.stack, self.outer.pop()
        return items

    def _extend(self, items: list[Any]) -> None:
        target = self.stack[-1]
        (target.items if isinstance(target, Instance) else target).extend(items)


def _paired(items: list[Any]) -> list[tuple[object, object]]:
    return list(zip(items[::2], items[1::2], strict=True))
