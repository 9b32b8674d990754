"""Collects the texts and secrets in a document's body, and notes which names suggest a credential."""

import copyreg
from collections.abc import Sequence
from itertools import chain
from typing import Any

from .._framework import CODEC_KEYS, has_plain_messages, is_all_in_its_fields
from ..detect import (
    PAIR_KEYS,
    SECRET_ATTRIBUTES,
    Hint,
    argument_hint,
    attribute_hint,
    hint_of,
    hints_in_mapping,
    hints_in_sequence,
)
from ..envelope import (
    ATOMS,
    SEQUENCES,
    Body,
    Codec,
    Recipe,
    Tree,
    attributes_of,
    is_secret,
    is_secret_type,
    parts_of,
    recipe_of,
    too_deep,
)

_ALLOCATE = copyreg.__newobj__  # type: ignore[attr-defined]
Container = dict[Any, Any] | list[Any]
_ONLY_STR, _TEXTS = frozenset({str}), frozenset({str, bytes})


class _Texts:
    """The base of the collecting classes: walks plain dicts and lists, and collects the texts in them.

    `texts` lists the texts found. `named` has the hint of each text whose key or other name suggests a credential.
    """

    def __init__(self, within: "_Texts | None") -> None:
        self.texts: list[str | bytes] = []
        self.named: dict[str | bytes, Hint] = within.named if within else {}
        self.seen: dict[int, Any] = {}  # holding a value keeps its id from being used again
        self._plain_names: set[str] = within._plain_names if within else set()
        self._has_plain_messages: bool = within._has_plain_messages if within else has_plain_messages()
        self._object_keys: frozenset[str] = frozenset()
        """A dict with one of these keys is treated as one object."""

    def _other(self, value: Any, holder: Container, key: object) -> None:
        """Collect from `holder[key]`, which is not plain JSON data."""
        raise NotImplementedError

    def _odd_keys(self, holder: dict[Any, Any]) -> None:
        """Collect the keys of a dict in which some keys are not plain `str`."""
        raise NotImplementedError

    def _container(self, holder: Any) -> None:
        if not holder or id(holder) in self.seen:
            return
        self.seen[id(holder)] = holder
        texts = self.texts
        if type(holder) is list:
            items: Any = enumerate(holder)
            if len(holder) > 1 and not _TEXTS.isdisjoint(map(type, holder)):
                self._name_items(holder)
        else:
            if self._plain_names.issuperset(holder) and _ONLY_STR.issuperset(map(type, holder)):
                texts += holder
            else:
                self._keys(holder)
            items = holder.items()
        for key, item in items:
            cls = type(item)
            if cls is str:
                texts.append(item)
            elif cls is list or (cls is dict and item.keys().isdisjoint(self._object_keys)):
                self._container(item)
            elif cls not in ATOMS:
                self._other(item, holder, key)

    def _keys(self, holder: dict[Any, Any]) -> None:
        """Collect a dict's keys, and the hints that they give their values. Keys with no hint are cached."""
        self._name_values(list(holder.items()))
        self._plain_names.update(key for key in holder if type(key) is str and _says_nothing(key))
        if _ONLY_STR.issuperset(map(type, holder)):
            self.texts += holder
        else:
            self._odd_keys(holder)

    def _name_values(self, pairs: list[tuple[Any, Any]]) -> None:
        for (_, value), hint in zip(pairs, hints_in_mapping(pairs, Hint.NONE), strict=True):
            self._name(value, hint)

    def _name_items(self, items: Sequence[object]) -> None:
        if any(map(hint_of, items)):
            for item, hint in zip(items, hints_in_sequence(items, Hint.NONE), strict=True):
                self._name(item, hint)

    def _name(self, value: object, hint: Hint) -> None:
        """Note how strongly the name of the field that holds `value` suggests that its texts are credentials."""
        pending = [(value, hint)] if hint else []
        visited: dict[tuple[int, Hint], object] = {}
        while pending:
            value, hint = pending.pop()
            if isinstance(value, str | bytes | bytearray):
                text = str.__str__(value) if isinstance(value, str) else bytes(value)
                self.named[text] = max(hint, self.named.get(text, hint))
            elif hint and (id(value), hint) not in visited and not is_secret(value):
                visited[id(value), hint] = value
                if isinstance(value, SEQUENCES):
                    pending += ((item, hint) for item in value)
                elif type(value) is dict:
                    pending += zip(value.values(), hints_in_mapping(list(value.items()), hint), strict=True)
                elif type(value) is Tree:
                    pending.append((value.tree, hint))
                elif hint >= Hint.NEAR:
                    pending += ((part, Hint.NEAR) for part in parts_of(value))


class ObjectTexts(_Texts):
    """Collects the texts in one `value` that is not JSON data. `holds_secret` says whether it has a wrapped secret.

    Instances that are given the same `seen` dict visit an object that their values share only once.
    """

    def __init__(self, value: object, within: _Texts | None = None, seen: dict[int, Any] | None = None) -> None:
        super().__init__(within)
        self.value, self.holds_secret = value, False
        self.seen = self.seen if seen is None else seen
        self._container([value])

    def _odd_keys(self, holder: dict[Any, Any]) -> None:
        for key in holder:
            self._container([key])

    def _other(self, value: Any, holder: Container, key: object) -> None:
        cls: type = type(value)
        if cls is bytes:
            self.texts.append(value)
        elif is_secret_type(cls):
            self.holds_secret = True
        elif id(value) not in self.seen:
            self.seen[id(value)] = value
            if self._has_plain_messages and is_all_in_its_fields(value):
                # These make up most of a checkpoint, and their pickle hooks are slow. Nearly all their fields are None.
                self._container({name: item for name, item in value.__dict__.items() if item is not None})
            elif cls is tuple:
                self._container(list(value))
            elif cls is Tree:
                self.holds_secret |= value.held_secret
                self._container([value.tree])
            elif (recipe := recipe_of(value)) is None:
                self._container(attributes_of(value))
            elif isinstance(recipe, Recipe):
                self._note_class(value, recipe)
                self._container([recipe.make, list(recipe.arguments), *recipe[2:]])

    def _note_class(self, value: object, recipe: Recipe) -> None:
        """Record the hints that come from an object's class name and from the names in its pickle `Recipe`."""
        name = type(value).__name__
        self._name_values(recipe.pairs)
        is_allocated = recipe.make is _ALLOCATE
        self._name_items(arguments := recipe.arguments[is_allocated:])  # the first is then the class
        if len(arguments) == 1 and isinstance(arguments[0], str | bytes):
            self._name(arguments[0], argument_hint(name, is_allocated=is_allocated))
        fields, slots = recipe.state if type(recipe.state) is tuple and len(recipe.state) == 2 else (recipe.state, None)
        for part in (part for part in (fields, slots) if type(part) is dict):
            for field in SECRET_ATTRIBUTES.intersection(part):
                self._name(part[field], attribute_hint(name, field, slots=len(part) if part is slots else 0))
        if isinstance(value, str):  # the framework writes an enum member or another subclass as its text
            self.texts.append(str.__str__(value))


class BodyTexts(_Texts):
    """Collects the texts in a document's body.

    `containers` has the body's plain dicts and lists, and `texts` the strings in them. `objects` has every other value
    in them that is not a number or `None`. `places` lists where those objects occur as values, and `odd_keys` where
    they occur as dict keys.
    """

    def __init__(self, body: Body, codec: Codec) -> None:
        super().__init__(None)
        self.objects: dict[int, ObjectTexts] = {}
        self.places: list[tuple[Container, Any, ObjectTexts]] = []
        self.odd_keys: list[tuple[dict[Any, Any], ObjectTexts]] = []
        self.has_equal_keys = False
        """Whether two keys of a dict are equal as text, so that a store may keep only one."""
        self._shared: dict[int, Any] | None = {} if codec.in_memory else None
        # A session store turns a dict with a "type" back into an object, where no load would look for a reference.
        # A checkpoint storage pickles a dict with one of its codec's keys whole, and so keeps what its items share.
        self._object_keys = frozenset({"type"}) if codec.is_session else CODEC_KEYS
        for name, value in body.items():
            try:
                if type(value) is dict or type(value) is list:
                    self._container(value)
                elif type(value) is str:
                    self.texts.append(value)
                elif type(value) not in ATOMS:
                    self._other(value, body, name)
            except RecursionError:
                raise too_deep(value) from None
        self.containers: list[Container] = [body, *self.seen.values()]

    def all_texts(self) -> dict[str | bytes, Hint]:
        """Return every distinct text, including those in objects, each with the strongest hint that it has."""
        texts = dict.fromkeys(chain(self.texts, *(obj.texts for obj in self.objects.values())), Hint.NONE)
        return texts | {text: hint for text, hint in self.named.items() if text in texts}

    def _other(self, value: Any, holder: Container, key: object) -> None:
        self.places.append((holder, key, self._object_for(value)))

    def _object_for(self, value: object) -> ObjectTexts:
        if id(value) not in self.objects:
            self.objects[id(value)] = ObjectTexts(value, self, self._shared)
        return self.objects[id(value)]

    def _odd_keys(self, holder: dict[Any, Any]) -> None:
        self.texts += [key for key in holder if type(key) is str]
        for key in holder:
            if type(key) is not str and type(key) not in ATOMS:
                self.odd_keys.append((holder, obj := self._object_for(key)))
                obj.texts.append(_key_text(key))  # stores write `str(key)`, which can show what its recipe does not
        written = [_key_text(key) for key in holder if not is_secret(key)]
        self.has_equal_keys |= len(set(written)) < len(written)


def _says_nothing(key: str) -> bool:
    return not hint_of(key) and key.lower() not in PAIR_KEYS


def _key_text(key: object) -> str:
    try:
        return str.__str__(str(key))
    except Exception:
        return ""
