"""Moves the secrets out of documents that were stored without a wrapper, and rewrites those documents in place."""

from .folder import migrate
from .report import MigrateReport
from .storage import migrate_storage

__all__ = ["MigrateReport", "migrate", "migrate_storage"]
