"""What becomes of the objects in a document. That depends on what the wrapped store does with them."""

import copy
from collections.abc import Collection, Sequence
from typing import Any

from agent_framework import WorkflowEvent, WorkflowMessage

from .document import Body
from .entries import PACKED, Entry, is_secret
from .packs import cannot_restore, digest_of, make_pack, open_pack
from .reach import held_by
from .references import EntryTable
from .capture import CapturedObject, CapturedBody

ENVELOPES = (WorkflowMessage, WorkflowEvent)
"""A storage may rely on finding these in a checkpoint, so an empty one stays, with the reference as its `data`."""


class ObjectCodec:
    """For a storage that pickles each object by itself. Any storage that is not known better is taken to."""

    deep_copies = False
    """Whether the store keeps a deep copy, and so what objects share."""

    is_json = False
    """Whether the store uses the session codec."""

    def deep_copy(self, body: Body) -> Body:
        """For a codec with `deep_copies`: return the copy that the store would make."""
        raise NotImplementedError

    def capture(self, value: object, captured: CapturedBody) -> CapturedObject:
        """Look at an object, before the first `await`."""
        obj = CapturedObject(value, captured, copying=True).look()
        if isinstance(value, str | int | float) and not any(map(is_secret, held_by(value, set()))):
            # The framework writes an enum member or other subclass of these as its plain value.
            obj.plain = plain_scalar(value)
            obj.as_text = obj.plain if isinstance(obj.plain, str) else ""
            obj.texts.append(obj.as_text)
        return obj

    def references(self, objects: Sequence[CapturedObject], captured: CapturedBody, table: EntryTable) -> dict[CapturedObject, str]:
        """Enter the objects that hold a secret or a copy in `table`, and return their references."""
        references = {}
        for obj in filter(table.is_sensitive, objects):
            # Clean messages travel beside the pack, where the storage pickles them at a third of the cost.
            clean = {id(message) for message, texts in obj.separable_messages() if not table.has_any(texts)}
            [references[obj]] = enter_pack([obj.value], table, clean - {id(obj.value)})
        return references

    def stored(self, obj: CapturedObject, reference: str | None, table: EntryTable) -> object:
        """Return what the store is given in the object's place."""
        if reference is None or type(obj.value) not in ENVELOPES:
            return reference or obj.value
        envelope: Any = copy.copy(obj.value)
        envelope.data = None
        if isinstance(envelope, WorkflowMessage):
            envelope.original_request_info_event = None
        rest = CapturedObject(envelope).look()
        if rest.secrets or any(map(table.must_move, rest.texts)):
            return reference
        envelope.data = reference
        return envelope


def enter_pack(values: Sequence[object], table: EntryTable, shared: Collection[int] = ()) -> list[str]:
    """Pack `values`, see that the pack opens, and return a reference for each."""
    pack = make_pack(values, table.reference_for, shared)
    try:
        open_pack(pack, table.originals.__getitem__)
    except Exception as error:
        for value in values if len(values) > 1 else ():
            enter_pack([value], table, shared)  # to find the one at fault
        raise cannot_restore(values[0], error) from None
    digest, number = digest_of(pack), len(table.packs)
    table.packs.append(pack)
    return [table.add(Entry(PACKED, digest, position=(number, item)), value) for item, value in enumerate(values)]


def plain_scalar(value: str | int | float) -> str | int | float:
    if isinstance(value, str):
        return str.__str__(value)
    return int.__int__(value) if isinstance(value, int) else float.__float__(value)
