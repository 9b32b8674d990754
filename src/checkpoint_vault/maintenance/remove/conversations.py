"""Groups documents into conversations, so that `prune` removes no part of one that is still in use."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from .retention import Item


def conversations(items: Sequence[Item]) -> Iterator[list[Item]]:
    """Yield the documents of each conversation: those that share a scope and a session id.

    A session joins the conversation of the id that it is stored under with that of its own `session_id`. A document of
    unknown scope joins those of every scope.
    """
    by_session: defaultdict[str, defaultdict[str | None, list[int]]] = defaultdict(lambda: defaultdict(list))
    for number, item in enumerate(items):
        for session_id in _session_ids(item):
            by_session[session_id][item.scope].append(number)
    grouped: set[int] = set()
    for first in range(len(items)):
        group = [] if first in grouped else [first]
        grouped.update(group)
        for item in map(items.__getitem__, group):  # which grows meanwhile
            for scopes in map(by_session.__getitem__, _session_ids(item)):
                for scope in list(scopes) if item.scope is None else (item.scope, None):
                    joining = [number for number in scopes.pop(scope, ()) if number not in grouped]
                    grouped.update(joining)
                    group += joining
        if group:
            yield [items[number] for number in group]


def _session_ids(item: Item) -> set[str]:
    own = item.id.rpartition("/")[0] if item.kind == "todos" else item.id
    return set(filter(None, (own, item.related)))
