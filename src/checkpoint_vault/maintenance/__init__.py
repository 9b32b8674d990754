"""Offline operations on a vault and its folders. Each returns a report: a dataclass of plain data, with `ok`."""

from .cleanup import expire, gc
from .migration import migrate, migrate_storage
from .overview import init, keygen, status
from .root_keys import add_key, list_keys, remove_key
from .rotation import rotate
from .scanning import scan
from .transfer import backup, copy
from .verification import verify

__all__ = [
    "add_key",
    "backup",
    "copy",
    "expire",
    "gc",
    "init",
    "keygen",
    "list_keys",
    "migrate",
    "migrate_storage",
    "remove_key",
    "rotate",
    "scan",
    "status",
    "verify",
]
