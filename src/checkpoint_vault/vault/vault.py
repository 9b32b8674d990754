"""`Vault`, the public class that opens a vault."""

import os
from typing import Literal, Self, TypeVar

from .._text import unquote
from ..backends.sqlite import MEMORY
from ..detect import mask
from ..errors import SetupError
from ..keys.local import ThrowawayKey
from ..keys.remote import RemoteKey
from .checked_backend import Address, CheckedBackend
from .memory import Memory
from .records import Records
from .root_keys import Keys, resolve_keys
from .shared import SharedRecords
from .workers import Workers

T = TypeVar("T")

URL_VARIABLE = "CHECKPOINT_VAULT_URL"
SERVICE_RECHECK = 900
_NO_RECORD = "0" * 32


class Vault:
    """The encrypted store of the keys with which wrappers encrypt documents, and of the secrets that they take out.

    One `Vault` can serve many wrappers, threads and event loops. The constructor opens and unlocks it, so that a bad
    set-up fails at start-up.

    Args:
        location: A SQLite path, `":memory:"`, a `postgresql://` or `cosmos://` URL, or a `VaultBackend`. The
            default is `CHECKPOINT_VAULT_URL`.
        key: A key address, a `KeyProvider`, or a list of them; the first that opens the vault is used. The default is
            the key or address in `CHECKPOINT_VAULT_KEY`, else the OS keyring. For `":memory:"`, it is a new key.
        create: Make a new vault, and its key file, where there is none. Without this, a missing vault is an error, so
            that a volume that is not mounted does not get a vault of its own.
        recheck: For how many seconds one answer of the key provider is trusted. A root key that is disabled then stops
            this vault within that time. With `None`, the provider is asked only when the data key changes. The
            default is 900 for a key service, so that an expired credential shows early, and otherwise `None`.
    """

    def __init__(
        self,
        location: Address | None = None,
        *,
        key: Keys | None = None,
        create: bool = False,
        recheck: float | Literal["default"] | None = "default",
    ) -> None:
        if location is None and not (location := unquote(os.environ.get(URL_VARIABLE, ""))):
            raise SetupError(f"No vault was named. Set {URL_VARIABLE}, or give Vault a path or a URL.")
        if location == MEMORY:
            key, create = ThrowawayKey() if key is None else key, True
        providers = resolve_keys(key)
        if recheck == "default":
            recheck = SERVICE_RECHECK if any(isinstance(each, RemoteKey) for each in providers) else None
        backend = CheckedBackend(location)
        try:
            self._records = Records(backend, providers, create=create, recheck=recheck)
        except BaseException:
            backend.close()
            raise
        self._workers = Workers(self._records)
        self._shared = SharedRecords(self._workers)
        self._memory = Memory()

    def mark_secret(self, value: T) -> T:
        """Hide every copy of `value` from now on, in masks and in every scope's readable saves, and return `value`.

        It takes a `str`, `bytes` or a wrapped secret, and raises `SetupError` for anything else. This `Vault` object
        never forgets the first 1,000 tokens that were marked. Of the others, it remembers the 16,000 that were last
        marked or found by a mask. Long values count as several tokens.
        """
        self._memory.mark(value)
        return value

    def mask(self, text: str) -> str:
        """Return `text` with `[REDACTED]` in place of each known secret, and of what looks like a credential.

        The rest of the text is kept. If masking fails, the result is a note that the text was withheld.
        Show the result to operators only: what is masked tells a tenant that its guess is another tenant's secret.
        """
        return mask(text, self._memory.indexes())

    async def check(self) -> None:
        """Raise a `VaultError` if the back end cannot be read or written, or the root key is unavailable.

        Use this as a readiness probe. It changes nothing, and asks the key provider only when a save would have to.
        """
        await self._workers.confirm_key()
        await self._workers.run(self._records.refresh)
        await self._workers.run(lambda: self._records.backend.replace([(_NO_RECORD, b"?", b"?")]))

    def close(self) -> None:
        """Finish pending writes and disconnect. A `VaultBackend` object that was passed in is the caller's to close."""
        self._workers.close()
        self._shared.forget()
        self._records.backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Vault({str(self._records.backend)!r})"


def workers_of(vault: Vault) -> Workers:
    """Return the vault's `Workers`. Raises `SetupError` for anything but an open `Vault`."""
    if not isinstance(vault, Vault):
        raise SetupError(f"Expected a Vault, not a {type(vault).__name__}. Open one with Vault(location, key=...).")
    vault._workers.require_open()
    return vault._workers


def records_of(vault: Vault) -> Records:
    return workers_of(vault).records


def shared_records_of(vault: Vault) -> SharedRecords:
    return vault._shared


def memory_of(vault: Vault) -> Memory:
    return vault._memory
