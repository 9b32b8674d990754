"""Finds cleartext secrets in stored state and text files. It runs no stored code."""

from ...detect import UnreadableError
from .commands import scan, scan_storage
from .documents import find_hits, hits_in, stored_bytes, stored_data
from .report import Finding, ScanReport
