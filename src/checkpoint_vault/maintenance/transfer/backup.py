"""Backs up a vault, and folders in step with it, while workers run."""

import contextlib
import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

from ..._files import (
    TEMPORARY_PREFIX,
    create_private,
    make_private_folders,
    private_temporary,
    publish,
    retry_if_locked,
    sync,
)
from ...errors import SetupError, VaultUnavailableError
from ...vault import ATTEMPTS, CheckedBackend, parse_header
from ..access import Progress, Target, backend_of, command, pages
from ..records import Problem
from ..stored.documents import MARKER, parse_stored
from ..stored.files import Folder, files_under, read_file, require_folders
from .copy import CopyReport

_REREADS = 200


@command("backup", count="records")
def backup(
    vault: Target,
    path: str | os.PathLike[str],
    *,
    folders: Folder | Iterable[Folder] = (),
    progress: Progress | None = None,
) -> CopyReport:
    """Write a new SQLite vault at `path` that opens with today's root keys. Needs no key, and workers may run.

    It holds every record that exists from the start of the call to its end. Each of `folders` is copied into
    `<path>.folders`, and the backup holds the records that those copies name, although a worker's next turn removes a
    session's record. The file at `path` appears last.
    """
    target, roots = _require_path(path), [Path(os.path.abspath(root)) for root in require_folders(folders)]
    copies = target.with_name(f"{target.name}.folders")
    if len({root.name for root in roots}) < len(roots):
        raise SetupError("Two of the folders have the same name. Give the folder that holds both.")
    if any(target.resolve().is_relative_to(root.resolve()) for root in roots):
        raise SetupError(f"{target} is inside a folder that is to be copied. Give a path outside it.")
    with backend_of(vault) as source:
        parse_header(source.require_header())
        for place in [target, copies] if roots else [target]:
            if os.path.lexists(place):
                raise _taken(place)
        try:
            make_private_folders(target.parent)
            for _ in range(ATTEMPTS):
                with (
                    private_temporary(target) as temporary,
                    tempfile.TemporaryDirectory(prefix=TEMPORARY_PREFIX, dir=target.parent) as workspace,
                ):
                    snapshot = _Snapshot(source, Path(workspace) / "folders")
                    if snapshot.write(temporary, roots, progress):
                        if roots:
                            snapshot.copies.rename(copies)
                            sync(target.parent)  # or a power cut could leave the file without its folders
                        if not publish(temporary, target):
                            raise _taken(target)
                        made = [str(copies / root.name) for root in roots]
                        return CopyReport(str(target), snapshot.records, snapshot.findings, made)
        except OSError as error:
            raise SetupError(f"{target} cannot be written: {error.strerror}. Give another path.") from error
        raise VaultUnavailableError(f"The keys of {source} keep changing. Back it up when rotation ends.")


class _Snapshot:
    def __init__(self, source: CheckedBackend, copies: Path) -> None:
        self.copies = copies
        self.records = 0
        self.findings: list[Problem] = []
        self._source = source
        self._named: set[str] = set()

    def write(self, path: Path, roots: list[Path], progress: Progress | None) -> bool:
        """Return `False` if a rotation began, so that the header copied may not open every record."""
        header = self._source.require_header()
        retry_if_locked(path.unlink)()
        try:
            with contextlib.closing(CheckedBackend(path)) as destination:
                destination.swap_header(None, header)
                for root in roots:
                    self._copy_folder(root, destination)
                # The walk comes last, for records that are named only inside encrypted or pickled state.
                for page in pages(self._source, progress):
                    others = {id_: record for id_, record in page if id_ not in self._named}
                    destination.put(others)
                    self.records += len(others)
        finally:
            retry_if_locked(Path(f"{path}-journal").unlink)(missing_ok=True)
        return parse_header(self._source.require_header()).primary == parse_header(header).primary

    def _copy_folder(self, root: Path, destination: CheckedBackend) -> None:
        make_private_folders(self.copies / root.name)
        for path in files_under(root, self._source):
            try:
                data = self._read_with_records(path, destination)
            except FileNotFoundError:
                continue
            except OSError as error:
                self.findings.append(Problem("damaged-file", str(path), f"It was not copied: {error.strerror}."))
            else:
                create_private(self.copies / root.name / path.relative_to(root), data)

    def _read_with_records(self, path: Path, destination: CheckedBackend) -> bytes:
        """Return a version of the file whose records are now in `destination`. A record goes only after its file."""
        data = read_file(path)
        for _ in range(_REREADS):
            document = parse_stored(data) if MARKER in data else None
            wanted = [id_ for id_ in (document.records if document else ()) if id_ not in self._named]
            found = self._source.get_many(wanted)
            destination.put(found)
            self._named.update(found)
            self.records += len(found)
            # A history does not parse while a line is half appended.
            if len(found) == len(wanted) and not (document and document.kind == "damaged"):
                return data
            earlier, data = data, read_file(path)
            if data == earlier:
                break
        if len(found) < len(wanted):
            self.findings.append(
                Problem("missing-record", str(path), "The vault lacks its record, so it will not load.")
            )
        return data


def _taken(path: Path) -> SetupError:
    return SetupError(f"{path} exists, and a backup replaces nothing. Give the path of a new file.")


def _require_path(path: str | os.PathLike[str]) -> Path:
    """A URL taken for a path would put its password in a folder's name."""
    with contextlib.suppress(SetupError), contextlib.closing(CheckedBackend(path)) as backend:
        if backend.files():
            return Path(os.path.expanduser(path))
    raise SetupError("A backup is a file, so give a path. To fill another back end, use `checkpoint-vault copy`.")
