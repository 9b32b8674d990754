"""`rotate` re-encrypts every record under a new data key, and can replace the root keys too.

It has three steps. It is safe to stop after any of them, or to run beside another rotation:

1. One header change brings in the new data key and the new root keys, and keeps the old data keys.
2. Each older record is re-encrypted by compare-and-swap, until a whole walk finds nothing left to do.
3. A second header change destroys the old data keys. `Records.write` handles records that are saved meanwhile.
"""

import dataclasses
import os
import time
from collections.abc import Sequence

from ..._aead import new_key
from ..._text import printable
from ...errors import IntegrityError, KeyMissingError, SetupError, VaultUnavailableError
from ...keys.address import KEY_VARIABLE
from ...keys.protocol import KeyProvider
from ...vault import (
    ATTEMPTS,
    LEAD_SIZE,
    CheckedBackend,
    Header,
    Keys,
    Keyset,
    Records,
    RootKeyEntry,
    Vault,
    enrol,
    entry_of,
    key_number,
    leads_for,
    records_of,
    resolve_keys,
)
from ..access import LONGEST_SAVE, Progress, Target, backend_of, command, pages
from ..records import RecordInfo, describe, label_of
from .status import RootKeyInfo, root_keys_of

_Successors = list[tuple[KeyProvider, RootKeyEntry | None]]


@dataclasses.dataclass(frozen=True)
class RotateReport:
    """The result of `rotate`: what changed, or with `dry_run` what would change.

    Attributes:
        data_key: The number of the new data key.
        rotated: How many records were re-encrypted.
        damaged: Records that fail authentication. Their data keys are kept, and listed in `kept_data_keys`.
        dropped: Records that were deleted because of `drop_damaged`.
        stranded: Records under a data key that was already destroyed. They are left from saves that never finished.
        root_keys: The names of the vault's root keys after the rotation.
    """

    dry_run: bool
    data_key: int
    rotated: int
    damaged: list[RecordInfo]
    dropped: list[RecordInfo]
    stranded: list[RecordInfo]
    destroyed_data_keys: list[int]
    kept_data_keys: list[int]
    root_keys: list[str]
    removed_root_keys: list[RootKeyInfo]

    @property
    def ok(self) -> bool:
        return not self.damaged


@command("rotate", count="rotated")
def rotate(
    vault: Target,
    *,
    key: Keys | None = None,
    new_key: Keys | None = None,
    dry_run: bool = False,
    drop_damaged: bool = False,
    progress: Progress | None = None,
) -> RotateReport:
    """Re-encrypt every record under a new data key, and destroy the old ones. Workers may keep running.

    All of the vault's root keys are needed, in `key` or in `new_key`.

    Args:
        new_key: The root keys that the vault has afterwards. Each must exist, so that a mistyped path retires no key.
        drop_damaged: Delete records that fail authentication, so that their data keys can be destroyed. Also delete
            records that are over an hour old and whose data key was already destroyed.
    """
    given = list(records_of(vault).providers) if isinstance(vault, Vault) and key is None else resolve_keys(key)
    wanted = resolve_keys(new_key) if new_key is not None else []
    with backend_of(vault) as backend:
        # The new keys are tried too, so that the same command opens the vault after an earlier run has switched it.
        records = Records(backend, [*given, *wanted], create=False)
        before = records.keys.header
        successors = _successors(before, given, wanted)
        for provider in wanted:
            _require_usable(provider, before)

        def begin(keys: Keyset) -> Keyset:
            return _with_new_key(keys, successors if keys.header == before else _successors(keys.header, given, wanted))

        keys = _with_new_key(records.keys, []) if dry_run else records.change_header(begin)
        walk = _Pass(backend, keys, write=not dry_run)
        walk.finish(progress)
        damaged, dropped = walk.damaged, []
        if drop_damaged:
            damaged, dropped, walk.needed = [], damaged + walk.abandoned, set()
        older = keys.keys.keys() - {keys.header.primary}
        if not dry_run:
            backend.delete([info.record for info in dropped])
            records.change_header(lambda current: _without(current, older - walk.needed))
            backend.compact()
    kept = {entry.id for _, entry in successors if entry}
    return RotateReport(
        dry_run=dry_run,
        data_key=keys.header.primary,
        rotated=walk.rotated,
        damaged=damaged,
        dropped=dropped,
        stranded=[info for info in walk.stranded if info not in dropped],
        destroyed_data_keys=sorted(older - walk.needed),
        kept_data_keys=sorted(older & walk.needed),
        root_keys=[provider.name for provider, _ in successors],
        removed_root_keys=[info for info in root_keys_of(before) if info.id not in kept],
    )


def _successors(header: Header, given: Sequence[KeyProvider], wanted: Sequence[KeyProvider]) -> _Successors:
    """Return the key providers that will wrap the new data key, each with its current header entry, if it has one.

    Raises `SetupError` if one of the vault's root keys was not given, or if `wanted` would replace no key.
    """
    old, new = ([(provider, entry_of(header, provider)) for provider in group] for group in (given, wanted))
    for entry in header.root_keys:
        if not any(entry == its for _, its in old + new):
            raise _left_out(entry, given, wanted)
    if not wanted:
        return list({entry: (provider, entry) for provider, entry in old if entry}.values())
    is_kept = all(entry and any(entry == its for _, its in new) for _, entry in old)
    if is_kept and not any(_is_newer(provider, header, given) for provider, entry in new if entry):
        raise SetupError(
            "The new key is the same key as the old one, so no root key would be replaced. Give another, or leave "
            "--new-key out. To add a key, use `checkpoint-vault key add`."
        )
    return new


def _left_out(entry: RootKeyEntry, given: Sequence[KeyProvider], wanted: Sequence[KeyProvider]) -> SetupError:
    """Return the error for a root key of the vault that none of the given providers holds.

    Either the key's address was not given, or the address now holds a different key.
    """
    keep = "with --new-key to keep it, or with --key to replace it" if wanted else "with --key"
    tried = {provider.name for provider in (*given, *wanted)}
    if ":" in os.environ.get(KEY_VARIABLE, ""):  # it holds an address, and so no key
        tried.add(f"env:{KEY_VARIABLE}")
    if entry.name in tried:
        return SetupError(
            f"{printable(entry.name)} no longer holds the root key with the id {printable(entry.id)}, which still "
            f"opens the vault. To keep that key, put it back, or put it at another address and give that too, {keep}. "
            f"If it is no longer wanted, drop it with `checkpoint-vault key remove {printable(entry.id)}`."
        )
    return SetupError(
        f"The root key {entry} was not given, and would no longer open the vault. Give it {keep}; or drop it first "
        "with `checkpoint-vault key remove`."
    )


def _is_newer(provider: KeyProvider, header: Header, given: Sequence[KeyProvider]) -> bool:
    """Return True if `provider` now wraps with a key that none of the `given` providers can unwrap.

    That happens when `provider` is a key's address, and `given` has only an old version of that key.
    """
    trial = enrol(dataclasses.replace(header, root_keys=()), new_key(), provider)
    return not any(entry_of(trial, old) for old in given)


def _require_usable(provider: KeyProvider, header: Header) -> None:
    """Check that a new root key can wrap a throwaway data key, so that a dry run fails where a real run would."""
    try:
        enrol(dataclasses.replace(header, root_keys=()), new_key(), provider)
    except KeyMissingError as error:
        raise KeyMissingError(
            f"{error} `rotate` makes no root key. Check the address, or make the key with `checkpoint-vault key add`."
        ) from None


def _with_new_key(keys: Keyset, successors: _Successors) -> Keyset:
    """Return the keyset with a new primary data key added, wrapped by each of the `successors`."""
    number, data_key = keys.header.primary + 1, new_key()
    header = Header(keys.header.vault_id, (), keys.header.data_keys | {number: int(time.time())})
    for provider, entry in successors:
        header = enrol(header, data_key, provider, was=entry)
    return Keyset.build(header, {**keys.keys, number: data_key})


def _without(keys: Keyset, doomed: set[int]) -> Keyset:
    data_keys = {number: created for number, created in keys.header.data_keys.items() if number not in doomed}
    return Keyset.build(dataclasses.replace(keys.header, data_keys=data_keys), keys.keys)


class _Pass:
    """Walks the vault and re-encrypts older records under the primary data key of `keys`.

    Records that a later rotation has already moved to a newer key are left alone. `needed` collects the data keys that
    must be kept for damaged records, and `abandoned` the stranded records that are old enough to delete.
    """

    def __init__(self, backend: CheckedBackend, keys: Keyset, *, write: bool) -> None:
        self.rotated = 0
        self.damaged: list[RecordInfo] = []
        self.stranded: list[RecordInfo] = []
        self.abandoned: list[RecordInfo] = []
        self.needed: set[int] = set()
        self._backend = backend
        self._keys = keys
        self._write = write

    def finish(self, progress: Progress | None) -> None:
        """Walk the vault until no record needs re-encrypting. A dry run walks it once.

        Raises `VaultUnavailableError` if records under an old data key keep appearing.
        """
        for _ in range(ATTEMPTS):
            if not self._once(progress) or not self._write:
                return
            progress = None
        raise VaultUnavailableError(
            f"Records under an old data key keep appearing in {self._backend}, so no key was destroyed. Check that the "
            "back end's reads see its writes, and run rotate again."
        )

    def _once(self, progress: Progress | None) -> bool:
        """Walk the vault once, re-encrypting older records, and return True if there were any."""
        self.damaged, self.stranded, self.abandoned, self.needed = [], [], [], set()
        done, found = leads_for(self._keys.header.primary), False
        for page in pages(self._backend, progress):
            changes = []
            for record_id, record in page:
                if record[:LEAD_SIZE] not in done:
                    try:
                        changes.append((record_id, record, self._keys.reencrypt_record(record_id, record)))
                    except IntegrityError:
                        self._set_aside(record_id, record)
            found = found or bool(changes)
            self.rotated += self._backend.replace(changes) if self._write else len(changes)
        return found

    def _set_aside(self, record_id: str, record: bytes) -> None:
        """Classify a record that could not be re-encrypted: damaged, stranded, or moved by a later rotation."""
        try:
            number = key_number(record_id, record)
        except IntegrityError:
            self.needed.update(self._keys.keys)  # it could be under any of them
        else:
            if number not in self._keys.keys:
                if number < self._keys.header.primary:
                    self.stranded.append(describe(record_id, record))
                    # A younger one may belong to a save that is about to write it again.
                    if (label := label_of(record_id, record)) and label.created < time.time() - LONGEST_SAVE:
                        self.abandoned.append(self.stranded[-1])
                return
            self.needed.add(number)
        self.damaged.append(describe(record_id, record))
