"""Shows a stored document as plain data, with every credential withheld. Nothing is unpickled."""

import base64
import json
import math
import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..._audit import audited
from ..._files import user_path
from ..._framework import PICKLE_KEY, TYPE_KEY
from ...detect import (
    Budget,
    Detector,
    Global,
    Hint,
    Instance,
    LimitError,
    Parts,
    Table,
    UnreadableError,
    named_texts,
    read_pickle,
)
from ...errors import IntegrityError, RecordMissingError, SetupError, StorageError, raise_detached
from ...redaction import ENCODED, MARKER_KEY, PACKED, REFERENCE, Entry, record_named_by
from ...vault import Keys, Records
from ..access import Target, unlocked
from ..records import known_values, stored_label
from ..stored.documents import DAMAGED, StoredDocument, parse_stored
from ..stored.files import read_file
from ..stored.walk import FolderPath, may_be_database


@dataclass(frozen=True)
class ShowReport:
    """The result of `show`: the document as JSON data, with its secrets withheld.

    A Python object appears as a dict of its `__class__` and its attributes that are not `None`.
    """

    document: Any

    @property
    def ok(self) -> bool:
        return True


class _Note(str):
    """A placeholder that `show` puts where a value is not shown, such as `<withheld: secret>`."""


def show(vault: Target, file: FolderPath, *, key: Keys | None = None) -> ShowReport:
    """Return the content of a store's file as plain data, with its encrypted state decrypted and secrets withheld.

    Plain-text copies of secrets are withheld too, and so is whatever the detector flags. Encrypted state can still
    reveal a credential that has no known shape and is in no record.

    Raises `SetupError` for a file that no store wrote, and `RecordMissingError` or `IntegrityError` as a load would.
    """
    with audited("show") as event, unlocked(vault, key) as records:
        document = _read(Path(user_path(file, "The file's path")), records)
        event.count = len(document.records)
        for record_id in sorted(document.records)[:1]:
            if label := stored_label(records.backend, record_id):
                event.record_id, (event.kind, event.scope, event.workflow, event.owner_id) = record_id, label.owner
        try:
            builder = _Builder(document, records)
            tree = builder.build(document.content)
            known = known_values(records)
            known.add_secrets(builder.secrets)
            texts: dict[str | bytes, Hint] = {}
            for text, hint in named_texts(_as_data(tree)):
                texts[text] = max(hint, texts.get(text, hint))
            return ShowReport(_censored(tree, Detector([known]).select(texts)))
        except (RecursionError, ValueError, LookupError, TypeError):
            raise_detached(StorageError("The file is nested too deeply to show, or is damaged. Run `verify`."))


def _read(path: Path, records: Records) -> StoredDocument:
    try:
        is_vault = any(map(path.samefile, records.backend.files())) or may_be_database(path, path.stat())
        document = None if is_vault else parse_stored(read_file(path))
    except OSError as error:
        raise SetupError(f"{path} cannot be read: {error.strerror}. Give a store's file.") from None
    if document is None or document.kind == DAMAGED:
        raise (IntegrityError if document and document.records else SetupError)(
            f"{path} is not a checkpoint, session, history or protected file, or is a damaged one. Check the path."
        )
    return document


class _Builder:
    """Turns a stored document into a tree of dicts, lists, bytes and scalars, with placeholders for its secrets.

    `secrets` collects the secret values that it comes across and that the vault may not have, so that `show` can
    withhold their copies too.
    """

    def __init__(self, document: StoredDocument, records: Records) -> None:
        self.secrets: list[str | bytes] = []
        self._budget = Budget()
        self._above: set[int] = set()
        self._entries: dict[str, list[Entry]] = {}
        self._packs: dict[str, list[list[Any]]] = {}
        self._record = ""
        items = document.content if isinstance(document.content, list) else [document.content]
        messages = {id(item.get("additional_properties")): item for item in items if isinstance(item, dict)}
        for holder in document.holders:
            record_id = record_named_by(holder) or ""
            if (opened := document.open(holder, records)) is None:
                raise RecordMissingError(
                    f"The vault at {records.backend} has no record {record_id}, which the file needs."
                )
            contents, payload = opened
            self.secrets += filter(None, map(os.environ.get, contents.config_names))
            self._entries[record_id], self._record = contents.entries, record_id
            marker = holder.pop(MARKER_KEY)
            holder.update(marker["own"] if isinstance(marker.get("own"), dict) else {})
            self._packs[record_id] = [self._open_pack(pack) for pack in marker.get("packs", ())]
            if payload is not None:
                is_pickle = payload.startswith(b"\x80")
                state: Any = read_pickle(payload.rstrip(b" "), self._budget)[0] if is_pickle else json.loads(payload)
                is_one = document.kind not in ("history", "items")
                whole: Any = messages.get(id(holder), document.content if is_one else holder)
                whole.update(state.pairs if isinstance(state, Table) else state)

    def build(self, node: object) -> Any:
        self._budget.spend(1)
        if isinstance(node, str):
            return self._text(node)
        if node is None or isinstance(node, int | bytes):
            return node
        if isinstance(node, float):
            return node if math.isfinite(node) else str(node)
        if isinstance(node, Global):
            return f"{node.module}:{node.name}"
        if not isinstance(node, list | tuple | dict | Table | Instance):
            return _Note(f"<{type(node).__name__}>")
        if id(node) in self._above:
            return _Note("<the object that holds this>")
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
        return self._slot(found[1], int(found[2])) if found and found[1] in self._entries else text

    def _slot(self, record_id: str, slot: int) -> object:
        """Return what to show for one entry of a record: the object that it holds, or a placeholder for a secret."""
        entry = self._entries[record_id][slot]
        if entry.kind == ENCODED:
            return self.build(json.loads(entry.value.decode("utf-8", "surrogatepass")))
        if entry.kind == PACKED and entry.position:
            return self.build(self._packs[record_id][entry.position[0]][entry.position[1]])
        if entry.config is not None:
            return _Note(f"<withheld: config name {entry.config}>")
        return _Note(f"<withheld: {entry.kind if entry.is_secret else 'text with a credential'}>")

    def _instance(self, instance: Instance) -> object:
        match instance.maker, instance.arguments:
            case Global(name="secret_in_slot"), [int(slot)] if self._record:
                return self._slot(self._record, slot)
            case Global(name="_reconstructor"), [cls, Global(name="object"), _]:  # the last is no part of the object
                instance.maker, instance.arguments = cls, []
        parts = Parts(instance, self._budget)
        if parts.secret:
            self.secrets += (value for value in parts.secret if isinstance(value, str | bytes))
            return _Note("<withheld: secret>")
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
                name = _Note("<object>") if isinstance(name, list | dict) else str(name)
            mapping[name if isinstance(name, bytes) else _unused(name, mapping)] = self.build(value)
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
            return _Note("<a damaged pickle>")


def _as_data(tree: object) -> object:
    """Return the tree in the form that the detector searches, without the notes that `show` put in place of values.

    Each object becomes a list of its parts, so that the name of the field that holds it applies to its items too.
    """
    if isinstance(tree, dict):
        fields = {name: _as_data(value) for name, value in tree.items()}
        return [fields, fields.pop("__args__", None), fields.pop("__items__", None)] if "__class__" in tree else fields
    return list(map(_as_data, tree)) if isinstance(tree, list) else None if isinstance(tree, _Note) else tree


def _censored(tree: object, selected: Collection[str | bytes]) -> Any:
    """Return the tree with placeholders for the `selected` texts, and with each bytes value replaced by its size."""
    if isinstance(tree, bytes):
        return f"<{len(tree):,} bytes>"
    if isinstance(tree, str):
        return "<withheld: text with a credential>" if tree in selected else str.__str__(tree)
    if isinstance(tree, list):
        return [_censored(item, selected) for item in tree]
    if isinstance(tree, dict):
        mapping: dict[str, Any] = {}
        for name, value in tree.items():
            mapping[_unused(_censored(name, selected), mapping)] = _censored(value, selected)
        return mapping
    return tree


def _unused(name: str, mapping: Collection[object]) -> str:
    """Return `name`, with a number added if `mapping` already has that key.

    Withheld keys all look the same, and would otherwise overwrite one another's values.
    """
    return type(name)(f"{name} #{len(mapping) + 1}") if name in mapping else name
