"""Converts between wrapped secrets, such as `SecretString`, and the entries that a record keeps for them."""

import functools
import weakref
from collections.abc import Iterator

from agent_framework import SecretString
from pydantic import SecretBytes, SecretStr

from .._text import printable, utf8
from ..errors import IntegrityError, RestoreError, raise_detached
from ..vault import Entry
from .reach import ATOMS, attributes_of
from .refusal import Refusal

WrappedSecret = SecretString | SecretStr | SecretBytes
BASES: dict[str, type] = {"SecretString": SecretString, "SecretStr": SecretStr, "SecretBytes": SecretBytes}
MAX_SECRET_SIZE = 1024 * 1024

_BASE_FIELDS = {name: set(attributes_of(base(""))) for name, base in BASES.items()}
# A class that is defined in a function can exist several times under one name. A load uses the last one saved.
_saved_classes: "weakref.WeakValueDictionary[str, type]" = weakref.WeakValueDictionary()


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


def value_of(entry: Entry) -> object:
    """Make the secret or copy that `entry` describes. A subclass's own constructor is not run."""
    try:
        value = entry.value.decode("utf-8", "surrogatepass") if entry.is_text else entry.value
    except UnicodeDecodeError:
        raise_detached(IntegrityError("A record decrypts, but a text in it is not UTF-8. Restore it from a backup."))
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
