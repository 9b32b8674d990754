"""Reads and writes records while another process may be changing the keys."""

import threading
from collections.abc import Callable, Sequence

from .._fork import watch_forks
from ..errors import IntegrityError, RootKeyError, SetupError, VaultUnavailableError
from ..keys.local import LocalKey
from ..keys.protocol import KeyProvider
from .checked_backend import CheckedBackend
from .header import Header, RootKeyEntry, parse_header
from .lease import Lease, clock
from .record import Keyset, Record, key_number
from .root_keys import new_vault, unlock

ATTEMPTS = 20
TRUST_SECONDS = 5.0
"""How long a worker uses the header or a record that it has read. That is how soon a command's change reaches it."""


class StrandedError(IntegrityError):
    """A record is under a data key that the vault does not have."""


class Records:
    """Holds a vault's data keys, and reads and writes its encrypted records. Synchronous and thread-safe."""

    header: Header
    """The header that was last unlocked. It holds no key, and stays when the keys are dropped."""
    header_read: float
    """The `clock` time at which the header was last read."""

    def __init__(
        self,
        backend: CheckedBackend,
        providers: Sequence[KeyProvider],
        *,
        create: bool,
        recheck: float | None = None,
    ) -> None:
        self.backend = backend
        self.providers = providers
        self.lease = Lease(recheck, self._ask_provider)
        self.created = create and backend.read_header() is None and self._create()
        self._keys: Keyset | None = None
        self.on_refusal: Callable[[], None] = lambda: None
        """Called when the keys are dropped, so that what they decrypted can be dropped too."""
        self._adopt(*unlock(backend.require_header(), providers))
        self.lease.confirm()
        self.header_read = clock()
        self._lock = threading.Lock()
        watch_forks(self)

    def after_fork(self) -> None:
        self._lock = threading.Lock()

    @property
    def keys(self) -> Keyset:
        """The data keys as last read. If the lease is over, this waits for the key provider, and raises its error."""
        while True:
            if answer := self.lease.renewal():
                answer.result()
            if (keys := self._keys) is not None:
                return keys

    def refresh(self) -> Keyset:
        """Read the header again and return its current data keys.

        A key provider is asked only if the entry of the root key in use has changed, or the lease needs renewal.
        """
        keys, now = self.keys, clock()
        if self.backend.require_header() != keys.raw:
            with self._lock:
                raw, header = self._read_header()
                if self._keys is not None and self._entry in header.root_keys:
                    keys = self._adopt(Keyset.open(raw, self._keys.primary_key), self._entry)
                else:
                    keys = self._unlock(raw)
        self.header_read = now
        return keys

    def _ask_provider(self) -> None:
        """Renew the lease by unlocking the header again. Drop the data keys if the root key is refused or gone.

        The lock is taken only after the key provider has answered, so that other calls can go on meanwhile.
        """
        raw, _ = self._read_header()
        for provider in self.providers:
            if isinstance(provider, LocalKey):  # or a key file that was removed would still count as confirmed
                provider.forget()
        try:
            keys, entry = unlock(raw, self.providers)
        except RootKeyError:
            with self._lock:
                self.lease.end()
                self._keys = None
            self.on_refusal()
            raise
        with self._lock:
            if self._keys is None:  # otherwise `refresh` keeps them current, and may have newer ones by now
                self._adopt(keys, entry)
            self.lease.confirm()

    def _read_header(self) -> tuple[bytes, Header]:
        """Read and parse the header. Raises `IntegrityError` if it is another vault's or has been rolled back."""
        known = self.header
        header = parse_header(raw := self.backend.require_header())
        revived = any(number < known.primary for number in header.data_keys.keys() - known.data_keys.keys())
        if header.vault_id != known.vault_id or header.primary < known.primary or revived:
            raise IntegrityError(
                f"The vault at {self.backend} was replaced by another one or by an older copy of itself while it was "
                "open. If that was a restore, restart this process."
            )
        return raw, header

    def _unlock(self, raw: bytes) -> Keyset:
        keys = self._adopt(*unlock(raw, self.providers))
        self.lease.confirm()
        return keys

    def _adopt(self, keys: Keyset, entry: RootKeyEntry) -> Keyset:
        self._keys, self._entry, self.header = keys, entry, keys.header
        return keys

    def change_header(self, change: Callable[[Keyset], Keyset]) -> Keyset:
        """Replace the header with the result of `change`, and retry if another process changes it first."""
        for _ in range(ATTEMPTS):
            current = self.refresh()
            changed = change(current)
            if changed is current or self.backend.swap_header(current.raw, changed.raw):
                return changed
        raise self._restless()

    def write(self, make: Callable[[Keyset], Sequence[Record]]) -> Sequence[Record]:
        """Store the records that `make` returns, so that no rotation can destroy their data key, and return them.

        A rotation changes the header, then walks the records. So a record is safe if the header has the same primary
        key after it was written. Otherwise the walk may have passed it, and `make` is called again.

        Nothing is deleted after a failure, because another worker may already have found the record.
        """
        keys = self.refresh()
        for _ in range(ATTEMPTS):
            used, records = keys, make(keys)
            self.backend.put({record.id: used.encrypt_record(record) for record in records})
            keys = self.refresh()
            if keys.primary_key == used.primary_key:
                return records
        raise self._restless()

    def read(self, record_ids: Sequence[str]) -> dict[str, Record]:
        """Return the records that exist, by id. Raises `IntegrityError` if one is damaged."""
        stored = self.backend.get_many(record_ids)
        return {id_: record for id_, data in stored.items() if (record := self.decrypt(id_, data))}

    def decrypt(self, record_id: str, record: bytes) -> Record | None:
        """Decrypt a record that was just read, and read it again if a rotation has since removed its data key.

        Return `None` if the record turns out to have been deleted.
        """
        keys = self.keys if clock() - self.header_read < TRUST_SECONDS else self.refresh()
        while not keys.holds_key_of(record):
            number = key_number(record_id, record)
            keys = self.refresh()
            if keys.holds_key_of(record):
                break
            current = self.backend.get(record_id)
            if current is None:
                return None
            if current == record:
                raise StrandedError(
                    f"Record {record_id} is under data key {number}, which this vault does not have. It is left from "
                    "a save that never finished, or was copied from a backup. Restore a backup only as a whole."
                )
            record = current
        return keys.decrypt_record(record_id, record)

    def _create(self) -> bool:
        """Write the first header if the back end is empty, and return True if this call wrote it."""
        try:
            occupied = next(self.backend.pages(), None) is not None
        except (SetupError, VaultUnavailableError):  # nothing to page through yet
            occupied = False
        if occupied and self.backend.read_header() is None:
            raise IntegrityError(f"The vault at {self.backend} has records but no header. Restore it from a backup.")
        return not occupied and self.backend.swap_header(None, new_vault(self.providers).raw)

    def _restless(self) -> VaultUnavailableError:
        return VaultUnavailableError(f"The keys of {self.backend} keep changing. Retry when rotation ends.")
