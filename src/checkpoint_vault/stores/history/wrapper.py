"""The wrapper around a history provider."""

import inspect
from collections.abc import Sequence
from functools import partial
from typing import Any, Self, Unpack, cast

from agent_framework import FileHistoryProvider, HistoryProvider, InMemoryHistoryProvider, Message

from ..._framework import EXCLUDED, file_of, has_plain_rows, replay_window, require_compaction_notes, root_of
from ...errors import SetupError
from ...options import Scope, Settings, StoreOptions
from ...vault import Vaults
from ..errors import storage_errors
from ..folder.folder import Folder
from ..folder.plain import is_plain
from ..slices import in_slices
from ..wrapper import Wrapper
from .folder import HistoryFolder, probe
from .hooks import guarded, keeps_to_scope, redirected, refuse_under_scope, watching_state
from .messages import MessageDocument, could_repeat
from .redis import RedisHistory
from .store import Conversation, History, defined_by
from .turn import changing, in_turn, start_load

_NEEDS_CLEARTEXT = {
    "VectorStoreHistoryProvider": "indexes and searches messages by their content",
    "MemoryContextProvider": "copies what messages say into files of its own",
}
_REDIS_METHODS = ("get_messages", "save_messages")
_ONLY_EXCLUDE = ("SlidingWindowStrategy", "SelectiveToolCallCompactionStrategy", "TruncationStrategy")


class VaultedHistoryProvider(Wrapper, HistoryProvider):
    """A `HistoryProvider` that gives `provider` encrypted messages, and keeps their keys and secrets in `vault`.

    `checkpoint_vault.options.StoreOptions` describes the options. The provider's flags, `source_id`, hooks and other
    methods are available through the wrapper. Raises `SetupError` for a provider that needs to read the messages.
    """

    _store: History

    def __new__(cls, provider: object = None, *arguments: Any, **options: Any) -> Self:
        is_in_memory = cls is VaultedHistoryProvider and isinstance(provider, InMemoryHistoryProvider)
        return cast(Self, object.__new__(_VaultedInMemoryProvider if is_in_memory else cls))

    def __init__(self, provider: HistoryProvider, vault: Vaults, **options: Unpack[StoreOptions]) -> None:
        _require_provider(provider)
        require_compaction_notes()
        self._provider = provider
        self._redirected = redirected(provider, self)
        self._store = _history_store(provider, self._configure(vault, options))

    async def get_messages(
        self, session_id: str | None, *, state: dict[str, Any] | None = None, **kwargs: Any
    ) -> list[Message]:
        """Return the session's messages as new objects."""
        protector, conversation = self._now(), Conversation(session_id, {"state": state, **kwargs})
        store = self._store
        is_needed_again = not kwargs and not store.reads_end_alone and not store.is_in_session
        load = start_load(store.address, protector.owner(conversation)) if is_needed_again else None
        documents = await protector.load(conversation)
        if load:
            load.documents = list(documents)
        messages = await in_slices(store.loaded, documents, consume=True)
        if getattr(self._provider, "skip_excluded", False):
            return [message for message in messages if not message.additional_properties.get(EXCLUDED)]
        return messages

    async def save_messages(
        self, session_id: str | None, messages: Sequence[Message], *, state: dict[str, Any] | None = None, **kwargs: Any
    ) -> None:
        """Append the messages to the session's history.

        Messages that only repeat the end of the history (a replay) are not stored again, unless the unwrapped provider
        would store them too.
        """
        protector, conversation = self._now(), Conversation(session_id, {"state": state, **kwargs})
        if messages:
            to_save = partial(MessageDocument.to_save, conversation.id, keeps_objects=self._store.is_in_session)
            documents = await in_slices(partial(map, to_save), list(messages))
            with changing(self._store.address, protector.owner(conversation)) as loaded:
                are_new = bool(loaded) and not could_repeat(loaded[-replay_window(len(documents)) :], documents)
                await protector.append(conversation, documents, are_new=are_new and not kwargs)

    async def clear(self, session_id: str | None, **kwargs: Any) -> None:
        """Delete the session's messages.

        The provider must have a `clear` or be the framework's `FileHistoryProvider`, whose file is then deleted.
        Raises `IntegrityError` if the messages belong to another scope.
        """
        protector, conversation = self._now(), Conversation(session_id, kwargs)
        with changing(self._store.address, protector.owner(conversation)):
            await protector.delete(conversation)

    async def before_run(self, *, agent: Any, session: Any, context: Any, state: dict[str, Any]) -> None:
        """Run the provider's `before_run` hook, with the hook's loads going through this wrapper."""
        if isinstance(self._provider, InMemoryHistoryProvider):
            _refuse_summaries(agent, self.source_id)
        with in_turn(context):
            await self._redirected.before_run(agent=agent, session=session, context=context, state=state)

    async def after_run(self, *, agent: Any, session: Any, context: Any, state: dict[str, Any]) -> None:
        """Run the provider's `after_run` hook, with the hook's saves going through this wrapper."""
        with watching_state(state, context) if self._store.is_in_session else in_turn(context):
            await self._redirected.after_run(agent=agent, session=session, context=context, state=state)

    @property
    def scope(self) -> Scope:
        """The provider's own `scope` attribute if it has one, or else the wrapper's `scope` option."""
        return getattr(self._provider, "scope", self._settings.scope)

    async def _own_sessions(self) -> list[str]:
        """Return the ids from the provider's `list_sessions` whose history belongs to the current scope."""
        protector, own = self._now(), []
        for session_id in await self._redirected.list_sessions():
            with storage_errors("list histories"):
                claims = await self._store.claims(Conversation(session_id))
            own += [session_id] if await protector.is_visible(claims) else []
        return own

    def __getattribute__(self, name: str) -> Any:
        """Return the provider's own version of a hook or flag that this class only inherits from `HistoryProvider`.

        That covers `after_run_once_per_turn`, and whatever a later framework adds. Python would otherwise find the
        inherited default, and never call `__getattr__`.
        """
        if not name.startswith("_") and hasattr(HistoryProvider, name):
            default = inspect.getattr_static(HistoryProvider, name)
            if inspect.getattr_static(self, name) is default:
                own = getattr(self._provider, name)
                if getattr(own, "__func__", own) is not default:
                    return self.__getattr__(name)
        return super().__getattribute__(name)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        value = getattr(self._redirected, name)
        if name == "list_sessions" and self._settings.scope:
            return self._own_sessions
        is_redirected = inspect.ismethod(value) and value.__self__ is self._redirected
        is_isolated = self._settings.scope and not self._store.is_in_session
        # A function that the instance holds, such as `dumps`, is a setting. Any other is one of the provider's methods.
        is_method = inspect.ismethod(value) or (
            callable(value) and (name == "purge" or inspect.isfunction(getattr(type(self._provider), name, None)))
        )
        if is_isolated and is_method and not keeps_to_scope(name, value, is_redirected=is_redirected):
            return partial(refuse_under_scope, name)
        return guarded(value) if is_redirected else value

    def __setattr__(self, name: str, value: object) -> None:
        if name.startswith("_") or callable(getattr(type(self), name, None)):
            object.__setattr__(self, name, value)
        else:
            setattr(self._provider, name, value)


class _VaultedInMemoryProvider(VaultedHistoryProvider, InMemoryHistoryProvider):
    """The wrapper around an `InMemoryHistoryProvider`. Foundry's host tells by this class that nothing is persisted."""


def _history_store(provider: HistoryProvider, settings: Settings) -> History:
    """Return the `Store` for a provider. Raises `SetupError` for a folder that cannot be made private."""
    if isinstance(provider, FileHistoryProvider):
        plain = not hasattr(provider, "clear") and is_plain(provider, FileHistoryProvider, probe)
        path = root_of(provider) if plain else file_of(provider, FileHistoryProvider, "check").parent
        return (HistoryFolder if plain else History)(provider, settings, Folder.of(lambda: path, settings))
    is_redis = all(defined_by(provider, method) == "RedisHistoryProvider" for method in _REDIS_METHODS)
    return (RedisHistory if is_redis and has_plain_rows(provider) else History)(provider, settings)


def _require_provider(provider: object) -> None:
    if not isinstance(provider, HistoryProvider):
        raise SetupError(
            f"The first argument must be a HistoryProvider, not a {type(provider).__name__}. Pass the provider first "
            "and the vault second."
        )
    for cls in type(provider).__mro__:
        if cls.__module__.startswith("agent_framework.") and cls.__name__ in _NEEDS_CLEARTEXT:
            raise SetupError(
                f"A {cls.__name__} {_NEEDS_CLEARTEXT[cls.__name__]}, which cannot work once they are protected. Wrap a "
                "provider that only stores them, such as FileHistoryProvider."
            )


def _refuse_summaries(agent: object, source_id: str) -> None:
    """Raise `SetupError` if the agent compacts this history after a run with a strategy that may read the messages.

    A `CompactionProvider` works directly on the messages in the session's state, where they have references in place of
    their text. Strategies that only exclude messages are allowed.
    """
    for provider in getattr(agent, "context_providers", ()):
        strategy = getattr(provider, "after_strategy", None)
        is_ours = getattr(provider, "history_source_id", None) == source_id
        if is_ours and strategy is not None and type(strategy).__name__ not in _ONLY_EXCLUDE:
            raise SetupError(
                f"The after_strategy {type(strategy).__name__} would read references in place of the messages. Make it "
                "the before_strategy, or leave the InMemoryHistoryProvider bare and wrap the session store."
            )
