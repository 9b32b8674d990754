"""Replaces the secrets in a document with references, and puts them back. This package does no I/O.

A save calls `freeze` and then `redact`; a load calls `restore`. Most other exports describe the stored formats, for the
stores and the maintenance commands.
"""

from .capture import CapturedBody, CapturedObject
from .document import Body, Document, PlainDocument
from .entries import (
    BASES,
    COPY_KINDS,
    ENCODED,
    MAX_SECRET_SIZE,
    PACKED,
    Entry,
    RecordContents,
    decode_contents,
    encode_contents,
    is_secret,
    is_secret_type,
    reveal,
    secret_entry,
    value_of,
)
from .explain import explain
from .json_objects import JsonCodec, SessionCodec
from .memory_objects import MemoryCodec
from .objects import ObjectCodec, plain_scalar
from .payload import open_payload
from .policy import Mode, Policy
from .reach import ATOMS, attributes_of, parts_of
from .redact import Frozen, Redacted, freeze, redact, without_secrets
from .references import (
    MARKER_FORMAT,
    MARKER_KEY,
    REFERENCE,
    Marker,
    detach,
    has_marker,
    is_reference,
    read_marker,
    record_named_by,
)
from .refusal import Refusal
from .restore import records_referred_to, restore, restoring

__all__ = [
    "ATOMS",
    "BASES",
    "COPY_KINDS",
    "ENCODED",
    "MARKER_FORMAT",
    "MARKER_KEY",
    "MAX_SECRET_SIZE",
    "PACKED",
    "REFERENCE",
    "Body",
    "CapturedBody",
    "CapturedObject",
    "Document",
    "Entry",
    "Frozen",
    "JsonCodec",
    "Marker",
    "MemoryCodec",
    "Mode",
    "ObjectCodec",
    "PlainDocument",
    "Policy",
    "RecordContents",
    "Redacted",
    "Refusal",
    "SessionCodec",
    "attributes_of",
    "decode_contents",
    "detach",
    "encode_contents",
    "explain",
    "freeze",
    "has_marker",
    "is_reference",
    "is_secret",
    "is_secret_type",
    "open_payload",
    "parts_of",
    "plain_scalar",
    "read_marker",
    "record_named_by",
    "records_referred_to",
    "redact",
    "restore",
    "restoring",
    "reveal",
    "secret_entry",
    "value_of",
    "without_secrets",
]
