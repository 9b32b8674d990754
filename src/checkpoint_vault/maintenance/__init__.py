"""Operations on a vault and its stores. Each returns a report: a dataclass of plain data, with `ok`."""

from .adoption import adopt
from .backups import backup
from .cleanup import erase, expire, gc
from .display import show
from .listing import list_records
from .migration import migrate, migrate_storage
from .overview import init, keygen, status
from .pruning import prune
from .root_keys import add_key, list_keys, remove_key
from .rotation import rotate
from .scanning import scan
from .search import find, replace
from .storage_checkpoints import prune_storage, scan_storage
from .storage_records import gc_storage, verify_storage
from .transfer import copy
from .verification import verify

__all__ = [
    "add_key",
    "adopt",
    "backup",
    "copy",
    "erase",
    "expire",
    "find",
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
