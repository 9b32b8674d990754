"""Recognises and parses a marker written as one line of JSON, the form used in stores that keep only text."""

import json
from typing import Any

from ..errors import IntegrityError, raise_detached
from ..redaction import MARKER_KEY

_START = "{" + json.dumps(MARKER_KEY)


def is_marker_line(text: object) -> bool:
    """Return True if `text` starts like a marker line, with or without a byte order mark added by an editor."""
    return isinstance(text, str) and text.startswith((_START, "\ufeff" + _START))


def holder_for(looks_marked: bool) -> dict[str, Any]:
    """Return the initial value of a new document's holder, the dict that will take its marker.

    Pass `looks_marked=True` if the application's own data looks like a marker. The dict then has the marker's key,
    which makes the save write a real marker ahead of that data, so that a load cannot mistake the data for one.
    """
    return {MARKER_KEY: None} if looks_marked else {}


def parse_marker_line(line: str) -> dict[str, Any]:
    """Parse a line that passed `is_marker_line` into a dict. Raises `IntegrityError` if it is not valid JSON."""
    try:
        return dict(json.loads(line.removeprefix("\ufeff")))
    except (ValueError, RecursionError):
        raise_detached(IntegrityError(f"The line that starts with {_START} is damaged. Restore it from a backup."))
