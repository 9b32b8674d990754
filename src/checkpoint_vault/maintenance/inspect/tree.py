"""Turns a stored document into a tree of plain data for `show`, with a note in place of each wrapped secret."""

import base64
import json
import math
import os
from collections.abc import Collection, Sequence
from typing import Any

from ..._framework import PICKLE_KEY, TYPE_KEY
from ...detect import Budget, Global, Instance, LimitError, Parts, Table, UnreadableError, read_pickle
from ...envelope import MARKER_KEY, REFERENCE, Marker
from ...vault import ENCODED, PACKED, Entry
from ..stored.documents import Part
from ..stored.opening import Opened


class Note(str):
    """Text that is not the application's: a class's name, or a placeholder such as `<withheld: secret>`."""


class Builder:
    """Converts each part of one document to a tree of dicts, lists, bytes and scalars.

    `secrets` collects the secret values that the builder meets and that the vault may not have, so that `show` can
    withhold their copies too.
    """

    def __init__(self) -> None:
        self.secrets: list[str | bytes] = []
        self._budget = Budget()
        self._above: set[int] = set()
        self._slots: Sequence[Entry] = ()
        self._moved: dict[str, Sequence[object]] = {}
        """The values that references stand for. The reference `vault:ID:N` stands for `_moved[ID][N]`."""
        self._packs: dict[str, list[list[Any]]] = {}

    def part(self, data: dict[str, Any], part: Part, opened: Opened | None) -> Any:
        """Return the tree of one part. `data`, the part as stored, is modified. `opened` is its payload, if any."""
        holder = next((it for it in (data, *data.values()) if isinstance(it, dict) and MARKER_KEY in it), {})
        fields = holder.pop(MARKER_KEY) if part.marker else {}
        holder.update(fields["own"] if isinstance(fields.get("own"), dict) else {})
        if opened is None:
            return self.build(data)
        self._slots, payload = opened.entries, opened.parsed(self._budget)
        self.secrets += filter(None, (os.environ.get(entry.config) for entry in opened.entries if entry.config))
        if not isinstance(marker := opened.marker, Marker):
            self._moved[marker.records[0]] = opened.entries
            self._packs[marker.records[0]] = [self._open_pack(pack) for pack in fields.get("packs", ())]
        elif not marker.is_whole:
            self._moved[marker.ref] = payload.get("moved")
            self.secrets += payload.get("credentials")
        if marker.is_whole:
            data |= {str(name): value for name, value in payload.pairs} if isinstance(payload, Table) else payload
        return self.build({name: value for name, value in data.items() if name != "marker" or value})

    def build(self, node: object) -> Any:
        self._budget.spend(1)
        if isinstance(node, str):
            return self._text(node)
        if node is None or isinstance(node, int | bytes):
            return node
        if isinstance(node, float):
            return node if math.isfinite(node) else str(node)
        if isinstance(node, Global):
            return Note(f"{node.module}:{node.name}")
        if not isinstance(node, list | tuple | dict | Table | Instance):
            return Note(f"<{type(node).__name__}>")
        if id(node) in self._above:
            return Note("<the object that holds this>")
        self._above.add(id(node))
        try:
            if isinstance(node, list | tuple):
                return [self.build(item) for item in node]
            if isinstance(node, Instance):
                return self._instance(node)
            table = node if isinstance(node, Table) else Table(list(node.items()))
            if isinstance(table.get(PICKLE_KEY), str) and table.get(TYPE_KEY) is not None:
                return self.build(self._unpickled(table.get(PICKLE_KEY)))
            return self._mapping(table.pairs)
        finally:
            self._above.remove(id(node))

    def _text(self, text: str) -> object:
        self._budget.unpack(len(text))  # a pickle can refer to one long string a million times
        found = REFERENCE.fullmatch(text)
        if not found or found[1] not in self._moved:
            return text
        moved = self._moved[found[1]][int(found[2])]
        if isinstance(moved, Entry):
            return self._entry(moved, self._packs[found[1]])
        return Note("<withheld: text with a credential>") if isinstance(moved, str | bytes) else self.build(moved)

    def _entry(self, entry: Entry, packs: list[list[Any]]) -> object:
        """Return what to show for a record's entry: a placeholder or, in format 1, the object that it holds."""
        if entry.kind == ENCODED:
            return self.build(json.loads(entry.value.decode("utf-8", "surrogatepass")))
        if entry.kind == PACKED and entry.position:
            return self.build(packs[entry.position[0]][entry.position[1]])
        if entry.config is not None:
            return Note(f"<withheld: config name {entry.config}>")
        return Note(f"<withheld: {entry.kind if entry.is_secret else 'text with a credential'}>")

    def _instance(self, instance: Instance) -> object:
        match instance.maker, instance.arguments:
            case Global(name="secret_in_slot"), [int(slot)] if 0 <= slot < len(self._slots):
                return self._entry(self._slots[slot], [])
            case Global(name="session_object"), [tree, _]:
                return self.build(tree)
            case Global(name="_reconstructor"), [cls, Global(name="object"), _]:  # the last is no part of the object
                instance.maker, instance.arguments = cls, []
        parts = Parts(instance, self._budget)
        if parts.secret:
            self.secrets += (value for value in parts.secret if isinstance(value, str | bytes))
            return Note("<withheld: secret>")
        others = {"__args__": parts.arguments, "__kwargs__": instance.keywords}
        others |= {"__state__": parts.unnamed, "__items__": instance.items}
        named: list[tuple[object, object]] = [pair for pair in others.items() if pair[1]]
        named += [pair for pair in parts.attributes if pair[1] is not None]  # a message's content has about 35
        return self._mapping([("__class__", parts.maker), *named, *instance.pairs])

    def _mapping(self, pairs: list[tuple[object, object]]) -> dict[str | bytes, Any]:
        mapping: dict[str | bytes, Any] = {}
        for key, value in pairs:
            name = self.build(key)
            if not isinstance(name, str | bytes):  # in the text of a composite key, the detector could miss something
                name = Note("<object>") if isinstance(name, list | dict) else str(name)
            mapping[name if isinstance(name, bytes) else unused(name, mapping)] = self.build(value)
        return mapping

    def _open_pack(self, pack: dict[str, Any]) -> Any:
        types = pack["types"]
        classes = self._unpickled(types[PICKLE_KEY]) if isinstance(types, dict) else ()
        return read_pickle(base64.b64decode(pack["pickle"]), self._budget, classes)[0]

    def _unpickled(self, encoded: Any) -> Any:
        try:
            return read_pickle(base64.b64decode(encoded), self._budget)[0]
        except LimitError:
            raise
        except (UnreadableError, ValueError):
            return Note("<a damaged pickle>")


def unused(name: str, mapping: Collection[object]) -> str:
    """Return `name`, with a number added if `mapping` already has that key.

    Withheld keys all look the same, and would otherwise overwrite one another's values.
    """
    return type(name)(f"{name} #{len(mapping) + 1}") if name in mapping else name
