"""Duplicates a document's body before a save's first `await`, and collects the texts and secrets in it.

The store is given the duplicate, which is built only from the parts that were examined. The exception is an object that
cannot be duplicated safely: it is searched, and the original is passed on.
"""

import copyreg
from collections.abc import Sequence
from itertools import chain
from typing import Any, Protocol

from agent_framework import Content, Message

from .._framework import has_plain_messages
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
from .document import Body
from .entries import is_secret, is_secret_type
from .reach import (
    ATOMS,
    SEQUENCES,
    Recipe,
    attributes_of,
    chooses_its_state,
    held_by,
    parts_of,
    rebuild,
    recipe_of,
    sets_its_state,
)
from .refusal import Refusal, too_deep

_ALLOCATE = copyreg.__newobj__  # type: ignore[attr-defined]
Container = dict[Any, Any] | list[Any]
_ONLY_STR, _TEXTS = frozenset({str}), frozenset({str, bytes})


class Codec(Protocol):
    """The members of `ObjectCodec` that this module calls to duplicate a document's objects before a save.

    They are declared here because objects.py, which documents them, imports this module.
    """

    deep_copies: bool
    is_json: bool

    def deep_copy(self, body: Body) -> Body: ...

    def capture(self, value: object, captured: "CapturedBody") -> "CapturedObject": ...


class _Capture:
    """The base of the capturing classes: duplicates plain dicts and lists, and collects the texts in them.

    `texts` lists the texts found. `named` has the hint of each text whose key or other name suggests a credential.
    """

    def __init__(self, within: "_Capture | None") -> None:
        self.texts: list[str | bytes] = []
        self.named: dict[str | bytes, Hint] = within.named if within else {}
        self.made: dict[int, tuple[object, Any]] = {}  # holding the original keeps its id from being used again
        self.repeats = 0  # how often something was met again, and so not walked
        self._plain_names: set[str] = within._plain_names if within else set()
        self._has_plain_messages: bool = within._has_plain_messages if within else has_plain_messages()
        self._in_place = self._typed_dicts_are_objects = False

    def _other(self, value: Any, holder: Container, key: object) -> object:
        """Capture a value that is not plain JSON data, and return what takes its place in the duplicated dict or list.

        `holder[key]` is that place.
        """
        raise NotImplementedError

    def _odd_keys(self, holder: dict[Any, Any]) -> None:
        """Collect the keys of a dict in which some keys are not plain `str`."""
        raise NotImplementedError

    def _container(self, source: Any) -> Any:
        """Capture a plain dict or list, and return its duplicate. A container met twice is duplicated once."""
        if known := self.made.get(id(source)):
            self.repeats += 1
            return known[1]
        holder = source if self._in_place else source.copy()
        self.made[id(source)] = source, holder
        if not holder:
            return holder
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
            elif cls is list or (cls is dict and not (self._typed_dicts_are_objects and "type" in item)):
                holder[key] = self._container(item)
            elif cls not in ATOMS:
                holder[key] = self._other(item, holder, key)
        return holder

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
        """Record `hint` for a text, or for those texts inside a container or object that inherit the hint."""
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
                elif hint >= Hint.NEAR:
                    pending += ((part, Hint.NEAR) for part in parts_of(value))


class CapturedObject(_Capture):
    """One object from a document, with the texts and secrets that `look` finds in it.

    `value` is a duplicate of the object. It is the object itself if `copying` is off or no duplicate can be made.

    `secrets` has each occurrence of a wrapped secret. `latent` has the secrets in the attributes of objects with their
    own pickle hooks. Such hooks may leave a secret out or unwrap it, so its text is searched for.

    `plain` and `as_text` are set where the store writes something simpler than the object: an enum member's value, or
    the text of a dict key.
    """

    def __init__(self, original: object, within: _Capture | None = None, *, copying: bool = False) -> None:
        super().__init__(within)
        self.original = self.value = original
        self.plain = original
        self.as_text: str | None = None
        self.secrets: list[object] = []
        self.latent: list[object] = []
        self._copying = copying
        self._ran_hooks = False
        self._messages: list[tuple[object, list[str | bytes]]] = []
        self._repeated_messages = 0
        self._searched_for_latent: set[int] = set()

    def look(self) -> "CapturedObject":
        """Collect the object's texts and secrets, duplicate it if `copying`, and return the result.

        If duplication fails, the result is a new `CapturedObject` that only searched the original. Raises `Refusal` if
        the object cannot be searched either.
        """
        try:
            [self.value] = self._container([self.original])
        except RecursionError:
            raise
        except Exception as error:
            if not self._copying:
                reason = f"cannot be searched ({type(error).__name__}). Store plain data there."
                raise Refusal.of(self.original, reason) from None
            return CapturedObject(self.original, self).look()
        if not self._copying:
            self.value = self.original
        elif self._ran_hooks:  # pickle hooks may have added something to the duplicate
            again = CapturedObject(self.value, self).look()
            self.texts += again.texts
            self.secrets += again.secrets
        return self

    def _odd_keys(self, holder: dict[Any, Any]) -> None:
        pairs = [(self._container([key])[0], item) for key, item in holder.items()]
        if self._copying:
            holder.clear()
            holder.update(pairs)

    def _other(self, value: Any, holder: Container, key: object) -> object:
        cls: type = type(value)
        if cls is bytes:
            self.texts.append(value)
        elif known := self.made.get(id(value)):
            self.repeats += 1
            self._repeated_messages += cls is Message
            return known[1]
        elif (cls is Message or (cls is Content and value.annotations is None)) and self._has_plain_messages:
            return self._message(value)
        elif cls is tuple:
            items = self._container(list(value))
            return self._remember(value, tuple(items))
        elif is_secret_type(cls):
            self.secrets.append(value)
        elif self._copying and hasattr(cls, "__del__"):
            raise TypeError  # the duplicate's finalizer could release what the original still needs
        elif (recipe := recipe_of(value)) is None:
            if self._copying:
                raise TypeError  # a duplicate would share the handle
            self._remember(value, value)
            self._container(attributes_of(value))
        elif isinstance(recipe, Recipe):
            # Arguments come first, as in pickle, and may lead back to the object.
            make, arguments = self._container([recipe.make, list(recipe.arguments)])
            if id(value) not in self.made:
                self._note_class(value, recipe)
                made = self._remember(value, make(*arguments) if self._copying else value)
                rest = self._container(list(recipe[2:]))
                if made is not value:
                    rebuild(made, Recipe(make, arguments, *rest))
            return self.made[id(value)][1]
        return value

    def _message(self, value: Message | Content) -> object:
        """Capture a `Message` or `Content` directly from its `__dict__`, and return the duplicate.

        These make up most of a checkpoint. The result is the same as through their pickle hooks, and much faster.
        """
        made = object.__new__(type(value))
        self.made[id(value)] = value, made
        texts = self.texts
        start, before = len(texts), (self.repeats, len(self.secrets))
        fields = made.__dict__ = value.__dict__ | {"raw_representation": None}
        given = {name: item for name, item in fields.items() if item is not None}  # nearly all are None
        if self._plain_names.issuperset(given) and _ONLY_STR.issuperset(map(type, given)):
            texts += given
        else:
            self._keys(given)
        for name, item in given.items():
            if (cls := type(item)) is str:
                texts.append(item)
            elif cls is list or cls is dict:
                fields[name] = self._container(item)
            elif cls not in ATOMS:
                fields[name] = self._other(item, fields, name)
        if type(value) is Message and before == (self.repeats, len(self.secrets)):
            self._messages.append((made, self.texts[start:]))
        return made

    def separable_messages(self) -> list[tuple[object, list[str | bytes]]]:
        """Return the duplicated messages that hold no wrapped secret and share nothing, each with its texts."""
        is_tree = self._copying and not self._ran_hooks and self.repeats == self._repeated_messages
        return self._messages if is_tree else []

    def _remember(self, value: object, made: object) -> Any:
        return self.made.setdefault(id(value), (value, made))[1]

    def _note_class(self, value: object, recipe: Recipe) -> None:
        """Record the hints that an object's class and recipe give, and any secrets that its hooks may hide."""
        cls: type = type(value)
        self._name_values(recipe.pairs)
        self._ran_hooks |= chooses_its_state(cls) or sets_its_state(cls)
        if chooses_its_state(cls):
            self.latent += filter(is_secret, held_by(value, self._searched_for_latent))
        is_allocated = recipe.make is _ALLOCATE
        self._name_items(arguments := recipe.arguments[is_allocated:])  # the first is then the class
        if len(arguments) == 1 and isinstance(arguments[0], str | bytes):
            self._name(arguments[0], argument_hint(cls.__name__, is_allocated=is_allocated))
        fields, slots = recipe.state if type(recipe.state) is tuple and len(recipe.state) == 2 else (recipe.state, None)
        for part in (part for part in (fields, slots) if type(part) is dict):
            for name in SECRET_ATTRIBUTES.intersection(part):
                self._name(part[name], attribute_hint(cls.__name__, name, slots=len(part) if part is slots else 0))


class CapturedBody(_Capture):
    """A private duplicate of a document's body, with the texts and secrets found in it.

    `containers` lists its plain dicts and lists. Each value in them that is not a `str`, number or `None` has a
    `CapturedObject` in `objects`. `places` says where those occur as values, and `odd_keys` where they are dict keys.
    """

    def __init__(self, body: Body, codec: Codec) -> None:
        super().__init__(None)
        self.codec = codec
        self.objects: dict[tuple[int, bool], CapturedObject] = {}
        self.places: list[tuple[Container, Any, CapturedObject]] = []
        self.odd_keys: list[tuple[dict[Any, Any], CapturedObject]] = []
        self.visited: dict[int, tuple[object, Any]] = {}
        """The values visited so far, for a codec that examines a value only once even if several objects share it."""
        self._in_place, self._typed_dicts_are_objects = codec.deep_copies, codec.is_json
        self.body = codec.deep_copy(body) if codec.deep_copies else dict(body)
        for name, value in self.body.items():
            try:
                if type(value) is dict or type(value) is list:
                    self.body[name] = self._container(value)
                elif type(value) is str:
                    self.texts.append(value)
                elif type(value) not in ATOMS:
                    self.body[name] = self._other(value, self.body, name)
            except RecursionError:
                raise too_deep(body[name]) from None
        self.containers: list[Container] = [holder for _, holder in self.made.values()]
        self.secrets = [secret for obj in self.objects.values() for secret in obj.secrets]

    def all_texts(self) -> dict[str | bytes, Hint]:
        """Return every distinct text, including those in objects, each with the strongest hint that it has."""
        texts = dict.fromkeys(chain(self.texts, *(obj.texts for obj in self.objects.values())), Hint.NONE)
        return texts | {text: hint for text, hint in self.named.items() if text in texts}

    def _other(self, value: Any, holder: Container, key: object) -> object:
        self.places.append((holder, key, obj := self._object_for(value, is_key=False)))
        return obj.value

    def _object_for(self, value: object, *, is_key: bool) -> CapturedObject:
        if (place := (id(value), is_key)) not in self.objects:
            self.objects[place] = (
                CapturedObject(value, self).look() if is_secret(value) else self.codec.capture(value, self)
            )
        return self.objects[place]

    def _odd_keys(self, holder: dict[Any, Any]) -> None:
        self.texts += [key for key in holder if type(key) is str]
        for key in holder:
            if type(key) is not str and type(key) not in ATOMS:
                self.odd_keys.append((holder, obj := self._object_for(key, is_key=True)))
                obj.texts.append(_key_text(key))  # storages write `str(key)`, which can show what its recipe does not
                obj.as_text = None if self.codec.deep_copies else _key_text(key)
        if self.codec.is_json:
            texts = [_key_text(key) for key in holder if not is_secret(key)]
            if len(set(texts)) < len(texts):
                source = next(source for source, made in self.made.values() if made is holder)
                raise Refusal.of(source, "has keys that are equal as text, so the store would drop one. Use str keys.")


def _says_nothing(key: str) -> bool:
    return not hint_of(key) and key.lower() not in PAIR_KEYS


def _key_text(key: object) -> str:
    try:
        return str.__str__(str(key))
    except Exception:
        return ""
