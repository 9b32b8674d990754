"""Todo stores as a `Store`: any store, and more exactly the framework's own."""

import asyncio
import json
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote, unquote

from agent_framework import AgentSession, TodoFileStore, TodoItem, TodoSessionStore, TodoStore

from ..._files import sync_folders
from ..._framework import todo_file
from ...errors import SetupError
from ...redaction import MARKER_KEY, Body, Document, ObjectCodec, PlainDocument
from ...vault import Location
from ..folder.private import Folder, despite_locks, folder_identity, to_the_end
from ..header import holder_for, is_header, parse_header
from ..store import Store, is_plain

_FIELDS = ("id", "title", "description", "is_complete")


class TodoList(str):
    """A list's id, `session id/source id`, with what one call on it needs besides."""

    session: AgentSession
    source_id: str
    next_id: int

    def __new__(cls, session: AgentSession, source_id: str, next_id: int = 1) -> Self:
        self = super().__new__(cls, f"{session.session_id}/{quote(source_id, safe='')}")
        self.session, self.source_id, self.next_id = session, source_id, next_id
        return self

    @classmethod
    def of(cls, id_: str) -> "TodoList":
        if isinstance(id_, TodoList):
            return id_
        session_id, _, source_id = id_.rpartition("/")
        return cls(AgentSession(session_id=session_id), unquote(source_id))


class TodosDocument(PlainDocument):
    """An item has no room for a marker, so that is the description of one more item, which goes first."""

    @classmethod
    def to_save(cls, id_: str, items: Sequence[TodoItem]) -> "TodosDocument":
        return cls({"id": id_}, {"items": _data_of(items), cls.holder: holder_for(any(map(_is_marker, items)))})

    @classmethod
    def parse(cls, items: Sequence[TodoItem]) -> "TodosDocument":
        """Raises a `VaultError` for a damaged marker."""
        marker = next(filter(_is_marker, items), None)
        holder = parse_header(str(marker.description)) if marker else {}
        return cls({}, {"items": _data_of([item for item in items if item is not marker]), cls.holder: holder})

    def stand_in(self, reference: str) -> Body:
        """The ids stay, since a store works out the next id from them."""
        items = [{"id": item["id"], "title": reference} for item in self.body["items"]]
        return {"items": items, self.holder: {}}

    def fits(self, body: Body) -> bool:
        return all(tuple(item) == _FIELDS for item in body["items"])


def items_of(document: Document) -> list[TodoItem]:
    return [TodoItem(**item) for item in document.body["items"]]


def stored_items(document: Document) -> list[TodoItem]:
    items, holder = items_of(document), document.body[document.holder]
    if not holder:
        return items
    return [TodoItem(min([1, *(item.id for item in items)]) - 1, MARKER_KEY, json.dumps(holder)), *items]


class AnyTodos(Store):
    kind = "todos"
    overwrites = True

    def __init__(self, store: TodoStore, name: str) -> None:
        super().__init__(ObjectCodec(), name)
        self._store = store

    async def read(self, id_: Any) -> list[Document]:
        todos = TodoList.of(id_)
        items, todos.next_id = await self._store.load_state(todos.session, source_id=todos.source_id)
        return [TodosDocument.parse(items)] if items else []

    async def write(self, id_: Any, documents: list[Document], *, durable: bool) -> None:
        items = stored_items(documents[0])
        await self._store.save_state(id_.session, items, next_id=id_.next_id, source_id=id_.source_id)

    async def superseded(self, id_: Any) -> Collection[str]:
        return await super().superseded(TodoList(id_.session, id_.source_id))  # reading sets `next_id`

    async def remove(self, id_: Any) -> bool:
        """Save an empty list, since a todo store has no delete."""
        todos = TodoList.of(id_)
        await self.read(todos)  # which sets `next_id`
        await self.write(todos, [TodosDocument.to_save(todos, [])], durable=True)
        return True


class _SessionTodos(AnyTodos):
    """The list is in a session's state, and older copies of that, such as checkpoints, still name its old records."""

    is_in_session = True

    async def read(self, id_: Any) -> list[Document]:
        if not isinstance(id_, TodoList):
            raise SetupError("A TodoSessionStore's list cannot be read without its session.")
        return await super().read(id_)

    async def superseded(self, id_: Any) -> Collection[str]:
        return ()


class _FileTodos(AnyTodos):
    """Any `TodoFileStore`. Its folder, and a list's usual file if that is there, are kept private."""

    def __init__(self, store: TodoFileStore, name: str, private: bool, durable: bool) -> None:
        super().__init__(store, name)
        self._has_owners = store.owner_state_key is not None
        self._files = Folder.created(Path(store.base_path).resolve(), private=private, durable=durable)

    async def read(self, id_: Any) -> list[Document]:
        return await despite_locks(partial(super().read, id_))

    async def write(self, id_: Any, documents: list[Document], *, durable: bool) -> None:
        async def write() -> None:
            await despite_locks(partial(AnyTodos.write, self, id_, documents, durable=durable))
            await self._files.after_write(self._file_name(id_), durable=durable)

        # The store's thread goes on after a cancellation. It must end within this turn, or could undo the next.
        await to_the_end(asyncio.create_task(write()))

    async def make_durable(self, id_: Any) -> None:
        if self._has_owners:  # the file depends on the session's state, which an id does not give
            await asyncio.to_thread(sync_folders, self._files.path)
        else:
            await self._files.make_durable(self._file_name(TodoList.of(id_)))

    def _file_name(self, todos: TodoList) -> str:
        path = todo_file(self._store, todos.session, todos.source_id)
        return (path.relative_to(self._files.path) if path.is_relative_to(self._files.path) else path).as_posix()


class _UnchangedFileTodos(_FileTodos):
    @property
    def folder(self) -> Path:
        return self._files.path

    @property
    def identity(self) -> str:
        return folder_identity(self.folder)

    def location(self, id_: Any) -> Location:
        """The file may depend on the session's state, so an id alone gives only the folder."""
        return self._files.location(self._file_name(id_) if isinstance(id_, TodoList) else "")


def todo_store(store: TodoStore, name: str, *, private: bool, durable: bool) -> AnyTodos:
    """Raises `SetupError` for a folder that cannot be made `private`."""
    if isinstance(store, TodoFileStore):
        return (_UnchangedFileTodos if is_plain(store, TodoFileStore) else _FileTodos)(store, name, private, durable)
    return (_SessionTodos if isinstance(store, TodoSessionStore) else AnyTodos)(store, name)


def _is_marker(item: TodoItem) -> bool:
    return item.title == MARKER_KEY and is_header(item.description)


def _data_of(items: Sequence[TodoItem]) -> list[Body]:
    return [{name: getattr(item, name) for name in _FIELDS} for item in items]
