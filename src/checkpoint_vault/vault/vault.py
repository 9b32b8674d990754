"""The public handle on a vault."""

from typing import Self

from .._lane import Lane
from ..errors import SetupError
from .checked_backend import Address, CheckedBackend
from .records import Records
from .root_keys import Keys, resolve_keys
from .writer import Writer


class Vault:
    """Keeps the secrets of checkpoints and sessions, encrypted. One serves many wrappers, threads and event loops.

    It is opened and unlocked here, so that a bad set-up fails at start-up: the framework only logs a failed save.

    Args:
        location: A SQLite path, `":memory:"`, a `postgresql://` or `cosmos://` URL, or a `VaultBackend`.
        key: A key address, a `KeyProvider`, or a list of them; the first that opens the vault is used. The default is
            the key in `CHECKPOINT_VAULT_KEY` if that is set, else the OS keyring.
        create: Whether to make a new vault where there is none.
    """

    def __init__(self, location: Address, *, key: Keys | None = None, create: bool = True) -> None:
        providers = resolve_keys(key)
        backend = CheckedBackend(location)
        try:
            self._records = Records(backend, providers, create=create)
        except BaseException:
            backend.close()
            raise
        self._writer = Writer(self._records)
        self._file_lane = Lane("checkpoint-vault-files")

    def close(self) -> None:
        """Finish pending writes and disconnect. A `VaultBackend` object that was passed in is the caller's to close."""
        self._writer.close()
        self._file_lane.drain()
        self._records.backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Vault({str(self._records.backend)!r})"


def records_of(vault: Vault) -> Records:
    writer_of(vault).require_open()
    return vault._records


def file_lane_of(vault: Vault) -> Lane:
    """Return the lane for the wrappers' brief file operations, which must not wait behind a commit."""
    writer_of(vault).require_open()
    return vault._file_lane


def writer_of(vault: Vault) -> Writer:
    if not isinstance(vault, Vault):
        raise SetupError(f"Expected a Vault, not a {type(vault).__name__}. Open one with Vault(location, key=...).")
    return vault._writer
