"""The `KeyProvider` protocol, which every key provider implements, and the optional `CreatableKey`."""

from typing import Protocol, runtime_checkable


@runtime_checkable
class KeyProvider(Protocol):
    """Wraps and unwraps data keys under one root key. It never sees a secret.

    Both methods are synchronous, are called off the event loop and from any thread, and must give up after a
    time-out. They run when a vault opens, rechecks its key or changes its data key, never per checkpoint. No error may
    hold key material.
    """

    @property
    def name(self) -> str:
        """The name by which operators know this key, such as its address. It is stored in cleartext and printed."""
        ...

    def wrap(self, data_key: bytes, context: bytes) -> bytes:
        """Encrypt the 32-byte `data_key`, bound to `context` (short ASCII, not secret), into at most 4,096 bytes."""
        ...

    def unwrap(self, wrapped: bytes, context: bytes) -> bytes:
        """Return the data key that `wrap` was given.

        A vault tries each of its wrapped keys with each key provider, so `wrapped` is untrusted, and was often made by
        another provider. Never let its content decide which host, file or variable is read.

        Raises:
            WrongKeyError: another key made `wrapped`, it was changed, or `context` differs.
            KeyMissingError: the root key does not exist.
            KeyDeniedError: the caller may not use the root key.
            KeyUnavailableError: the service did not answer.
        """
        ...


@runtime_checkable
class CreatableKey(Protocol):
    """A key provider that can create its own root key.

    `create_if_absent` is called only when a vault is created, or when the key is given as a vault's new root key.
    """

    def create_if_absent(self) -> bool:
        """Durably create the root key unless it exists. Return True if this call created it.

        Never replace a key. Callers that race must all end up with the same one.
        """
        ...
