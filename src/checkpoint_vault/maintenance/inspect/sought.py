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
_SHORTEST = 8  # bytes; a shorter value counts only as a word of its own
_BATCH = 64


def bytes_of(value: Value, name: str) -> bytes:
    revealed = reveal(value) if is_secret(value) else value
    if not isinstance(revealed, str | bytes) or not revealed.strip():
        raise SetupError(f"`{name}` must be a str, bytes or a secret, and not empty.")
    return utf8(revealed)


def texts_of(entry: Entry) -> list[bytes]:
    """Return its value, and the text in a secret subclass's own attributes."""
    return [entry.value, *(utf8(item) for _, _, item in entry.attributes if isinstance(item, str))]


class Sought:
    """Matches the value without the white space around it, with either line ending, plainly or encoded."""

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
        """Return the ids of the records that hold the value. Entries stand in a plaintext as they are."""
        found = {id_ for id_, plaintext in plaintexts.items() if self._bare in plaintext}
        others = [(id_, plaintext.rstrip(b"\0") + b"\0") for id_, plaintext in plaintexts.items() if id_ not in found]
        for at in range(0, len(others), _BATCH):
            batch = dict(others[at : at + _BATCH])
            if self._known.holds(b"".join(batch.values())):
                found.update(id_ for id_, plaintext in batch.items() if self._known.holds(plaintext))
        if self._is_short:  # it may stand between entries by chance
            entries = ((id_, entry) for id_ in found for entry in decode_contents(plaintexts[id_]).entries)
            return {id_ for id_, entry in entries if any(map(self.is_in, texts_of(entry)))}
        return found

    def is_in_payload(self, payload: bytes) -> bool:
        """Search decrypted state: a pickle, which keeps strings as they are, or JSON."""
        if payload.startswith(b"\x80") and not self._is_short:
            return self._known.holds(payload)
        return self._is_in_any(_texts_in(payload))

    def rows(self, records: Iterable[tuple[str, bytes]]) -> list[RecordRow]:
        """A session's id may be the very token that leaked."""
        rows = [row_of(id_, read_label(id_, record)) for id_, record in records]
        if not self._is_in_any({text for row in rows for text in (row.scope, row.workflow, row.id)}):
            return rows
        return [
            replace(row, scope=self.shown(row.scope), workflow=self.shown(row.workflow), id=self.shown(row.id))
            for row in rows
        ]

    def infos(self, infos: list[RecordInfo]) -> list[RecordInfo]:
        return [RecordInfo(info.record, self.shown(info.owner)) for info in infos]

    def shown(self, text: str) -> str:
        return WITHHELD if self.is_in(utf8(text)) else text

    def _is_in_any(self, texts: Iterable[str | bytes]) -> bool:
        """One search of many texts costs far less than one of each."""
        encoded = [utf8(text) for text in texts]
        return any(map(self.equals, encoded)) or self._known.holds(b"\0".join(encoded))


def _texts_in(payload: bytes) -> Iterator[str | bytes]:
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
