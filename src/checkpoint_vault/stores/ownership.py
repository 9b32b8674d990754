"""Decides which store owns a record. Wrappers and commands remove a record only through its owner.

A copy of a store holds the same markers as the original, so a marker does not show who owns its record. The record's
label does: it has the identity of the store that it was written for.
"""

import contextlib
import stat
from pathlib import Path

from ..vault import Label
from .folder.folder import ID_FILE, folder_identity


def is_owner(identity: str | None, label: Label) -> bool:
    """Return True if the store with this identity owns the record.

    Stores that are not folders and have no `name=` all have the identity `""`, and cannot be told apart.
    """
    return label.location.folder == identity


def why_kept(label: Label) -> str:
    """Return why a record stays when a store that does not own it has removed its document, and what to do."""
    if label.location.file and label.location.folder:
        return (
            "Its record is kept: it was written for another folder, or for this one before it was copied, restored or "
            "given another owner or mode. If this folder replaces the original, run `checkpoint-vault adopt` on it, "
            "then `gc`."
        )
    return (
        "Its record is kept: it was written through a subclass, or a wrapper with another `name=`. Once that store no "
        "longer has the document, `gc_storage` on its wrapper removes the record, given `exists=`."
    )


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
