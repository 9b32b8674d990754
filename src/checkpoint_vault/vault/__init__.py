"""The vault: its header and data keys, its key records and secrets records, and reads and writes during rotation."""

from .checked_backend import Address, CheckedBackend
from .contents import COPY_KINDS, ENCODED, PACKED, Entry, RecordContents, decode_contents, encode_contents
from .header import HEADER_FORMAT, Header, RootKeyEntry, newer_format, parse_header
from .key_records import is_current, key_in, key_prefix
from .memory import Memory, ScopeMemory
from .record import BLOCK, LEAD_SIZE, Keyset, Label, Place, Record, Role, key_number, leads_for, read_label
from .records import ATTEMPTS, TRUST_SECONDS, Records, StrandedError
from .rewrite import rewrite
from .root_keys import Keys, create_key, enrol, entry_of, resolve_keys
from .scoped import FOUNDRY_SUFFIX, ScopedVaults, Vaults, application_scope, indexes_of, require_open, vault_for
from .vault import URL_VARIABLE, Vault, memory_of, records_of, shared_records_of, workers_of
