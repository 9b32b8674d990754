"""Puts secrets back where references stand."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .._text import printable, utf8
from ..errors import ConfigMissingError, IntegrityError, RestoreError, VaultError, raise_detached
from .capture import Container
from .contents import Contents
from .encoded import decode_object
from .entries import ENCODED, PACKED, Entry, rebuild
from .packs import Pack, open_pack
from .references import REFERENCE, reference_prefix
from .strip import ENVELOPES


class Values:
    """Makes the value of each of a record's slots, for one load."""

    def __init__(
        self, record_id: str, contents: Contents, config: Mapping[str, str | bytes], packs: Sequence[Pack]
    ) -> None:
        self.prefix = reference_prefix(record_id)
        self.contents = contents
        self._config = config
        self._packs = packs
        self._opened: dict[int, list[object]] = {}

    def entry(self, reference: str) -> Entry:
        match = REFERENCE.fullmatch(reference)
        if match is None or int(match[2]) >= len(self.contents.entries):
            raise _changed("a reference names no slot of its record")
        return self.contents.entries[int(match[2])]

    def of(self, reference: str) -> object:
        return self.build(self.entry(reference))

    def build(self, entry: Entry) -> object:
        if entry.kind == ENCODED:
            return restoring(lambda: decode_object(entry.value, self.prefix, self.of))
        if entry.kind == PACKED:
            return self._unpack(entry)
        try:
            return rebuild(entry, entry.value if entry.config is None else utf8(self._config[entry.config]))
        except UnicodeDecodeError:
            if entry.config is None:
                raise_detached(_changed("its record has text that is not UTF-8"))
            raise_detached(ConfigMissingError(f"The config name {entry.config!r} must hold text. Set it to UTF-8."))

    def _unpack(self, entry: Entry) -> object:
        number, item = entry.position or (len(self._packs), 0)
        if number not in self._opened and 0 <= number < len(self._packs) and self._packs[number].digest == entry.value:
            self._opened[number] = restoring(lambda: open_pack(self._packs[number], self.of))
        if not 0 <= item < len(self._opened.get(number, ())):
            raise _changed("an object that holds a secret fails authentication")
        return self._opened[number][item]


def restoring(action: Callable[[], Any]) -> Any:
    """Run the application's own code on secrets. Its errors may quote them."""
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


class Found:
    """The places of the references that start with `prefix`. Unless `in_place`, `root` is a copy of the skeleton."""

    def __init__(self, body: dict[str, Any], prefix: str, *, in_place: bool) -> None:
        self.root = body if in_place else body.copy()
        self.places: list[tuple[Container, Any, str]] = []
        self.keyed: list[dict[Any, Any]] = []
        seen: dict[int, tuple[Container, Container]] = {}
        pending: list[Container] = [self.root]
        while pending:
            holder = pending.pop()
            if isinstance(holder, dict):
                for key in holder:
                    if type(key) is str and key.startswith(prefix):
                        self.keyed.append(holder)
                        break
            for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
                cls = type(value)
                if cls is str:
                    if value.startswith(prefix):
                        self.places.append((holder, key, value))
                elif cls is dict or cls is list:
                    if id(value) not in seen:
                        seen[id(value)] = value, (value if in_place else value.copy())
                        pending.append(seen[id(value)][1])
                    holder[key] = seen[id(value)][1]
                elif cls in ENVELOPES and type(value.data) is str and value.data.startswith(prefix):
                    self.places.append((holder, key, value.data))
        keys = (key for holder in self.keyed for key in holder if type(key) is str and key.startswith(prefix))
        self.references = {*keys, *(reference for _, _, reference in self.places)}


def fill(body: dict[str, Any], values: Values, *, in_place: bool) -> dict[str, Any]:
    found = Found(body, values.prefix, in_place=in_place)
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


def _changed(how: str) -> IntegrityError:
    return IntegrityError(f"The stored data was changed after it was saved: {how}. Restore it from a backup.")
