"""The form for stores that keep only text: the marker as one line of JSON, and then a reference or the text."""

import json
from typing import Any

from ..envelope import MARKER_KEY, Document, has_marker, is_stored_form, tag_in_damaged
from ..errors import IntegrityError, raise_detached

_START = "{" + json.dumps(MARKER_KEY)


class DamagedLineError(IntegrityError):
    """A marker line is not valid JSON. `tag` is the scope tag that can still be found in it, or `""`."""

    tag = ""


def is_marker_line(text: object) -> bool:
    """Return True if `text` starts like a marker line, with or without a byte order mark added by an editor."""
    return isinstance(text, str) and text.startswith((_START, "\ufeff" + _START))


def holder_for(value: object) -> dict[str, Any]:
    """Return the initial value of a new document's holder, the dict that will take its marker.

    `value` is the application's data at the place where a load looks for a marker. If it looks like one, the holder
    gets it too. The save then refuses a real marker, and encrypts a lookalike so that no load mistakes it for one.
    """
    if has_marker(value):
        return {MARKER_KEY: value[MARKER_KEY]}  # type: ignore[index]
    if not is_marker_line(value):
        return {}
    try:
        return {MARKER_KEY: parse_marker_line(str(value).partition("\n")[0]).get(MARKER_KEY)}
    except IntegrityError:
        return {MARKER_KEY: None}


def parse_marker_line(line: str) -> dict[str, Any]:
    """Parse a line that passed `is_marker_line` into a dict. Raises `DamagedLineError` if it is not valid JSON."""
    try:
        return dict(json.loads(line.removeprefix("\ufeff")))
    except (ValueError, RecursionError):
        error = DamagedLineError(f"The line that starts with {_START} is damaged. Restore it from a backup.")
        error.tag = tag_in_damaged(line.encode(errors="replace")) or ""
        raise_detached(error)


class TextDocument(Document):
    is_read_by_others = True

    @classmethod
    def to_save(cls, path: str, text: str) -> "TextDocument":
        return cls({"path": path}, {"text": text, cls.holder: holder_for(text)})

    @classmethod
    def parse(cls, stored: str) -> "TextDocument":
        """Return the document for a file's stored text. Raises a `VaultError` if its marker line is not JSON."""
        if not is_marker_line(stored):
            return cls({}, {"text": stored, cls.holder: {}})
        line, _, text = stored.partition("\n")
        holder = parse_marker_line(line)
        return cls({}, {"text": text.strip() if is_stored_form(holder) else text, cls.holder: holder})


def stored_text(document: Document) -> str:
    """Return the text to write to the file: the marker line, if the document has a marker, and then its text."""
    holder = document.body[document.holder]
    text: str = document.body["text"]
    return f"{json.dumps(holder)}\n{text}" if holder else text
