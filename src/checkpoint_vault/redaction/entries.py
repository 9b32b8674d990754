"""Entries, the values that a record keeps for its references, and their encoding. See docs/format.md."""

import functools
import json
import struct
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from agent_framework import SecretString
from pydantic import SecretBytes, SecretStr

from .._text import printable, utf8
from ..detect import SUSPICION, Guess
from ..errors import IntegrityError, RestoreError, raise_detached
from .reach import ATOMS, attributes_of
from .refusal import Refusal

BASES: dict[str, type] = {"SecretString": SecretString, "SecretStr": SecretStr, "SecretBytes": SecretBytes}
MAX_SECRET_SIZE = 1024 * 1024
COPY_KINDS = ("str", "bytes")
PACKED = "packed"
ENCODED = "encoded"
KINDS = ("SecretString", "SecretStr", "SecretBytes", *COPY_KINDS, PACKED, ENCODED)
"""The kinds of entry. A kind is stored as its index in this tuple."""

_START = struct.Struct(">IIB")
_ENTRY = struct.Struct(">BII")
_BASE_FIELDS = {name: set(attributes_of(base(""))) for name, base in BASES.items()}
# A class that is defined in a function can exist several times under one name. A load uses the last one saved.
_saved_classes: "weakref.WeakValueDictionary[str, type]" = weakref.WeakValueDictionary()


@dataclass(frozen=True, slots=True)
class Entry:
    """One item in a record: a secret, a copy of one, or an object that holds one.

    If `config` is set, the value is not stored. A load reads it from that config name.
    """

    kind: str
    value: bytes = field(default=b"", repr=False)
    config: str | None = None
    subclass: str | None = None
    attributes: tuple[tuple[str, str, Any], ...] = field(default=(), repr=False)
    position: tuple[int, int] | None = None
    guess: Guess | None = None
    """Set if the text was moved because of a guess, so that it is still treated as a guess after a load."""

    @property
    def is_secret(self) -> bool:
        return self.kind in BASES

    @property
    def is_text(self) -> bool:
        return self.kind not in ("bytes", "SecretBytes")


@dataclass(slots=True)
class RecordContents:
    """The decrypted contents of a record: its entries and, for an encrypted body, the payload's key.

    `placed` counts the distinct references in the stored data itself, so that a load notices if one is lost.
    """

    entries: list[Entry]
    placed: int = 0
    payload_key: bytes | None = field(default=None, repr=False)

    @property
    def config_names(self) -> set[str]:
        return {entry.config for entry in self.entries if entry.config is not None}


@functools.lru_cache(maxsize=4096)
def is_secret_type(cls: type) -> bool:
    """Return True if `cls` is `SecretString`, one of pydantic's secret types, or a subclass of these.

    This includes pydantic types that cannot be rebuilt, because they must never be treated as ordinary objects.
    """
    return issubclass(cls, SecretString) or any(
        str(base.__module__).startswith("pydantic.") and base.__name__.lstrip("_").startswith("Secret")
        for base in cls.__mro__
    )


def is_secret(value: object) -> bool:
    cls: type = type(value)
    return is_secret_type(cls)


def _base_name(secret: object) -> str | None:
    return next((name for name, base in BASES.items() if isinstance(secret, base)), None)


def _stored_value(secret: object) -> object:
    """Return the value inside a wrapped secret, bypassing a subclass's override of `get_secret_value`."""
    base = BASES.get(_base_name(secret) or "", type(secret))
    try:
        return base.get_secret_value(secret)  # type: ignore[attr-defined]
    except Exception:
        return None


def reveal(secret: object) -> str | bytes:
    """Return the text or bytes inside a wrapped secret, or `""` if it holds something else."""
    value = _stored_value(secret)
    return value if isinstance(value, str | bytes) else ""


def copy_entry(value: str | bytes, guess: Guess | None = None) -> Entry:
    return Entry("str" if isinstance(value, str) else "bytes", utf8(value), guess=guess)


def secret_entry(secret: object) -> Entry:
    """Return the entry for a wrapped secret. Raises `Refusal` if it is too large or could not be rebuilt."""
    cls, kind, value = type(secret), _base_name(secret), _stored_value(secret)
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
    attributes = {name: item for name, item in attributes_of(secret).items() if name not in _BASE_FIELDS[kind]}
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


def value_of(entry: Entry, data: bytes) -> object:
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
    """Return the subclass of `base` called `name`. Raises `RestoreError` if it is not defined yet.

    Only existing classes are searched, so that stored text never causes an import.
    """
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


def encode_contents(contents: RecordContents) -> bytes:
    key = contents.payload_key or b""
    parts = [_START.pack(len(contents.entries), contents.placed, len(key)), key]
    for entry in contents.entries:
        details = _details(entry)
        parts += _ENTRY.pack(KINDS.index(entry.kind), len(entry.value), len(details)), entry.value, details
    return b"".join(parts)


def decode_contents(plaintext: bytes) -> RecordContents:
    try:
        count, placed, key_size = _START.unpack_from(plaintext)
        at = _START.size + key_size
        key, entries = plaintext[_START.size : at], []
        for _ in range(count):
            kind, value_size, details_size = _ENTRY.unpack_from(plaintext, at)
            start, middle = at + _ENTRY.size, at + _ENTRY.size + value_size
            at = middle + details_size
            entries.append(_entry(KINDS[kind], plaintext[start:middle], plaintext[middle:at]))
        if plaintext.count(0, at) != len(plaintext) - at:  # only zeros, the padding, may follow
            raise ValueError
    except (struct.error, ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError):
        raise_detached(IntegrityError("A record decrypts, but its contents are malformed. Restore it from a backup."))
    return RecordContents(entries, placed, key or None)


def _details(entry: Entry) -> bytes:
    details: dict[str, object] = {}
    if entry.config is not None:
        details["config"] = entry.config
    if entry.subclass is not None:
        details |= {"class": entry.subclass, "attributes": {name: item for name, _, item in entry.attributes}}
    if entry.position is not None:
        details["position"] = entry.position
    if entry.guess is not None:
        credentials = [utf8(each).decode("latin-1") for each in entry.guess.credentials]
        details["guess"] = "suspicion" if entry.guess.is_suspicion else credentials
    if not details:
        return b""
    # Not escaped, because JSON would join two escaped lone surrogates into one character.
    return json.dumps(details, separators=(",", ":"), ensure_ascii=False).encode("utf-8", "surrogatepass")


def _entry(kind: str, value: bytes, encoded_details: bytes) -> Entry:
    if not encoded_details:
        return Entry(kind, value)
    details: dict[str, Any] = json.loads(encoded_details.decode("utf-8", "surrogatepass"))
    config, subclass, position = details.get("config"), details.get("class"), details.get("position")
    if not isinstance(config, str | None) or not isinstance(subclass, str | None):
        raise ValueError
    attributes = tuple((name, type(item).__name__, item) for name, item in details.get("attributes", {}).items())
    position = position and (int(position[0]), int(position[1]))
    return Entry(kind, value, config, subclass, attributes, position, _guess(details.get("guess")))


def _guess(stored: Any) -> Guess | None:
    if isinstance(stored, list):
        return Guess(tuple(each.encode("latin-1") for each in stored))
    return None if stored is None else SUSPICION
