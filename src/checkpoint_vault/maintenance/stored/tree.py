"""Finds the stores in and below a folder."""

from collections import defaultdict
from pathlib import Path

from ...stores import ID_FILE
from ...vault import CheckedBackend
from .files import File, examine, unopened
from .folder import FolderSource
from .walk import Type, walk

_AT_THE_TOP = ("checkpoint", "session", "history")
"""The kinds whose files lie directly in their store's folder."""


def stores_under(top: Path, backend: CheckedBackend) -> list[FolderSource]:
    """Return a `FolderSource` for `top`, followed by one for each store below it.

    A folder is a store if it has an id file. A store that has never needed a record has no id file, so a folder with
    documents directly in it counts too, unless it is inside another store, as an archive is.
    """
    files: list[File] = []
    roots: set[Path] = set()
    for path, type_, error in walk(top, backend.files()):
        if path.name == ID_FILE:
            roots.add(path.parent)
        elif type_ is Type.UNREADABLE and error:
            files.append(unopened(path, error))
        elif type_ is Type.FILE and (file := examine(path)):
            files.append(file)
    for folder in sorted({file.path.parent for file in files if file.stored and file.stored.kind in _AT_THE_TOP}):
        if roots.isdisjoint(folder.parents):
            roots.add(folder)
    roots.add(top)

    own, below = defaultdict[Path, list[File]](list), defaultdict[Path, list[File]](list)
    for file in files:
        nearest, *above = [folder for folder in file.path.parents if folder in roots] or [top]
        own[nearest].append(file)
        for folder in above:
            below[folder].append(file)
    return [FolderSource(root, top, own[root], below[root], backend) for root in sorted(roots)]
