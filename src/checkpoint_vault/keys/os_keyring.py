"""A root key in the operating system's keyring. Calls to the keyring have a time-out, and refuse unsafe keyrings."""

import contextlib
import re
import sqlite3
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeVar

from .._deadline import call_within, check_timeout
from .._files import create_private
from .._text import unquote
from ..errors import (
    KeyDeniedError,
    KeyMissingError,
    KeyUnavailableError,
    RootKeyError,
    SetupError,
    VaultError,
    raise_detached,
)
from .local import LocalKey
from .text import generate_key_text, looks_like_key, parse_key
from .urls import split_address

if TYPE_CHECKING:
    from keyring.backend import KeyringBackend

T = TypeVar("T")

SERVICE = "checkpoint-vault"
_REMEDY = "Use the macOS Keychain, Windows Credential Locker, Secret Service or KWallet, or do without a keyring."


class KeyringKey(LocalKey):
    """A root key in the operating system's keyring, as the entry NAME of the service `checkpoint-vault`.

    Its address is `keyring:NAME[?timeout=SECONDS]`.
    """

    def __init__(self, name: str, *, timeout: float = 5) -> None:
        if not isinstance(name, str) or not name.strip() or not name.isprintable() or looks_like_key(name):
            raise SetupError(
                "keyring: takes the name of an entry, as in keyring:my-app, never the key itself. "
                "What was given is not shown, as it may be a key."
            )
        super().__init__(f"keyring:{name}")
        self._entry = self._as_written = name
        self._timeout = check_timeout(timeout)

    @classmethod
    def from_address(cls, rest: str) -> Self:
        """Return the provider for what follows the scheme and its colon in a key address."""
        name, options = rest, dict[str, float]()
        if found := re.fullmatch(r"(.*?)(\?\w+=.*)", rest):
            name, options = found[1], split_address(f"//{found[2]}", "keyring:NAME", [])[1]
        key = cls(unquote(name), **options)
        key._as_written = rest
        return key

    def create_if_absent(self) -> bool:
        return _guarded(self._create, self._timeout)

    def _create(self, keyrings: "list[KeyringBackend]", deadline: float) -> bool:
        if self._get(keyrings) is not None:
            return False
        # Take the lock in the thread that writes. A write that outlasts the time-out then still holds it, and cannot
        # replace a key that another caller creates later.
        with _creation_lock(self._timeout):
            if self._get(keyrings) is not None:
                return False
            if time.monotonic() >= deadline:
                raise KeyUnavailableError(_no_answer(self._timeout))
            text = generate_key_text()
            keyring = _store(keyrings, self._entry, text)
            if self._get(keyrings) != text:
                raise RootKeyError(
                    f"The OS keyring ({_kind(keyring)}) accepted a new key and did not keep it. "
                    "Use another keyring, or another kind of key."
                )
        return True

    def _get(self, keyrings: "list[KeyringBackend]") -> str | None:
        # Release 0.1.0 treated options and quotes as part of the name. Vaults depend on the entries that it made, so
        # look for such an entry first.
        if self._as_written != self._entry and (text := _get(keyrings, SERVICE, self._as_written)) is not None:
            return text
        return _get(keyrings, SERVICE, self._entry)

    def _read(self) -> bytes:
        text = _guarded(lambda keyrings, _: self._get(keyrings), self._timeout)
        if text is None:
            raise KeyMissingError(
                f"The OS keyring has no entry '{self._entry}' for the service '{SERVICE}' ({self.name}). "
                "Run as the user who made the vault, or restore the entry."
            )
        return parse_key(text, f"The entry {self.name}")


def read_keyring(service: str, name: str, *, timeout: float = 5) -> str | None:
    """Return the text of a keyring entry, or `None` if the keyring works and has no such entry.

    Raises:
        KeyUnavailableError: the keyring is absent, fails, or does not answer within `timeout` seconds.
        KeyDeniedError: it is locked.
        RootKeyError: it is the null keyring, or keeps its entries in plaintext.
    """
    return _guarded(lambda keyrings, _: _get(keyrings, service, name), check_timeout(timeout))


def _get(keyrings: "list[KeyringBackend]", service: str, name: str) -> str | None:
    found = (keyring.get_password(service, name) for keyring in keyrings)
    return next((text for text in found if text is not None), None)


def _store(keyrings: "list[KeyringBackend]", name: str, text: str) -> "KeyringBackend":
    """Write to the first keyring that takes writes, and return it. Some, such as artifacts-keyring, only read."""
    for keyring in keyrings:
        # Credential Locker stores all but the newest entry under names whose case it ignores, so a lookup finds those
        # in any case, and no duplicate is made. The newest entry is matched by exact case. A new entry whose name
        # differs from it only in case would later overwrite it, so refuse that.
        if "keyring.backends.windows.winvaultkeyring" in _classes(keyring):
            newest = keyring.get_credential(SERVICE, None)
            if newest is not None and newest.username.upper() == name.upper():
                raise SetupError(
                    f"keyring:{name} would replace keyring:{newest.username}, since Windows ignores the case of "
                    "names. Spell it that way, or choose another name."
                )
        with contextlib.suppress(NotImplementedError):
            keyring.set_password(SERVICE, name, text)
            return keyring
    raise KeyUnavailableError(f"The OS keyring is absent: {_kind(keyrings[0])} cannot store entries. {_REMEDY}")


def _guarded(use: "Callable[[list[KeyringBackend], float], T]", timeout: float) -> T:
    from keyring.errors import KeyringLocked

    def call(deadline: float) -> T:
        try:
            return use(_usable_keyrings(), deadline)
        except VaultError:
            raise
        except KeyringLocked:
            raise_detached(KeyDeniedError("The OS keyring is locked. Unlock it and start again."))
        except Exception as error:
            raise_detached(
                KeyUnavailableError(
                    f"The OS keyring failed ({type(error).__name__}). Check that it is running, that it has an "
                    "unlocked default collection, and that `keyring diagnose` shows the settings you expect."
                )
            )

    return call_within(timeout, call, lambda: KeyUnavailableError(_no_answer(timeout)))


def _no_answer(timeout: float) -> str:
    return (
        f"The OS keyring did not answer within {timeout:g} s. "
        "It may be hanging, or waiting at an unlock prompt: unlock or restart it, or allow more time, as in "
        "keyring:default?timeout=60."
    )


def _usable_keyrings() -> "list[KeyringBackend]":
    """Return the keyrings that are safe to use, in order."""
    import keyring
    from keyring.backends.chainer import ChainerBackend

    chosen = keyring.get_keyring()
    # Never call the chainer itself: it falls back to any of its members, even one that writes a plaintext file.
    members: list[KeyringBackend] = list(chosen.backends) if isinstance(chosen, ChainerBackend) else [chosen]
    if problem := _problem(members[0] if members else None):
        raise problem
    return [member for member in members if _problem(member) is None]


def _problem(keyring: "KeyringBackend | None") -> VaultError | None:
    classes = _classes(keyring)
    if keyring is None or "keyring.backends.fail.keyring" in classes:
        return KeyUnavailableError(f"The OS keyring is absent, as is usual on servers and in containers. {_REMEDY}")
    if "keyring.backends.null.keyring" in classes:
        return RootKeyError(f"The OS keyring is disabled: the null keyring loses whatever it is given. {_REMEDY}")
    if any(name.startswith("keyrings.alt.") or "plaintext" in name.rpartition(".")[2] for name in classes):
        return RootKeyError(
            f"The OS keyring is {_kind(keyring)}, which keeps entries in plaintext or weakly protected. {_REMEDY}"
        )
    return None


def _classes(keyring: object) -> list[str]:
    return [f"{kind.__module__}.{kind.__name__}".lower() for kind in type(keyring).__mro__]


def _kind(keyring: "KeyringBackend") -> str:
    return f"{type(keyring).__module__}.{type(keyring).__name__}"


@contextlib.contextmanager
def _creation_lock(timeout: float) -> Iterator[None]:
    """Hold a lock for creating a keyring entry, because keyrings have no atomic create-if-absent.

    It is a SQLite lock, which works across threads and processes on every OS, and is released if its process dies.
    """
    with contextlib.ExitStack() as stack:
        try:
            path = Path.home() / ".cache" / "checkpoint-vault" / "keyring.lock"
            create_private(path, b"")
            lock = stack.enter_context(contextlib.closing(sqlite3.connect(path, timeout=timeout)))
            lock.execute("BEGIN EXCLUSIVE")
        except (OSError, RuntimeError, sqlite3.Error) as error:
            raise KeyUnavailableError(
                f"No keyring entry was made: ~/.cache/checkpoint-vault/keyring.lock cannot be locked ({error}). "
                "Make that folder writable, or retry if another process holds the lock."
            ) from error
        yield
