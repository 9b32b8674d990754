"""Compares objects by what pickle would store, since most of the framework's types have no `__eq__`."""

from collections.abc import Iterator

from ...redaction.entries import secret_entry
from ...redaction.objects import ATOMS, BY_NAME, reduce_object
from ...redaction.secret_types import is_secret


def same(first: object, second: object) -> bool:
    return _same(first, second, {})


def _same(first: object, second: object, assumed: dict[tuple[int, int], object]) -> bool:
    pending = [(first, second)]
    while pending:
        left, right = pair = pending.pop()
        if left is right or (id(left), id(right)) in assumed:
            continue
        if type(left) is not type(right):
            return False
        if type(left) in ATOMS or type(left) in (str, bytes, bytearray):
            if left != right and not (left != left and right != right):
                return False
        elif is_secret(left):
            if secret_entry(left) != secret_entry(right):
                return False
        elif isinstance(left, set | frozenset) and isinstance(right, set | frozenset):
            assumed[id(left), id(right)] = pair
            # Members that compare by identity can only be matched by trying each.
            strays = right - left
            if len(left) != len(right) or not all(
                any(_same(ours, theirs, dict(assumed)) for theirs in strays) for ours in left - right
            ):
                return False
        else:
            assumed[id(left), id(right)] = pair
            our_parts, their_parts = _parts(left), _parts(right)
            if our_parts is None or their_parts is None or len(our_parts) != len(their_parts):
                return False
            pending += zip(our_parts, their_parts, strict=True)
    return True


def _parts(value: object) -> list[object] | None:
    if type(value) is dict:
        return list(value.items())
    if type(value) is list or type(value) is tuple:
        return list(value)
    recipe = None if isinstance(value, BY_NAME) else reduce_object(value)
    if not isinstance(recipe, tuple):
        return None
    return [list(part) if isinstance(part, Iterator) else part for part in recipe]
