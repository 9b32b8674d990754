"""The value that `find` and `replace` look for."""

import json
import pickletools
from collections.abc import Iterable, Iterator
from dataclasses import replace

from ..._text import utf8
from ...detect import KnownValues, named_texts
from ...envelope import is_secret, reveal
from ...errors import SetupError
from ...vault import Entry, Record
from ..records import Problem, RecordInfo, RecordRow, entries_of

Value = object
"""A `str`, `bytes` or secret object."""

WITHHELD = "<withheld>"
_SHORTEST = 8  # bytes; a shorter value is found only where it is a whole word


def bytes_of(value: Value, name: str) -> bytes:
    """Return the argument `name`, a str, bytes or secret, as bytes. Raises `SetupError` if it is blank or invalid."""
    revealed = reveal(value) if is_secret(value) else value
    if not isinstance(revealed, str | bytes) or not revealed.strip():
        raise SetupError(f"`{name}` must be a str, bytes or a secret, and not empty.")
    return utf8(revealed)


def texts_of(entry: Entry) -> list[bytes]:
    """Return an entry's texts to search: its value, and any strings in a secret subclass's own attributes."""
    return [entry.value, *(utf8(item) for _, _, item in entry.attributes if isinstance(item, str))]


class Sought:
    """The value that `find` or `replace` looks for, with methods to search for it and to keep it out of reports.

    The search ignores white space around the value, accepts either line ending, and finds encoded forms too.
    """

    def __init__(self, value: Value) -> None:
        self.exact = bytes_of(value, "value")
        bare = self.exact.strip()
        lines = bare.replace(b"\r\n", b"\n")
        self._spellings = {bare, lines, lines.replace(b"\n", b"\r\n")}
        self._is_short = len(bare) < _SHORTEST
        self.known = KnownValues()
        (self.known.add_secrets if self._is_short else self.known.add_copies)(self._spellings)

    def equals(self, text: bytes) -> bool:
        return text.strip() in self._spellings

    def is_in(self, text: bytes) -> bool:
        return self.equals(text) or self.known.holds(text)

    def is_in_record(self, record: Record) -> bool:
        return self.is_in_any(text for entry in entries_of(record) for text in texts_of(entry))

    def is_in_payload(self, payload: bytes) -> bool:
        """Return True if a document's decrypted state, a pickle or JSON, holds the value.

        A pickle keeps strings unchanged, so its bytes can be searched directly unless the value is short.
        """
        if payload.startswith(b"\x80") and not self._is_short:
            return self.known.holds(payload)
        return self.is_in_any(_texts_in(payload))

    def row(self, row: RecordRow) -> RecordRow:
        """Return the row, withholding a scope, workflow or id that contains the value.

        The value must not appear in the report, and a session's id may itself be the token that leaked.
        """
        return replace(row, scope=self.shown(row.scope), workflow=self.shown(row.workflow), id=self.shown(row.id))

    def problem(self, problem: Problem) -> Problem:
        return Problem(problem.kind, self.shown(problem.subject), self.shown(problem.detail))

    def infos(self, infos: list[RecordInfo]) -> list[RecordInfo]:
        """Return the record descriptions, with `<withheld>` in place of an owner that contains the sought value."""
        return [RecordInfo(info.record, self.shown(info.owner)) for info in infos]

    def shown(self, text: str) -> str:
        """Return `text`, or `<withheld>` if it contains the value."""
        return WITHHELD if self.is_in(utf8(text)) else text

    def is_in_any(self, texts: Iterable[str | bytes]) -> bool:
        """Return True if any of the texts holds the value. They are joined, as one search costs far less than many."""
        encoded = [utf8(text) for text in texts]
        return bool(encoded) and (any(map(self.equals, encoded)) or self.known.holds(b"\0".join(encoded)))


def _texts_in(payload: bytes) -> Iterator[str | bytes]:
    """Yield the strings and bytes in a pickle or in JSON, without unpickling anything."""
    if payload.startswith(b"\x80"):
        values = (argument for _, argument, _ in pickletools.genops(payload))
    else:
        values = (text for text, _ in named_texts(json.loads(payload)))
    return (value for value in values if isinstance(value, str | bytes))
