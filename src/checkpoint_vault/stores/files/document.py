"""A text file as a `Document`. A protected file is a marker line, and then a reference."""

import json

from ...envelope import Document, is_stored_form
from ..marker_line import holder_for, is_marker_line, parse_marker_line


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
