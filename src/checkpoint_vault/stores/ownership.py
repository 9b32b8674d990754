"""Decides which store owns a record. Wrappers and commands remove a record only through its owner.

A copy of a store holds the same markers as the original, so a marker does not show who owns its record. The record's
label does: it has the identity of the store that it was written for.
"""

import contextlib
import stat
from pathlib import Path

from ..vault import Label
from .folder.private import ID_FILE, folder_identity

NOT_OWNED = (
    "it was written for another store, or for this folder before it was copied, restored or given another owner or "
    "mode. If this folder replaces the original, run `checkpoint-vault adopt` on it, then `gc`."
)
"""Why a record was kept when its document was removed."""


def is_owner(identity: str | None, label: Label) -> bool:
    """Return True if the store with this identity owns the record.

    Stores that are not folders and have no `name=` all have the identity `""`, and cannot be told apart.
    """
    return label.location.folder == identity


def owning_identity(folder: Path) -> str | None:
    """Return the identity under which a folder owns records, or `None` if it owns none.

    A folder owns none if it has no id file, or if that file is a link: a copy made of links shares the file with its
    original, and neither can be told from the other.
    """
    with contextlib.suppress(OSError):
        status = (folder / ID_FILE).lstat()
        if stat.S_ISREG(status.st_mode) and status.st_nlink == 1:
            return folder_identity(folder) or None
    return None
