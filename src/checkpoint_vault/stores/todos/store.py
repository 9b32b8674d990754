"""Todo stores as a `Store`."""

import asyncio
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote

from agent_framework import AgentSession, TodoFileStore, TodoItem, TodoSessionStore, TodoStore

from ..._files import sync_folders
from ..._framework import todo_file
from ...redaction import Document, ObjectCodec
from ..folder.files import parse_document
from ..folder.folder import Folder
from ..folder.plain import is_plain, only_file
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
    """The `Store` for any `TodoStore`. Raises `SetupError` if its folder cannot be made `private`."""

    kind = "todos"
    overwrites = True

    def __init__(self, store: TodoStore, name: str, *, private: bool, durable: bool) -> None:
        files = None
        if isinstance(store, TodoFileStore):
            plain = is_plain(store, TodoFileStore, _probe)
            files = Folder.created(Path(store.base_path).resolve(), is_plain=plain, private=private, durable=durable)
        super().__init__(ObjectCodec(), name, files)
        self._store = store
        self.is_in_session = isinstance(store, TodoSessionStore)

    def id_of(self, key: TodoList) -> str:
        return key.id

    def key_for(self, name: str) -> TodoList:
        session_id, _, source_id = name.rpartition("/")
        return TodoList(AgentSession(session_id=session_id), unquote(source_id))

    def file_of(self, key: TodoList) -> str:
        path = todo_file(self._store, key.session, key.source_id)
        is_inside = self.files is not None and path.is_relative_to(self.files.path)
        return (path.relative_to(self.files.path) if self.files and is_inside else path).as_posix()

    async def next_id(self, key: TodoList) -> int:
        return (await self._store.load_state(key.session, source_id=key.source_id))[1]

    async def _read(self, key: TodoList) -> list[Document]:
        items, next_id = await self._store.load_state(key.session, source_id=key.source_id)
        return [TodosDocument.parse(items, next_id)] if items else []

    async def _write(self, key: TodoList, documents: list[Document], durable: bool) -> TodoList:
        [document] = documents
        await self._store.save_state(
            key.session, stored_items(document), next_id=document.source, source_id=key.source_id
        )
        return key

    async def remove(self, key: TodoList) -> bool:
        return await self._remove(key)  # its write is durable already

    async def _remove(self, key: TodoList) -> bool:
        """Save an empty list, since a todo store has no delete."""
        await self.write(key, [TodosDocument.to_save(key.id, [], await self.next_id(key))], durable=True)
        return True

    async def superseded(self, key: TodoList) -> Collection[str]:
        # If the list is kept in the session, older saved versions of it, as in checkpoints, still need the old records.
        return () if self.is_in_session else await super().superseded(key)

    async def make_durable(self, key: TodoList) -> None:
        if self.files and getattr(self._store, "owner_state_key", None) is not None:
            await asyncio.to_thread(sync_folders, self.files.path)  # the file depends on state that the key may lack
        else:
            await super().make_durable(key)


async def _probe(folder: Path) -> bool:
    store, session, item = TodoFileStore(folder), AgentSession(session_id="sample"), TodoItem(1, "title")
    await store.save_state(session, [item], next_id=2, source_id="todo")
    name, data = only_file(folder)
    expected = {"items": [item.to_dict(exclude_none=False)], "next_id": 2}
    return folder / name == todo_file(store, session, "todo") and parse_document(data, ".json") == expected
