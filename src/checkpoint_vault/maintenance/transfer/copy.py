"""Copies a vault's encrypted bytes to another back end."""

from dataclasses import dataclass, field

from ...backends.sqlite import MEMORY
from ...errors import SetupError, VaultUnavailableError
from ...vault import Address, Keys, Records
from ..access import Progress, Target, backend_of, command, pages, unlocked
from ..inspect.verify import authenticate
from ..records import Problem


@dataclass(frozen=True)
class CopyReport:
    """`folders` are the copies that a backup made of the stores' folders."""

    destination: str
    records: int
    findings: list[Problem]
    folders: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not self.findings


@command("copy", count="records")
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
