"""The `Store` classes for sessions: one for any session store, and one that uses a plain folder's files directly."""

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import msgspec
from agent_framework import AgentSession, FileSessionStore, SessionStore

from ..._framework import file_of, keys_in_memory, plain_file_of, root_of
from ...envelope import Codec, Document, Tree, mapped, tree_of
from ...options import Settings
from ..folder.folder import Folder
from ..folder.formats import kind_of, parse_document
from ..folder.plain import is_plain, only_file
from ..folder.store import FolderStore
from ..store import Store, inherits
from .document import SessionDocument, session_of

_VERSION = "1.0"


class Sessions(Store[str]):
    """The `Store` for any session store. It reads and writes through the store's public methods."""

    kind = "session"

    def __init__(self, store: SessionStore, settings: Settings, files: Folder | None = None) -> None:
        allowed, is_unknown = settings.allowed_checkpoint_types, not inherits(store, FileSessionStore, "set")
        codec = Codec(
            allowed=frozenset(allowed or ()),
            any_class=allowed is None and is_unknown,
            is_session=True,
            keeps_objects=is_unknown,
            simplify=lambda value: Tree(tree_of(value)),
        )
        in_memory = inherits(store, SessionStore, "get", "set")
        super().__init__(store, settings, Codec(in_memory=True) if in_memory else codec, files)

    def path_of(self, key: str) -> Path:
        return file_of(self.bare, FileSessionStore, key)

    async def keys(self) -> Sequence[str] | None:
        return keys_in_memory(self.bare) if self.codec.in_memory else None

    async def read(self, key: str) -> list[Document]:
        if (stored := await self.bare.get(key)) is None:
            return []
        document = SessionDocument.of(key, stored)
        document.is_private = self.codec.in_memory
        return [document]

    async def _write(self, key: str, documents: list[Document]) -> None:
        await self.bare.set(key, session_of(documents[0]))

    async def _remove(self, key: str) -> bool:
        await self.bare.delete(key)
        return True


class SessionFolder(FolderStore[str], Sessions):
    """The `Store` for an unmodified `FileSessionStore`.

    A damaged file stays in place, and each load raises. The bare store would move it aside, and then find no session.
    """

    replaces: ClassVar = {"read": "get", "write": "set", "remove": "delete"}

    def path_of(self, key: str) -> Path:
        return plain_file_of(self.bare, key)

    def parse(self, key: str, data: bytes) -> list[Document]:
        stored = self._plain(data)
        if kind_of(stored) != "session" or stored.get("version", _VERSION) != _VERSION:
            raise ValueError(f"The file of session {key!r} is not a session of version {_VERSION}.")
        document = SessionDocument.of(key, AgentSession.from_dict(stored))
        document.is_private = True
        return [document]

    def holders_in(self, key: str, data: bytes) -> list[object]:
        return [self._plain(data)["state"]]

    def encode(self, documents: list[Document]) -> bytes:
        if type(session := session_of(documents[0])) is not AgentSession:
            raise TypeError("A FileSessionStore takes no subclass of AgentSession.")
        fields = session.to_dict()
        if isinstance(service_id := fields["service_session_id"], Mapping):
            fields["service_session_id"] = dict(service_id)
        mapped(fields["state"], _require_json)
        encoder = msgspec.json if self.bare.serialization_format == "json" else msgspec.msgpack
        return bytes(encoder.encode(fields | {"version": _VERSION}))

    def _plain(self, data: bytes) -> Any:
        return parse_document(data, f".{self.bare.serialization_format}")


def _require_json(value: object) -> None:
    if type(value) not in (str, int, float, bool, type(None)) or (type(value) is float and not math.isfinite(value)):
        raise TypeError(f"A FileSessionStore cannot keep this {type(value).__name__}. Call register_state_type.")


def session_store(store: SessionStore, settings: Settings) -> Sessions:
    """Return the `Store` for a session store. Raises `SetupError` for a folder that cannot be made private."""
    if not isinstance(store, FileSessionStore):
        return Sessions(store, settings)
    plain = is_plain(store, FileSessionStore, _probe)
    path = root_of(store) if plain else file_of(store, FileSessionStore, "check").parent
    return (SessionFolder if plain else Sessions)(store, settings, Folder.of(lambda: path, settings))


async def _probe(folder: Path) -> bool:
    """Return True if `FileSessionStore` writes a sample session under the name and in the form expected."""
    bare, sample = FileSessionStore(folder), AgentSession(session_id="sample")
    sample.state["n"] = 1
    await bare.set("sample", sample)
    store, (name, data) = SessionFolder(bare, Settings(), Folder(lambda: folder)), only_file(folder)
    ours = store.encode([SessionDocument.of("sample", sample)])
    return store.path_of("sample") == folder / name and json.loads(ours) == json.loads(data)
