"""The wrapper, the `Document` and the `Store` for an application's own store, which keeps JSON values by id."""

import json
from typing import Any, Protocol, Unpack

from .._text import shortened
from ..envelope import ATOMS, MARKER_KEY, Body, Codec, Document, Refusal, has_marker, is_secret, plain_scalar, too_deep
from ..errors import IntegrityError, StorageError
from ..options import Settings, StoreOptions
from ..vault import Vaults
from .marker_line import TextDocument, holder_for, is_marker_line
from .store import Store, require_methods
from .wrapper import Wrapper


class JsonStore(Protocol):
    """The methods that the application's store must have. `get` returns `None` for an id that has no value."""

    async def get(self, id: str, /) -> Any: ...  # noqa: A002

    async def set(self, id: str, value: Any, /) -> object: ...  # noqa: A002

    async def delete(self, id: str, /) -> object: ...  # noqa: A002


class VaultedJsonStore(Wrapper):
    """Encrypts what goes into an application's own store of JSON values, such as A2A tasks or ChatKit threads.

    `store` must have async `get(id)`, `set(id, value)` and `delete(id)`. A value is JSON data, and may hold wrapped
    secrets. `checkpoint_vault.options.StoreOptions` describes the options.
    """

    def __init__(self, store: JsonStore, vault: Vaults, **options: Unpack[StoreOptions]) -> None:
        require_methods(store, "JSON store", "get", "set", "delete")
        self._store = JsonValues(store, self._configure(vault, options))

    async def get(self, id: str) -> Any:  # noqa: A002
        """Return the value as a new object, or `None` if the id has no value."""
        document = only_document(await self._now().load(id))
        return document and document.body["value"]

    async def set(self, id: str, value: object) -> None:  # noqa: A002
        """Save the value. Raises `IntegrityError` if its id is that of another scope's value."""
        await self._now().save(id, JsonDocument.to_save(id, value))

    async def delete(self, id: str) -> bool:  # noqa: A002
        """Delete the value. Raises `IntegrityError` if it belongs to another scope."""
        return await self._now().delete(id)


class JsonDocument(Document):
    """A document for one JSON value, which may hold wrapped secrets. `source` is True if the value to save is a str."""

    @classmethod
    def to_save(cls, id_: str, value: object) -> "JsonDocument":
        return cls({"id": id_}, {"value": value, cls.holder: holder_for(value)}, isinstance(value, str))

    def check(self) -> None:
        """Replace the body's values with plain JSON copies. Raises `Refusal` for anything but JSON data and secrets."""
        for name, value in self.body.items():
            try:
                self.body[name] = as_json(value)
            except RecursionError:
                raise too_deep(value) from None
        pending = list(self.body.values())
        while pending:
            value = pending.pop()
            if type(value) in (dict, list):
                pending += [*value, *value.values()] if type(value) is dict else value
            elif type(value) is not str and type(value) not in ATOMS and not is_secret(value):
                reason = f"is a {type(value).__name__}, and not JSON data. Convert it, as with model_dump(mode='json')."
                raise Refusal.of(value, reason)

    def is_blank(self) -> bool:
        return self.body["value"] is None and not self.body[self.holder]


class JsonValues(Store[str]):
    """The `Store` for an application's `JsonStore`.

    A protected value is stored as a dict with the marker and a `"value"` key. A protected str stays a str, and starts
    with a marker line.
    """

    kind = "json"

    def __init__(self, store: JsonStore, settings: Settings) -> None:
        super().__init__(store, settings, Codec())

    async def read(self, key: str) -> list[Document]:
        stored = await self.bare.get(key)
        body: Body = {"value": stored, JsonDocument.holder: {}}
        text = TextDocument.parse(stored).body if is_marker_line(stored) else {}
        if "value" in text.get(TextDocument.holder, ()) or (
            isinstance(stored, bytes) and is_marker_line(stored.decode("latin-1"))
        ):
            raise StorageError(
                f"The wrapped store gave back {shortened(key)} as encoded text or bytes. Make its get() return what "
                "its set() was given: decode JSON there, and for Redis pass decode_responses=True."
            )
        if text:
            body = {"value": text.pop("text")} | text
        elif has_marker(stored):
            holder = dict(stored)
            body = {"value": holder.pop("value", None), JsonDocument.holder: holder}
        return [] if stored is None else [JsonDocument({}, as_json(body), isinstance(stored, str), is_private=True)]

    async def _write(self, key: str, documents: list[Document]) -> None:
        [document] = documents
        value, holder = document.body["value"], document.body[document.holder]
        if holder:
            value = f"{json.dumps(holder)}\n{value}" if document.source else holder | {"value": value}
        await self.bare.set(key, value)

    async def _remove(self, key: str) -> bool:
        return await self.bare.delete(key) is not False


def only_document(documents: list[Document]) -> Document | None:
    """Return a loaded document, if there is one. Raises `IntegrityError` if keys were added beside its marker."""
    for document in documents:
        if document.body[document.holder].keys() - {MARKER_KEY}:
            raise IntegrityError(
                "The stored value has keys beside its marker, which a load would drop. A worker without the wrapper "
                "has changed it. Wrap the store in every worker, and remove what was added or restore a backup."
            )
        return document
    return None


def as_json(value: Any) -> Any:
    """Return a duplicate of `value` with tuples turned into lists, and subclasses of JSON types into those types.

    Any other object is left as it is.
    """
    if isinstance(value, dict):
        return {_as_key(key): as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(as_json, value))
    return plain_scalar(value)


def _as_key(key: object) -> object:
    """Return a dict's key as it is or, for a subclass of a JSON type, as the text that JSON would make of it."""
    plain = plain_scalar(key)
    return plain if type(plain) in (str, type(key)) else json.dumps(plain)
