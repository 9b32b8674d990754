"""Replaces secrets, their copies and the objects that hold either by references."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from agent_framework import WorkflowEvent, WorkflowMessage

from .._text import utf8
from .capture import Capture, Medium, is_odd_key
from .encoded import encode_object
from .entries import PACKED, Entry
from .packs import Pack, cannot_restore, make_pack, open_pack
from .probe import Probe
from .references import REFERENCE
from .secret_types import is_secret
from .slots import Slots

ENVELOPES = (WorkflowMessage, WorkflowEvent)
"""A storage may rely on finding these in a checkpoint, so an empty one stays, with the reference as its `data`."""


@dataclass(frozen=True)
class Stripped:
    body: dict[str, Any]
    packs: list[Pack]
    placed: int


def looks_protected(capture: Capture) -> bool:
    """Whether the user's own text could be taken for a reference."""
    return REFERENCE.search(capture.text) is not None


def strip(capture: Capture, slots: Slots) -> Stripped:
    """Strip the capture's skeleton in place. What it then holds is no longer shared with the caller."""
    objects, sensitive = _settle(capture, slots)
    places = [(holder, key, objects.get(id(value), value)) for holder, key, value in capture.places]
    for holder, key, value in places:
        holder[key] = value

    # Keys are written as `str(key)`, which can show what their pickle does not.
    keys = {
        id(key): objects[id(key)]
        for keyed in capture.odd_keyed
        for key in keyed
        if is_odd_key(key)
        and not is_secret(key)
        and (id(objects[id(key)]) in sensitive or slots.matcher.search(utf8(str(key))))
    }
    stowed = [place for place in places if id(place[2]) in sensitive and type(place[2]) is not bytes]
    keys = {original: key for original, key in keys.items() if type(key) is not bytes}
    shared = capture.containers.keys() | {id(value) for value in objects.values() if id(value) not in sensitive}
    packs, references = _stow([*(value for _, _, value in stowed), *keys.values()], capture.medium, slots, shared)
    key_references = dict(zip(keys, references[len(stowed) :], strict=True))

    placed = set(references)
    in_text = slots.matcher.may_occur_in(utf8(capture.text))

    def replace(value: object) -> object:
        reference = slots.reference_for(value) if in_text or type(value) is not str else None
        if reference is None:
            return value
        placed.add(reference)
        return reference

    if in_text:
        for holder in capture.containers.values():
            for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
                if type(value) is str:
                    holder[key] = replace(value)
        capture.root.update({name: replace(value) for name, value in capture.root.items() if type(value) is str})
    for holder, key, value in places:
        holder[key] = replace(value)
    for (holder, key, value), reference in zip(stowed, references, strict=False):
        holder[key] = _emptied(value, reference, slots) if capture.medium is not Medium.SESSION_CODEC else reference
    for holder in capture.containers.values() if in_text else capture.odd_keyed:
        if isinstance(holder, dict):
            items = [(key_references.get(id(key)) or replace(key), value) for key, value in holder.items()]
            holder.clear()
            holder.update(items)
    return Stripped(capture.root, packs, len(placed))


def _settle(capture: Capture, slots: Slots) -> tuple[dict[int, object], set[int]]:
    """Return a private copy of each object, by the original's id, and the ids of the copies that are sensitive."""
    objects: dict[int, object] = {}
    sensitive: set[int] = set()
    for probe in capture.probes:
        copies = probe.objects if capture.private else probe.snapshot()
        objects.update(zip(map(id, probe.objects), copies, strict=True))
        if probe.is_sensitive(slots.matcher):
            sensitive.update(id(value) for value in copies if Probe([value]).is_sensitive(slots.matcher))
    return objects, sensitive


def _stow(objects: Sequence[object], medium: Medium, slots: Slots, shared: set[int]) -> tuple[list[Pack], list[str]]:
    """Return the packs, and a reference for each object."""
    if medium is Medium.SESSION_CODEC:
        return [], [slots.add(encode_object(value, slots), value) for value in objects]
    # As the storages do: one in memory keeps what objects share, and one that pickles takes each by itself.
    groups = [objects] if medium is Medium.MEMORY and objects else [[value] for value in objects]
    packs: list[Pack] = []
    references: list[str] = []
    for group in groups:
        pack = _checked_pack(group, slots, shared - set(map(id, group)) if medium is Medium.MEMORY else set())
        digest = pack.digest
        for item, value in enumerate(group):
            references.append(slots.add(Entry(PACKED, digest, position=(len(packs), item)), value))
        packs.append(pack)
    return packs, references


def _checked_pack(group: Sequence[object], slots: Slots, shared: set[int]) -> Pack:
    pack, _ = make_pack(group, slots, shared)
    try:
        open_pack(pack, slots.originals.__getitem__)
    except Exception as error:
        for value in group if len(group) > 1 else ():
            _checked_pack([value], slots, shared)
        raise cannot_restore(group[0], error) from None
    return pack


def _emptied(value: Any, reference: str, slots: Slots) -> object:
    if type(value) not in ENVELOPES:
        return reference
    envelope = copy.copy(value)
    envelope.data = None
    if isinstance(envelope, WorkflowMessage):
        envelope.original_request_info_event = None
    if Probe([envelope]).is_sensitive(slots.matcher):
        return reference
    envelope.data = reference
    return envelope
