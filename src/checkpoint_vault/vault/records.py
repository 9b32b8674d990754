"""Reads and writes records while another process may be changing the keys."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Sequence

from .._fork import watch_forks
from ..errors import IntegrityError, RecordMissingError, RootKeyError, SetupError, VaultError, VaultUnavailableError
from ..keys.local import LocalKey
from ..keys.protocol import KeyProvider
from .checked_backend import CheckedBackend
from .header import Header, RootKeyEntry, parse_header
from .lease import Lease
from .record import OWNER_START, Draft, Keyset, Label, Owner, key_number, label_texts, read_label
from .root_keys import new_vault, unlock
from .tombstones import is_tombstone, original_owner

ATTEMPTS = 20
# How long reads use the keys in memory without rereading the header. After that, a destroyed data key is refused.
_TRUST_SECONDS = 5


class Records:
    """Holds a vault's data keys, and reads and writes its encrypted records. Synchronous and thread-safe."""

    header: Header
    """The header that was last unlocked. It holds no key, and stays when the keys are dropped."""

    def __init__(
        self,
        backend: CheckedBackend,
        providers: Sequence[KeyProvider],
        *,
        create: bool,
        every_key: bool = False,
        recheck: float | None = None,
    ) -> None:
        self.backend = backend
        self.providers = providers
        self.lease = Lease(recheck, self._ask_provider)
        self.created = create and backend.read_header() is None and self._create(every_key)
        self._keys: Keyset | None = None
        self._adopt(*unlock(backend.require_header(), providers))
        self.lease.confirm()
        self._header_read = time.monotonic()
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
        keys, now = self.keys, time.monotonic()
        if self.backend.require_header() == keys.raw:
            self._header_read = now
            return keys
        with self._lock:
            raw, header = self._read_header()
            if self._keys is not None and self._entry in header.root_keys:
                return self._adopt(Keyset.open(raw, self._keys.primary_key), self._entry)
            return self._unlock(raw)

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

    def write(self, drafts: Sequence[Draft]) -> None:
        """Store the records under a data key that no rotation can destroy without first re-encrypting them.

        A rotation changes the header, then walks the records. So a record is safe if the header still lists its data
        key after it was written. Otherwise the walk may have passed it, and it is written again.
        """
        keys = self.refresh()
        for _ in range(ATTEMPTS):
            used = keys
            self.backend.put({draft.id: used.encrypt_record(draft) for draft in drafts})
            try:
                keys = self.refresh()
            except VaultError as error:
                # The data key may be a leaked one by now. An unreachable back end is not waited for a second time.
                if type(error) is not VaultUnavailableError:
                    with contextlib.suppress(VaultError):
                        self.backend.delete([draft.id for draft in drafts])
                raise
            if keys.primary_key == used.primary_key:
                return
        raise self._restless()

    def read(self, record_ids: Sequence[str], owner: Owner) -> dict[str, bytes]:
        """Return each record's plaintext, by id.

        Raises `RecordMissingError` if a record is absent or erased, and `IntegrityError` if it is damaged or does not
        belong to `owner`.
        """
        stored, plaintexts, expected = self.backend.get_many(record_ids), {}, label_texts(owner)
        for record_id in record_ids:
            plaintext = self.decrypt(record_id, stored[record_id]) if record_id in stored else None
            if plaintext is None:
                raise RecordMissingError(
                    f"The vault at {self.backend} has no record {record_id}, which holds the secrets of {owner}. It "
                    "was deleted or has expired, or this is another vault. Check the location, or restore a backup."
                )
            if not stored[record_id].startswith(expected, OWNER_START):
                label = read_label(record_id, stored[record_id])
                if is_tombstone(label) and original_owner(label) == owner:
                    raise RecordMissingError(f"The secrets of {owner} were erased. Delete it, or run `erase` again.")
                raise _wrong_owner(record_id, owner, original_owner(label))
            plaintexts[record_id] = plaintext
        return plaintexts

    def decrypt(self, record_id: str, record: bytes) -> bytes | None:
        """Decrypt a record that was just read, and read it again if a rotation has since removed its data key.

        Return `None` if the record turns out to have been deleted.
        """
        keys = self.keys if time.monotonic() - self._header_read < _TRUST_SECONDS else self.refresh()
        while not keys.holds_key_of(record):
            number = key_number(record_id, record)
            keys = self.refresh()
            if keys.holds_key_of(record):
                break
            current = self.backend.get(record_id)
            if current is None:
                return None
            if current == record:
                raise IntegrityError(
                    f"Record {record_id} is under data key {number}, which this vault does not have. It is left from "
                    "a save that never finished, or was copied from a backup. Restore a backup only as a whole."
                )
            record = current
        return keys.decrypt_record(record_id, record)

    def labels(self, record_ids: Sequence[str]) -> dict[str, Label]:
        """Return the labels of these records, skipping missing and unreadable ones. Labels are not authenticated."""
        labels = {}
        for record_id, record in self.backend.get_many(record_ids).items():
            with contextlib.suppress(IntegrityError):
                labels[record_id] = read_label(record_id, record)
        return labels

    def every_label(self) -> Iterator[Label]:
        """Yield each readable label in the vault. Labels are not authenticated."""
        for record_id, record in self.backend.walk():
            with contextlib.suppress(IntegrityError):
                yield read_label(record_id, record)

    def written_for(self, record_ids: Sequence[str], owner: Owner) -> dict[str, Label]:
        """Return the labels of those records that were written for `owner`'s id, in any workflow.

        Raises `IntegrityError` if one is authentic and was written for that id in another scope.
        """
        labels = {}
        for record_id, label in self.labels(record_ids).items():
            asked = owner._replace(workflow=label.owner.workflow)
            if label.owner == asked:
                labels[record_id] = label
            elif label.owner._replace(scope=owner.scope) == asked:
                try:
                    self.read([record_id], label.owner)
                except (IntegrityError, RecordMissingError):
                    continue
                raise _wrong_owner(record_id, asked, label.owner)
        return labels

    def _create(self, every_key: bool) -> bool:
        """Write the first header if the back end is empty, and return True if this call wrote it."""
        try:
            occupied = next(self.backend.pages(), None) is not None
        except (SetupError, VaultUnavailableError):  # nothing to page through yet
            occupied = False
        if occupied and self.backend.read_header() is None:
            raise IntegrityError(f"The vault at {self.backend} has records but no header. Restore it from a backup.")
        return not occupied and self.backend.swap_header(None, new_vault(self.providers, every_key=every_key).raw)

    def _restless(self) -> VaultUnavailableError:
        return VaultUnavailableError(f"The keys of {self.backend} keep changing. Retry when rotation ends.")


def _wrong_owner(record_id: str, asked: Owner, actual: Owner) -> IntegrityError:
    """Return an error that says which parts of the owner differ.

    It does not show the actual owner, which may be another tenant's document.
    """
    if actual._replace(scope=asked.scope) == asked:
        return IntegrityError(
            f"The {asked._replace(scope='')} belongs to another scope: its scope differs from this wrapper's "
            f"scope={asked.scope!r}. Use a wrapper with the scope that saved it."
        )
    parts = [part for part, ours, its in zip(Owner._fields, asked, actual, strict=True) if ours != its]
    return IntegrityError(
        f"Record {record_id} does not belong to {asked}: its {' and '.join(parts)} differs. Copy or rename stored data "
        "only by loading and saving it through the wrapper."
    )
