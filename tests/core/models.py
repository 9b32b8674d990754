"""Application types, in the shapes that applications give them."""

import collections
import dataclasses
import enum
import typing

from agent_framework import SecretString, register_checkpoint_type
from pydantic import BaseModel, PrivateAttr, SecretStr

from checkpoint_vault.envelope import is_secret, parts_of, secret_entry


@dataclasses.dataclass
class Box:
    item: typing.Any = None


@dataclasses.dataclass(frozen=True, slots=True)
class Slotted:
    item: typing.Any


class Order:
    class Status(enum.Enum):
        OPEN = 1

    @dataclasses.dataclass
    class Line:
        item: typing.Any


class Node:
    def __init__(self, item=None):
        self.item, self.peer = item, None


class Pair(typing.NamedTuple):
    left: typing.Any
    right: typing.Any


class Settings(BaseModel):
    key: SecretStr
    _hidden: SecretStr | None = PrivateAttr(default=None)


class Strict:
    """Its constructor would choke on a reference."""

    def __init__(self, key):
        self.key, self.header = key, len(key.get_secret_value())

    def __reduce__(self):
        return Strict, (self.key,)


class Unwrapping:
    """The work-around that people wrote before this package."""

    def __init__(self, key):
        self.key = key

    def __getstate__(self):
        return self.key.get_secret_value()

    def __setstate__(self, text):
        self.key = SecretString(text)


class UnwrappingBelow:
    def __init__(self, key):
        self.keys = {"api": [key]}

    def __getstate__(self):
        return [self.keys["api"][0].get_secret_value()]

    def __setstate__(self, state):
        self.__init__(SecretString(state[0]))


class Unloadable:
    def __init__(self, key):
        self.key = key

    def __setstate__(self, state):
        raise ValueError(f"bad key {state['key'].get_secret_value()}")


class Colour(enum.Enum):
    RED = 1


class Headers(collections.UserDict):
    pass


class ApiKey(SecretString):
    __slots__ = ()


class Expiring(SecretString):
    def __init__(self, value, expires):
        super().__init__(value)
        object.__setattr__(self, "expires", expires)


class DbPassword(SecretStr):
    pass


@dataclasses.dataclass
class Unregistered:
    item: typing.Any = None


for cls in (Box, Slotted, Node, Pair, Settings, Strict, Unwrapping, UnwrappingBelow, Unloadable, Colour, Headers):
    register_checkpoint_type(cls)


def same(left, right):
    """Return True if two values without cycles have the same types and contents. Few framework types have `__eq__`."""
    if type(left) is not type(right):
        return False
    if is_secret(left):
        return secret_entry(left) == secret_entry(right)
    ours, theirs = parts_of(left), parts_of(right)
    return len(ours) == len(theirs) and (all(map(same, ours, theirs)) if ours else left == right)
