"""Takes hold of a checkpoint's or session's data before the first `await`, after which the caller may change it."""

import enum
from collections.abc import Iterator, Mapping
from typing import Any

from .objects import ATOMS
from .probe import Probe
from .refusal import too_deep
from .secret_types import is_secret, reveal

Container = dict[Any, Any] | list[Any]

# Objects are probed in groups: one pickle is much cheaper than many, and only a group with a find is looked at closely.
_GROUP = 32


class Medium(enum.Enum):
    """What the wrapped storage does with objects."""

    PICKLE = enum.auto()
    MEMORY = enum.auto()
    SESSION_CODEC = enum.auto()


class Capture:
    """A copy of the plain dicts and lists in `body` (the skeleton), and probes of everything else in them.

    With `private`, `body` is already a deep copy and is used as it is.
    """

    def __init__(self, body: Mapping[str, object], medium: Medium, *, private: bool = False) -> None:
        self.medium = medium
        self.private = private
        self.containers: dict[int, Container] = {}
        self.places: list[tuple[Container, Any, object]] = []
        self.odd_keyed: list[dict[Any, Any]] = []
        self._texts: list[str] = []
        # A session store makes an object of a dict that has a "type" key, so no reference may stand inside one.
        self._typed_dicts = medium is Medium.SESSION_CODEC
        self.root: dict[str, Any] = dict(body)
        for name, value in body.items():
            try:
                if type(value) is dict:
                    self.root[name] = self.containers.get(id(value)) or self._copy(value)
                else:
                    self._visit(self.root, iter([(name, value)]))
            except RecursionError:
                raise too_deep(value) from None
        self.text = "\0".join(self._texts)

        found = {id(value): value for _, _, value in self.places}
        found |= {id(key): key for keyed in self.odd_keyed for key in keyed if is_odd_key(key)}
        self.secrets = [value for value in found.values() if is_secret(value)]
        objects = [value for value in found.values() if not is_secret(value)]
        self.probes = [Probe(objects[at : at + _GROUP]) for at in range(0, len(objects), _GROUP)]
        for probe in self.probes:
            self.secrets += probe.secrets + probe.latent

    def secret_values(self) -> Iterator[str | bytes]:
        return map(reveal, self.secrets)

    def _copy(self, source: Container) -> Container:
        copy = self.containers[id(source)] = source if self.private else source.copy()
        if isinstance(copy, list):
            self._visit(copy, enumerate(copy))
            return copy
        odd = False
        for key in copy:
            if type(key) is str:
                self._texts.append(key)
            elif type(key) not in ATOMS:
                odd = True
        if odd:
            self.odd_keyed.append(copy)
        self._visit(copy, iter(copy.items()))
        return copy

    def _visit(self, copy: Container, items: Iterator[tuple[Any, Any]]) -> None:
        for key, value in items:
            cls = type(value)
            if cls is str:
                self._texts.append(value)
            elif cls is list or (cls is dict and not (self._typed_dicts and "type" in value)):
                known = self.containers.get(id(value))
                copy[key] = self._copy(value) if known is None else known
            elif cls not in ATOMS:
                self.places.append((copy, key, value))


def is_odd_key(key: object) -> bool:
    return type(key) is not str and type(key) not in ATOMS
