"""The marker as one line of JSON, for stores that keep nothing but text."""

import json
from typing import Any

from ..errors import IntegrityError, raise_detached
from ..redaction import MARKER_KEY

_START = "{" + json.dumps(MARKER_KEY)


def is_marker_line(text: object) -> bool:
    """Whether `text` starts as a marker does. An editor may have put a byte order mark before it."""
    return isinstance(text, str) and text.startswith((_START, "\ufeff" + _START))


def holder_for(looks_marked: bool) -> dict[str, Any]:
    """Return a new document's holder. One with the marker's key always gets a true marker, which comes first."""
    return {MARKER_KEY: None} if looks_marked else {}


def parse_marker_line(line: str) -> dict[str, Any]:
    """Raises `IntegrityError` unless `line`, which `is_marker_line`, is whole."""
    try:
        return dict(json.loads(line.removeprefix("\ufeff")))
    except (ValueError, RecursionError):
        raise_detached(IntegrityError(f"The line that starts with {_START} is damaged. Restore it from a backup."))
