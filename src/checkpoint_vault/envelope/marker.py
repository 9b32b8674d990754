"""The marker: what a stored document carries so that it can be opened. docs/format.md is the specification."""

import functools
import re
import secrets
from decimal import Decimal
from typing import Annotated, Any, Literal

import msgspec

from .._aead import sha256
from .._text import utf8
from ..errors import IntegrityError, VaultError
from ..vault import newer_format
from .document import Body, Document
from .format1.marker import Format1Marker, read_format1_marker
from .reach import is_code

MARKER_FORMAT = 2
MARKER_KEY = "__checkpoint_vault__"
_TAG_IN_REFERENCE = 16
_TAG_IN_BYTES = re.compile(MARKER_KEY.encode() + rb".{1,2000}?scope.{1,8}?([0-9a-f]{32})", re.DOTALL)

_HEX = re.compile("[0-9a-f]*")
_CANONICAL_END = re.compile("[^=]*|.[AQgw]==|..[AEIMQUYcgkosw048]=")
"""How base64 ends if its unused bits are zero, so that no other text gives the same bytes."""
_Hex = Annotated[str, msgspec.Meta(min_length=32, max_length=32)]


class Marker(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    """A marker of format 2.

    Attributes:
        mode: Whether the payload holds the `whole` body, or only what moved out of a `readable` one.
        id: The owner's id, which a store may keep only as a hash.
        scope: The scope's tag.
        time: When the document was saved, in Unix milliseconds.
        records: The id of the key record, and then those of the secrets records.
        ref: What the document's references have in common.
        code: Only in a store in memory: the classes and functions that a pickle cannot name.
    """

    format: Literal[2]
    mode: Literal["whole", "readable"]
    id: str
    scope: _Hex
    time: Annotated[int, msgspec.Meta(ge=0, lt=2**47)]
    records: Annotated[list[_Hex], msgspec.Meta(min_length=1)]
    ref: _Hex
    payload: bytes
    code: tuple[Any, ...] = ()

    def __repr__(self) -> str:
        return f"<marker, {self.mode}>"

    @property
    def is_whole(self) -> bool:
        return self.mode == "whole"

    def is_of(self, scope: str) -> bool:
        """Return True if the marker has this scope's tag.

        The tag is not authenticated here. A load does not rely on it: another scope's key cannot decrypt the payload.
        """
        return self.scope == scope_tag(scope)


AnyMarker = Marker | Format1Marker


@functools.lru_cache(maxsize=4096)
def scope_tag(scope: str) -> str:
    return sha256(b"checkpoint-vault scope " + utf8(scope))[:16].hex()


def new_ref(scope: str) -> str:
    """Return a random `ref` for a new marker: the middle part of each of the document's references.

    It begins with the start of the scope's tag, so a load can recognise the references even if the marker is lost.
    """
    return scope_tag(scope)[:_TAG_IN_REFERENCE] + secrets.token_hex(8)


def is_ref_of(ref: str, scope: str) -> bool:
    return ref.startswith(scope_tag(scope)[:_TAG_IN_REFERENCE])


def has_marker(holder: object) -> bool:
    return isinstance(holder, dict) and MARKER_KEY in holder


def read_marker(holder: Any) -> AnyMarker | None:
    """Parse the marker in `holder`, such as a checkpoint's metadata, or return `None` if it has none.

    Raises `IntegrityError` for a damaged marker, and `FormatVersionError` for a newer one.
    """
    if not isinstance(holder, dict) or MARKER_KEY not in holder:
        return None
    stored = holder[MARKER_KEY]
    try:
        try:
            marker = msgspec.convert(stored, Marker)
        except msgspec.ValidationError:
            if (version := _whole(stored["format"])) == 1:
                return read_format1_marker(stored)
            if type(version) is int and version > MARKER_FORMAT:
                raise newer_format("The stored document", version, MARKER_FORMAT) from None
            marker = msgspec.convert({**stored, "format": version, "time": _whole(stored["time"])}, Marker)
        is_hex = _HEX.fullmatch(marker.scope + marker.ref + "".join(marker.records))
        if is_hex and _CANONICAL_END.fullmatch(stored["payload"][-4:]) and all(map(is_code, marker.code)):
            return marker
    except (ValueError, TypeError, LookupError, msgspec.ValidationError):
        pass
    raise IntegrityError(f"The marker under {MARKER_KEY!r} is damaged or was changed. Restore it from a backup.")


def _whole(number: object) -> object:
    """Return a whole number as an `int`, since a database may give it back as a float or a `Decimal`."""
    return int(number) if isinstance(number, float | Decimal) and float(number).is_integer() else number


def marker_of(stored: Document) -> AnyMarker | None:
    return read_marker(stored.body[stored.holder])


def is_stored_form(holder: object) -> bool:
    """Return True if `holder` has a marker that a wrapper wrote, and not just data that looks like one."""
    try:
        return bool((marker := read_marker(holder)) and marker.records)
    except VaultError:
        return False


def tag_in_damaged(data: bytes) -> str | None:
    """Return the scope tag of the first marker in a file that no longer parses, if it can still be found."""
    found = _TAG_IN_BYTES.search(data)
    return found[1].decode() if found else None


def with_marker(document: Document, body: Body, marker: Marker) -> Document:
    """Return the document's stored form: `body` with the marker in its holder."""
    fields = msgspec.structs.asdict(marker) | {"payload": msgspec.to_builtins(marker.payload)}
    if not marker.code:
        del fields["code"]
    stored = document.with_body(body | {document.holder: body[document.holder] | {MARKER_KEY: fields}})
    stored.marker = marker
    return stored


def without_marker(stored: Document) -> Body:
    holder = stored.body[stored.holder].copy()
    del holder[MARKER_KEY]
    return stored.body | {stored.holder: holder}
