"""Why a value cannot be protected, and where it is."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from .._text import printable, utf8
from .matcher import matcher_for
from .objects import ATOMS, BY_NAME, instance_fields, reduce_object
from .secret_types import is_secret, reveal


class Refusal(Exception):
    """Internal. It becomes an `UnprotectableError` once the path is known; `reason` completes "The value at X ..."."""

    def __init__(self, reason: str, is_culprit: Callable[[object], bool]) -> None:
        super().__init__(reason)
        self.is_culprit = is_culprit

    @classmethod
    def of(cls, culprit: object, reason: str) -> "Refusal":
        return cls(reason, lambda value: value is culprit)


def too_deep(culprit: object) -> Refusal:
    return Refusal.of(culprit, "is past the nesting limit, which is Python's recursion limit. Flatten it.")


# A path is a linked list: (the parent's path, a template, the key or attribute name).
_Path = tuple[Any, str, object] | None


def explain(refusal: Refusal, roots: Iterable[Mapping[str, object]], known: Iterable[str | bytes]) -> str:
    """Name the culprit's place under the first of `roots` that holds it. A key that holds a secret is withheld."""
    found: _Path = None
    secrets = list(known)
    for root in roots:
        for value, path in _walk(root):
            if is_secret(value):
                secrets.append(reveal(value))
            if found is None and refusal.is_culprit(value):
                found = path
    matcher = matcher_for([], exactly=secrets)
    parts: list[str] = []
    while found is not None:
        found, template, key = found
        if type(key) in ATOMS:
            shown = repr(key)
        elif type(key) is not str:
            shown = f"<{type(key).__name__}>"
        elif found is not None and matcher.search(utf8(key)):
            shown = "<secret>"
        else:
            shown = repr(key[:80]) if template == "[{}]" else key[:80]
        parts.append(template.format(shown))
    if len(parts) > 40:
        parts[20:-20] = ["..."]
    return printable(f"The value at {''.join(reversed(parts))} {refusal}" if parts else f"A value {refusal}")


def _walk(root: Mapping[str, object]) -> Iterator[tuple[object, _Path]]:
    queue: deque[tuple[object, _Path]] = deque((value, (None, "{}", name)) for name, value in root.items())
    seen: dict[int, object] = {}
    while queue:
        value, path = queue.popleft()
        if type(value) in ATOMS or id(value) in seen:
            continue
        seen[id(value)] = value
        yield value, path
        if not isinstance(value, (str, bytes, *BY_NAME)) and not is_secret(value):
            queue.extend((child, (path, template, key)) for template, key, child in _children(value))


def _children(value: object) -> Iterator[tuple[str, object, object]]:
    if isinstance(value, dict):
        for key, item in list(value.items()):
            yield " (in a key)", None, key
            yield "[{}]", key, item
    elif isinstance(value, list | tuple | deque | set | frozenset):
        yield from (("[{}]", index, item) for index, item in enumerate(list(value)))
    fields = instance_fields(value)
    yield from ((".{}", name, item) for name, item in fields.items() if name != "raw_representation")
    if not fields and type(value) not in (dict, list, tuple, set, frozenset):
        reduced = reduce_object(value)
        if isinstance(reduced, tuple):
            yield from (("", None, part) for part in (*reduced[1], *reduced[2:3]))
