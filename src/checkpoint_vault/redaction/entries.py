"""Entries: what a record keeps for each slot, and how a value is made from one."""

import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from .._text import printable, utf8
from ..errors import RestoreError
from .objects import ATOMS, instance_fields
from .refusal import Refusal
from .secret_types import BASES, base_name, stored_value

MAX_SECRET_SIZE = 1024 * 1024
COPIES = ("str", "bytes")
PACKED = "packed"
ENCODED = "encoded"
KINDS = ("SecretString", "SecretStr", "SecretBytes", *COPIES, PACKED, ENCODED)
"""A kind is stored as its place here."""

_BASE_FIELDS = {name: set(instance_fields(base(""))) for name, base in BASES.items()}
# A class that is defined in a function can exist several times under one name. The one last saved is meant.
_saved_classes: "weakref.WeakValueDictionary[str, type]" = weakref.WeakValueDictionary()


@dataclass(frozen=True, slots=True)
class Entry:
    """A secret, a copy of one, or an object that holds one. With `config`, the value is read from that name."""

    kind: str
    value: bytes = field(default=b"", repr=False)
    config: str | None = None
    subclass: str | None = None
    attributes: tuple[tuple[str, str, Any], ...] = field(default=(), repr=False)
    position: tuple[int, int] | None = None

    @property
    def is_secret(self) -> bool:
        return self.kind in BASES

    @property
    def is_text(self) -> bool:
        return self.kind not in ("bytes", "SecretBytes")


def copy_entry(value: str | bytes) -> Entry:
    return Entry("str" if isinstance(value, str) else "bytes", utf8(value))


def secret_entry(secret: object) -> Entry:
    cls, kind, value = type(secret), base_name(secret), stored_value(secret)
    if kind is None or not isinstance(value, bytes if kind == "SecretBytes" else str):
        raise Refusal.of(
            secret,
            f"is a {cls.__name__} that cannot be rebuilt. Hold text in a SecretString or pydantic's SecretStr, and "
            "bytes in a SecretBytes.",
        )
    data = bytes(utf8(value))
    if len(data) > MAX_SECRET_SIZE:
        raise Refusal.of(secret, "is past the secret size limit of 1 MiB. Keep it elsewhere and store its name.")
    if cls is BASES[kind]:
        return Entry(kind, data)
    attributes = {name: item for name, item in instance_fields(secret).items() if name not in _BASE_FIELDS[kind]}
    if any(type(item) is not str and type(item) not in ATOMS for item in attributes.values()):
        raise Refusal.of(
            secret,
            f"is a {cls.__name__} with an attribute that is not a str, number, bool or None, so it cannot be rebuilt. "
            "Keep that attribute beside the secret.",
        )
    _saved_classes[_class_name(cls)] = cls
    # The type's name keeps 1, 1.0 and True apart when entries are compared.
    described = tuple((name, type(item).__name__, item) for name, item in attributes.items())
    return Entry(kind, data, subclass=_class_name(cls), attributes=described)


def rebuild(entry: Entry, data: bytes) -> object:
    """Make the secret or copy that `entry` describes. A subclass's own constructor is not run."""
    value = data.decode("utf-8", "surrogatepass") if entry.is_text else data
    if not entry.is_secret:
        return value
    base = BASES[entry.kind]
    secret: object = object.__new__(_find_subclass(base, entry.subclass) if entry.subclass else base)
    base.__init__(secret, value)  # type: ignore[misc]
    for name, _, item in entry.attributes:
        object.__setattr__(secret, name, item)
    return secret


def _find_subclass(base: type, name: str) -> type:
    """Look among classes that already exist: stored text never causes an import."""
    saved = _saved_classes.get(name)
    if saved is not None and issubclass(saved, base):
        return saved
    for cls in reversed(list(_subclasses(base))):
        if _class_name(cls) == name:
            return cls
    raise RestoreError(
        f"A secret has the type {printable(name)}, a {base.__name__} that this process has not defined. "
        "Import its module before loading."
    )


def _subclasses(base: type) -> Iterator[type]:
    cls: type
    for cls in base.__subclasses__():
        yield cls
        yield from _subclasses(cls)


def _class_name(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"
