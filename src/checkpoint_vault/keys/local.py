"""Wraps data keys under a root key that this process reads. Variables, files and keyrings share one format."""

import abc

from .._aead import KEY_SIZE, OVERHEAD, Cipher, new_key
from ..errors import VaultError, WrongKeyError, raise_detached

_TAG = b"L1"
SEALED_SIZE = KEY_SIZE + OVERHEAD


def seal(key: bytes, prefix: bytes, data_key: bytes, context: bytes) -> bytes:
    """Encrypt `data_key` under `key`, and return prefix, nonce and ciphertext.

    The prefix and `context` are authenticated.
    """
    return prefix + Cipher(key).encrypt(data_key, prefix + context)


def unseal(key: bytes, wrapped: bytes, context: bytes) -> bytes | None:
    """Undo `seal`, or return None if `wrapped` fails authentication."""
    return Cipher(key).decrypt(wrapped[-SEALED_SIZE:], wrapped[:-SEALED_SIZE] + context)


def wrong_key(name: str, detail: str = "") -> WrongKeyError:
    return WrongKeyError(f"The root key {name} did not wrap this data key.{detail}")


class NamedKey:
    """The base of all built-in key providers. It gives them a `name`, and a `repr` that shows nothing else."""

    def __init__(self, name: str) -> None:
        self._name = name

    @property
    def name(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._name}>"


class LocalKey(NamedKey, abc.ABC):
    """The base of key providers that read the root key into this process.

    The key is cached. Its source is read again for each wrap, and when the cached key fails to unwrap.
    """

    _key: bytes | None = None

    def forget(self) -> None:
        """Drop the cached key, so that the next use reads its source again."""
        self._key = None

    def wrap(self, data_key: bytes, context: bytes) -> bytes:
        # Always read the source. If it has changed, a data key wrapped under the cached key could not be unwrapped once
        # this process ends.
        self._key = key = self._read()
        return seal(key, _TAG, data_key, context)

    def unwrap(self, wrapped: bytes, context: bytes) -> bytes:
        if len(wrapped) != len(_TAG) + SEALED_SIZE or not wrapped.startswith(_TAG):
            raise wrong_key(self._name)
        kept = self._key
        if kept is not None and (data_key := unseal(kept, wrapped, context)) is not None:
            return data_key
        try:
            key = self._read()
        except VaultError as error:
            if kept is None:
                raise
            # Raise WrongKeyError, so that the vault tries its next wrapped key, which the cached key may open.
            raise_detached(wrong_key(self._name, f" Reading it again failed: {error}"))
        data_key = unseal(key, wrapped, context)
        if kept is None or data_key is not None:
            self._key = key
        if data_key is None:
            raise wrong_key(self._name)
        return data_key

    @abc.abstractmethod
    def _read(self) -> bytes:
        """Read the root key from its source, without the cache."""


class ThrowawayKey(LocalKey):
    """A new root key that lasts as long as this object. It is for a vault in memory."""

    def __init__(self) -> None:
        super().__init__("throwaway")
        self._value = new_key()

    def _read(self) -> bytes:
        return self._value
