"""The tag by which a document in a shared store shows whose it is, without the vault.

A listing needs that, because another tenant's record may be erased or in another vault. A tag is only a hint: it is the
record that keeps a document from opening in another scope.
"""

from typing import Any, NamedTuple

from cryptography.hazmat.primitives.hashes import SHA256, Hash

from .._text import utf8
from ..redaction import MARKER_KEY, Document, record_named_by
from .store import record_of


class ScopeTag(NamedTuple):
    """A digest of a record's id and its scope, as a marker holds it."""

    record_id: str
    digest: str

    def is_of(self, scope: str) -> bool:
        return self.digest == _digest(self.record_id, scope)


def add_tag(stored: Document, scope: str) -> None:
    stored.body[stored.holder][MARKER_KEY]["scope"] = _digest(record_of(stored) or "", scope)


def tag_in(holder: dict[str, Any]) -> ScopeTag | None:
    """Return the tag of the marker in this dict, if there is one."""
    record_id = record_named_by(holder)
    digest = holder[MARKER_KEY].get("scope") if record_id else None
    return None if record_id is None or digest is None else ScopeTag(record_id, str(digest))


def has_tag_of(stored: Document, scope: str) -> bool | None:
    """Return whether the document is tagged as the scope's, or `None` if it has a record and no tag."""
    if record_of(stored) is None:
        return False
    tag = tag_in(stored.body[stored.holder])
    return None if tag is None else tag.is_of(scope)


def _digest(record_id: str, scope: str) -> str:
    digest = Hash(SHA256())
    digest.update(utf8(record_id + scope))
    return digest.finalize()[:16].hex()
