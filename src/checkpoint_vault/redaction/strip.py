"""Replaces secrets, their copies and the objects that hold either by references."""

import copy
from dataclasses import dataclass
from typing import Any

from agent_framework import WorkflowEvent, WorkflowMessage

from .._text import utf8
from .capture import Capture, Container, key_text, plain_scalar
from .packs import Pack
from .probe import Probe
from .references import REFERENCE
from .refusal import Refusal
from .slots import Slots
from .stowage import Settled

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
    """Strip the capture's skeleton in place."""
    settled = capture.stowage.settle(slots.matcher)
    placed: set[str] = set()

    def replace(value: object, otherwise: object) -> object:
        reference = slots.reference_for(value)
        if reference is None:
            return otherwise
        placed.add(reference)
        return reference

    # Objects go first, while every value still stands where a refusal can point at it.
    stowed = []
    for holder, key, original in capture.places:
        value, sensitive = settled.get(id(original)) or (original, False)
        if sensitive and type(value) is bytes:
            value, sensitive = original, False
        holder[key] = value
        if sensitive:
            stowed.append((holder, key, value))
    keys = _sensitive_keys(capture, settled, slots)
    references = capture.stowage.stow([*(value for _, _, value in stowed), *keys.values()], slots)
    key_references = dict(zip(keys, references[len(stowed) :], strict=True))
    placed.update(references)

    in_text = slots.matcher.may_occur_in(utf8(capture.text))
    if in_text:
        holders: list[Container] = [capture.root, *capture.containers.values()]
        for holder in holders:
            for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
                if type(value) is str:
                    holder[key] = replace(value, value)
        for holder, key, scalar in capture.scalars:
            holder[key] = replace(plain_scalar(scalar), scalar)
    for holder, key, original in capture.places:
        if id(original) not in settled or type(original) is bytes:
            holder[key] = replace(original, holder[key])
    for (holder, key, value), reference in zip(stowed, references, strict=False):
        holder[key] = reference if capture.medium.is_session else _emptied(value, reference, slots)
    for holder in capture.containers.values() if in_text else capture.odd_keyed:
        if isinstance(holder, dict):
            items = [(key_references.get(id(key)) or replace(key, key), value) for key, value in holder.items()]
            holder.clear()
            holder.update(items)
    return Stripped(capture.root, capture.stowage.packs, len(placed))


def _sensitive_keys(capture: Capture, settled: dict[int, Settled], slots: Slots) -> dict[int, object]:
    """Return the objects among dict keys that must be stowed, by the key's id."""
    keys = {}
    for key in capture.odd_keys():
        if type(key) is bytes or id(key) not in settled:
            continue
        value, sensitive = settled[id(key)]
        if sensitive or slots.matcher.search(utf8(key_text(key))):
            if capture.medium.is_session:
                raise Refusal.of(key, "holds a secret, and a session store keeps keys only as text. Use another key.")
            keys[id(key)] = value
    return keys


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
