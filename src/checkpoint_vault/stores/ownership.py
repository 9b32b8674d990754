"""Decides which store owns a record. Wrappers and commands remove a record only through its owner.

A copied store holds the same markers as the original, so a marker does not show which store owns its record. The
record's label does: it has the identity of the store that the record was written for.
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
    """Return a message that explains why a record was kept after its document was deleted, and how to remove it.

    The message is for a document that was deleted through a store that does not own the record.
    """
    if label.location.file and label.location.folder:
        return (
            "Its record is kept: it was written for another folder, or for this one before it was copied, restored or "
            "given another owner or mode. If this folder replaces the original, run `checkpoint-vault adopt` on it, "
            "then `gc`."
        )
    return (
        "Its record is kept: it was written through a subclass, or a wrapper with another `name=`. Once that store no "
        "longer has the document, call `gc_storage` on its wrapper with `exists=` to remove the record."
    )


def owning_identity(folder: Path) -> str | None:
    """Return the identity under which a folder owns records, or `None` if it owns none.

    A folder owns none if it has no id file, or if that file is a symbolic or hard link. A folder that was copied by
    linking shares its id file with the original, so the two cannot be told apart.
    """
    with contextlib.suppress(OSError):
        status = (folder / ID_FILE).lstat()
        if stat.S_ISREG(status.st_mode) and status.st_nlink == 1:
            return folder_identity(folder) or None
    return None
