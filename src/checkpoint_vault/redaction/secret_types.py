"""Which types are secrets."""

import functools

from agent_framework import SecretString
from pydantic import SecretBytes, SecretStr

BASES: dict[str, type] = {"SecretString": SecretString, "SecretStr": SecretStr, "SecretBytes": SecretBytes}


@functools.lru_cache(maxsize=4096)
def is_secret_type(cls: type) -> bool:
    """True for pydantic's other secret types too. They cannot be rebuilt, but must never pass as ordinary objects."""
    return issubclass(cls, SecretString) or any(
        str(base.__module__).startswith("pydantic.") and base.__name__.lstrip("_").startswith("Secret")
        for base in cls.__mro__
    )


def is_secret(value: object) -> bool:
    cls: type = type(value)
    return is_secret_type(cls)


def base_name(secret: object) -> str | None:
    return next((name for name, base in BASES.items() if isinstance(secret, base)), None)


def stored_value(secret: object) -> object:
    """Return what the secret holds, whatever a subclass makes of `get_secret_value`."""
    base = BASES.get(base_name(secret) or "", type(secret))
    try:
        return base.get_secret_value(secret)  # type: ignore[attr-defined]
    except Exception:
        return None


def reveal(secret: object) -> str | bytes:
    """Return the text to search for, which is empty where the secret holds no text."""
    value = stored_value(secret)
    return value if isinstance(value, str | bytes) else ""
