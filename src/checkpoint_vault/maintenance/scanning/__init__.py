"""Finds cleartext secrets in stored state and text files. No file is unpickled."""

from ...detect import UnreadableError
from .commands import scan, scan_storage
from .content import stored_bytes, stored_data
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
    "stored_bytes",
    "stored_data",
]
