"""Replaces the references in a loaded document with the values from its record."""

from collections.abc import Callable, Mapping
from typing import Any

from .._text import printable, utf8
from ..errors import ConfigMissingError, IntegrityError, RestoreError, VaultError, raise_detached
from .capture import Container
from .document import Body, Document
from .entries import ENCODED, PACKED, Entry, RecordContents, value_of
from .json_objects import decode_object
from .objects import ENVELOPES
from .packs import digest_of, open_pack
from .payload import open_payload, unpickle_body
from .policy import Policy
from .references import REFERENCE, Marker, reference_prefix, with_body


def restore(
    stored: Document, marker: Marker, contents: RecordContents, policy: Policy, config: Mapping[str, str | bytes]
) -> Document:
    """Return the document as it was before redaction.

    `stored` is the loaded document with its `marker` detached, and `contents` come from the marker's record. Raises
    `IntegrityError` if document and record do not fit together, and `RestoreError` if an object cannot be rebuilt.
    """
    values = _Values(marker, contents, config, shares=policy.codec.deep_copies)
    return with_body(stored, _restored_body(stored, marker, values, policy))


def _restored_body(stored: Document, marker: Marker, values: "_Values", policy: Policy) -> Body:
    contents = values.contents
    if contents.payload_key is None and marker.payload is None:
        _make_lists(stored.body.get("state"), marker.lists)
        return _fill(stored.body, values, in_place=stored.is_private)
    data = open_payload(contents.payload_key, marker.payload, marker.record or "", stored.authenticated())
    if stored.is_pickled:
        body: Body = restoring(lambda: unpickle_body(data, values.in_slot, policy.allowed_types))
        return body
    body = restoring(lambda: stored.from_json(data))
    return _fill(body, values, in_place=True) if contents.placed else body


def records_referred_to(body: Body) -> set[str]:
    """Return the record ids of the texts in `body` that look like references."""
    matches = map(REFERENCE.fullmatch, _Places(body, "vault:", in_place=True).references)
    return {match[1] for match in matches if match}


class _Values:
    """Builds the value of each slot in a record, for one load. With `shares`, a packed object is built only once."""

    def __init__(
        self, marker: Marker, contents: RecordContents, config: Mapping[str, str | bytes], *, shares: bool
    ) -> None:
        self.prefix = reference_prefix(marker.record or "")
        self.contents = contents
        self._config = config
        self._packs = marker.packs
        self._shares = shares
        self._opened: dict[int, list[object]] = {}

    def entry(self, reference: str) -> Entry:
        match = REFERENCE.fullmatch(reference)
        if match is None or int(match[2]) >= len(self.contents.entries):
            raise _changed("a reference points to a slot that its record does not have")
        return self.contents.entries[int(match[2])]

    def of(self, reference: str) -> object:
        return self._build(self.entry(reference))

    def in_slot(self, slot: int) -> object:
        return self._build(self.contents.entries[slot])

    def _build(self, entry: Entry) -> object:
        if entry.kind == ENCODED:
            return restoring(lambda: decode_object(entry.value, self.prefix, self.of))
        if entry.kind == PACKED:
            return self._unpack(entry)
        try:
            return value_of(entry, entry.value if entry.config is None else utf8(self._config[entry.config]))
        except UnicodeDecodeError:
            if entry.config is None:
                raise_detached(_changed("its record has text that is not UTF-8"))
            raise_detached(ConfigMissingError(f"The config name {entry.config!r} must hold text. Set it to UTF-8."))

    def _unpack(self, entry: Entry) -> object:
        number, item = entry.position or (len(self._packs), 0)
        objects = self._opened.get(number, [])
        if not objects and 0 <= number < len(self._packs) and digest_of(self._packs[number]) == entry.value:
            objects = restoring(lambda: open_pack(self._packs[number], self.of))
            self._opened[number] = objects if self._shares or len(objects) > 1 else []
        if not 0 <= item < len(objects):
            raise _changed("an object that holds a secret fails authentication")
        return objects[item]


def restoring(action: Callable[[], Any]) -> Any:
    """Return `action()`, and replace any exception other than a `VaultError` with a `RestoreError`.

    The action runs the application's own code on secrets, so the original exception might quote one.
    """
    try:
        return action()
    except VaultError:
        raise
    except Exception as error:
        raise_detached(
            RestoreError(
                f"An object that holds a secret could not be rebuilt ({printable(type(error).__name__)}). Load it with "
                "the version of its class that saved it, and with its type registered."
            )
        )


class _Places:
    """Finds where `body` has references that start with `prefix`, as values (`places`) or dict keys (`keyed`).

    `root` is `body` itself if `in_place`, and otherwise a duplicate of its dicts and lists.
    """

    def __init__(self, body: dict[str, Any], prefix: str, *, in_place: bool) -> None:
        self.root = body if in_place else body.copy()
        self.places: list[tuple[Container, Any, str]] = []
        seen: dict[int, Container] = {}
        holders: list[Any] = [self.root]
        keys: set[object] = set()
        for holder in holders:
            if is_dict := type(holder) is dict:
                keys.update(holder)
            for key, value in holder.items() if is_dict else enumerate(holder):
                cls = type(value)
                if cls is str:
                    if value.startswith(prefix):
                        self.places.append((holder, key, value))
                elif (cls is dict or cls is list) and (value or not in_place):
                    if (number := id(value)) not in seen:
                        seen[number] = made = value if in_place else value.copy()
                        holders.append(made)
                    if not in_place:
                        holder[key] = seen[number]
                elif cls in ENVELOPES and type(value.data) is str and value.data.startswith(prefix):
                    self.places.append((holder, key, value.data))
        in_keys = {key for key in keys if type(key) is str and key.startswith(prefix)}
        self.keyed = (
            [each for each in holders if type(each) is dict and not in_keys.isdisjoint(each)] if in_keys else []
        )
        self.references = {*in_keys, *(reference for _, _, reference in self.places)}


def _fill(body: dict[str, Any], values: _Values, *, in_place: bool) -> dict[str, Any]:
    """Return `body` with values in place of its references. Raises `IntegrityError` if their number has changed."""
    found = _Places(body, values.prefix, in_place=in_place)
    if len(found.references) != values.contents.placed:
        raise _changed("it does not have the references that it was saved with")
    # Packs go last: in memory, their objects may share a dict or list that must be whole when they are built.
    for packed in (False, True):
        due = {reference for reference in found.references if (values.entry(reference).kind == PACKED) is packed}
        for holder, key, reference in found.places:
            if reference in due:
                holder[key] = values.of(reference)
    for holder in found.keyed:
        items = [(values.of(key) if key in found.references else key, item) for key, item in holder.items()]
        holder.clear()
        holder.update(items)
        if len(holder) != len(items):
            raise ConfigMissingError("Two keys of one dict now have the same config value. Give them distinct values.")
    return found.root


def _make_lists(state: Any, paths: list[list[str]]) -> None:
    """Convert the conversations at `paths` in `state`, which were stored as tuples, back to lists."""
    for path in paths:
        try:
            holder = state
            for key in path[:-1]:
                holder = holder[key]
            if type(holder[path[-1]]) not in (tuple, list):
                raise TypeError
            holder[path[-1]] = list(holder[path[-1]])
        except (LookupError, TypeError):
            raise _changed("a conversation that it was saved with is missing") from None


def _changed(how: str) -> IntegrityError:
    return IntegrityError(f"The stored data was changed after it was saved: {how}. Restore it from a backup.")
