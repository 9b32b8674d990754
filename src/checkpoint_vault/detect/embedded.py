"""Finds the texts in decoded data, and in JSON or a pickle that is itself inside a text. No pickle is run."""

import binascii
import contextlib
import json
import re
from collections.abc import Iterable, Iterator

from . import rules
from .cache import Text
from .limits import Budget, UnreadableError
from .names import Hint, hints_in_mapping, hints_in_sequence
from .nodes import Instance, Table
from .objects import Parts
from .pickles import read_pickle

_JSON_START = re.compile(r"[\s\ufeff\xef\xbb\xbf]*[{\[]")
_JSON = json.JSONDecoder(object_pairs_hook=lambda pairs: Table([*pairs]), parse_int=len, strict=False)


def embedded_in(value: Text) -> Iterator[tuple[Text, Hint]]:
    """Yield the texts inside `value` with their hints, if it is JSON or a pickle, as far as it can be read."""
    text = value if isinstance(value, str) else value.decode(errors="replace") if value[:1] != b"\x80" else ""
    with contextlib.suppress(ValueError, OverflowError, RecursionError, UnreadableError):
        end = 0
        while start := _JSON_START.match(text, end):
            record, end = _JSON.raw_decode(text, start.end() - 1)
            yield from named_texts(record)
        if rules.BASE64_PICKLE.match(text):
            value = binascii.a2b_base64(text)
        if isinstance(value, bytes) and value.startswith(b"\x80"):
            for root in read_pickle(value, Budget()):
                yield from named_texts(root)


def named_texts(tree: object) -> Iterator[tuple[Text, Hint]]:
    """Yield every text in nested dicts, lists and pickle nodes, keys included, each with its `Hint`."""
    pending, seen, budget = [(tree, Hint.NONE)], set(), Budget()
    while pending:
        value, hint = pending.pop()
        if isinstance(value, (str, bytes)):
            yield value, hint
        elif isinstance(value, (list, dict, Table, Instance)) and (id(value), hint) not in seen:
            seen.add((id(value), hint))
            pending += reversed(list(_inside(value, hint, budget)))


def _inside(
    value: list[object] | dict[object, object] | Table | Instance, hint: Hint, budget: Budget
) -> Iterable[tuple[object, Hint]]:
    if isinstance(value, list):
        return zip(value, hints_in_sequence(value, hint), strict=True)
    if not isinstance(value, Instance):
        return _pairs(value.pairs if isinstance(value, Table) else list(value.items()), hint)
    parts = Parts(value, budget)
    return [
        *((secret, Hint.SECRET) for secret in parts.secret),
        *_pairs([*parts.attributes, *value.pairs], hint),
        (value.items, hint),
        (parts.arguments, hint if parts.allocated else Hint.NONE),
        *((other, Hint.NONE) for other in (value.keywords, parts.maker, *parts.unnamed)),
    ]


def _pairs(pairs: list[tuple[object, object]], above: Hint) -> Iterator[tuple[object, Hint]]:
    for (key, value), hint in zip(pairs, hints_in_mapping(pairs, above), strict=True):
        yield from ((key, Hint.NONE), (value, hint))
