"""The maintenance commands, as functions that work on a vault and its stores.

Each returns a report: a dataclass of plain data with an `ok` property.
"""

from .keys.init import init, keygen
from .keys.key import add_key, list_keys, remove_key
from .keys.rotate import rotate
from .keys.status import status


def _refuse(*arguments: object, **options: object) -> None:
    from ..errors import SetupError

    raise SetupError("This command cannot yet read format 2. Nothing was changed.")


find = find_storage = list_records = replace = show = verify = verify_storage = migrate = migrate_storage = adopt = (
    erase
) = erase_storage = expire = gc = gc_storage = prune = prune_storage = scan = scan_storage = backup = copy = _refuse

__all__ = [
    "add_key",
    "adopt",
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
