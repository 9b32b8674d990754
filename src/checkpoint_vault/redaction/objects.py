"""Decides how the objects in a document are stored, which depends on how the wrapped store serialises them."""

import copy
from collections.abc import Collection, Sequence
from typing import Any

from agent_framework import WorkflowEvent, WorkflowMessage

from .capture import CapturedBody, CapturedObject
from .document import Body
from .entries import PACKED, Entry, is_secret
from .packs import cannot_restore, digest_of, make_pack, open_pack
from .reach import held_by
from .references import EntryTable

ENVELOPES = (WorkflowMessage, WorkflowEvent)
"""Types that a storage may expect in a checkpoint. Such an object stays, with a reference in place of its `data`."""


class ObjectCodec:
    """Captures a document's objects, and replaces those that hold a secret with references to packs.

    This base class is for a storage that pickles each object separately, which is assumed of any unknown storage.
    """

    deep_copies = False
    """Whether the store keeps a deep copy, which preserves the values that objects share."""

    is_json = False
    """Whether the store uses the session codec."""

    def deep_copy(self, body: Body) -> Body:
        """Return the deep copy of `body` that the store would make. Only called if `deep_copies` is set."""
        raise NotImplementedError

    def capture(self, value: object, captured: CapturedBody) -> CapturedObject:
        """Duplicate one object and collect its texts and secrets. This runs before the save's first `await`."""
        obj = CapturedObject(value, captured, copying=True).look()
        if isinstance(value, str | int | float) and not any(map(is_secret, held_by(value, set()))):
            # The framework writes an enum member or other subclass of these as its plain value.
            obj.plain = plain_scalar(value)
            obj.as_text = obj.plain if isinstance(obj.plain, str) else ""
            obj.texts.append(obj.as_text)
        return obj

    def references(
        self, objects: Sequence[CapturedObject], captured: CapturedBody, table: EntryTable
    ) -> dict[CapturedObject, str]:
        """Add the objects that hold a secret or a copy to `table`, and return their references."""
        references = {}
        for obj in filter(table.is_sensitive, objects):
            # Messages without secrets stay beside the pack, where the storage pickles them three times as fast.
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
    """Add `values` to `table` as one pack, and return a reference for each.

    Raises `Refusal` if the pack cannot be made, or if opening it as a test fails.
    """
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
    """Convert an instance of a subclass of `str`, `int` or `float`, such as an enum member, to the base type."""
    if isinstance(value, str):
        return str.__str__(value)
    return int.__int__(value) if isinstance(value, int) else float.__float__(value)
