"""Turns a `Refusal` into an error that gives the path of the refused value without revealing a secret."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from .._text import printable
from ..detect import Detector, Hint, hint_of
from ..errors import UnprotectableError
from .reach import ATOMS, attributes_of, is_code, parts_of
from .refusal import Refusal
from .secrets import is_secret, reveal

# A path is a linked list: (the parent's path, a template, the key or attribute name).
_Path = tuple[Any, str, object] | None


def explain(
    refusal: Refusal, roots: Iterable[Mapping[str, object]], detector: Detector, known: Iterable[str | bytes]
) -> UnprotectableError:
    """Return an `UnprotectableError` with the refusal's reason and the path of the refused value.

    The path is taken from the first of `roots` that holds the value. A dict key in the path is shown as `<secret>` if
    it holds a credential.
    """
    found: _Path = None
    secrets = set(known)
    for root in roots:
        for value, path in _walk(root):
            if is_secret(value):
                secrets.add(reveal(value))
            elif type(value) is dict:
                secrets.update(item for name, item in value.items() if type(item) is str and hint_of(name) > Hint.NEAR)
            if found is None and refusal.is_culprit(value):
                found = path
    steps: list[tuple[str, object]] = []
    while found is not None:
        found, template, key = found
        steps.insert(0, (template, key))
    withheld = secrets.union(detector.select({key: Hint.NONE for _, key in steps if type(key) is str}, secrets))
    parts: list[str] = []
    for template, key in steps:
        if type(key) is not str:
            shown = repr(key) if type(key) in ATOMS else f"<{type(key).__name__}>"
        elif parts and key in withheld:
            shown = "<secret>"
        else:
            shown = repr(key[:80]) if template == "[{}]" else key[:80]
        parts.append(template.format(shown))
    if len(parts) > 40:
        parts[20:-20] = ["..."]
    return UnprotectableError(printable(f"The value at {''.join(parts)} {refusal}" if parts else f"A value {refusal}"))


def _walk(root: Mapping[str, object]) -> Iterator[tuple[object, _Path]]:
    queue: deque[tuple[object, _Path]] = deque((value, (None, "{}", name)) for name, value in root.items())
    seen: dict[int, object] = {}
    while queue:
        value, path = queue.popleft()
        if type(value) in ATOMS or id(value) in seen:
            continue
        seen[id(value)] = value
        yield value, path
        if not isinstance(value, str | bytes) and not is_code(value) and not is_secret(value):
            queue.extend((child, (path, template, key)) for template, key, child in _named_parts(value))


def _named_parts(value: object) -> Iterator[tuple[str, object, object]]:
    """Yield each part of `value` as (path template, key, part).

    Parts are labelled as application code would access them: by key, index or attribute, not by position in a recipe.
    """
    if isinstance(value, dict):
        for key, item in list(value.items()):
            yield " (in a key)", None, key
            yield "[{}]", key, item
    elif isinstance(value, list | tuple | deque | set | frozenset):
        yield from (("[{}]", index, item) for index, item in enumerate(list(value)))
    fields = attributes_of(value)
    yield from ((".{}", name, item) for name, item in fields.items() if name != "raw_representation")
    if not fields and type(value) not in (dict, list, tuple, set, frozenset):
        yield from (("", None, part) for part in parts_of(value))
