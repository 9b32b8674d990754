"""Handles objects for in-memory stores, which keep a deep copy and so preserve values that objects share."""

import copy
from collections.abc import Sequence

from .capture import CapturedBody, CapturedObject
from .document import Body
from .entries import is_secret
from .objects import ObjectCodec, enter_pack
from .reach import ATOMS, parts_of, recipe_of
from .references import EntryTable
from .refusal import Refusal, too_deep


class MemoryCodec(ObjectCodec):
    """The codec for a store that keeps a deep copy of each document.

    All objects that hold a secret or a copy go into one pack. Values that they share with the rest of the document are
    kept beside the pack's pickle, so that they are still shared after a load.
    """

    deep_copies = True

    def deep_copy(self, body: Body) -> Body:
        try:
            return copy.deepcopy(body)
        except RecursionError:
            raise too_deep(body.get("state")) from None
        except Exception as error:
            reason = f"cannot be copied ({type(error).__name__}). Store plain data there."
        raise Refusal(reason, _is_uncopyable)

    def capture(self, value: object, captured: CapturedBody) -> CapturedObject:
        obj = CapturedObject(value, captured)
        obj.made = captured.visited
        return obj.look()

    def references(
        self, objects: Sequence[CapturedObject], captured: CapturedBody, table: EntryTable
    ) -> dict[CapturedObject, str]:
        if not any(map(table.is_sensitive, objects)):
            return {}
        clean = _clean_objects([obj.value for obj in objects], table)
        named = {obj for _, obj in captured.odd_keys if table.is_sensitive(obj)}
        sensitive = [obj for obj in objects if id(obj.value) not in clean or obj in named]
        values = [obj.value for obj in sensitive]
        shared = {*map(id, filter(_may_be_shared, clean.values())), *map(id, captured.containers)}
        references = enter_pack(values, table, shared - set(map(id, values))) if values else []
        return dict(zip(sensitive, references, strict=True))


def _clean_objects(roots: Sequence[object], table: EntryTable) -> dict[int, object]:
    """Return, by id, the values reachable from `roots` that contain no secret and no copy of one."""
    found = {id(root): root for root in roots}
    holders: dict[int, list[int]] = {}
    pending, sensitive = list(found.values()), []
    while pending:
        value = pending.pop()
        if is_secret(value) or table.must_move(value):
            sensitive.append(id(value))
            continue
        for part in parts_of(value):
            if type(part) not in ATOMS:
                holders.setdefault(id(part), []).append(id(value))
                if id(part) not in found:
                    found[id(part)] = part
                    pending.append(part)
    while sensitive:
        if found.pop(identity := sensitive.pop(), None) is not None:
            sensitive += holders.get(identity, ())
    return found


def _may_be_shared(value: object) -> bool:
    """Return True if `value` may be kept beside a pack's pickle instead of in it.

    A handle, such as a lock or a file, may not. Packing then refuses it.
    """
    return isinstance(value, dict | list) or (not isinstance(value, str | bytes) and recipe_of(value) is not None)


def _is_uncopyable(value: object) -> bool:
    try:
        copy.deepcopy(None if type(value) in (dict, list) else value)
    except Exception:
        return True
    return False
