"""`migrate` rewrites each document of a store as its wrapper would write it now."""

from .commands import migrate, migrate_storage
from .report import MigrateReport
