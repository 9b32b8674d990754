"""The wrapper around a todo store."""

from typing import Unpack

from agent_framework import AgentSession, TodoItem, TodoStore

from ..._text import shortened
from ...options import StoreOptions
from ...vault import Vaults
from ..errors import storage_errors
from ..store import require_methods
from ..wrapper import Wrapper
from .document import TodosDocument, items_of
from .store import TodoList, Todos, todo_store


class VaultedTodoStore(Wrapper, TodoStore):
    """A `TodoStore` that gives `store` encrypted lists, and keeps their keys and secrets in `vault`.

    `checkpoint_vault.options.StoreOptions` describes the options.
    """

    _store: Todos

    def __init__(self, store: TodoStore, vault: Vaults, **options: Unpack[StoreOptions]) -> None:
        require_methods(store, "todo store", "load_state", "save_state")
        self._store = todo_store(store, self._configure(vault, options))

    async def load_state(self, session: AgentSession, *, source_id: str) -> tuple[list[TodoItem], int]:
        """Return the session's todo items, and the id that its next new item gets."""
        todos = TodoList(session, source_id)
        for document in await self._now().load(todos):
            return items_of(document), document.source
        with storage_errors(f"load todos {shortened(todos.id)}"):
            return [], await self._store.next_id(todos)

    async def save_state(self, session: AgentSession, items: list[TodoItem], *, next_id: int, source_id: str) -> None:
        """Save the todo items. Raises `IntegrityError` if the stored list belongs to another scope."""
        todos = TodoList(session, source_id)
        await self._now().save(todos, TodosDocument.to_save(todos.id, items, next_id))
