"""What a scan returns. Every field is plain data, safe to print."""

from dataclasses import dataclass


@dataclass(frozen=True, order=True)
class Finding:
    """Cleartext at `path` inside `file`. The path is empty for a finding about the file or folder itself."""

    file: str
    path: str
    kind: str


@dataclass(frozen=True, order=True)
class Unreadable:
    """A file or folder that could not be searched whole, and so is not known to be clean."""

    file: str
    reason: str


@dataclass(frozen=True, order=True)
class Skipped:
    """Something that is not stored state, and was not searched."""

    file: str
    reason: str


@dataclass(frozen=True)
class ScanReport:
    """The outcome of `scan`. `scanned` counts the files that were searched whole."""

    scanned: int
    findings: tuple[Finding, ...]
    unreadable: tuple[Unreadable, ...]
    skipped: tuple[Skipped, ...]

    @property
    def ok(self) -> bool:
        """Whether all stored state was read and found clean. A scan of nothing is not."""
        return self.scanned > 0 and not self.findings and not self.unreadable
