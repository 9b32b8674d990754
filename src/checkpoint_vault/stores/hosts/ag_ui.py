"""The wrapper around AG-UI's store of thread snapshots, which hold the whole conversation and the session's state."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, Unpack
from urllib.parse import quote, unquote

from ..._extras import needs_extra
from ..._framework import fail_requests_with_their_snapshots, keys_in_memory, not_to_be_swallowed
from ...envelope import Body, Codec, Document, has_marker
from ...errors import SetupError
from ...options import StoreOptions
from ...vault import Vaults
from ..errors import storage_errors
from ..marker_line import holder_for
from ..own_json import JsonDocument, as_json, only_document
from ..recognise import is_in_memory
from ..store import Store, require_methods
from ..wrapper import Wrapper

with needs_extra("ag-ui", "AG-UI's snapshot store"):
    from agent_framework_ag_ui import AGUIThreadSnapshot, AGUIThreadSnapshotStore

_PRIVATE = "session_state"
"""The field that takes the marker, because AG-UI never sends it to a client."""


class VaultedSnapshotStore(Wrapper):
    """An `AGUIThreadSnapshotStore` that gives `store` encrypted snapshots, and keeps their keys and secrets in `vault`.

    `checkpoint_vault.options.StoreOptions` describes the options. A snapshot's scope is the wrapper's `scope` option if
    that is set, and otherwise the `scope` that AG-UI passes with it.
    """

    def __init__(self, store: AGUIThreadSnapshotStore, vault: Vaults, **options: Unpack[StoreOptions]) -> None:
        require_methods(store, "snapshot store", "save", "get", "delete", "clear")
        fail_requests_with_their_snapshots()
        self._store = _Snapshots(store, self._configure(vault, options), Codec())

    async def save(self, *, scope: str, thread_id: str, snapshot: AGUIThreadSnapshot) -> None:
        """Save the thread's snapshot. Raises `IntegrityError` if the stored one belongs to another scope."""
        with not_to_be_swallowed():
            body, key = _fields_of(snapshot), _Thread(scope, thread_id)
            body[_SnapshotDocument.holder] = holder_for(body[_PRIVATE])
            await self._now(scope).save(key, _SnapshotDocument(key._asdict(), body))

    async def get(self, *, scope: str, thread_id: str) -> AGUIThreadSnapshot | None:
        """Return the thread's snapshot as a new object, or `None` if there is none."""
        with not_to_be_swallowed():
            document = only_document(await self._now(scope).load(_Thread(scope, thread_id)))
        return _snapshot_of(document) if document else None

    async def delete(self, *, scope: str, thread_id: str) -> bool:
        """Delete the snapshot, and return whether it existed."""
        return await self._now(scope).delete(_Thread(scope, thread_id))

    async def clear(self, *, scope: str | None = None) -> None:
        """Delete the snapshots of one AG-UI `scope`, or of all if it is `None`.

        A wrapper with a `scope` option deletes only its own, and so has to list the store. Unless that is AG-UI's
        in-memory store, it raises `SetupError` without the `ids` option.
        """
        protector = self._now()
        if not protector.is_isolated:
            with storage_errors("clear snapshots"):
                return await self._store.bare.clear(scope=scope)  # type: ignore[no-any-return]
        if (threads := await protector.keys()) is None:
            raise SetupError(
                "A wrapper with a scope clears only its own threads, and cannot list this store. Give `wrap` an `ids` "
                "function that returns the scope's (AG-UI scope, thread id) pairs."
            )
        for thread in threads:
            with storage_errors("clear snapshots"):
                claims = await self._store.claims(thread) if scope in (None, thread.scope) else []
            if claims and await protector.is_visible(claims):
                await protector.delete(thread)
        return None


class _Thread(NamedTuple):
    """A snapshot's key."""

    scope: str
    thread_id: str


class _SnapshotDocument(JsonDocument):
    def is_blank(self) -> bool:
        return False

    def stand_in(self, reference: str) -> Body:
        return {
            "messages": [{"id": reference, "role": "system", "content": reference}],
            _PRIVATE: None,
            self.holder: {},
        }

    def has_stand_in(self, stored: Body, reference: str) -> bool:
        filled = {name: value for name, value in stored.items() if value and name in self.body}
        return filled == {"messages": self.stand_in(reference)["messages"]}


class _Snapshots(Store[_Thread]):
    kind = "snapshot"

    def id_of(self, key: _Thread) -> str:
        return f"{quote(key.scope, safe='')}/{key.thread_id}"

    def key_for(self, id_: Any) -> _Thread:
        """Return the key for a snapshot's id, or for a pair of its AG-UI scope and thread id."""
        if not isinstance(id_, str):
            return _Thread(*id_)
        scope, _, thread_id = id_.partition("/")
        return _Thread(unquote(scope), thread_id)

    async def keys(self) -> Sequence[_Thread] | None:
        pairs = keys_in_memory(self.bare) if is_in_memory(self.bare) else None
        return None if pairs is None else list(map(self.key_for, pairs))

    async def read(self, key: _Thread) -> list[Document]:
        if (stored := await self.bare.get(scope=key.scope, thread_id=key.thread_id)) is None:
            return []
        body, holder = as_json(_fields_of(stored)), {}
        if has_marker(body[_PRIVATE]):
            holder = body[_PRIVATE]
            body[_PRIVATE] = holder.pop("value", None)
        return [_SnapshotDocument({}, body | {_SnapshotDocument.holder: holder}, is_private=True)]

    async def _write(self, key: _Thread, documents: list[Document]) -> None:
        [document] = documents
        snapshot = _snapshot_of(document)
        if holder := document.body[document.holder]:
            snapshot.session_state = holder | {"value": snapshot.session_state}
        await self.bare.save(scope=key.scope, thread_id=key.thread_id, snapshot=snapshot)

    async def _remove(self, key: _Thread) -> bool:
        return bool(await self.bare.delete(scope=key.scope, thread_id=key.thread_id))


def _fields_of(snapshot: AGUIThreadSnapshot) -> Body:
    """Return the snapshot's fields, including any that a later version of AG-UI adds."""
    return {field.name: getattr(snapshot, field.name) for field in dataclasses.fields(snapshot)}


def _snapshot_of(document: Document) -> AGUIThreadSnapshot:
    return AGUIThreadSnapshot(**{name: value for name, value in document.body.items() if name != document.holder})
