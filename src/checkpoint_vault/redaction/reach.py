"""Which objects lead to a secret. One pass, however much they share."""

from collections.abc import Iterable, Iterator, Sequence
from types import MappingProxyType

from .._text import utf8
from .matcher import Matcher
from .objects import ATOMS, BY_NAME, instance_fields, reduce_object
from .secret_types import is_secret

_NEAR = 4


def clean_objects(roots: Sequence[object], matcher: Matcher) -> dict[int, object]:
    """Return, by id, all that pickle reaches from `roots` and that leads to no secret and no copy of one."""
    found = {id(root): root for root in roots}
    holders: dict[int, list[int]] = {}
    pending, sensitive = list(found.values()), []
    while pending:
        value = pending.pop()
        if is_secret(value) or (type(value) in (str, bytes) and matcher.search(utf8(value))):  # type: ignore[arg-type]
            sensitive.append(id(value))
            continue
        for part in _parts(value):
            if type(part) not in ATOMS:
                holders.setdefault(id(part), []).append(id(value))
                if id(part) not in found:
                    found[id(part)] = part
                    pending.append(part)
    while sensitive:
        if found.pop(identity := sensitive.pop(), None) is not None:
            sensitive += holders.get(identity, ())
    return found


def secrets_near(value: object, seen: set[int], depth: int = _NEAR) -> Iterator[object]:
    """Yield the secrets in an object's own attributes and a few levels below, whatever it tells pickle."""
    if is_secret(value):
        yield value
    elif depth and type(value) not in ATOMS and not isinstance(value, BY_NAME) and id(value) not in seen:
        seen.add(id(value))
        for part in [*_items(value), *instance_fields(value).values()]:
            if type(part) is not str:
                yield from secrets_near(part, seen, depth - 1)


def _parts(value: object) -> Iterable[object]:
    if type(value) in (dict, list, tuple, set, frozenset):
        return _items(value)
    if type(value) in (str, bytes) or isinstance(value, BY_NAME):
        return ()
    recipe = reduce_object(value)
    if recipe is None:
        return [*_items(value), *instance_fields(value).values()]
    return () if isinstance(recipe, str) else [list(part) if isinstance(part, Iterator) else part for part in recipe]


def _items(value: object) -> list[object]:
    if type(value) is dict or type(value) is MappingProxyType:
        return [*value, *value.values()]
    return list(value) if isinstance(value, list | tuple | set | frozenset) else []
