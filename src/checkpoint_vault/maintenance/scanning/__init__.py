"""Finds cleartext secrets in stored state and text files. No file is unpickled."""

from ...detect import UnreadableError
from .commands import scan, scan_storage
from .content import hits_in, stored_bytes, stored_data
from .documents import find_hits
from .report import Finding, ScanReport
