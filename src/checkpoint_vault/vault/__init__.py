"""The vault, which stores bytes as encrypted records: its header, its keys, and reads and writes during rotation."""

from .checked_backend import Address, CheckedBackend
from .header import HEADER_FORMAT, Header, RootKeyEntry, newer_format, parse_header
from .memory import Memory, ScopeMemory
from .record import (
    BLOCK,
    LEAD_SIZE,
    Draft,
    Keyset,
    Label,
    Location,
    Owner,
    draft_record,
    key_number,
    lead_for,
    new_record_id,
    read_label,
    read_scope,
)
from .records import ATTEMPTS, Records
from .rewrite import rewrite
from .root_keys import Keys, create_key, enrol, entry_of, resolve_keys
from .scoped import FOUNDRY_SUFFIX, ScopedVaults, Vaults, application_scope, indexes_of, require_open, vault_for
from .tombstones import as_tombstone, is_tombstone, original_owner
from .vault import Vault, memory_of, records_of, workers_of
from .workers import Workers

__all__ = [
    "ATTEMPTS",
    "BLOCK",
    "FOUNDRY_SUFFIX",
    "HEADER_FORMAT",
    "LEAD_SIZE",
    "Address",
    "CheckedBackend",
    "Draft",
    "Header",
    "Keys",
    "Keyset",
    "Label",
    "Location",
    "Memory",
    "Owner",
    "Records",
    "RootKeyEntry",
    "ScopeMemory",
    "ScopedVaults",
    "Vault",
    "Vaults",
    "Workers",
    "application_scope",
    "as_tombstone",
    "create_key",
    "draft_record",
    "enrol",
    "entry_of",
    "indexes_of",
    "is_tombstone",
    "key_number",
    "lead_for",
    "memory_of",
    "new_record_id",
    "newer_format",
    "original_owner",
    "parse_header",
    "read_label",
    "read_scope",
    "records_of",
    "require_open",
    "resolve_keys",
    "rewrite",
    "vault_for",
    "workers_of",
]
