"""The wrappers for the framework's stores, and the one place that orders their writes."""

from .folder.files import SUFFIXES, kind_of, open_regular, parse_document, read_document, record_in
from .folder.listing import looks_like_checkpoint
from .folder.private import ID_FILE, folder_identity, location_in, make_file_private, make_folder_private

__all__ = [
    "ID_FILE",
    "SUFFIXES",
    "folder_identity",
    "kind_of",
    "location_in",
    "looks_like_checkpoint",
    "make_file_private",
    "make_folder_private",
    "open_regular",
    "parse_document",
    "read_document",
    "record_in",
]
