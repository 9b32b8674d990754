"""Compares objects by what pickle would store, since most of the framework's types have no `__eq__`."""

from ...envelope import ATOMS, is_secret, parts_of, secret_entry


def same(first: object, second: object) -> bool:
    """Return True if two objects have the same types and contents, all the way down."""
    return _same(first, second, {})


def _same(first: object, second: object, assumed: dict[tuple[int, int], object]) -> bool:
    """Compare two objects. Pairs in `assumed` are already being compared and count as equal, which ends cycles."""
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
                any(_same(member, stray, dict(assumed)) for stray in strays) for member in left - right
            ):
                return False
        else:
            assumed[id(left), id(right)] = pair
            ours, theirs = parts_of(left), parts_of(right)
            # Code has no parts, and is the same only if it is identical.
            if len(ours) != len(theirs) or not (ours or type(left) in (dict, list, tuple)):
                return False
            pending += zip(ours, theirs, strict=True)
    return True
