"""The maintenance commands, as functions that work on a vault and its stores.

Each returns a report: a dataclass of plain data, whose `ok` says that nothing is left to do. A command's `*_storage`
form is async, takes a wrapper or a list of them, and works only on their stores and scopes.

These arguments mean the same in every command that takes them:
    vault: An open `Vault`, or a vault's location.
    key: A root key of the vault, or several. An open `Vault` needs none.
    folder, folders: A store's folder, or several.
    recursive: Also work on the stores below the folders. A command without this argument always does.
    app: A function, `app(vault, scope)`, that returns a scope's wrappers. The command works on their stores too.
    scope, scope_prefix: Work only on these scopes, and on those that start with one of these prefixes.
    dry_run: Report what would change, and change nothing.
    progress: Called now and then with the share of the work that is done, from 0 to 1.
    emit: Called with the rows a few at a time. The report then omits them, so that memory use stays bounded.
"""

from .inspect.find import find, find_storage
from .inspect.list import list_records
from .inspect.replace import replace
from .inspect.show import show
from .inspect.verify import verify, verify_storage
from .keys.key import add_key, init, keygen, list_keys, remove_key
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
