"""Finds cleartext in stored checkpoints and sessions, without loading them."""

from .documents import Hit, find_hits
from .files import scan
from .limits import UnreadableError
from .report import Finding, ScanReport, Skipped, Unreadable

__all__ = ["Finding", "Hit", "ScanReport", "Skipped", "Unreadable", "UnreadableError", "find_hits", "scan"]
