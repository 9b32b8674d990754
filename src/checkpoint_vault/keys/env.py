"""A root key in an environment variable."""

import os
import re

from ..errors import KeyMissingError, SetupError
from .local import LocalKey
from .text import looks_like_key, parse_key


class EnvKey(LocalKey):
    """A root key in an environment variable, as 32 bytes in base64 or hex. Its address is `env:NAME`."""

    def __init__(self, name: str) -> None:
        if not is_variable_name(name):
            raise SetupError(
                "env: takes the name of an environment variable, as in env:MY_APP_KEY, never the key itself. "
                "What was given is not shown, as it may be a key."
            )
        super().__init__(f"env:{name}")
        self._variable = name

    def _read(self) -> bytes:
        text = read_variable(self._variable, "root key; for a new one, run `checkpoint-vault keygen`")
        return parse_key(text, f"The environment variable {self._variable}")


def is_variable_name(name: str, pattern: str = r"[A-Za-z_][A-Za-z0-9_]*") -> bool:
    """Return True if `name` is safe to print as a variable's name.

    It is safe if the variable is set, or if it matches `pattern` and does not look like a key.
    """
    if not isinstance(name, str) or not name.isprintable():
        return False
    return name in os.environ or (re.fullmatch(pattern, name) is not None and not looks_like_key(name))


def read_variable(name: str, what: str) -> str:
    value = os.environ.get(name)
    if value is None or not value.strip():
        state = "not set" if value is None else "empty"
        raise KeyMissingError(f"The environment variable {name} is {state}. Set it to the vault's {what}.")
    return value
