"""The base of the key providers that call a key service.

It applies the time-out and retries, binds each wrapped key to its context, and keeps requests and responses out of
errors.
"""

import abc
import contextlib
import logging
import os
import re
import threading
from collections.abc import Callable
from typing import Any, ClassVar

from cryptography.hazmat.primitives import constant_time

from .._aead import sha256
from .._deadline import THREAD_NAME, call_within, check_timeout, repeat
from ..errors import KeyDeniedError, KeyMissingError, KeyUnavailableError, VaultError, raise_detached
from .local import NamedKey, wrong_key

DEFAULT_TIMEOUT = 15.0
SIGN_IN_OUTAGE = "the service that signs this process in is failing"


class RemoteKey(NamedKey, abc.ABC):
    """A root key that never leaves its service.

    Calls are rare, so each one makes and closes its own client unless the user gave one. That way, a forked child
    inherits no connection, and renewed credentials are picked up.
    """

    _service: ClassVar[str]
    _tag: ClassVar[bytes]  # the first bytes of each wrapped key, which name the service that made it
    _shape: ClassVar[re.Pattern[bytes]]  # the form of the service's ciphertext; other bytes are never sent to it

    def __init__(self, name: str, client: Any, timeout: float) -> None:
        super().__init__(name)
        self._client = client
        self._timeout = check_timeout(timeout)
        self._default_credentials: dict[int, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_default_credentials": {}}  # so that a pickled provider carries no token

    def wrap(self, data_key: bytes, context: bytes) -> bytes:
        plaintext = data_key + self._binding(context)
        return self._tag + self._call(lambda client: self._encrypt(client, plaintext, context))

    def unwrap(self, wrapped: bytes, context: bytes) -> bytes:
        body = wrapped[len(self._tag) :]
        if not wrapped.startswith(self._tag) or not self._may_be_mine(body):
            raise wrong_key(self._name)
        plaintext = self._call(lambda client: self._decrypt(client, body, context))
        if not constant_time.bytes_eq(plaintext[32:], self._binding(context)):
            raise wrong_key(self._name)
        return plaintext[:32]

    def _may_be_mine(self, body: bytes) -> bool:
        return self._shape.fullmatch(body) is not None

    def _binding(self, context: bytes) -> bytes:
        """Return a hash of `context`, which `wrap` appends to the data key and `unwrap` checks.

        It is encrypted with the data key because not every service or key type takes associated data.
        """
        return sha256(self._tag + context)

    def _default_credential(self, find: Callable[[], Any]) -> Any:
        """Return the cloud's default credential, which `find` makes. It is reused until the service denies a call.

        Most credentials cache their token, so rechecks go on through a short outage of the sign-in service. A forked
        child makes its own, because the parent's holds the parent's sockets.
        """
        if (credential := self._default_credentials.get(os.getpid())) is None:
            credential = self._default_credentials[os.getpid()] = find()
        return credential

    def _call(self, use: Callable[[Any], bytes]) -> bytes:
        def attempt() -> bytes:
            with contextlib.ExitStack() as cleanup:
                return use(self._connect(cleanup) if self._client is None else self._client)

        def call(deadline: float) -> bytes:
            try:
                return repeat(attempt, self._is_transient, deadline)
            except VaultError as error:
                raise_detached(error)
            except Exception as error:
                # The client's exception is not chained, because it holds the request with its token and data key.
                raise_detached(self._explain(error))

        return call_within(self._timeout, call, lambda: self._unavailable(f"no answer within {self._timeout:g} s"))

    def _unavailable(self, cause: str) -> VaultError:
        return KeyUnavailableError(
            f"{self._service} is unavailable for {self._name} ({cause}). "
            "Check the address, the network and the certificate, or retry when it is back."
        )

    def _denied(self, cause: str, remedy: str) -> VaultError:
        self._default_credentials.clear()
        return KeyDeniedError(f"{self._service} denied the use of {self._name} ({cause}). {remedy}")

    def _missing(self) -> VaultError:
        return KeyMissingError(
            f"{self._service} has no key {self._name}. Correct the address, or create or recover the key there."
        )

    @abc.abstractmethod
    def _connect(self, cleanup: contextlib.ExitStack) -> Any:
        """Make a client, and have `cleanup` close it."""

    @abc.abstractmethod
    def _encrypt(self, client: Any, plaintext: bytes, context: bytes) -> bytes: ...

    @abc.abstractmethod
    def _decrypt(self, client: Any, body: bytes, context: bytes) -> bytes: ...

    @abc.abstractmethod
    def _is_transient(self, error: Exception) -> bool:
        """Return True if the client's error is throttling, a fault in the service, or a connection that was cut."""

    @abc.abstractmethod
    def _explain(self, error: Exception) -> VaultError:
        """Return the vault error for a client's error. Include at most its type or code, as its text may hold a key."""


def is_safe_to_log(record: logging.LogRecord) -> bool:
    """Return False for a DEBUG message that a client logs during one of this package's calls.

    Such a message can hold the request, and so the data key.
    """
    return record.levelno > logging.DEBUG or threading.current_thread().name != THREAD_NAME
