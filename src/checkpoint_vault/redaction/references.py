"""The references that replace secrets in a stored document, and the marker that refers to their record."""

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from .._framework import CODEC_KEYS
from ..errors import IntegrityError
from ..vault import new_record_id, newer_format
from .capture import CapturedObject
from .document import Body, Document
from .entries import Entry, copy_entry, is_secret, secret_entry
from .refusal import Refusal
from .selection import Selection

MARKER_FORMAT = 1
MAX_SECRETS = 100_000
MARKER_KEY = "__checkpoint_vault__"
RECORD_ID = re.compile(r"[0-9a-f]{32}")
REFERENCE = re.compile(rf"vault:({RECORD_ID.pattern}):(0|[1-9][0-9]{{0,8}})")
_RESERVED = CODEC_KEYS | {MARKER_KEY}


class Pack(NamedTuple):
    """Objects that hold secrets, pickled without them and without their classes. See packs.py."""

    pickle: bytes
    types: tuple[object, ...]


@dataclass(slots=True)
class Marker:
    """The metadata added to a stored document: the id of its record, and any packs or encrypted payload.

    A marker without a `record` only says that anything in the document that looks like a marker or a reference is the
    application's own data. `lists` has the paths of lists that were stored as tuples.
    """

    record: str | None = None
    packs: list[Pack] = field(default_factory=list)
    payload: bytes | None = None
    lists: list[list[str]] = field(default_factory=list)


class EntryTable:
    """Collects the entries of a new record, and gives out a reference for each.

    It takes wrapped secrets, and the plain texts that `selection` says must move.
    """

    def __init__(self, selection: Selection | None = None, *, config_only: bool = False) -> None:
        self.record_id = new_record_id()
        self.prefix = reference_prefix(self.record_id)
        self.config_only = config_only
        self.slots: dict[Entry, int] = {}
        self.originals: dict[str, object] = {}
        self.packs: list[Pack] = []
        self._selection = selection
        self._secrets = 0

    def must_move(self, value: object) -> bool:
        return (type(value) is str or type(value) is bytes) and bool(self._selection and self._selection.has(value))

    def has_any(self, texts: list[str | bytes]) -> bool:
        """Return True if any of `texts`, which come from the captured body, must move to the record."""
        found = self._selection and self._selection.found
        return bool(found and not found.keys().isdisjoint(texts))

    def is_sensitive(self, obj: CapturedObject) -> bool:
        """Return True if `obj` holds a wrapped secret or a text that must move to the record."""
        return bool(obj.secrets) or self.has_any(obj.texts)

    def reference_for(self, value: object) -> str | None:
        """Add a secret or a selected text to the table and return its reference. Return `None` for other values."""
        if type(value) is str or type(value) is bytes:
            if self._selection and self._selection.has(value):
                return self.add(copy_entry(value, self._selection.found[value]), value)
            return None
        return self.add(secret_entry(value), value) if is_secret(value) else None

    def add(self, entry: Entry, original: object) -> str:
        reference = f"{self.prefix}{self.slots.setdefault(entry, len(self.slots))}"
        if reference not in self.originals:
            self.originals[reference] = original
            self._secrets += entry.is_secret
            if self._secrets > MAX_SECRETS:
                raise Refusal.of(original, f"is past the limit of {MAX_SECRETS:,} distinct secrets. Split the state.")
        elif entry.subclass and type(original) is not type(self.originals[reference]):
            raise Refusal.of(original, "has a class with the same name as another secret's class. Rename one.")
        return reference


def reference_prefix(record_id: str) -> str:
    """Return the text that starts each reference to this record. A slot number follows it."""
    return f"vault:{record_id}:"


def is_reference(text: str) -> bool:
    return REFERENCE.fullmatch(text) is not None


def attach(holder: object, marker: Marker) -> dict[str, Any]:
    """Return `holder`, such as a checkpoint's metadata or a session's state, with the marker in it."""
    stored: dict[str, Any] = {"format": MARKER_FORMAT, "record": marker.record}
    if marker.packs:
        stored["packs"] = [{"pickle": _to_base64(pack.pickle), "types": pack.types} for pack in marker.packs]
    if marker.payload is not None:
        stored["payload"] = _to_base64(marker.payload)
    if type(holder) is dict and all(type(key) is str and key not in _RESERVED for key in holder):
        return holder | {MARKER_KEY: stored}
    # The framework's codec could pickle this holder whole, but the marker must stay readable without unpickling.
    return {MARKER_KEY: stored | {"own": holder}}


def has_marker(holder: object) -> bool:
    return isinstance(holder, dict) and MARKER_KEY in holder


def record_named_by(holder: Any) -> str | None:
    """Return the record id from the marker in `holder`, or `None` if there is no marker or no record.

    `holder` may be decoded or still raw JSON data. Raises `IntegrityError` for a damaged marker, and
    `FormatVersionError` for a newer one.
    """
    if not has_marker(holder):
        return None
    stored = holder[MARKER_KEY]
    version = stored.get("format") if isinstance(stored, dict) else None
    if type(version) is int and version > MARKER_FORMAT:
        raise newer_format("The stored document", version, MARKER_FORMAT)
    if version != MARKER_FORMAT or "record" not in stored:
        raise _damaged()
    record = stored["record"]
    if record is None or (isinstance(record, str) and RECORD_ID.fullmatch(record)):
        return record
    raise _damaged()


def detach(stored: Document) -> tuple[Document, Marker | None]:
    """Return the document without its marker, and the marker or `None`. This undoes `attach`.

    Raises `IntegrityError` for a damaged marker, and `FormatVersionError` for a newer one.
    """
    holder = stored.body[stored.holder]
    if not has_marker(holder):
        return stored, None
    marker, own = read_marker(holder), dict(holder)
    fields = own.pop(MARKER_KEY)
    return with_body(stored, stored.body | {stored.holder: fields.get("own", own)}), marker


def with_body(document: Document, body: Body) -> Document:
    """Return a new document like `document`, with `body` as its body.

    This avoids the slower `dataclasses.replace`, because loading a history calls it thousands of times.
    """
    return type(document)(document.routing, body, document.source, document.workflow, document.is_private)


def read_marker(holder: Any) -> Marker:
    """Parse the marker in `holder`, which must have one. Raises `IntegrityError` if it is damaged."""
    record, stored = record_named_by(holder), holder[MARKER_KEY]
    try:
        packs = [Pack(from_base64(pack["pickle"]), tuple(pack["types"])) for pack in stored.get("packs", ())]
        payload = from_base64(stored["payload"]) if "payload" in stored else None
        lists = [list(path) for path in stored.get("lists", ())]
    except (ValueError, TypeError, LookupError, msgspec.ValidationError):
        raise _damaged() from None
    if record is None and (packs or payload is not None):
        raise _damaged()
    return Marker(record, packs, payload, lists)


def _to_base64(data: bytes) -> str:
    text: str = msgspec.to_builtins(data)
    return text


def from_base64(text: str) -> bytes:
    """Decode base64. Raises `ValueError` unless it is spelled canonically, so that any changed character is noticed."""
    data = msgspec.convert(text, bytes)
    if _to_base64(data) != text:
        raise ValueError
    return data


def _damaged() -> IntegrityError:
    return IntegrityError(f"The marker under {MARKER_KEY!r} is damaged or was changed. Restore it from a backup.")
