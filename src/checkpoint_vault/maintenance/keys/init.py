"""`init` creates a vault, and `keygen` makes a root key."""

from dataclasses import dataclass, field

from ...keys.text import generate_key_text
from ...vault import Address, Keys, Records, resolve_keys
from ..access import backend_of, command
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
