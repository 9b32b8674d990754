"""The maintenance commands, as functions that work on a vault and its stores.

Each returns a report: a dataclass of plain data with an `ok` property.
"""

from .inspect.find import find, find_storage
from .inspect.list import list_records
from .inspect.replace import replace
from .inspect.show import show
from .inspect.verify import verify, verify_storage
from .keys.init import init, keygen
from .keys.key import add_key, list_keys, remove_key
from .keys.rotate import rotate
from .keys.status import status
from .migration import migrate, migrate_storage
from .remove.erase import erase, erase_storage
from .remove.expire import expire
from .remove.gc import gc, gc_storage
from .remove.prune import prune, prune_storage
from .scanning import scan, scan_storage
from .transfer.backup import backup
from .transfer.copy import copy

__all__ = [
    "add_key",
    "backup",
    "copy",
    "erase",
    "erase_storage",
    "expire",
    "find",
    "find_storage",
    "gc",
    "gc_storage",
    "init",
    "keygen",
    "list_keys",
    "list_records",
    "migrate",
    "migrate_storage",
    "prune",
    "prune_storage",
    "remove_key",
    "replace",
    "rotate",
    "scan",
    "scan_storage",
    "show",
    "status",
    "verify",
    "verify_storage",
]
