"""`copy` copies a vault to another back end, or one scope's records to a new vault of their own."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from ..._text import printable
from ...backends.sqlite import MEMORY
from ...errors import IntegrityError, KeyDeniedError, SetupError, VaultUnavailableError
from ...keys.protocol import KeyProvider
from ...vault import (
    Address,
    CheckedBackend,
    Header,
    Keys,
    Record,
    Records,
    RootKeyEntry,
    application_scope,
    entry_of,
    parse_header,
    resolve_keys,
)
from ..access import Progress, Target, backend_of, command, pages, unlocked
from ..inspect.verify import authenticate
from ..records import Problem, is_stranded, label_of
from ..scopes import Names, Scopes

_CHANGED = (
    "It differs between the two vaults, as after `replace` or `erase` in one of them. If that was in the old "
    "vault, run that command in the new one too, or copy to a new location."
)


@dataclass(frozen=True)
class CopyReport:
    """The result of `copy` or `backup`: the destination, the number of records, and what could not be copied.

    `folders` lists the copied folders that a backup made. `notes` tells the operator what to do next.
    """

    destination: str
    records: int
    findings: list[Problem]
    folders: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not self.findings


@command("copy", count="records")
def copy(
    vault: Target,
    to: Address,
    *,
    key: Keys | None = None,
    scope: Names = None,
    scope_prefix: Names = None,
    new_key: Keys | None = None,
    progress: Progress | None = None,
) -> CopyReport:
    """Copy the vault to a location that has no vault yet, and check every record there. The source is not changed.

    With `new_key` and `scope` or `scope_prefix`, only those scopes are copied, into a new vault under that root key.
    The records keep their ids, so the stores need no change. Run the command again to finish after an interruption, or
    to add what workers have saved since.
    """
    if to == MEMORY:
        raise SetupError(f"A vault copied to {MEMORY} would be gone at once. Give a path or a URL.")
    scopes = Scopes.of(scope, scope_prefix)
    if scopes.is_everything != (new_key is None) or not all(map(str.strip, scopes.named)):
        raise SetupError(
            "Copying one tenant needs both --scope, which is not empty, and --new-key (`scope` and `new_key` in "
            "Python). To change the key of a whole vault, use `rotate --new-key`."
        )
    for scope in (each for each in scopes.named if application_scope(each) != each):
        raise SetupError(
            f"{scope!r} is one of Foundry's scopes, which always use their tenant's vault. Copy the whole tenant, "
            f"{application_scope(scope)!r}."
        )
    with unlocked(vault, key) as records, backend_of(to) as destination:
        if destination.is_same_place(records.backend):
            raise SetupError(f"{destination} is the vault itself. Give another location.")
        if scopes.is_everything:
            return _copy_all(records, destination, progress)
        return _copy_scope(records, destination, scopes, resolve_keys(new_key), progress)


def _copy_all(records: Records, destination: CheckedBackend, progress: Progress | None) -> CopyReport:
    """Copy the header and every record as they are, and then check that each record decrypts in the destination."""
    source, header = records.backend, records.refresh().raw
    fresh = destination.read_header() != header
    if fresh and not destination.swap_header(None, header):
        raise SetupError(
            f"{destination} holds another vault, or this one with other keys. Give a location that has no vault."
        )
    arrived = Records(destination, records.providers, create=False)
    for page in pages(source, progress):
        fitting = [(id_, record) for id_, record in page if len(record) <= destination.max_record_size]
        there = {} if fresh else {id_: held for id_, _ in fitting if (held := destination.get(id_)) is not None}
        destination.put({id_: record for id_, record in fitting if id_ not in there})
        # The destination may be a live vault that is being repaired from a backup: overwrite only damaged records.
        differing = [(id_, there[id_], record) for id_, record in fitting if there.get(id_, record) != record]
        destination.replace([change for change in differing if authenticate(arrived, *change[:2])])
    report = _check(records, arrived, Scopes())
    for side in (source, destination):
        if side.require_header() != header:
            raise VaultUnavailableError(f"The keys of {side} changed meanwhile. Copy again, to a new location.")
    return report


def _copy_scope(
    records: Records, destination: CheckedBackend, scope: Scopes, keys: list[KeyProvider], progress: Progress | None
) -> CopyReport:
    """Re-encrypt the scope's records into a new vault in `destination`, and check them there."""
    target = _vault_of_its_own(records, destination, scope, keys)
    for ours in _pages_of(records, scope, progress):
        # The destination may be in use by now, so write only the records that are missing or damaged there.
        there = {id_ for id_, held in destination.get_many(list(ours)).items() if not authenticate(target, id_, held)}
        missing = (_decrypted(records, id_, record) for id_, record in ours.items() if id_ not in there)
        _write(target, [each for each in missing if each and each.size <= destination.max_record_size])
    report = _check(records, target, scope)
    options = [*(f"--scope={it}" for it in sorted(scope.named)), *(f"--scope-prefix={it}" for it in scope.prefixes)]
    notes = [
        "Switch the tenant's workers to the new vault, and `verify` its stores there. Then erase the tenant from "
        f"the old vault ({records.backend}), with the address and key that you gave for it:",
        # A placeholder, because the printable address lacks the password and the TLS options.
        f"  checkpoint-vault erase {shlex.join(options)} --vault OLD_VAULT --vault-only --yes",
        "Older backups of the old vault still hold this tenant, and open with the old vault's root key.",
    ]
    return replace(report, notes=notes) if report.ok else report


def _pages_of(records: Records, scope: Scopes, progress: Progress | None) -> Iterator[dict[str, bytes]]:
    """Yield the records to copy, a page at a time and by id.

    A copy of only some scopes must decrypt each record, so it leaves out those whose data key a rotation has destroyed.
    """
    for page in pages(records.backend, progress):
        yield {
            id_: record
            for id_, record in page
            if scope.is_everything or (_may_be_in(scope, id_, record) and not is_stranded(records, id_, record))
        }


def _check(records: Records, target: Records, scope: Scopes) -> CopyReport:
    """Check that each of the scope's records has arrived in `target`, decrypts there, and has the same contents."""
    destination, count, findings = target.backend, 0, list[Problem]()
    for ours in _pages_of(records, scope, None):
        arrived, count = destination.get_many(list(ours)), count + len(ours)
        for id_, record in ours.items():
            if (held := arrived.get(id_)) is None:
                # A damaged record can be copied as it is, but cannot be re-encrypted for a scope's own vault.
                damage = None if scope.is_everything else authenticate(records, id_, record)
                findings.append(damage or _did_not_arrive(id_, record, destination))
            elif problem := authenticate(target, id_, held):
                findings.append(problem)
            elif held != record and _differ(_decrypted(records, id_, record), _decrypted(target, id_, held)):
                findings.append(Problem("changed-record", id_, _CHANGED))
    return CopyReport(str(destination), count, findings)


def _vault_of_its_own(records: Records, destination: CheckedBackend, scope: Scopes, keys: list[KeyProvider]) -> Records:
    """Create the scope's new vault, or open the one that an earlier run made.

    Raises `SetupError` if the scope has no records, if one of `keys` also opens the old vault, or if `destination`
    holds any other vault, or one with other root keys.
    """
    known = {label.place.scope for each in records.backend.walk() if (label := label_of(*each))}
    for asked in (*map(Scopes.of, sorted(scope.named)), *(Scopes.of(None, prefix) for prefix in scope.prefixes)):
        if not any(each in asked for each in known):
            raise SetupError(f"No record has the scope {asked}. Check it with `list`. For a new tenant, run `init`.")
    for key in keys:
        if _entry_or_none(records.header, key):
            raise SetupError(f"{printable(key.name)} opens the old vault too. Give the tenant a key of its own.")
    raw = destination.read_header()
    is_copy = raw is not None and parse_header(raw).vault_id == records.header.vault_id
    if raw is not None and (is_copy or not all(_may_be_in(scope, *each) for each in destination.walk())):
        raise SetupError(
            f"{destination} holds other scopes, or a copy of the old vault. Give a location that has no vault."
        )
    target = Records(destination, keys, create=True)
    if not target.created and {_entry_or_none(target.header, key) for key in keys} != set(target.header.root_keys):
        raise SetupError(
            f"The root keys of {destination} are {' and '.join(map(str, target.header.root_keys))}, and each of them "
            "would open the tenant's data. Give exactly those as --new-key, or give a location that has no vault."
        )
    return target


def _entry_or_none(header: Header, key: KeyProvider) -> RootKeyEntry | None:
    """Return the header's root key that `key` holds, or `None` if it holds none."""
    try:
        return entry_of(header, key)
    except KeyDeniedError:  # a service may deny what another key wrapped
        return None


def _may_be_in(scope: Scopes, record_id: str, stored: bytes) -> bool:
    """Return True if the record is in the scope, or if its scope cannot be read."""
    return (label := label_of(record_id, stored)) is None or label.place.scope in scope


def _decrypted(records: Records, record_id: str, stored: bytes) -> Record | None:
    """Decrypt a record. Return `None` if it is damaged or has just been deleted."""
    try:
        return records.decrypt(record_id, stored)
    except IntegrityError:
        return None


def _write(target: Records, records: list[Record]) -> None:
    if records:
        target.write(lambda keys: records)


def _differ(old: Record | None, new: Record | None) -> bool:
    """Return True if two copies of a record differ in more than the mark that `gc` may have set in one vault."""
    if old is None:
        return False
    return new is None or (old.plaintext, old.label._replace(marked=0)) != (new.plaintext, new.label._replace(marked=0))


def _did_not_arrive(record_id: str, record: bytes, destination: CheckedBackend) -> Problem:
    is_large = len(record) > destination.max_record_size
    cause = "It is past the record size limit of the destination." if is_large else "Stop the workers and copy again."
    return Problem("missing-record", record_id, f"It did not arrive. {cause}")
