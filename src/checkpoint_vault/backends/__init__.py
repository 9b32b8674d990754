"""Back ends: where a vault keeps its bytes."""

from .protocol import VaultBackend
from .sqlite import SQLiteBackend

__all__ = ["SQLiteBackend", "VaultBackend"]
