"""Finds cleartext in stored checkpoints and sessions, without loading them."""

from checkpoint_vault.maintenance.scanning.documents import Hit, find_hits
from checkpoint_vault.maintenance.scanning.files import scan
from checkpoint_vault.maintenance.scanning.limits import UnreadableError
from checkpoint_vault.maintenance.scanning.report import Finding, ScanReport, Skipped, Unreadable

__all__ = ["Finding", "Hit", "ScanReport", "Skipped", "Unreadable", "UnreadableError", "find_hits", "scan"]
