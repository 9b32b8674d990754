"""A short way to restore encrypted plain data that has no wrapped secret: nearly every message of a history.

It accepts only the exact form that a save writes. `restore` judges everything else, and gives the same result for this.
"""

from collections.abc import Mapping

from .._aead import KEY_SIZE
from ..errors import IntegrityError
from .document import Document
from .entries import Contents, encode_contents
from .payload import open_payload
from .references import MARKER_FORMAT, MARKER_KEY, RECORD_ID, from_base64

_ONLY_A_KEY = encode_contents(Contents([], 0, bytes(KEY_SIZE)))[:-KEY_SIZE]
_KEY = slice(len(_ONLY_A_KEY), len(_ONLY_A_KEY) + KEY_SIZE)
_FIELDS = {"format", "record", "payload"}


def record_of_whole(stored: Document) -> str | None:
    """Return the record of a plain document that has just a payload in its marker, and `None` for any other."""
    holder = stored.body[stored.holder]
    marker = holder.get(MARKER_KEY) if stored.is_plain and type(holder) is dict else None
    if type(marker) is not dict or marker.keys() != _FIELDS or marker["format"] != MARKER_FORMAT:
        return None
    record = marker["record"]
    return record if type(record) is str and RECORD_ID.fullmatch(record) else None


def restore_whole(stored: Document, record_id: str | None, plaintexts: Mapping[str, bytes]) -> Document | None:
    """Return the document that was saved, or `None` if its record has more than a key or anything is amiss."""
    if record_id is None or not (plaintext := plaintexts[record_id]).startswith(_ONLY_A_KEY):
        return None
    try:
        payload = from_base64(stored.body[stored.holder][MARKER_KEY]["payload"])
        return stored.with_body(stored.from_json(open_payload(plaintext[_KEY], payload, record_id, ())))
    except (ValueError, TypeError, RecursionError, IntegrityError):
        return None
