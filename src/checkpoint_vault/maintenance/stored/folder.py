"""What a store's folder proves about records."""

import contextlib
import stat
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path

from ..._files import sync
from ...stores import ID_FILE, folder_identity
from ...vault import CheckedBackend, Label
from ..records import stored_label
from .documents import has_header, parse_stored
from .files import files_under, read_file, skim

_SUFFIXES = (".json", ".jsonl", ".msgpack")
_WHOLE_FILE = ("checkpoint", "session")


@dataclass(frozen=True, slots=True)
class StoredFile:
    """A store's file. `name` is its path below the folder, and `kind` and `records` are a `StoredDocument`'s."""

    path: Path
    name: str
    kind: str
    records: frozenset[str] = frozenset()
    workflow: str = ""
    error: str | None = None
    """Why the system would not read it, which is no sign of damage."""
    is_text: bool = False

    @property
    def readable(self) -> bool:
        return self.kind != "damaged"

    @property
    def in_use(self) -> bool:
        """Whether a store would load it where it lies, unlike a `.bak` file or an archived checkpoint."""
        if self.kind in _WHOLE_FILE and "/" in self.name:
            return False
        return self.is_text or self.name.endswith(_SUFFIXES)


def inspect_file(path: Path, name: str) -> StoredFile | None:
    """Return `None` for a file that is absent, is some other JSON, or is an empty history."""
    try:
        data = read_file(path)
    except (FileNotFoundError, IsADirectoryError):
        return None
    except OSError as error:
        return StoredFile(path, name, "damaged", error=error.strerror)
    except ValueError:
        return StoredFile(path, name, "damaged")
    document = parse_stored(data) if data or not name.endswith(".jsonl") else None
    if document is None:
        return None
    workflow = document.content["workflow_name"] if document.kind == "checkpoint" else ""
    return StoredFile(path, name, document.kind, document.records, workflow, is_text=has_header(data))


class FolderIndex:
    """One pass over all that is under a folder: its stored files, and every record id that any file has in it."""

    def __init__(self, root: Path, backend: CheckedBackend, without: Container[Path] = ()) -> None:
        self.root = root
        self.files: list[StoredFile] = []
        self.unopened: list[Path] = []
        self.mentioned: set[str] = set()
        self._backend = backend
        self._set_aside: set[str] = set()
        self._synced: set[Path] = set()
        self._is_empty = True
        for path in files_under(root, backend):
            if path.name != ID_FILE and path not in without:
                self._add(path, path.relative_to(root).as_posix())
        unparsed = {file for file in self.files if not (file.readable or file.records or file.is_text or file.error)}
        if unparsed and self._is_file_store():  # where a file of any name and content may be the user's own
            self.files = [file for file in self.files if file not in unparsed]
        self.identity = sole_identity(root)
        self._current = folder_identity(root)
        self._has_documents = any(file.readable for file in self.files)
        self._by_name = {file.name: file for file in self.files}

    def speaks_for(self, label: Label) -> bool:
        """Whether the record was written for this very folder. An emptied one proves nothing: its files may be away."""
        in_use = self._has_documents or (label.owner.kind == "file" and not self._is_empty)
        return in_use and bool(self.identity) and label.location.folder == self.identity

    def has_earlier_identity(self, record_id: str, label: Label) -> bool:
        """Whether the record was written for this folder before a restore or a `chown`, or for its original."""
        written_for, name = label.location
        if written_for in ("", self._current) or written_for.startswith("name:"):
            return False
        # A restore may also have lost the id file, which is hidden.
        return written_for[:32] == self._current[:32] or (
            name in self._by_name and record_id in self._by_name[name].records
        )

    def has_dropped(self, record_id: str, label: Label, before: float) -> bool:
        """Whether no file names the record, its own is gone or overwritten, and neither is from `before` or later."""
        if not self.speaks_for(label) or label.created >= before or self.unopened:
            return False
        if record_id in self.mentioned or label.location.file in self._set_aside:
            return False
        try:
            modified = (self.root / label.location.file).lstat().st_mtime
        except FileNotFoundError:
            return folder_identity(self.root) == self.identity
        except (OSError, ValueError):
            return False
        return modified < before and self._is_overwritten(record_id, label)

    def make_durable(self, label: Label) -> None:
        """Whoever removed or overwrote the record's file may not have synced, and a power cut could bring it back."""
        path = self.root / label.location.file
        for place in (path, *(self.root / parent for parent in Path(label.location.file).parents)):
            if place not in self._synced:
                with contextlib.suppress(FileNotFoundError):
                    sync(place)
                    self._synced.add(place)

    def notes(self, earlier: int) -> list[str]:
        """Say what keeps this folder from proving records gone."""
        notes = [f"{path} cannot be opened and could name any record, so all are kept." for path in self.unopened]
        if earlier:
            notes.append(
                f"Records of an earlier identity of {self.root}: {earlier:,}. It was restored or copied, or its owner "
                "or mode was set. They are never collected until `checkpoint-vault adopt` takes them over."
            )
        return notes

    def _add(self, path: Path, name: str) -> None:
        try:
            ids, marked = skim(path)
        except FileNotFoundError:
            return
        except OSError:
            self.unopened.append(path)
            ids, marked = set(), False
        self.mentioned |= ids
        self._is_empty = False
        if name.endswith(".corrupt"):  # FileSessionStore moves a damaged session aside as `.<name>.<hex>.corrupt`
            self._set_aside.add(name[1:].rsplit(".", 2)[0])
        if (marked or ("/" not in name and name.endswith(_SUFFIXES))) and (file := inspect_file(path, name)):
            self.files.append(file)

    def _is_file_store(self) -> bool:
        """Whether this is the root of an agent's file store, and of no other store."""
        used = [file for file in self.files if file.readable and file.in_use]
        labels = ((file, stored_label(self._backend, id_)) for file in used for id_ in file.records)
        return all(file.is_text for file in used) and any(
            its and its.location.file == file.name for file, its in labels
        )

    def _is_overwritten(self, record_id: str, label: Label) -> bool:
        """Damage can leave a file that parses and names no record or a wrong one, so an overwrite needs proof."""
        indexed = self._by_name.get(label.location.file)
        # A worker may have written it again since the pass.
        file = indexed and inspect_file(indexed.path, indexed.name)
        if file is None or not file.readable or record_id in file.records:
            return False
        if not file.records:
            return file.kind in _WHOLE_FILE
        successors = [stored_label(self._backend, successor) for successor in file.records]
        labels = [its for its in successors if its and its.location.file == label.location.file]
        # A history that was cut short at the end of a line still parses, but has no later message.
        is_later = file.kind in _WHOLE_FILE or any(its.created > label.created for its in labels)
        return len(labels) == len(successors) and is_later


def sole_identity(folder: Path) -> str:
    """A copy made of links shares the id file with its original, and then neither can be told from the other."""
    with contextlib.suppress(OSError):
        status = (folder / ID_FILE).lstat()
        if stat.S_ISREG(status.st_mode) and status.st_nlink == 1:
            return folder_identity(folder)
    return ""
