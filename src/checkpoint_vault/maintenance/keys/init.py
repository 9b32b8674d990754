"""`init` creates a vault, and `keygen` makes a root key."""

from dataclasses import dataclass, field

from ...keys.text import generate_key_text
from ...vault import Address, Keys, Records, resolve_keys
from ..access import backend_of, command
from .status import RootKeyInfo, root_keys_of


@dataclass(frozen=True)
class InitReport:
    location: str
    created: bool
    root_keys: list[RootKeyInfo]

    @property
    def ok(self) -> bool:
        return True


@dataclass(frozen=True)
class KeygenReport:
    key: str = field(repr=False)

    @property
    def ok(self) -> bool:
        return True


@command("keygen")
def keygen() -> KeygenReport:
    """Make a new root key, as text for an environment variable."""
    return KeygenReport(generate_key_text())


@command("init")
def init(vault: Address, *, key: Keys | None = None) -> InitReport:
    """Create a vault. One that exists is left as it is, and must open with `key`."""
    providers = resolve_keys(key)
    with backend_of(vault) as backend:
        records = Records(backend, providers, create=True, every_key=True)
        return InitReport(str(backend), records.created, root_keys_of(records.keys.header))
