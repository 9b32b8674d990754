"""The report that a scan returns. Every field is plain data, safe to print."""

from dataclasses import dataclass


@dataclass(frozen=True, order=True)
class Finding:
    """One item in a scan's report: cleartext of some `kind` at `path` inside `file`.

    `path` is empty if the finding is about the file or folder itself, such as its name or its permissions.
    """

    file: str
    path: str
    kind: str


@dataclass(frozen=True, order=True)
class Unsearched:
    """A file, folder or document that the scan did not search completely, and the reason."""

    file: str
    reason: str


@dataclass(frozen=True)
class ScanReport:
    """The result of `scan` or `scan_storage`. `scanned` counts the files and documents that were searched in full.

    What is `unreadable` is not known to be clean, and makes the scan fail. What was `skipped` on purpose does not.
    """

    scanned: int
    findings: tuple[Finding, ...]
    unreadable: tuple[Unsearched, ...]
    skipped: tuple[Unsearched, ...]

    @property
    def ok(self) -> bool:
        """True if all stored state was read and found clean. False if nothing was scanned."""
        return self.scanned > 0 and not self.findings and not self.unreadable
