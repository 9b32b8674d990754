"""Back ends: where a vault keeps its bytes."""

from .cosmos import CosmosBackend
from .postgres import PostgresBackend
from .protocol import VaultBackend
from .sqlite import SQLiteBackend

__all__ = ["CosmosBackend", "PostgresBackend", "SQLiteBackend", "VaultBackend"]
