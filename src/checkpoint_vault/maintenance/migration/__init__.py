"""Protects what was stored without a wrapper, in place."""

from .folder import migrate
from .report import MigrateReport
from .storage import migrate_storage

__all__ = ["MigrateReport", "migrate", "migrate_storage"]
