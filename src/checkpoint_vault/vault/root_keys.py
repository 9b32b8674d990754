"""Finds the root key that a key provider can unwrap, and adds new root keys to a header."""

import secrets
import time
from collections.abc import Callable, Sequence

from .._aead import new_key
from .._text import printable
from ..errors import (
    KeyDeniedError,
    KeyMissingError,
    KeyUnavailableError,
    RootKeyError,
    SetupError,
    VaultError,
    WrongKeyError,
    raise_detached,
)
from ..keys.address import default_key, resolve_key
from ..keys.protocol import CreatableKey, KeyProvider
from .header import MAX_ROOT_KEYS, MAX_WRAPPED_SIZE, Header, RootKeyEntry, parse_header
from .record import Keyset

Keys = str | KeyProvider | Sequence[str | KeyProvider]


def resolve_keys(keys: Keys | None) -> list[KeyProvider]:
    if keys is None:
        return [default_key()]
    if not isinstance(keys, list | tuple):
        return [resolve_key(keys)]  # type: ignore[arg-type]
    if not keys:
        raise SetupError("The list of keys is empty. Name at least one, or leave `key` out to use the default.")
    return [resolve_key(key) for key in keys]


def unlock(raw: bytes, providers: Sequence[KeyProvider]) -> tuple[Keyset, RootKeyEntry]:
    """Open the header with the first key provider that can. Return the data keys and the root key entry used."""
    header = parse_header(raw)
    failures: list[VaultError] = []
    for provider in providers:
        try:
            entry, primary_key = find_entry(header, provider)
        except VaultError as error:
            failures.append(error)
        else:
            return Keyset.open(raw, primary_key), entry
    # Prefer the error type of a failure that a retry or a granted permission could cure.
    kinds = (KeyUnavailableError, KeyDeniedError, WrongKeyError, VaultError)
    decisive = next(error for kind in kinds for error in failures if isinstance(error, kind))
    wanted = " or ".join(map(str, header.root_keys))
    raise type(decisive)(f"{' '.join(map(str, failures))} The vault wants the root key {wanted}.")


def find_entry(header: Header, provider: KeyProvider) -> tuple[RootKeyEntry, bytes]:
    """Return the root key entry that `provider` unwraps, with the primary data key."""
    failures: list[VaultError] = []
    for entry in sorted(header.root_keys, key=lambda entry: entry.name != provider.name):
        try:
            return entry, _ask(provider, provider.unwrap, entry.wrapped, header.context)
        except (WrongKeyError, KeyDeniedError) as error:  # a service may deny a key that is not the provider's own
            failures.append(error)
    raise next((error for error in failures if isinstance(error, KeyDeniedError)), failures[0])


def entry_of(header: Header, provider: KeyProvider) -> RootKeyEntry | None:
    """Return the root key entry that `provider` unwraps, or `None` if its key is absent or is not the vault's."""
    try:
        return find_entry(header, provider)[0]
    except (WrongKeyError, KeyMissingError):
        return None


def create_key(provider: KeyProvider) -> bool:
    return isinstance(provider, CreatableKey) and provider.create_if_absent()


def enrol(header: Header, data_key: bytes, provider: KeyProvider, was: RootKeyEntry | None = None) -> Header:
    """Return `header` with `provider` added as a root key, or unchanged if it already is one.

    If `was` gives the root key's previous entry, the new entry keeps its id and the time that it was added.
    """
    if header.root_keys and entry_of(header, provider):
        return header
    if len(header.root_keys) >= MAX_ROOT_KEYS:
        raise SetupError(f"A vault has at most {MAX_ROOT_KEYS} root keys. Remove one first.")
    wrapped = _ask(provider, provider.wrap, data_key, header.context)
    # A key that may encrypt but not decrypt would otherwise lock the vault for good.
    if len(wrapped) > MAX_WRAPPED_SIZE or _ask(provider, provider.unwrap, wrapped, header.context) != data_key:
        raise RootKeyError(
            f"The key {printable(provider.name)} does not give back what it wraps in at most {MAX_WRAPPED_SIZE} bytes, "
            "so it was not used. Check the provider with checkpoint_vault.testing.KeyProviderContract."
        )
    key_id, added = (was.id, was.added) if was else (secrets.token_hex(4), int(time.time()))
    entry = RootKeyEntry(key_id, provider.name, added, wrapped)
    return Header(header.vault_id, (*header.root_keys, entry), header.data_keys)


def new_vault(providers: Sequence[KeyProvider]) -> Keyset:
    """Make the header and first data key of a new vault, with each of the `providers` as a root key.

    A missing key is created if its provider can do that. Otherwise this raises `KeyMissingError`, because the caller
    would rely on a root key that does not open the vault.
    """
    header, data_key = Header(secrets.token_bytes(16), (), {1: int(time.time())}), new_key()
    for provider in providers:
        create_key(provider)
        header = enrol(header, data_key, provider)
    return Keyset.build(header, {1: data_key})


def _ask(provider: KeyProvider, method: Callable[[bytes, bytes], bytes], data: bytes, context: bytes) -> bytes:
    """Call a key provider's `wrap` or `unwrap`, and replace an unexpected exception, whose text may hold a key."""
    try:
        answer = method(data, context)
    except VaultError:
        raise
    except Exception as error:
        raise_detached(
            KeyUnavailableError(
                f"The key provider {printable(provider.name)} raised {type(error).__name__}, whose text is withheld "
                "because it may hold a key. Check the provider's service and credentials."
            )
        )
    if not isinstance(answer, bytes):
        raise RootKeyError(f"The key provider {printable(provider.name)} must return bytes.")
    return answer
