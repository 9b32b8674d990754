"""A root key derived from a passphrase with Argon2id."""

import contextlib
import getpass
import re
import secrets
import struct
import sys
import threading
import unicodedata

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.kdf.argon2 import Argon2id

from .._aead import KEY_SIZE
from .._text import unquote, utf8
from ..errors import KeyMissingError, RootKeyError, SetupError, raise_detached
from .env import is_variable_name, read_variable
from .local import SEALED_SIZE, NamedKey, seal, unseal, wrong_key

_TAG = b"P1"
_PREFIX = struct.Struct(">2sIBB16s")  # tag, memory in KiB, passes, lanes, salt
_COSTS = (64 * 1024, 3, 4)
# Stored costs can be authenticated only after Argon2id has run with them, so they are bounded first.
_ALLOWED_COSTS = (range(19 * 1024, 256 * 1024 + 1), range(2, 11), range(1, 17))
_UNEXPANDED = re.compile(rb"\$\{\w+\}|\$\(\w+\)|\$[A-Z_]+|%[A-Z_]+%")


class PassphraseKey(NamedKey):
    """A root key derived from `passphrase`, or from the passphrase in the environment variable `env`.

    With neither, it asks at the terminal. The address `passphrase:ENV_NAME` sets `env`, and `passphrase:` asks.
    """

    def __init__(self, passphrase: str | None = None, *, env: str | None = None, prompt: str = "Passphrase") -> None:
        if passphrase is not None and (env is not None or not isinstance(passphrase, str)):
            raise SetupError("PassphraseKey takes a passphrase as a str, or env=, or neither.")
        # `env` is printed in errors, and may be a passphrase given by mistake. So it must be set, or upper-case.
        if env is not None and not is_variable_name(env, r"[A-Z_][A-Z0-9_]*"):
            raise SetupError(
                "passphrase: takes the name of an environment variable that is set, as in passphrase:MY_PASSPHRASE, "
                "or nothing, to ask at the terminal. What was given is not shown, as it may be the passphrase itself."
            )
        super().__init__(f"passphrase:{env or ''}")
        self._variable = env
        self._prompt = prompt
        self._given = None if passphrase is None else _normalise(passphrase)
        self._confirmed = passphrase is not None
        self._asking = threading.Lock()

    def wrap(self, data_key: bytes, context: bytes) -> bytes:
        prefix = _PREFIX.pack(_TAG, *_COSTS, secrets.token_bytes(16))
        return seal(_derive(self._passphrase(confirm=True), prefix), prefix, data_key, context)

    def unwrap(self, wrapped: bytes, context: bytes) -> bytes:
        if len(wrapped) != _PREFIX.size + SEALED_SIZE or not wrapped.startswith(_TAG):
            raise wrong_key(self.name)
        _, *costs, _ = _PREFIX.unpack_from(wrapped)
        if not all(cost in allowed for cost, allowed in zip(costs, _ALLOWED_COSTS, strict=True)):
            raise wrong_key(self.name, " Its stored Argon2id costs are out of bounds.")
        data_key = unseal(_derive(self._passphrase(confirm=False), wrapped), wrapped, context)
        if data_key is None:
            raise wrong_key(self.name, " Check the passphrase.")
        self._confirmed = True
        return data_key

    def _passphrase(self, *, confirm: bool) -> bytes:
        if self._variable is not None:
            passphrase = _normalise(read_variable(self._variable, "passphrase"))
            if _UNEXPANDED.fullmatch(passphrase):
                raise RootKeyError(f"{self._variable} holds a variable that was not expanded, not a passphrase.")
            return passphrase
        with self._asking:
            passphrase = self._given or _ask(f"{self._prompt}: ")
            if confirm and not self._confirmed:
                self._given = None
                if _ask(f"{self._prompt} again, to confirm: ") != passphrase:
                    raise RootKeyError("The two passphrases differ, so neither was used. Try again.")
                self._confirmed = True
            self._given = passphrase
            return passphrase


def has_terminal() -> bool:
    """Return True if standard input is a terminal at which somebody can type."""
    if sys.stdin is None or sys.stdin.closed or not sys.stdin.isatty():
        return False
    if sys.platform == "win32":
        import ctypes
        import msvcrt

        # On Windows, isatty is true for any character device, such as the NUL that a service is started with.
        with contextlib.suppress(OSError):
            handle = ctypes.c_void_p(msvcrt.get_osfhandle(sys.stdin.fileno()))
            return bool(ctypes.windll.kernel32.GetConsoleMode(handle, ctypes.byref(ctypes.c_ulong())))
    return True


def _ask(prompt: str) -> bytes:
    # Without a terminal, getpass would read whatever is piped in, and echo it.
    if not has_terminal():
        raise KeyMissingError(
            "passphrase: asks at a terminal, and there is none. "
            "Put the passphrase in an environment variable and use passphrase:ENV_NAME."
        )
    try:
        return _normalise(getpass.getpass(prompt))
    except EOFError:
        raise KeyMissingError("No passphrase was entered.") from None
    except UnicodeDecodeError:
        raise_detached(RootKeyError("The passphrase is not text in the terminal's encoding. Set the locale to match."))


def _normalise(passphrase: str) -> bytes:
    text = unicodedata.normalize("NFKC", unquote(passphrase))
    if not text:
        raise KeyMissingError("The passphrase is empty. Give one of several random words.")
    return utf8(text)


def _derive(passphrase: bytes, prefix: bytes) -> bytes:
    _, memory, passes, lanes, salt = _PREFIX.unpack_from(prefix)
    try:
        argon2 = Argon2id(salt=salt, length=KEY_SIZE, iterations=passes, lanes=lanes, memory_cost=memory)
    except UnsupportedAlgorithm as error:
        raise SetupError(
            "A passphrase needs Argon2id, which this build of cryptography lacks. Install its official wheel."
        ) from error
    return argon2.derive(passphrase)
