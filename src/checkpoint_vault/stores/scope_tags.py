"""Scope tags, which show the scope that owns a document in a shared store without a look-up in the vault.

A listing needs them, because another tenant's record may have been erased or may be in another vault. A tag is only a
hint. What stops a document from loading in another scope is that its record does not decrypt there.
"""

from typing import Any, NamedTuple

from cryptography.hazmat.primitives.hashes import SHA256, Hash

from .._text import utf8
from ..redaction import MARKER_KEY, Document, record_named_by
from .store import record_of


class ScopeTag(NamedTuple):
    """The scope tag in a marker: a record's id, and a digest of that id together with the record's scope."""

    record_id: str
    digest: str

    def is_of(self, scope: str) -> bool:
        return self.digest == _digest(self.record_id, scope)


def add_tag(stored: Document, scope: str) -> None:
    """Add the tag for `scope` to the marker of a stored document, in place."""
    stored.body[stored.holder][MARKER_KEY]["scope"] = _digest(record_of(stored) or "", scope)


def tag_in(holder: dict[str, Any]) -> ScopeTag | None:
    """Return the scope tag of the marker in `holder`, or `None` if there is no marker or it has no tag."""
    record_id = record_named_by(holder)
    digest = holder[MARKER_KEY].get("scope") if record_id else None
    return None if record_id is None or digest is None else ScopeTag(record_id, str(digest))


def has_tag_of(stored: Document, scope: str) -> bool | None:
    """Return whether the document's tag matches `scope`, or `None` if the document has a record but no tag.

    A document without a record belongs to no scope, so the result for it is False.
    """
    if record_of(stored) is None:
        return False
    tag = tag_in(stored.body[stored.holder])
    return None if tag is None else tag.is_of(scope)


def _digest(record_id: str, scope: str) -> str:
    digest = Hash(SHA256())
    digest.update(utf8(record_id + scope))
    return digest.finalize()[:16].hex()
