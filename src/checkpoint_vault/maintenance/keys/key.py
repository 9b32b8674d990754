"""The commands that create a vault, and make, add, remove and list root keys. None rewrites a record."""

import dataclasses
from dataclasses import dataclass, field

from ...errors import SetupError
from ...keys.address import resolve_key
from ...keys.protocol import KeyProvider
from ...keys.text import generate_key_text
from ...vault import (
    Address,
    Header,
    Keys,
    Keyset,
    Records,
    RootKeyEntry,
    create_key,
    enrol,
    entry_of,
    parse_header,
    resolve_keys,
)
from ..access import Target, backend_of, command, unlocked
from .status import RootKeyInfo, root_keys_of


@dataclass(frozen=True)
class InitReport:
    """The result of `init`: the vault's location and root keys. `created` is False if the vault already existed."""

    location: str
    created: bool
    root_keys: list[RootKeyInfo]
    ok = True


@dataclass(frozen=True)
class KeygenReport:
    """The result of `keygen`: the new root key as text, which is left out of the `repr`."""

    key: str = field(repr=False)
    ok = True


@command("keygen")
def keygen() -> KeygenReport:
    """Make a new root key, as text for an environment variable."""
    return KeygenReport(generate_key_text())


@command("init")
def init(vault: Address, *, key: Keys | None = None) -> InitReport:
    """Create a vault. If the vault already exists, leave it unchanged and check that `key` opens it."""
    providers = resolve_keys(key)
    with backend_of(vault) as backend:
        records = Records(backend, providers, create=True)
        return InitReport(str(backend), records.created, root_keys_of(records.keys.header))


@dataclasses.dataclass(frozen=True)
class KeysReport:
    """The result of `list_keys`, `add_key` or `remove_key`: the vault's root keys, and how they changed.

    `root_keys` are the keys that the vault has after the command. `created_keys` lists the key files or keyring entries
    that the command created.
    """

    root_keys: list[RootKeyInfo]
    added: list[RootKeyInfo]
    removed: list[RootKeyInfo]
    created_keys: list[str]
    ok = True


@command("key list")
def list_keys(vault: Target) -> KeysReport:
    """List the root keys. Needs no key."""
    with backend_of(vault) as backend:
        header = parse_header(backend.require_header())
    return compare_keys(header, header, [])


@command("key add", count="added")
def add_key(vault: Target, new_key: str | KeyProvider, *, key: Keys | None = None) -> KeysReport:
    """Let `new_key` open the vault too. A `file:` or `keyring:` key is made if it is absent."""
    provider = resolve_key(new_key)

    def change(keys: Keyset) -> Keyset:
        header = enrol(keys.header, keys.primary_key, provider)
        return keys if header is keys.header else Keyset.build(header, keys.keys)

    with unlocked(vault, key) as records:
        before = records.refresh().header
        created = [provider.name] if create_key(provider) else []
        return compare_keys(before, records.change_header(change).header, created)


@command("key remove", count="removed")
def remove_key(vault: Target, which: str, *, key: Keys | None = None) -> KeysReport:
    """Remove the root key with the id or name `which`.

    Anyone who has used that key may still know the data keys, until `rotate` replaces them. So that the caller is not
    locked out, this raises `SetupError` unless one of the keys given still opens the vault afterwards.
    """
    with unlocked(vault, key) as records:

        def change(keys: Keyset) -> Keyset:
            doomed = _choose(keys.header, which)
            remaining = tuple(entry for entry in keys.header.root_keys if entry != doomed)
            header = dataclasses.replace(keys.header, root_keys=remaining)
            if not remaining:
                raise SetupError(f"{doomed} is the last root key and cannot be removed. Add another one first.")
            if not any(entry_of(header, provider) for provider in records.providers):
                raise SetupError(
                    f"None of the keys given would open the vault without {doomed}. Give a key that stays, with "
                    f"--key: {' or '.join(map(str, remaining))}."
                )
            return Keyset.build(header, keys.keys)

        before = records.refresh().header
        after = records.change_header(change).header
        records.backend.compact()
        return compare_keys(before, after, [])


def compare_keys(before: Header, after: Header, created: list[str]) -> KeysReport:
    """Return a report of the root keys that were added and removed between two versions of the header."""
    old, new = ({key.id: key for key in root_keys_of(header)} for header in (before, after))
    added, removed = [new[id_] for id_ in new if id_ not in old], [old[id_] for id_ in old if id_ not in new]
    return KeysReport(list(new.values()), added, removed, created)


def _choose(header: Header, which: str) -> RootKeyEntry:
    matches = [entry for entry in header.root_keys if which in (entry.id, entry.name)]
    if len(matches) != 1:
        problem = "Several root keys have that name" if matches else "No root key has that id or name"
        raise SetupError(f"{problem}. Give the id of one of: {', '.join(map(str, header.root_keys))}.")
    return matches[0]
