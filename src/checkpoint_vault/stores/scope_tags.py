"""The tag by which a document in a shared store shows whose it is, without the vault.

A listing needs that, because another tenant's record may be erased or in another vault. A tag is only a hint: it is the
record that keeps a document from opening in another scope.
"""

from cryptography.hazmat.primitives.hashes import SHA256, Hash

from .._text import utf8
from ..redaction import MARKER_KEY, Document
from .store import record_of


def add_tag(stored: Document, scope: str) -> None:
    stored.body[stored.holder][MARKER_KEY]["scope"] = _tag(record_of(stored) or "", scope)


def has_tag_of(stored: Document, scope: str) -> bool | None:
    """Return whether the document is tagged as the scope's, or `None` if it has a record and no tag."""
    if (record_id := record_of(stored)) is None:
        return False
    tag = stored.body[stored.holder][MARKER_KEY].get("scope")
    return None if tag is None else bool(tag == _tag(record_id, scope))


def _tag(record_id: str, scope: str) -> str:
    digest = Hash(SHA256())
    digest.update(utf8(record_id + scope))
    return digest.finalize()[:16].hex()
