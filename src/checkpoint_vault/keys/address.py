"""Turns a key address into a key provider. It reads no key, and no error repeats the address, which may be a key."""

import contextlib
import os
from collections.abc import Callable, Iterator

from .._text import unquote
from ..errors import KeyMissingError, KeyUnavailableError, RootKeyError, SetupError, raise_detached
from .aws import AwsKmsKey
from .azure import AzureKeyVaultKey
from .env import EnvKey
from .file import FileKey
from .gcp import GcpKmsKey
from .hashicorp import HashiCorpVaultKey
from .os_keyring import KeyringKey
from .passphrase import PassphraseKey
from .protocol import KeyProvider

KEY_VARIABLE = "CHECKPOINT_VAULT_KEY"

_CHOICES = (
    "env:NAME, file:PATH, keyring:NAME, passphrase: (asks), passphrase:ENV_NAME, "
    "azurekeyvault://HOST/keys/NAME, awskms://KEY, gcpkms://projects/.../cryptoKeys/NAME or hashivault://HOST/KEY"
)

_SCHEMES: dict[str, Callable[[str], KeyProvider]] = {
    "env": lambda name: EnvKey(unquote(name)),
    "file": FileKey.from_address,
    "keyring": KeyringKey.from_address,
    "passphrase": lambda name: PassphraseKey(env=unquote(name) or None),
    "azurekeyvault": AzureKeyVaultKey.from_address,
    "awskms": AwsKmsKey.from_address,
    "gcpkms": GcpKmsKey.from_address,
    "hashivault": HashiCorpVaultKey.from_address,
}


def resolve_key(key: str | KeyProvider) -> KeyProvider:
    """Return the key provider for a key address. A key provider is returned as it is."""
    if isinstance(key, KeyProvider) and not isinstance(key, type):
        return key
    if isinstance(key, str):
        scheme, colon, rest = unquote(key).partition(":")
        if colon and scheme.lower() in _SCHEMES:
            return _SCHEMES[scheme.lower()](rest.strip())
    raise SetupError(
        f"That is not a key's address; it is not shown, as it may be the key itself. For a file, write file:PATH. "
        f"The choices are {_CHOICES}; or from Python, a KeyProvider."
    )


def default_key() -> KeyProvider:
    """Return the provider for the key or address in CHECKPOINT_VAULT_KEY. If that is unset, use `keyring:default`."""
    value = os.environ.get(KEY_VARIABLE)
    if value is None:
        return _DefaultKeyringKey("default")
    value = unquote(value)
    if not value:
        raise KeyMissingError(
            f"{KEY_VARIABLE} is set but empty. Set it to a root key or a key address, or unset it to use the keyring."
        )
    scheme, colon, _ = value.partition(":")
    return resolve_key(value) if colon and scheme.lower() in _SCHEMES else EnvKey(KEY_VARIABLE)


class _DefaultKeyringKey(KeyringKey):
    """The keyring key that is used when no key is given.

    The user did not ask for the keyring, so its errors say why it was tried, and list the other kinds of key.
    """

    def create_if_absent(self) -> bool:
        with _listing_choices():
            return super().create_if_absent()

    def _read(self) -> bytes:
        with _listing_choices():
            return super()._read()


@contextlib.contextmanager
def _listing_choices() -> Iterator[None]:
    try:
        yield
    except (RootKeyError, KeyUnavailableError) as error:
        raise_detached(
            type(error)(
                f"No key was given, so keyring:default was tried. {error} To use another key, set {KEY_VARIABLE} "
                f"(`checkpoint-vault keygen` prints a new key), or give key= or --key one of: {_CHOICES}."
            )
        )
