"""What a folder of checkpoints or sessions says about records. Nothing is unpickled."""

import contextlib
import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from .._files import user_path
from ..errors import SetupError, VaultError
from ..stores import ID_FILE, SUFFIXES, folder_identity, kind_of, looks_like_checkpoint, read_document, record_in
from ..vault import CheckedBackend, Label
from .records import label_of

Folder = str | os.PathLike[str]


@dataclass(frozen=True)
class StoredFile:
    """A checkpoint or session file. `readable` is false where the record that it names cannot be told."""

    path: Path
    readable: bool
    record: str | None = None
    workflow: str = ""


def require_folder(folder: Folder) -> Path:
    path = Path(user_path(folder, "The folder's path"))
    if not os.fspath(folder) or not os.path.isdir(path) or not os.access(path, os.R_OK | os.X_OK):
        raise SetupError(f"{path} is not a folder that can be read. Give the folder of the checkpoints or sessions.")
    return path


def inspect_file(path: Path) -> StoredFile | None:
    """Return `None` for a file that is absent or is some other JSON."""
    try:
        document = read_document(path)
        kind = kind_of(document)
        if kind is None:
            return StoredFile(path, readable=False) if looks_like_checkpoint(document) else None
        return StoredFile(path, True, record_in(document), document["workflow_name"] if kind == "checkpoint" else "")
    except (FileNotFoundError, IsADirectoryError):
        return None
    except (OSError, ValueError, VaultError):
        return StoredFile(path, readable=False)


def stored_files(folder: Path) -> Iterator[StoredFile]:
    for name in sorted(os.listdir(folder)):
        if name.endswith(SUFFIXES) and (file := inspect_file(folder / name)):
            yield file


class Survey:
    """Decides which records a folder has provably let go of."""

    def __init__(self, folder: Path, files: list[StoredFile], backend: CheckedBackend) -> None:
        self._folder = folder
        self._backend = backend
        # An empty folder proves nothing: its files may have been moved, or its volume may not be mounted.
        self.identity = _sole_identity(folder) if any(file.readable for file in files) else ""
        self._named = {file.record for file in files}
        # FileSessionStore moves a damaged session aside as `.<name>.<hex>.corrupt`.
        self._set_aside = {name[1:].rsplit(".", 2)[0] for name in os.listdir(folder) if name.endswith(".corrupt")}

    def is_home_of(self, label: Label) -> bool:
        return bool(self.identity) and label.location.folder == self.identity

    def has_dropped(self, record_id: str, label: Label, before: float) -> bool:
        """Whether the record's own file is gone or names another record, and neither is from `before` or later."""
        if not self.is_home_of(label) or label.created >= before:
            return False
        if record_id in self._named or label.location.file in self._set_aside:
            return False
        path = self._folder / label.location.file
        try:
            modified = path.lstat().st_mtime
        except FileNotFoundError:
            return folder_identity(self._folder) == self.identity
        except (OSError, ValueError):
            return False
        return modified < before and self._is_overwritten(path, record_id, label)

    def _is_overwritten(self, path: Path, record_id: str, label: Label) -> bool:
        """Damage to a marker can leave valid JSON that names no record or a wrong one, and looks like an overwrite."""
        file = inspect_file(path)
        if file is None or not file.readable or file.record == record_id:
            return False
        if file.record is None:
            with contextlib.suppress(OSError):
                return record_id.encode() not in path.read_bytes()
            return False
        record = self._backend.get(file.record)
        successor = None if record is None else label_of(file.record, record)
        return successor is not None and successor.location.file == label.location.file


def _sole_identity(folder: Path) -> str:
    """A copy made of links shares the id file with its original, and then neither can be told from the other."""
    with contextlib.suppress(OSError):
        status = (folder / ID_FILE).lstat()
        if stat.S_ISREG(status.st_mode) and status.st_nlink == 1:
            return folder_identity(folder)
    return ""
