"""Keeps credentials out of what Microsoft Agent Framework stores: checkpoints, sessions, history and files."""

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
from .stores import (
    VaultedCheckpointStorage,
    VaultedFileStore,
    VaultedHistoryProvider,
    VaultedSessionStore,
    VaultedTodoStore,
)
from .vault import Vault

__all__ = [
    "ConfigMissingError",
    "DamagedCheckpointError",
    "FormatVersionError",
    "IntegrityError",
    "KeyDeniedError",
    "KeyMissingError",
    "KeyProvider",
    "KeyUnavailableError",
    "RecordMissingError",
    "RestoreError",
    "RootKeyError",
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
    "VaultedSessionStore",
    "VaultedTodoStore",
    "WrongKeyError",
]
