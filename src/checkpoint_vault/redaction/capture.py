"""Takes hold of a checkpoint's or session's data before the first `await`, after which the caller may change it."""

import enum
from collections.abc import Iterator, Mapping
from typing import Any

from .encoded import Encoded
from .objects import ATOMS
from .reach import secrets_near
from .refusal import Refusal, too_deep
from .secret_types import is_secret, reveal
from .stowage import InMemory, Pickled, Stowage

Container = dict[Any, Any] | list[Any]
Place = tuple[Container, Any, Any]


class Medium(enum.Enum):
    """What the wrapped storage does with objects."""

    PICKLE = enum.auto()
    MEMORY = enum.auto()
    SESSION_JSON = enum.auto()
    SESSION_UNKNOWN = enum.auto()

    @property
    def is_session(self) -> bool:
        return self in (Medium.SESSION_JSON, Medium.SESSION_UNKNOWN)


class Capture:
    """A copy of the plain dicts and lists in `body` (the skeleton), and the `stowage` of the objects in them.

    With `private`, `body` is already a deep copy and is used as it is.
    """

    def __init__(self, body: Mapping[str, object], medium: Medium, *, private: bool = False) -> None:
        self.medium = medium
        self.containers: dict[int, Container] = {}
        self.places: list[Place] = []
        self.scalars: list[Place] = []
        self.odd_keyed: list[dict[Any, Any]] = []
        self._texts: list[str] = []
        self._private = private
        self._is_session = medium.is_session
        self.root: dict[str, Any] = dict(body)
        value = None
        try:
            for name, value in body.items():
                if type(value) is dict:
                    self.root[name] = self.containers.get(id(value)) or self._copy(value)
                else:
                    self._visit(self.root, iter([(name, value)]))
            found = {id(item): item for _, _, item in self.places}
            found |= {id(key): key for key in self.odd_keys()}
            self.stowage = self._stowage([item for item in found.values() if not is_secret(item)])
        except RecursionError:
            raise too_deep(value) from None
        self.text = "\0".join(self._texts)
        self.secrets = [*filter(is_secret, found.values()), *self.stowage.secrets]

    def odd_keys(self) -> Iterator[object]:
        """The skeleton's dict keys that are neither plain text nor atoms."""
        return (key for keyed in self.odd_keyed for key in keyed if _is_odd_key(key))

    def secret_values(self) -> list[str | bytes]:
        return list(map(reveal, self.secrets))

    def latent_values(self) -> list[str | bytes]:
        """The secrets that their objects hide from pickle. If one shows, it is as a plain value, however short."""
        visible = set(map(id, self.secrets))
        return list(filter(None, (reveal(secret) for secret in self.stowage.latent if id(secret) not in visible)))

    def _stowage(self, objects: list[object]) -> Stowage:
        if self._is_session:
            return Encoded(objects, json_only=self.medium is Medium.SESSION_JSON)
        return InMemory(objects, self.containers.keys()) if self.medium is Medium.MEMORY else Pickled(objects)

    def _copy(self, source: Container) -> Container:
        copy = self.containers[id(source)] = source if self._private else source.copy()
        if isinstance(copy, list):
            self._visit(copy, enumerate(copy))
            return copy
        plain = True
        for key in copy:
            if type(key) is str:
                self._texts.append(key)
            else:
                plain = False
        if not plain:
            self._note_keys(source, copy)
        self._visit(copy, iter(copy.items()))
        return copy

    def _note_keys(self, source: Container, copy: dict[Any, Any]) -> None:
        if any(map(_is_odd_key, copy)):
            self.odd_keyed.append(copy)
        if self._is_session:
            texts = [key_text(key) for key in copy if not is_secret(key)]
            if len(set(texts)) < len(texts):
                raise Refusal.of(source, "has keys that are equal as text, so the store would drop one. Use str keys.")

    def _visit(self, copy: Container, items: Iterator[tuple[Any, Any]]) -> None:
        for key, value in items:
            cls = type(value)
            if cls is str:
                self._texts.append(value)
            # A session store makes an object of a dict that has a "type" key, so no reference may stand inside one.
            elif cls is list or (cls is dict and not (self._is_session and "type" in value)):
                known = self.containers.get(id(value))
                copy[key] = self._copy(value) if known is None else known
            elif cls in ATOMS:
                continue
            elif isinstance(value, (str, int, float)) and self._is_scalar(value):
                self.scalars.append((copy, key, value))
                if isinstance(value, str):
                    self._texts.append(value)
            else:
                self.places.append((copy, key, value))

    def _is_scalar(self, value: object) -> bool:
        """The framework's codec writes an enum member or other subclass of these as its plain value."""
        return self.medium is Medium.PICKLE and next(secrets_near(value, set()), None) is None


def _is_odd_key(key: object) -> bool:
    return type(key) is not str and type(key) not in ATOMS


def key_text(key: object) -> str:
    """Storages write a key as `str(key)`, which can show what its pickle does not."""
    try:
        return str(key)
    except Exception:
        return ""


def plain_scalar(value: str | int | float) -> str | int | float:
    if isinstance(value, str):
        return str.__str__(value)
    return int.__int__(value) if isinstance(value, int) else float.__float__(value)
