"""Moves the secrets and selected texts out of a body into a payload, and puts them back at a load."""

from typing import Any

from .._framework import CODEC_KEYS
from ..detect import Selected
from ..envelope import CARRIERS, MARKER_KEY, Body, Codec, Document, Draft, Refusal, dump, emptied, fill, reference
from .texts import BodyTexts, ObjectTexts

_RESERVED = CODEC_KEYS | {MARKER_KEY}


def move_out(document: Document, texts: BodyTexts, found: Selected, codec: Codec, ref: str) -> Draft | None:
    """Replace the secrets and the `found` texts in the document's body with references, in place.

    Returns a `Draft` with that body and a pickle of the replaced values. Returns `None` if a value cannot be replaced,
    so that the whole document has to be encrypted.
    """
    body, holder = document.body, document.body[document.holder]
    objects = [obj for obj in texts.objects.values() if is_sensitive(obj, found)]
    # The framework's codec would pickle such a holder whole, but the marker must be readable without unpickling.
    takes_marker = type(holder) is dict and all(type(key) is str and key not in _RESERVED for key in holder)
    # A store in memory keeps what objects share. An object that moved alone would come back with copies.
    loses_sharing = codec.in_memory and any(map(_is_composite, objects))
    if not takes_marker or texts.has_equal_keys or loses_sharing:
        return None
    strings = [text for text in dict.fromkeys(texts.texts) if text in found] if found else []
    moved = [*strings, *(obj.value for obj in objects)]
    try:
        pickled = dump({"moved": moved, **notes_on(found)}, codec)
    except Refusal:
        return None
    by_text = {text: reference(ref, at) for at, text in enumerate(strings)}
    by_id = {id(obj.value): reference(ref, at) for at, obj in enumerate(objects, len(strings))}
    _replace(texts, by_text, by_id, found)
    return Draft(document, "readable", ref, body, pickled) if document.fits(body) else None


def put_back(stored: Body, ref: str, payload: dict[str, Any], *, in_place: bool) -> Body:
    """Return the stored body with the payload's values in place of its references."""
    moved = payload["moved"]
    return fill(stored, ref, len(moved), moved.__getitem__, in_place=in_place)


def is_sensitive(obj: ObjectTexts, found: Selected) -> bool:
    return obj.holds_secret or (bool(found) and not found.keys().isdisjoint(obj.texts))


def _is_composite(obj: ObjectTexts) -> bool:
    return not isinstance(obj.value, str | bytes) and not hasattr(obj.value, "get_secret_value")


def notes_on(found: Selected) -> dict[str, list[str | bytes]]:
    """Return the `found` texts and credentials, grouped by why they were selected, to be stored in the payload.

    A process that loads the document uses them to go on encrypting their copies. Suspicions are left out, because they
    are too weak a reason to encrypt any other text.
    """
    guesses = {text: guess for text, guess in found.items() if guess is not None and not guess.is_suspicion}
    return {
        "copies": [text for text, guess in found.items() if guess is None],
        "credentials": [credential for guess in guesses.values() for credential in guess.credentials],
        "guesses": [text for text, guess in guesses.items() if not guess.credentials],
    }


def _replace(texts: BodyTexts, by_text: dict[Any, str], by_id: dict[int, str], found: Selected) -> None:
    holder: Any
    for holder in texts.containers if by_text else ():
        for key, item in holder.items() if type(holder) is dict else enumerate(holder):
            if type(item) is str and item in by_text:
                holder[key] = by_text[item]
    for holder, key, obj in texts.places:
        if id(obj.value) in by_id:
            holder[key] = _in_place_of(obj.value, by_id[id(obj.value)], found)
    keyed = {id(holder) for holder, obj in texts.odd_keys if id(obj.value) in by_id}
    for holder in texts.containers if keyed or by_text else ():
        if type(holder) is dict and (id(holder) in keyed or not by_text.keys().isdisjoint(holder)):
            pairs = [(by_text.get(k, k) if type(k) is str else by_id.get(id(k), k), v) for k, v in holder.items()]
            holder.clear()
            holder.update(pairs)


def _in_place_of(value: Any, its_reference: str, found: Selected) -> object:
    """Return what the store gets in place of an object that is encrypted: normally just its reference.

    A `WorkflowMessage` or `WorkflowEvent` becomes an emptied copy with the reference as its `data`, because a storage
    may expect those types. If that copy would still hold something sensitive, the bare reference is returned.
    """
    if type(value) not in CARRIERS:
        return its_reference
    carrier = emptied(value)
    if is_sensitive(ObjectTexts(carrier), found):
        return its_reference
    carrier.data = its_reference
    return carrier
