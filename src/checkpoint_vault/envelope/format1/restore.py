"""Rebuilds a document of format 1 from its stored form and its own record."""

import io
import json
import pickle
from typing import Any

import msgspec

from ..._aead import KEY_SIZE, Cipher, sha256
from ...errors import IntegrityError
from ...vault import ENCODED, PACKED, Entry, RecordContents
from ..codec import Codec
from ..document import Body, Document
from ..marker import without_marker
from ..payload import unpickle
from ..references import changed, fill
from ..secrets import value_of
from ..session_objects import mapped, object_of
from ..unpickling import restoring
from .marker import Format1Marker

_to_json = json.JSONEncoder(separators=(",", ":"), default=str).encode


def decrypt_format1(marker: Format1Marker, contents: RecordContents, routing: Body) -> bytes | None:
    """Return a document's decrypted payload, a pickle or JSON, or `None` if it was saved in readable mode.

    Raises `IntegrityError` if the payload, its key or a routing field is missing or was changed.
    """
    key, payload = contents.payload_key, marker.payload
    if key is None and payload is None:
        return None
    associated = _to_json(["payload", 1, marker.records[0], *routing.values()]).encode()
    if not key or len(key) != KEY_SIZE or not payload or (data := Cipher(key).decrypt(payload, associated)) is None:
        raise IntegrityError(
            "The encrypted state fails authentication: it or a routing field was changed. Restore it from a backup."
        )
    return data


def restore_format1(stored: Document, marker: Format1Marker, contents: RecordContents, codec: Codec) -> Body:
    """Return the body as it was before it was saved.

    Raises `IntegrityError` if document and record do not match, and `RestoreError` if an object cannot be rebuilt.
    """
    body = without_marker(stored)
    body[stored.holder] = marker.fields.get("own", body[stored.holder])
    if not marker.records:
        return body
    data, value_in = decrypt_format1(marker, contents, stored.authenticated()), _Slots(marker, contents).value
    if data is None:
        _make_lists(body.get("state"), marker.fields.get("lists", ()))
    elif data.startswith(pickle.PROTO):
        return dict(unpickle(data, contents.entries, codec))
    else:
        body = restoring(lambda: stored.from_format1(json.loads(data)))
    in_place = stored.is_private or data is not None
    return restoring(lambda: fill(body, marker.records[0], contents.placed, value_in, in_place=in_place))


class _Slots:
    """Builds the value of each slot in a record."""

    def __init__(self, marker: Format1Marker, contents: RecordContents) -> None:
        self._prefix, self._entries = f"vault:{marker.records[0]}:", contents.entries
        self._packs = marker.fields.get("packs", ())

    def value(self, slot: int) -> object:
        entry = self._entries[slot]
        if entry.kind == ENCODED:
            return object_of(mapped(json.loads(entry.value.decode("utf-8", "surrogatepass")), self._filled))
        return self._unpack(entry) if entry.kind == PACKED else value_of(entry)

    def _filled(self, part: object) -> object:
        is_reference = isinstance(part, str) and part.startswith(self._prefix)
        return self.value(int(str(part).removeprefix(self._prefix))) if is_reference else part

    def _unpack(self, entry: Entry) -> object:
        """Return an object from a pack: a pickle without its secrets and classes, which is stored in the marker."""
        try:
            number, item = entry.position or (len(self._packs), 0)
            data, types = msgspec.convert(self._packs[number]["pickle"], bytes), tuple(self._packs[number]["types"])
        except (LookupError, TypeError, msgspec.ValidationError):
            data = b""
        if sha256(data) != entry.value:
            raise changed("an object that holds a secret fails authentication")
        filled = self._filled

        class Unpacker(pickle.Unpickler):
            def persistent_load(self, persistent_id: str | int) -> object:
                return filled(persistent_id) if isinstance(persistent_id, str) else types[persistent_id]

            def find_class(self, module: str, name: str) -> Any:
                raise pickle.UnpicklingError("a pack imports nothing")

        return Unpacker(io.BytesIO(data)).load()[item]


def _make_lists(state: Any, paths: Any) -> None:
    """Convert the conversations at `paths` in `state`, which were stored as tuples, back to lists."""
    try:
        for path in paths:
            holder = state
            for key in path[:-1]:
                holder = holder[key]
            if type(holder[path[-1]]) not in (tuple, list):
                raise TypeError
            holder[path[-1]] = list(holder[path[-1]])
    except (LookupError, TypeError):
        raise changed("a conversation that it was saved with is missing") from None
