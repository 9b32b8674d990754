"""`FolderSource`: reads a store's folder as files, and finds the stores below a folder."""

import contextlib
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path, PurePath
from typing import BinaryIO

from ..._aead import sha256
from ..._files import TEMPORARY_PREFIX, retry_if_locked, sync_folders
from ..._text import utf8
from ...errors import RootKeyError, StorageError, VaultError
from ...keys.text import parse_key
from ...stores import ID_FILE, Folder, folder_identity, is_marker_line, open_regular, torn_file_of
from ..records import Problem
from .documents import DAMAGED, MARKER, OTHER, Stored, is_todo_name, parse_file
from .source import Run, Seen, Source
from .walk import Type, walk

SUFFIXES = (".json", ".jsonl", ".msgpack")
_AT_THE_TOP = ("checkpoint", "session", "history")
"""The kinds whose files lie directly in their store's folder."""
_MEMORY_INDEX, _INDEX_TITLE = "memories.md", "# Memory Index"
_LEFT_BY_A_STORE = re.compile(rf"{re.escape(TEMPORARY_PREFIX)}.*|\..*\.(tmp|corrupt|torn)")
_CHUNK = 8 * 2**20
_SAMPLED = 20
_LONG_ID = 64


class FolderSource(Source):
    """A store whose documents are read directly from the files in `root`.

    `below` has the folders of other stores inside `root`, which are skipped. The `vault_files` are never opened.
    `holds_text` is True for an agent's file store, where every text file is a document.
    """

    root: Path

    def __init__(self, root: Path, run: Run, vault_files: Collection[Path], below: Collection[Path]) -> None:
        super().__init__(run)
        self.root, self.name, self.identity = root, str(root), folder_identity(root)
        self.holds_text = False
        self.other_files: list[Path] = []
        """The files in the folder that no store would load. It is set when `documents` has finished."""
        self._long_ids: dict[str, str] = {}
        self._vault_files, self._below = vault_files, below
        self.files = Folder(lambda: root)
        self.files.private = True  # for what a command creates in it. The folder's own mode stays as it is.

    @property
    def identities(self) -> Collection[str]:
        with contextlib.suppress(OSError):
            status = (self.root / ID_FILE).stat()
            return [self.identity, f"{self.identity[:32]}-{status.st_ino:x}-{status.st_ctime_ns:x}"]  # as in format 1
        return []

    def documents(self) -> Iterator[Stored]:
        names, self.gap = [], None
        for path, type_, error in walk(self.root, self._vault_files, skip=self._below):
            if type_ is Type.UNREADABLE and error:
                detail = f"It cannot be opened: {error.strerror}. Fix that, and run the command again."
                self.gap = Problem("not-listed", str(path), detail)
            elif type_ is Type.FILE and path.name != ID_FILE:
                names.append(str(path)[len(str(self.root / "-")) - 1 :])
        self.count, others = len(names), []
        if any(protector.settings.ids for protector in self.protectors.values()):
            self._ask_for_ids()
        for name in names:
            stored = self.read(name)
            others += [] if stored and stored.is_live else [self.root / name]
            yield from filter(None, [stored])
        self.other_files = others

    def read(self, key: str) -> Stored | None:
        name, path = PurePath(key), self.root / key
        is_leftover = _LEFT_BY_A_STORE.fullmatch(name.name) is not None
        is_text = self.holds_text and not name.name.startswith(TEMPORARY_PREFIX)
        is_named = name.suffix in SUFFIXES and not is_leftover and (len(name.parts) == 1 or is_todo_name(name))
        try:
            with open_regular(path) as file:
                modified = os.fstat(file.fileno()).st_mtime
                if not (is_text or name.suffix in SUFFIXES or is_leftover or _has_marker(file)):
                    return None
                file.seek(0)
                data = file.read()
        except (FileNotFoundError, IsADirectoryError):
            return None
        except OSError as error:
            problem = f"It cannot be opened: {error.strerror}. Fix that, and run the command again."
            return Stored(name.as_posix(), str(path), DAMAGED, problem=problem)
        if (stored := parse_file(data, name, str(path), is_text=is_text)) is None or (is_text and is_root_key(data)):
            return None
        stored.modified, stored.id = modified, stored.id or self._long_ids.get(stored.key, "")
        stored.listed_for = self.listed_for.get(stored.id)
        if stored.kind in ("file", "todos"):
            stored.is_live = is_text or (not is_leftover and (stored.kind == "file" or name.suffix == ".json"))
        else:
            stored.is_live = (is_named or is_text) and stored.kind != OTHER
        return stored if stored.is_live or is_leftover or MARKER in data else None

    def remove(self, seen: Seen, *, dry_run: bool) -> bool | Problem:
        path = self.root / seen.key
        if not path.resolve().is_relative_to(self.root.resolve()):
            detail = "It is outside the folder, and was reached through a link. Give the folder that it is really in."
            return Problem("linked-file", seen.shown, detail)
        if dry_run:
            return True
        try:
            with self.files.locked():
                if (data := self.files.read(path)) is not None and sha256(data) != seen.version:
                    return False
                for each in (torn_file_of(path), path) if path.suffix in (".jsonl", ".msgpack") else (path,):
                    retry_if_locked(each.unlink)(missing_ok=True)
        except (OSError, StorageError) as error:
            reason = error.strerror if isinstance(error, OSError) else error
            return Problem("not-removed", seen.shown, f"{reason}. Fix that, and run the command again.")
        if is_todo_name(PurePath(seen.key)):
            with contextlib.suppress(OSError):  # the folder is named after the session, and may hold other lists
                path.parent.rmdir()
        return True

    def sync(self) -> None:
        sync_folders(self.root)

    def _ask_for_ids(self) -> None:
        """Call the wrappers' `ids` functions, to learn each document's scope and the ids too long for a file name."""
        try:
            listed = self.run(self.listed_by_ids())
        except VaultError as error:
            self.gap, self.listed_for, listed = Problem("not-listed", self.name, str(error)), {}, {}
        stores = {kind: protector.store for (kind, _), protector in self.protectors.items()}
        for id_, key in listed.items():
            for store in stores.values() if len(utf8(id_)) > _LONG_ID else ():
                with contextlib.suppress(Exception):
                    self._long_ids[store.path_of(key).relative_to(self.root.resolve()).as_posix()] = id_

    def leftovers(self, before: float) -> list[Path]:
        """Return the temporary files that killed saves left before the Unix time `before`."""
        found = []
        for path, type_, _ in walk(self.root, self._vault_files, follow_links=False, skip=self._below):
            with contextlib.suppress(OSError):
                if type_ is Type.FILE and path.name.startswith(TEMPORARY_PREFIX) and path.lstat().st_mtime < before:
                    found.append(path)
        return found


def stores_under(top: Path, run: Run, vault_files: Collection[Path]) -> list[FolderSource]:
    """Return a `FolderSource` for `top`, followed by one for each store below it.

    A folder is a store if it has an id file. A store that no wrapper has written to has no id file, so a folder with
    documents directly in it counts too, unless it is inside another store, as an archive folder would be.
    """
    roots, memories, samples = set[Path](), set[Path](), dict[Path, list[Path]]()
    for path, type_, _ in walk(top, vault_files):
        if path.name == ID_FILE:
            roots.add(path.parent)
        elif type_ is Type.FILE and path.name == _MEMORY_INDEX and path.parent != top and _is_index(path):
            memories.add(path.parent.parent)
        elif type_ is Type.FILE and path.suffix in SUFFIXES and len(samples.setdefault(path.parent, [])) < _SAMPLED:
            samples[path.parent].append(path)
    for folder in sorted(memories | samples.keys()):
        if roots.isdisjoint((folder, *folder.parents)) and (folder in memories or _has_documents(samples[folder])):
            roots.add(folder)
    roots.add(top)
    sources = [FolderSource(root, run, vault_files, roots) for root in sorted(roots)]
    for source in sources:
        source.holds_text = source.root in memories and not _has_documents(samples.get(source.root, []))
    return sources


def _has_documents(paths: list[Path]) -> bool:
    for path in paths:
        with contextlib.suppress(OSError), open_regular(path) as file:
            if (stored := parse_file(file.read(), PurePath(path.name), "")) and stored.kind in _AT_THE_TOP:
                return True
    return False


def _is_index(path: Path) -> bool:
    with contextlib.suppress(OSError), open_regular(path) as file:
        start = file.read(64).decode(errors="replace")
        return start.startswith(_INDEX_TITLE) or is_marker_line(start)
    return False


def is_root_key(data: bytes) -> bool:
    """Return True if a file's bytes are a root key, so that a key file is never treated as an agent's text file."""
    try:
        return len(data) < 1024 and bool(parse_key(data))
    except RootKeyError:
        return False


def _has_marker(file: BinaryIO) -> bool:
    """Return True if the marker's key occurs in a file, which may be too large to hold in memory."""
    window = b""
    while chunk := file.read(_CHUNK):
        if MARKER in (window := window[-len(MARKER) :] + chunk):
            return True
    return False
