"""A todo list as a `Document`.

A todo item has no field for a marker, so the marker is stored as the description of an extra item.
"""

import json
import operator
from collections.abc import Sequence

from agent_framework import TodoItem

from ...envelope import MARKER_KEY, Body, Document, Refusal, restoring
from ..marker_line import holder_for, is_marker_line, parse_marker_line

_KNOWN = frozenset({"id", "title", "description", "is_complete"})


class TodosDocument(Document):
    """A todo list as a document. `source` is the list's next free item id."""

    @classmethod
    def to_save(cls, id_: str, items: Sequence[TodoItem], next_id: int) -> "TodosDocument":
        holder = holder_for(next((item.description for item in items if _is_marker(item)), None))
        body = {"items": list(map(_data_of, items)), cls.holder: holder}
        return cls({"id": id_}, body, next_id)

    @classmethod
    def parse(cls, items: Sequence[TodoItem], next_id: int = 1) -> "TodosDocument":
        """Return the document of stored items. Raises a `VaultError` for a damaged marker."""
        marker = next(filter(_is_marker, items), None)
        holder = parse_marker_line(str(marker.description)) if marker else {}
        return cls({}, {"items": [_data_of(item) for item in items if item is not marker], cls.holder: holder}, next_id)

    def check(self) -> None:
        for data in self.body["items"]:
            if data.keys() != _KNOWN and not _survives(data, through_json=False):
                raise Refusal.of(data, "is an item that the framework cannot rebuild. Upgrade checkpoint-vault.")

    def is_blank(self) -> bool:
        return not self.body["items"] and not self.body[self.holder]

    def stand_in(self, reference: str) -> Body:
        """Return the body to store for an encrypted list: each item with its id, and `reference` as its title.

        The ids are kept because a store works out the next id from them.
        """
        items = [{"id": item["id"], "title": reference} for item in self.body["items"]]
        return {"items": items, self.holder: {}}

    def has_stand_in(self, stored: Body, reference: str) -> bool:
        expected = [TodoItem(**item) for item in self.stand_in(reference)["items"]]
        known = operator.itemgetter(*_KNOWN)
        return list(map(known, stored["items"])) == [known(_data_of(item)) for item in expected]

    def fits(self, body: Body) -> bool:
        return all(data.keys() == _KNOWN or _survives(data, through_json=True) for data in body["items"])


def items_of(document: Document) -> list[TodoItem]:
    items: list[TodoItem] = restoring(lambda: list(map(_item_of, document.body["items"])))
    return items


def stored_items(document: Document) -> list[TodoItem]:
    """Return the items to give to the store. If the document has a marker, an extra first item holds it."""
    items, holder = items_of(document), document.body[document.holder]
    if not holder:
        return items
    return [TodoItem(min([1, *(item.id for item in items)]) - 1, MARKER_KEY, json.dumps(holder)), *items]


def _is_marker(item: TodoItem) -> bool:
    return item.title == MARKER_KEY and is_marker_line(item.description)


def _data_of(item: TodoItem) -> Body:
    """Return an item's fields as a dict, including any that a later version of the framework adds."""
    data = TodoItem.to_dict(item, exclude_none=False)
    if others := vars(item).keys() - data.keys():
        data |= {name: vars(item)[name] for name in others & vars(TodoItem(0, "-")).keys() if not name.startswith("_")}
    return data


def _item_of(data: Body) -> TodoItem:
    if _KNOWN.issuperset(data):
        return TodoItem(**data)
    item = TodoItem.from_dict(dict(data))
    rebuilt = _data_of(item)
    vars(item).update(
        {name: value for name, value in data.items() if name in vars(item) and rebuilt.get(name) != value}
    )
    return item


def _survives(data: Body, *, through_json: bool) -> bool:
    """Return True if an item can be rebuilt from `data` without loss.

    With `through_json`, the item must also survive `to_dict` and `from_dict`, as it would have to in a store.
    """
    try:
        item = _item_of(data)
        return _data_of(TodoItem.from_dict(item.to_dict(exclude_none=False)) if through_json else item) == data
    except Exception:
        return False
