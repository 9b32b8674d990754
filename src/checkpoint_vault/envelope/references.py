"""References: the texts, such as `vault:…:0`, that stand in a stored document in place of what moved out of it."""

import copy
import re
from collections.abc import Callable
from typing import Any

from agent_framework import WorkflowEvent, WorkflowMessage

from ..errors import IntegrityError, RestoreError
from .document import Body

REFERENCE = re.compile(r"vault:([0-9a-f]{32}):(0|[1-9][0-9]{0,8})")
CARRIERS = (WorkflowMessage, WorkflowEvent)
"""Types that a storage may expect in a checkpoint. If one moves, an empty one stays, with a reference as `data`."""


def emptied(carrier: Any) -> Any:
    """Return a duplicate of one of the `CARRIERS` without the application's data."""
    carrier = copy.copy(carrier)
    carrier.data = None
    if isinstance(carrier, WorkflowMessage):
        carrier.original_request_info_event = None
    return carrier


def reference(ref: str, number: int) -> str:
    return f"vault:{ref}:{number}"


def is_reference(text: str) -> bool:
    return REFERENCE.fullmatch(text) is not None


def refs_in(body: Body) -> set[str]:
    """Return the middle part of each text in `body` that looks like a reference."""
    return {match[1] for match in map(REFERENCE.fullmatch, References(body, "vault:", in_place=True).texts) if match}


class References:
    """Finds the texts in a body's dicts and lists that start with `prefix`, as values or as keys.

    `body` is the given body if `in_place`, and otherwise a duplicate of its dicts and lists.
    """

    def __init__(self, body: Body, prefix: str, *, in_place: bool) -> None:
        self.body = body if in_place else body.copy()
        self._places: list[tuple[Any, Any, str]] = []
        seen: dict[int, Any] = {}
        holders: list[Any] = [self.body]
        keys: set[object] = set()
        for holder in holders:
            if is_dict := type(holder) is dict:
                keys.update(holder)
            for key, value in holder.items() if is_dict else enumerate(holder):
                cls = type(value)
                if cls is str:
                    if value.startswith(prefix):
                        self._places.append((holder, key, value))
                elif (cls is dict or cls is list) and (value or not in_place):
                    if (number := id(value)) not in seen:
                        seen[number] = made = value if in_place else value.copy()
                        holders.append(made)
                    if not in_place:
                        holder[key] = seen[number]
                elif cls in CARRIERS and type(value.data) is str and value.data.startswith(prefix):
                    self._places.append((holder, key, value.data))
        self._keys = {key for key in keys if type(key) is str and key.startswith(prefix)}
        self._dicts = [each for each in holders if type(each) is dict and not self._keys.isdisjoint(each)]
        self.texts = {*self._keys, *(text for _, _, text in self._places)}

    def fill(self, value_of: Callable[[str], object]) -> Body:
        """Put each reference's value in its place, and return the body."""
        for holder, key, text in self._places:
            holder[key] = value_of(text)
        for holder in self._dicts:
            items = [(value_of(key) if type(key) is str and key in self._keys else key, holder[key]) for key in holder]
            holder.clear()
            holder.update(items)
            if len(holder) != len(items):
                raise equal_keys()
        return self.body


def fill(body: Body, ref: str, count: int, value_of: Callable[[int], object], *, in_place: bool) -> Body:
    """Return `body` with values in place of its references. Raises `IntegrityError` unless it has `count` of them."""
    found = References(body, f"vault:{ref}:", in_place=in_place)
    if len(found.texts) != count or not all(map(is_reference, found.texts)):
        raise changed("it does not have the references that it was saved with")

    def value(text: str) -> object:
        try:
            return value_of(int(text.rpartition(":")[2]))
        except IndexError:
            raise changed("a reference points to nothing") from None

    return found.fill(value)


def changed(how: str) -> IntegrityError:
    return IntegrityError(
        f"The stored data was changed after it was saved: {how}. A worker without the wrapper may have done that. "
        "Wrap the store in every worker, and restore the data from a backup."
    )


def equal_keys() -> RestoreError:
    return RestoreError(
        "Two secrets that are keys of one dict, or members of one set, now have the same value, so an item would be "
        "lost. A config value, `refresh` or `replace` made them equal. Give them distinct values."
    )
