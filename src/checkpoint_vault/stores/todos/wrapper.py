"""The wrapper around a todo store."""

from agent_framework import AgentSession, TodoItem, TodoStore

from ...config.declared import Config
from ...vault import Vaults
from ..options import DetectOption, OnSaveError, Options, Scope
from ..protector import Protector
from ..refresh import Refresh
from ..store import require_methods, storage_errors
from ..wrapper import Wrapper
from .document import TodosDocument, items_of
from .store import TodoList, Todos


class VaultedTodoStore(Wrapper, TodoStore):
    """A `TodoStore` that keeps secrets in `vault` and gives `store` items with references to them.

    The options are those of `VaultedSessionStore`. A save deletes the list's previous record, unless the list is
    kept in the session.
    """

    def __init__(
        self,
        store: TodoStore,
        vault: Vaults,
        *,
        config: Config | None = None,
        config_only: bool = False,
        encrypt_state: bool = False,
        allow_unencrypted: bool = False,
        scope: Scope = "",
        private_files: bool = True,
        verify_saves: bool = False,
        on_save_error: OnSaveError | None = None,
        detect: DetectOption = None,
        refresh: Refresh | None = None,
        name: str = "",
        durable: bool = False,
    ) -> None:
        require_methods(store, "todo store", "load_state", "save_state")
        options = Options.among(locals())
        self._store = Todos(store, name, private=private_files, durable=durable)
        self._protector = Protector(self._store, vault, options)

    async def load_state(self, session: AgentSession, *, source_id: str) -> tuple[list[TodoItem], int]:
        """Return the session's todo items with their secrets restored, and the id that its next new item gets."""
        todos = TodoList(session, source_id)
        for document in await self._protector.now().load(todos):
            return items_of(document), document.source
        with storage_errors(f"load todos {todos.id!r}"):
            return [], await self._store.next_id(todos)

    async def save_state(self, session: AgentSession, items: list[TodoItem], *, next_id: int, source_id: str) -> None:
        """Save the todo items with references in place of their secrets.

        The new record is written durably first, and then the items are stored. Last, the list's previous record is
        deleted, unless the list is kept in the session.
        """
        todos = TodoList(session, source_id)
        await self._protector.now().save(todos, TodosDocument.to_save(todos.id, items, next_id))
