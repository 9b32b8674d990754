"""Decrypts the payloads of a stored document for a command, and parses them without unpickling."""

import base64
import contextlib
import json
import pickle
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from ..._framework import PICKLE_KEY
from ...detect import Budget, Table, UnreadableError, read_pickle
from ...envelope import (
    MARKER_KEY,
    AnyMarker,
    Body,
    Marker,
    Owner,
    cipher_for,
    decrypt,
    decrypt_format1,
    reached,
    read_marker,
    reference,
)
from ...errors import FormatVersionError, IntegrityError, RecordMissingError, VaultError
from ...stores import is_marker_line, parse_marker_line
from ...vault import Entry, Record, Role, decode_contents, key_in
from ..records import Problem, entries_of
from .documents import MARKER, OTHER, Part, Stored
from .survey import Survey

UNOPENED = (FormatVersionError, IntegrityError, RecordMissingError, UnreadableError)
"""The errors that mean that one document cannot be read, as opposed to the whole vault being unreachable."""
_PENDING = "pending_request_info_events"
_STAND_INS: dict[str, Callable[[Body], Iterable[object]]] = {
    "checkpoint": lambda data: data["state"].values(),
    "session": lambda data: (value for name, value in data["state"].items() if name != MARKER_KEY),
    "history": lambda data: (content["text"] for content in data["contents"]),
    "todos": lambda data: (item["title"] for item in data["items"]),
    "file": lambda data: [data["text"].strip()],
    "json": lambda data: [data["value"]],
}


class ForeignError(IntegrityError):
    """A document is not under the id that it was saved with, or refers to another document's record."""


@dataclass(repr=False)
class Opened:
    """A decrypted payload, which is a pickle or JSON. `entries` has the wrapped secrets that it refers to, in order.

    A readable-mode document of format 1 has no payload. Its `entries` are then all the values that were taken out of
    it.
    """

    marker: AnyMarker
    payload: bytes | None
    entries: list[Entry] = field(default_factory=list)

    def parsed(self, budget: Budget) -> Any:
        """Return the payload as plain data, with a `Table` for each dict and an `Instance` for each object."""
        if self.payload is None or not self.payload.startswith(pickle.PROTO):
            return None if self.payload is None else json.loads(self.payload)
        return read_pickle(self.payload.rstrip(b" \0"), budget)[0]


def open_marker(survey: Survey, marker: AnyMarker, routing: Body, workflow: str = "") -> Opened:
    """Decrypt what one marker protects. Raises one of `UNOPENED` if a load would fail."""
    first, *others = (_record(survey, record_id) for record_id in marker.records)
    if not isinstance(marker, Marker):
        contents = decode_contents(first.plaintext) if first.label.role is Role.DOCUMENT else None
        if contents is None:
            raise ForeignError("It refers to the record of another document, and will not load.")
        return Opened(marker, decrypt_format1(marker, contents, routing), contents.entries)
    kind, scope, _ = first.label.place
    slots, payload = decrypt(marker, routing, cipher_for(key_in(first), Owner(kind, scope, workflow, marker.id)))
    entries = [entry for record in others for entry in entries_of(record)]
    return Opened(marker, payload, [entries[at] for at in slots])


def open_document(survey: Survey, stored: Stored) -> Iterator[Opened]:
    """Decrypt each part of a document. Raises one of `UNOPENED` if it would not load from where it is."""
    if stored.problem:
        raise IntegrityError(stored.problem)
    if stored.is_live and any(_has_data_beside(stored.kind, part) for part in stored.parts):
        raise IntegrityError(
            "It has data beside its encrypted state, and will not load. A worker without the wrapper has changed it. "
            "Wrap the store in every worker, and remove what was added or restore a backup."
        )
    for marker in stored.markers:
        opened = open_marker(survey, marker, stored.routing, stored.workflow)
        label = _record(survey, marker.records[0]).label
        saved_as = marker.id if isinstance(marker, Marker) else label.id
        # A file store that has lost its id file may lie below the folder that was given.
        is_here = stored.id in ("", saved_as) or (stored.kind == "file" and stored.id.endswith(f"/{saved_as}"))
        is_same = label.place.kind == stored.kind and label.workflow in ("", stored.workflow)
        if stored.is_live and stored.kind != OTHER and not (is_here and is_same):
            raise ForeignError("It was saved under another id or in another kind of store, and will not load here.")
        yield opened


def open_with_nested(survey: Survey, stored: Stored) -> Iterator[Opened]:
    """Like `open_document`, and also decrypt the histories and todo lists that a session or a checkpoint holds."""
    may_nest = stored.kind not in ("history", "file", "todos")
    own, nested = {id(part.holder.get(MARKER_KEY)) for part in stored.parts}, list[AnyMarker]()
    if may_nest and stored.form != "encrypted":
        nested += _markers_in(stored.content, own)
    for opened in open_document(survey, stored):
        yield opened
        if may_nest and opened.payload and MARKER in opened.payload:
            nested += _markers_in(opened.parsed(Budget()), own)
    for marker in nested:
        with contextlib.suppress(IntegrityError, RecordMissingError):  # the application's data may only quote it
            yield open_marker(survey, marker, {})


def problem_of(stored: Stored, error: VaultError) -> Problem:
    """Return the finding for a document that raised one of `UNOPENED`."""
    kinds = {RecordMissingError: "missing-record", ForeignError: "foreign-record"}
    return Problem(kinds.get(type(error), "damaged-file"), stored.shown, str(error))


def waits_for_reply(survey: Survey, stored: Stored) -> bool:
    """Return True if a checkpoint has a pending request. Raises one of `UNOPENED` if it would not load."""
    for opened in open_document(survey, stored):
        if opened.marker.is_whole:
            body = opened.parsed(Budget())
            pending = body.get(_PENDING) if isinstance(body, Table) else None
            return not isinstance(pending, Table) or bool(pending.pairs)
    return bool(stored.content.get(_PENDING))


def _has_data_beside(kind: str, part: Part) -> bool:
    """Return True if an encrypted part has data in a field that should hold only its reference."""
    if not isinstance(marker := part.marker, Marker) or not marker.is_whole or kind not in _STAND_INS:
        return False
    try:
        return any(value != reference(marker.ref, 0) for value in _STAND_INS[kind](part.data))
    except (LookupError, TypeError, AttributeError):
        return True


def _record(survey: Survey, record_id: str) -> Record:
    if (record := survey.record(record_id)) is None:
        raise RecordMissingError(f"It needs record {record_id}, which this vault lacks, and will not load.")
    if record.label.role is Role.EMPTY:
        raise RecordMissingError("Its records were erased. Run `erase` again, with its store.")
    return record


def _markers_in(root: object, own: set[int]) -> Iterator[AnyMarker]:
    """Yield the well-formed markers inside plain data, parsed pickles or live objects, except those in `own`."""
    for node in reached(root):
        with contextlib.suppress(VaultError, ValueError, TypeError):
            if isinstance(node, str) and is_marker_line(node):
                yield from _markers_in(parse_marker_line(node), own)
            elif isinstance(node, dict | Table):
                if isinstance(encoded := node.get(PICKLE_KEY), str) and MARKER in (data := base64.b64decode(encoded)):
                    yield from _markers_in(read_pickle(data, Budget()), own)
                if (found := node.get(MARKER_KEY)) is not None and id(found) not in own:
                    marker = read_marker({MARKER_KEY: dict(found.pairs) if isinstance(found, Table) else found})
                    yield from [marker] if marker and marker.records else []
