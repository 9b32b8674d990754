"""The wrapper around a todo store."""

from agent_framework import AgentSession, TodoItem, TodoStore

from ...config.declared import Config
from ...vault import Vault
from ..options import Detect, OnSaveError, Options
from ..protector import Protector
from ..refresh import Refresh
from ..store import require_methods
from .store import TodoList, TodosDocument, items_of, todo_store


class VaultedTodoStore(TodoStore):
    """A `TodoStore` that keeps secrets in `vault` and gives `store` items with references to them.

    The options are those of `VaultedSessionStore`. A save removes the record that it supersedes, unless the list is
    kept in the session.
    """

    def __init__(
        self,
        store: TodoStore,
        vault: Vault,
        *,
        config: Config | None = None,
        config_only: bool = False,
        encrypt_state: bool = False,
        allow_unencrypted: bool = False,
        scope: str = "",
        private_files: bool = True,
        verify_saves: bool = False,
        on_save_error: OnSaveError | None = None,
        detect: Detect = None,
        refresh: Refresh | None = None,
        name: str = "",
        durable: bool = False,
    ) -> None:
        require_methods(store, "todo store", "load_state", "save_state")
        options = Options.among(locals())
        self._protector = Protector(todo_store(store, name, private=private_files, durable=durable), vault, options)

    async def load_state(self, session: AgentSession, *, source_id: str) -> tuple[list[TodoItem], int]:
        """Return the items with their secrets back, and the next free id."""
        documents = await self._protector.load(todos := TodoList(session, source_id))
        return items_of(documents[0]) if documents else [], todos.next_id

    async def save_state(self, session: AgentSession, items: list[TodoItem], *, next_id: int, source_id: str) -> None:
        """Make the record durable, store the items with references, then remove the superseded record."""
        todos = TodoList(session, source_id, next_id)
        await self._protector.save(todos, TodosDocument.to_save(todos, items))
