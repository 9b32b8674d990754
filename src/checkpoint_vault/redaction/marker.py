"""The marker: the one reserved key by which stored data names its record."""

import base64
from dataclasses import dataclass, field
from typing import Any

from .._framework import CODEC_KEYS
from ..errors import IntegrityError
from ..vault import FORMAT, newer_format
from .packs import Pack
from .references import MARKER_KEY, RECORD_ID

_RESERVED = CODEC_KEYS | {MARKER_KEY}


@dataclass(frozen=True)
class Marker:
    """Without a `record`, it only says that whatever looks like a marker or a reference is the user's own."""

    record: str | None = None
    packs: list[Pack] = field(default_factory=list)
    payload: bytes | None = None
    lists: list[list[str]] = field(default_factory=list)


def attach(holder: object, marker: Marker) -> dict[str, Any]:
    """Return `holder`, a checkpoint's metadata or a session's state, with the marker in it."""
    stored: dict[str, Any] = {"format": FORMAT, "record": marker.record}
    if marker.packs:
        stored["packs"] = [{"pickle": _to_base64(pack.pickle), "types": pack.types} for pack in marker.packs]
    if marker.lists:
        stored["lists"] = marker.lists
    if marker.payload is not None:
        stored["payload"] = _to_base64(marker.payload)
    if type(holder) is dict and all(type(key) is str and key not in _RESERVED for key in holder):
        return holder | {MARKER_KEY: stored}
    # The codec could pickle this holder whole, and the marker must stay readable without unpickling.
    return {MARKER_KEY: stored | {"own": holder}}


def has_marker(holder: object) -> bool:
    return isinstance(holder, dict) and MARKER_KEY in holder


def record_named_by(holder: Any) -> str | None:
    """Return the record id in a holder that is decoded or is still raw JSON."""
    if not has_marker(holder):
        return None
    stored = holder[MARKER_KEY]
    version = stored.get("format") if isinstance(stored, dict) else None
    if type(version) is int and version > FORMAT:
        raise newer_format("The stored checkpoint or session", version)
    if version != FORMAT or "record" not in stored:
        raise _damaged()
    record = stored["record"]
    if record is None or (isinstance(record, str) and RECORD_ID.fullmatch(record)):
        return record
    raise _damaged()


def detach(holder: Any) -> tuple[Any, Marker | None]:
    """Undo `attach`."""
    if not has_marker(holder):
        return holder, None
    record, stored = record_named_by(holder), holder[MARKER_KEY]
    try:
        packs = [Pack(_from_base64(pack["pickle"]), tuple(pack["types"])) for pack in stored.get("packs", ())]
        payload = _from_base64(stored["payload"]) if "payload" in stored else None
        lists = [list(path) for path in stored.get("lists", ())]
    except (ValueError, TypeError, LookupError):
        raise _damaged() from None
    if record is None and (packs or payload is not None):
        raise _damaged()
    own = stored["own"] if "own" in stored else {key: value for key, value in holder.items() if key != MARKER_KEY}
    return own, Marker(record, packs, payload, lists)


def _to_base64(data: bytes) -> str:
    return base64.b64encode(data).decode("ascii")


def _from_base64(text: str) -> bytes:
    """Raise `ValueError` for all but the one canonical spelling, so that no changed character goes unnoticed."""
    data = base64.b64decode(text, validate=True)
    if len(text) % 4 or ((spare := len(data) % 3) and _to_base64(data[-spare:]) != text[-4:]):
        raise ValueError
    return data


def _damaged() -> IntegrityError:
    return IntegrityError(f"The marker under {MARKER_KEY!r} is damaged or was changed. Restore it from a backup.")
