"""Works out what kind of store an object is, by class names, since the hosts' packages may not be installed."""

_BY_BASE = {
    "SessionStore": "session",
    "HistoryProvider": "history",
    "AgentFileStore": "file",
    "TodoStore": "todos",
    "ContextScopedStoreProvider": "foundry-checkpoint",
    "AgentSessionStoreProvider": "foundry-session",
    "FunctionApprovalStoreProvider": "foundry-approval",
}
_BY_METHODS = {
    "checkpoint": ("save", "load", "list_checkpoints", "get_latest"),
    "snapshot": ("save", "get", "delete", "clear"),
}
_IN_MEMORY = {
    "InMemoryCheckpointStorage": "save",
    "SessionStore": "set",
    "InMemoryHistoryProvider": "save_messages",
    "InMemoryAgentFileStore": "write",
    "TodoSessionStore": "save_state",
    "InMemoryAGUIThreadSnapshotStore": "save",
}
"""The framework's stores that keep their data in memory or in the session, each with its method that writes."""


def kind_of_store(store: object) -> str | None:
    """Return the store's kind, such as `"session"`, or `None` if it cannot be inferred from the store's type."""
    cls = type(store)
    by_base = (_BY_BASE[name] for name in framework_bases(store) if name in _BY_BASE)
    by_methods = (kind for kind, methods in _BY_METHODS.items() if all(hasattr(cls, each) for each in methods))
    return next(by_base, None) or next(by_methods, None)


def is_in_memory(store: object) -> bool:
    """Return True if the store is one of the framework's that keep their data in memory or in the session.

    A subclass counts only if it has not overridden the method that writes.
    """
    bases = framework_bases(store)
    return any(
        getattr(type(store), method) is getattr(bases[name], method)
        for name, method in _IN_MEMORY.items()
        if name in bases
    )


def framework_bases(value: object) -> dict[str, type]:
    """Return the framework's classes among the type of `value` and its base classes, by class name."""
    return {cls.__name__: cls for cls in type(value).__mro__ if str(cls.__module__).startswith("agent_framework")}
