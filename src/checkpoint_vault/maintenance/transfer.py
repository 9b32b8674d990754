"""Copies a vault's encrypted bytes: to a backup file, or to another back end."""

import contextlib
import os
from dataclasses import dataclass
from pathlib import Path

from .._files import make_private_folders, private_temporary, publish
from ..backends.sqlite import MEMORY
from ..errors import SetupError, VaultUnavailableError
from ..vault import ATTEMPTS, Address, CheckedBackend, Keys, Records, parse_header
from .access import Progress, Target, backend_of, pages, unlocked
from .verification import Problem, authenticate


@dataclass(frozen=True)
class CopyReport:
    destination: str
    records: int
    findings: list[Problem]

    @property
    def ok(self) -> bool:
        return not self.findings


def backup(vault: Target, path: str | os.PathLike[str], *, progress: Progress | None = None) -> CopyReport:
    """Write a new SQLite vault at `path` that opens with today's root keys. Needs no key, and workers may run.

    It holds every record that exists from the start of the call to its end.
    """
    target = _require_path(path)
    taken = SetupError(f"{target} exists, and a backup replaces nothing. Give the path of a new file.")
    with backend_of(vault) as source:
        parse_header(source.require_header())
        if os.path.lexists(target):
            raise taken
        try:
            make_private_folders(target.parent)
            for _ in range(ATTEMPTS):
                with private_temporary(target) as temporary:
                    records = _snapshot(source, temporary, progress)
                    if records is not None:
                        if not publish(temporary, target):
                            raise taken
                        return CopyReport(str(target), records, [])
        except OSError as error:
            raise SetupError(f"{target} cannot be written: {error.strerror}. Give another path.") from error
        raise VaultUnavailableError(f"The keys of {source} keep changing. Back it up when rotation ends.")


def copy(vault: Target, to: Address, *, key: Keys | None = None, progress: Progress | None = None) -> CopyReport:
    """Copy the vault to a location that has none, and check every record there. The source is not changed.

    Run it again to finish after an interruption, or to add what workers have saved since.
    """
    if to == MEMORY:
        raise SetupError(f"A copy in {MEMORY} would be gone at once. Give a path or a URL.")
    with unlocked(vault, key) as records, backend_of(to) as destination:
        source, header = records.backend, records.refresh().raw
        if destination.is_same_place(source):
            raise SetupError(f"{destination} is the vault itself. Give another location.")
        fresh = destination.read_header() != header
        if fresh and not destination.swap_header(None, header):
            raise SetupError(
                f"{destination} holds another vault, or this one with other keys. Give a location that has none."
            )
        arrived = Records(destination, records.providers, create=False)
        for page in pages(source, progress):
            fitting = [(id_, record) for id_, record in page if len(record) <= destination.max_record_size]
            there = {} if fresh else {id_: held for id_, _ in fitting if (held := destination.get(id_)) is not None}
            destination.put({id_: record for id_, record in fitting if id_ not in there})
            # The destination may be a live vault that is being repaired from a backup: only damage is written over.
            differing = [(id_, there[id_], record) for id_, record in fitting if there.get(id_, record) != record]
            destination.replace([change for change in differing if authenticate(arrived, *change[:2])])
        findings: list[Problem] = []
        count = 0
        for record_id, record in source.walk():
            count += 1
            if (held := destination.get(record_id)) is None:
                large = len(record) > destination.max_record_size
                cause = "It is past the record size limit there." if large else "Stop the workers and copy again."
                findings.append(Problem("missing-record", record_id, f"It did not arrive. {cause}"))
            elif problem := authenticate(arrived, record_id, held):
                findings.append(problem)
        for side in (source, destination):
            if side.require_header() != header:
                raise VaultUnavailableError(f"The keys of {side} changed meanwhile. Copy again, to a new location.")
        return CopyReport(str(destination), count, findings)


def _require_path(path: str | os.PathLike[str]) -> Path:
    """A URL taken for a path would put its password in a folder's name."""
    with contextlib.suppress(SetupError), contextlib.closing(CheckedBackend(path)) as backend:
        if backend.files():
            return Path(os.path.expanduser(path))
    raise SetupError("A backup is a file, so give a path. To fill another back end, use `checkpoint-vault copy`.")


def _snapshot(source: CheckedBackend, path: Path, progress: Progress | None) -> int | None:
    """Return the number of records, or `None` if a rotation began and the header copied may not open them all."""
    header, count = source.require_header(), 0
    path.unlink()
    try:
        with contextlib.closing(CheckedBackend(path)) as destination:
            destination.swap_header(None, header)
            for page in pages(source, progress):
                destination.put(dict(page))
                count += len(page)
    finally:
        Path(f"{path}-journal").unlink(missing_ok=True)
    return count if parse_header(source.require_header()).primary == parse_header(header).primary else None
