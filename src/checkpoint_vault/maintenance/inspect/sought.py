"""The value that `find` and `replace` look for."""

import json
import pickletools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from ..._text import utf8
from ...detect import KnownValues
from ...errors import SetupError
from ...redaction import Entry, decode_contents, is_secret, reveal
from ...vault import read_label
from ..records import RecordInfo, RecordRow, row_of

Value = object
"""A `str`, `bytes` or secret object."""

WITHHELD = "<withheld>"
_SHORTEST = 8  # bytes; a shorter value is found only where it is a whole word
_BATCH = 64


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
        self._bare, self._is_short = bare, len(bare) < _SHORTEST
        self._known = KnownValues()
        (self._known.add_secrets if self._is_short else self._known.add_copies)(self._spellings)

    def equals(self, text: bytes) -> bool:
        return text.strip() in self._spellings

    def is_in(self, text: bytes) -> bool:
        return self.equals(text) or self._known.holds(text)

    def holders(self, plaintexts: Mapping[str, bytes]) -> set[str]:
        """Return the ids of the records that hold the value.

        Entries appear unchanged in a record's plaintext, so most plaintexts can be searched without being decoded.
        """
        found = {id_ for id_, plaintext in plaintexts.items() if self._bare in plaintext}
        others = [(id_, plaintext.rstrip(b"\0") + b"\0") for id_, plaintext in plaintexts.items() if id_ not in found]
        for at in range(0, len(others), _BATCH):
            batch = dict(others[at : at + _BATCH])
            if self._known.holds(b"".join(batch.values())):
                found.update(id_ for id_, plaintext in batch.items() if self._known.holds(plaintext))
        if self._is_short:  # a short value may occur by chance in the bytes between entries
            entries = ((id_, entry) for id_ in found for entry in decode_contents(plaintexts[id_]).entries)
            return {id_ for id_, entry in entries if any(map(self.is_in, texts_of(entry)))}
        return found

    def is_in_payload(self, payload: bytes) -> bool:
        """Return True if a document's decrypted state, a pickle or JSON, holds the value.

        A pickle keeps strings unchanged, so its bytes can be searched directly unless the value is short.
        """
        if payload.startswith(b"\x80") and not self._is_short:
            return self._known.holds(payload)
        return self._is_in_any(_texts_in(payload))

    def rows(self, records: Iterable[tuple[str, bytes]]) -> list[RecordRow]:
        """Return a report row for each record, withholding any scope, workflow or id that contains the value.

        The value must not appear in the report, and a session's id may itself be the token that leaked.
        """
        rows = [row_of(id_, read_label(id_, record)) for id_, record in records]
        if not self._is_in_any({text for row in rows for text in (row.scope, row.workflow, row.id)}):
            return rows
        return [
            replace(row, scope=self.shown(row.scope), workflow=self.shown(row.workflow), id=self.shown(row.id))
            for row in rows
        ]

    def infos(self, infos: list[RecordInfo]) -> list[RecordInfo]:
        """Return the record descriptions, with `<withheld>` in place of an owner that contains the sought value."""
        return [RecordInfo(info.record, self.shown(info.owner)) for info in infos]

    def shown(self, text: str) -> str:
        """Return `text`, or `<withheld>` if it contains the value."""
        return WITHHELD if self.is_in(utf8(text)) else text

    def _is_in_any(self, texts: Iterable[str | bytes]) -> bool:
        """Return True if any of the texts holds the value. They are joined, as one search costs far less than many."""
        encoded = [utf8(text) for text in texts]
        return any(map(self.equals, encoded)) or self._known.holds(b"\0".join(encoded))


def _texts_in(payload: bytes) -> Iterator[str | bytes]:
    """Yield the strings and bytes in a pickle or in JSON, without unpickling anything."""
    if payload.startswith(b"\x80"):
        yield from (argument for _, argument, _ in pickletools.genops(payload) if isinstance(argument, str | bytes))
        return
    pending = [json.loads(payload.decode("utf-8", "surrogatepass"))]
    while pending:
        value = pending.pop()
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict | list):
            pending += [*value, *value.values()] if isinstance(value, dict) else value
