"""The wrapper around AG-UI's store of thread snapshots, which hold the whole conversation and the session's state."""

import dataclasses
from typing import NamedTuple
from urllib.parse import quote, unquote

from ..._extras import needs_extra
from ...config.declared import Config
from ...errors import SetupError
from ...redaction import Body, Document, ObjectCodec, has_marker
from ...vault import Vault, Vaults
from ..json.store import JsonDocument, as_json
from ..marker_line import holder_for
from ..options import DetectOption, OnSaveError, Options, Scope
from ..protector import Protector
from ..refresh import Refresh
from ..store import Store, require_methods, storage_errors
from ..wrapper import Wrapper

with needs_extra("ag-ui", "AG-UI's snapshot store"):
    from agent_framework_ag_ui import AGUIThreadSnapshot, AGUIThreadSnapshotStore

_PRIVATE = "session_state"
"""The field that takes the marker, because AG-UI never sends it to a client."""


class VaultedSnapshotStore(Wrapper):
    """An `AGUIThreadSnapshotStore` that keeps secrets in `vault` and gives `store` references to them.

    The options are those of `VaultedJsonStore`. A record's scope is the wrapper's `scope` option if that is set, and
    otherwise the `scope` that AG-UI passes with the snapshot.
    """

    def __init__(
        self,
        store: AGUIThreadSnapshotStore,
        vault: Vaults,
        *,
        config: Config | None = None,
        config_only: bool = False,
        encrypt_state: bool = False,
        allow_unencrypted: bool = False,
        scope: Scope = "",
        verify_saves: bool = False,
        on_save_error: OnSaveError | None = None,
        detect: DetectOption = None,
        refresh: Refresh | None = None,
        name: str = "",
    ) -> None:
        require_methods(store, "snapshot store", "save", "get", "delete", "clear")
        options = Options.among(locals())
        self._bare, self._store, self._vault = store, _Snapshots(store, name), vault
        self._protector = Protector(self._store, vault, options)

    async def save(self, *, scope: str, thread_id: str, snapshot: AGUIThreadSnapshot) -> None:
        """Save the thread's snapshot with references in place of its secrets.

        The new record is written durably first, then the snapshot is stored, and then the previous record is deleted.
        """
        body, key = _fields_of(snapshot), _Thread(scope, thread_id)
        body[_SnapshotDocument.holder] = holder_for(has_marker(body[_PRIVATE]))
        await self._protector.now(scope).save(key, _SnapshotDocument(key._asdict(), body))

    async def get(self, *, scope: str, thread_id: str) -> AGUIThreadSnapshot | None:
        """Return the thread's snapshot as a new object with its secrets restored, or `None` if there is none."""
        return next(map(_snapshot_of, await self._protector.now(scope).load(_Thread(scope, thread_id))), None)

    async def delete(self, *, scope: str, thread_id: str) -> bool:
        """Delete the snapshot, then its record, and return whether the snapshot existed."""
        return await self._protector.now(scope).delete(_Thread(scope, thread_id))

    async def clear(self, *, scope: str | None = None) -> None:
        """Delete the snapshots and their records for one AG-UI `scope`, or for all if it is `None`.

        This reads every label in the vault. A wrapper with a `scope` option and `encrypt_state=True`, without
        `allow_unencrypted`, deletes only its own snapshots. Any other wrapper also calls the wrapped store's `clear`.
        With a `ScopedVaults`, raises `SetupError` if neither the wrapper nor this call has a scope.
        """
        protector = self._protector.now(scope or "")
        if not protector.scope and not isinstance(self._vault, Vault):
            raise SetupError("A ScopedVaults cannot list its scopes, so nothing was cleared. Pass scope= for each one.")
        for label in await protector.labels():
            key = self._store.key_for(label.owner.id)
            if scope in (None, key.scope) and label.owner.scope == (protector.scope or key.scope):
                await (protector if protector.scope else self._protector.now(key.scope)).delete(key)
        options = protector.options
        if not options.scope or not options.encrypt_state or options.allow_unencrypted:
            with storage_errors("clear snapshots"):
                await self._bare.clear(scope=scope)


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


class _Snapshots(Store[_Thread]):
    kind = "snapshot"
    overwrites = True

    def __init__(self, store: AGUIThreadSnapshotStore, name: str) -> None:
        super().__init__(ObjectCodec(), name)
        self._store = store

    def id_of(self, key: _Thread) -> str:
        return f"{quote(key.scope, safe='')}/{key.thread_id}"

    def key_for(self, name: str) -> _Thread:
        scope, _, thread_id = name.partition("/")
        return _Thread(unquote(scope), thread_id)

    async def _read(self, key: _Thread) -> list[Document]:
        if (stored := await self._store.get(scope=key.scope, thread_id=key.thread_id)) is None:
            return []
        body, holder = _fields_of(stored), {}
        if has_marker(body[_PRIVATE]):
            holder = body[_PRIVATE]
            body[_PRIVATE] = holder.pop("value", None)
        return [_SnapshotDocument({}, body | {_SnapshotDocument.holder: holder}, is_private=True)]

    async def _write(self, key: _Thread, documents: list[Document], durable: bool) -> _Thread:
        [document] = documents
        snapshot = _snapshot_of(document)
        if holder := document.body[document.holder]:
            snapshot.session_state = holder | {"value": snapshot.session_state}
        await self._store.save(scope=key.scope, thread_id=key.thread_id, snapshot=snapshot)
        return key

    async def _remove(self, key: _Thread) -> bool:
        return await self._store.delete(scope=key.scope, thread_id=key.thread_id)


def _fields_of(snapshot: AGUIThreadSnapshot) -> Body:
    """Return the snapshot's fields as new JSON data, including any that a later version of AG-UI adds."""
    return {field.name: as_json(getattr(snapshot, field.name)) for field in dataclasses.fields(snapshot)}


def _snapshot_of(document: Document) -> AGUIThreadSnapshot:
    return AGUIThreadSnapshot(**{name: value for name, value in document.body.items() if name != document.holder})
