"""Finds cleartext in stored checkpoints and sessions, without loading them."""

from ..stored.limits import UnreadableError
from .documents import Hit, find_hits
from .files import scan
from .report import Finding, ScanReport, Skipped, Unreadable

__all__ = ["Finding", "Hit", "ScanReport", "Skipped", "Unreadable", "UnreadableError", "find_hits", "scan"]
