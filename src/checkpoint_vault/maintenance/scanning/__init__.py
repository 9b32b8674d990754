"""Finds cleartext in stored checkpoints and sessions, without loading them."""

from ...detect import UnreadableError
from .commands import scan, scan_storage
from .documents import Hit, find_hits
from .report import Finding, ScanReport, Skipped, Unreadable

__all__ = [
    "Finding",
    "Hit",
    "ScanReport",
    "Skipped",
    "Unreadable",
    "UnreadableError",
    "find_hits",
    "scan",
    "scan_storage",
]
