"""The wrappers for the framework's stores, and `Protector`, which saves, loads and deletes for them."""

from .check import weak_stores
from .checkpoints.wrapper import VaultedCheckpointStorage
from .files.wrapper import VaultedFileStore
from .history.wrapper import VaultedHistoryProvider
from .json.wrapper import VaultedJsonStore
from .protector import Protector
from .recognise import kind_of_store
from .sessions.wrapper import VaultedSessionStore
from .todos.wrapper import VaultedTodoStore
from .wrapper import ShowsOptions, protector_of

__all__ = [
    "Protector",
    "ShowsOptions",
    "VaultedCheckpointStorage",
    "VaultedFileStore",
    "VaultedHistoryProvider",
    "VaultedJsonStore",
    "VaultedSessionStore",
    "VaultedTodoStore",
    "kind_of_store",
    "protector_of",
    "weak_stores",
]
