"""Encrypts what Microsoft Agent Framework stores: checkpoints, sessions, history and files."""

from .backends.protocol import VaultBackend
from .errors import (
    ConfigMissingError,
    DamagedCheckpointError,
    FormatVersionError,
    IntegrityError,
    KeyDeniedError,
    KeyMissingError,
    KeyUnavailableError,
    RecordMissingError,
    RestoreError,
    RootKeyError,
    SetupError,
    StorageError,
    UnprotectableError,
    VaultError,
    VaultUnavailableError,
    WrongKeyError,
)
from .keys.protocol import KeyProvider
from .protection import Protection
from .stores import (
    VaultedCheckpointStorage,
    VaultedFileStore,
    VaultedHistoryProvider,
    VaultedJsonStore,
    VaultedSessionStore,
    VaultedTodoStore,
)
from .vault import ScopedVaults, Vault

__all__ = [
    "ConfigMissingError",
    "DamagedCheckpointError",
    "FormatVersionError",
    "IntegrityError",
    "KeyDeniedError",
    "KeyMissingError",
    "KeyProvider",
    "KeyUnavailableError",
    "Protection",
    "RecordMissingError",
    "RestoreError",
    "RootKeyError",
    "ScopedVaults",
    "SetupError",
    "StorageError",
    "UnprotectableError",
    "Vault",
    "VaultBackend",
    "VaultError",
    "VaultUnavailableError",
    "VaultedCheckpointStorage",
    "VaultedFileStore",
    "VaultedHistoryProvider",
    "VaultedJsonStore",
    "VaultedSessionStore",
    "VaultedTodoStore",
    "WrongKeyError",
]
