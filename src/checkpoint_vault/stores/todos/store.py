"""The `Store` classes for todo lists: one for any todo store, and one that writes a plain folder's files directly."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar
from urllib.parse import quote, unquote

from agent_framework import AgentSession, TodoFileStore, TodoItem, TodoSessionStore, TodoStore

from ..._framework import file_of
from ...envelope import Codec, Document, plain_scalar
from ...options import Settings
from ..folder.folder import Folder, despite_locks
from ..folder.plain import is_plain, only_file
from ..folder.store import FolderStore
from ..guard import Guard
from ..store import Store
from .document import TodosDocument, stored_items


@dataclass(frozen=True)
class TodoList:
    """The key of a todo list. It has the whole session, since a store may find or keep the list in its state."""

    session: AgentSession = field(repr=False)
    source_id: str

    @property
    def id(self) -> str:
        return f"{self.session.session_id}/{quote(self.source_id, safe='')}"


class Todos(Store[TodoList]):
    """The `Store` for any `TodoStore`. It reads and writes through the store's public methods."""

    kind = "todos"
    remakes_folder = True

    def __init__(self, store: TodoStore, settings: Settings, files: Folder | None = None) -> None:
        self.is_in_session = isinstance(store, TodoSessionStore)
        super().__init__(store, settings, Codec(any_class=self.is_in_session, simplify=plain_scalar), files)

    def id_of(self, key: TodoList) -> str:
        return key.id

    def key_for(self, id_: Any) -> TodoList:
        """Return the key for a list's id, or for a pair of its session id and source id."""
        session_id, source_id = id_ if isinstance(id_, tuple) else (id_.rpartition("/")[0], unquote(id_.split("/")[-1]))
        return TodoList(AgentSession(session_id=session_id), source_id)

    def path_of(self, key: TodoList) -> Path:
        return file_of(self.bare, TodoFileStore, key.session, source_id=key.source_id)

    async def next_id(self, key: TodoList) -> int:
        return int((await self.bare.load_state(key.session, source_id=key.source_id))[1])

    async def read(self, key: TodoList) -> list[Document]:
        items, next_id = await despite_locks(lambda: self.bare.load_state(key.session, source_id=key.source_id))
        return [TodosDocument.parse(items, next_id)] if items else []

    async def _write(self, key: TodoList, documents: list[Document]) -> None:
        items, next_id = stored_items(documents[0]), documents[0].source
        await self.bare.save_state(key.session, items, next_id=next_id, source_id=key.source_id)

    async def _remove(self, key: TodoList) -> bool:
        """Save an empty list, since a todo store has no delete."""
        await self._write(key, [TodosDocument.to_save(key.id, [], await self.next_id(key))])
        return True


class TodoFolder(FolderStore[TodoList], Todos):
    """The `Store` for an unmodified `TodoFileStore`."""

    replaces: ClassVar = {"write": "save_state"}

    def parse(self, key: TodoList, data: bytes) -> list[Document]:
        stored = json.loads(data)
        items = [TodoItem.from_dict(item) for item in stored["items"]]
        return [TodosDocument.parse(items, stored["next_id"])] if items else []

    def encode(self, documents: list[Document]) -> bytes:
        items = stored_items(documents[0])
        next_id = max([documents[0].source, 1, *(item.id + 1 for item in items)])
        stored = {"items": [item.to_dict(exclude_none=False) for item in items], "next_id": next_id}
        return json.dumps(stored).encode() + b"\n"

    def _write_file(self, key: TodoList, data: bytes, guard: Guard | None) -> None:
        self.files.make_parents(self.path_of(key))
        super()._write_file(key, data, guard)


def todo_store(store: TodoStore, settings: Settings) -> Todos:
    """Return the `Store` for a todo store. Raises `SetupError` for a folder that cannot be made private."""
    if not isinstance(store, TodoFileStore):
        return Todos(store, settings)
    path, plain = Path(store.base_path).resolve(), is_plain(store, TodoFileStore, _probe)
    return (TodoFolder if plain else Todos)(store, settings, Folder.of(lambda: path, settings))


async def _probe(folder: Path) -> bool:
    """Return True if `TodoFileStore` writes a sample list under the name and in the form expected."""
    bare, items = TodoFileStore(folder), [TodoItem(1, "title")]
    key = TodoList(AgentSession(session_id="sample"), "todo")
    await bare.save_state(key.session, items, next_id=1, source_id=key.source_id)
    store, (name, data) = TodoFolder(bare, Settings(), Folder(lambda: folder)), only_file(folder)
    ours = store.encode([TodosDocument.to_save(key.id, items, 1)])
    return store.path_of(key) == folder / name and json.loads(ours) == json.loads(data)
