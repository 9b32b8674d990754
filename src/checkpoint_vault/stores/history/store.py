"""The `Store` for any history provider. Each message is one document."""

import copy
import dataclasses
import inspect
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

from agent_framework import FileHistoryProvider, HistoryProvider, InMemoryHistoryProvider, Message

from ..._framework import COMPACTION_NOTES, cosmos_address, file_of, new_places, replay_window
from ...envelope import MARKER_KEY, Codec, Document, has_marker
from ...errors import SetupError
from ...options import Settings
from ..folder.folder import Folder, despite_locks
from ..slices import in_slices
from ..store import Store, text_of
from .building import outline_of
from .messages import MESSAGE_CODEC, MSGPACK_CODEC, could_repeat, messages_of, put_objects, stored_message

_DROP_REPLAYS = ("FileHistoryProvider", "InMemoryHistoryProvider", "RedisHistoryProvider", "CosmosHistoryProvider")


@dataclasses.dataclass(frozen=True)
class Conversation:
    """The key of a history: its session id, and the other `arguments` to pass to the provider's methods.

    `redis_key` is set if the history was found by a listing of Redis, where a long session id shows only as a hash.
    """

    session_id: str | None
    arguments: Mapping[str, Any] = dataclasses.field(default_factory=dict, repr=False)
    redis_key: str = ""

    @property
    def id(self) -> str:
        return text_of(self.session_id or FileHistoryProvider.DEFAULT_SESSION_FILE_STEM)


class History(Store[Conversation]):
    """The `Store` for any history provider. It reads and writes through the provider's public methods."""

    kind = "history"
    appends = True
    reads_end_alone = False
    """Whether `read_end` can read the latest messages without the earlier ones."""

    def __init__(self, provider: HistoryProvider, settings: Settings, files: Folder | None = None) -> None:
        super().__init__(provider, settings, _codec_of(provider, settings), files)
        self._drops_replays = defined_by(provider, "save_messages") in _DROP_REPLAYS
        self._is_cosmos = defined_by(provider, "get_messages") == "CosmosHistoryProvider"
        self.can_remove = hasattr(provider, "clear") or self.folder is not None
        self.is_in_session = isinstance(provider, InMemoryHistoryProvider)

    @property
    def address(self) -> Hashable:
        return (self.kind, cosmos_address(self.bare), self.bare.source_id) if self._is_cosmos else super().address

    def id_of(self, key: Conversation) -> str:
        return key.id

    def key_for(self, id_: Any) -> Conversation:
        return Conversation(id_)

    def path_of(self, key: Conversation) -> Path:
        return file_of(self.bare, FileHistoryProvider, key.id)

    async def keys(self) -> Sequence[Conversation] | None:
        return list(map(Conversation, await self.bare.list_sessions())) if self._is_cosmos else None

    async def read(self, key: Conversation) -> list[Document]:
        return await in_slices(lambda some: map(self._document_of, some), await self._messages(key))

    async def read_end(self, key: Conversation, count: int) -> list[Document]:
        try:
            return list(map(self._document_of, (await self._messages(key))[-replay_window(count) :]))
        except NotImplementedError:  # a provider that only writes, such as an audit log
            return []

    def loaded(self, restored: Sequence[Document]) -> list[Message]:
        """Return the messages of restored documents, as the unwrapped provider would return them."""
        messages = messages_of(restored)
        # In a session, compaction marks the stored message and gives it an id, long after it was encrypted.
        for message, document in zip(messages, restored, strict=True) if self.is_in_session else ():
            notes = document.source.additional_properties
            message.additional_properties |= {name: notes[name] for name in COMPACTION_NOTES if name in notes}
            message.message_id = message.message_id or document.source.message_id
        return messages

    async def batch_for(
        self, stored: list[Document], restored: list[Document], incoming: Sequence[Document]
    ) -> Sequence[int | Document]:
        """Return what to append: indexes of `incoming`, or stored messages to write again.

        Messages may repeat the history's end (a replay). The provider cannot detect that, because each save of a
        message looks different, so this method compares the restored messages. If the provider would certainly drop
        the replayed ones, they are left out. If not, they are passed on, in their stored form where that is safe, and
        the provider decides as it would unwrapped.
        """
        if not stored or not (self.is_in_session or could_repeat(restored, incoming)):
            return range(len(incoming))
        existing, messages = self.loaded(restored), await in_slices(messages_of, incoming)
        new = new_places(existing, messages)
        if len(new) == len(messages) or self.folder is not None:
            return new
        # The remaining messages may themselves look like a replay, and the provider would then drop them too.
        if self._drops_replays and len(new_places(existing, [messages[at] for at in new])) == len(new):
            return new
        batch: list[int | Document] = list(range(len(messages)))
        replayed = sorted(set(range(len(messages))).difference(new), reverse=True)
        for at, its_stored, its_restored in zip(replayed, reversed(stored), reversed(restored), strict=False):
            # Other providers may store the replayed message again. So reuse the stored message only if it is protected
            # and has the same wrapped secrets.
            is_same = has_marker(its_stored.body[its_stored.holder]) and its_restored.body == incoming[at].body
            if self._drops_replays or is_same:
                batch[at] = its_stored.with_body(copy.deepcopy(its_stored.body))
        return batch

    async def _write(self, key: Conversation, documents: list[Document]) -> None:
        await self.bare.save_messages(key.session_id, await in_slices(messages_of, documents), **key.arguments)

    async def _remove(self, key: Conversation) -> bool:
        if not self.can_remove:
            raise SetupError(f"A {type(self.bare).__name__} has no clear(), so its history cannot be cleared.")
        if inspect.isawaitable(result := self.bare.clear(key.session_id, **key.arguments)):
            await result
        return True

    async def _messages(self, key: Conversation) -> list[Message]:
        """Return all stored messages, even those excluded by compaction, which count in a replay."""
        if self.is_in_session and "state" not in key.arguments:
            raise SetupError("An InMemoryHistoryProvider's messages cannot be read without their session.")
        provider = self.bare
        if defined_by(provider, "get_messages") and getattr(provider, "skip_excluded", False):
            provider = copy.copy(provider)
            provider.skip_excluded = False
        return list(await despite_locks(lambda: provider.get_messages(key.session_id, **key.arguments)))

    def _document_of(self, message: Message) -> Document:
        marker = message.additional_properties.get(MARKER_KEY)
        is_encrypted = isinstance(marker, dict) and marker.get("mode") == "whole"  # and so has only plain data
        data = outline_of(message) if is_encrypted else message.to_dict()
        if self.is_in_session and not is_encrypted:
            put_objects(data, copy.deepcopy(message))
        return stored_message(data, message if self.is_in_session else None)


def _codec_of(provider: HistoryProvider, settings: Settings) -> Codec:
    """Return the codec that gives a message's values back as they were saved, or as this provider would."""
    if isinstance(provider, InMemoryHistoryProvider):  # it changes no value, but its session may leave the process
        allowed = settings.allowed_checkpoint_types
        return Codec(allowed=frozenset(allowed or ()), any_class=allowed is None, simplify_key=lambda key: key)
    if isinstance(provider, FileHistoryProvider) and provider.serialization_format == "msgpack":
        return MSGPACK_CODEC
    return MESSAGE_CODEC


def defined_by(provider: object, method: str) -> str | None:
    """Return the name of the framework's class that defines the provider's `method`, or `None` if another class does.

    It returns a name because some of these classes are in packages that may not be installed.
    """
    function = getattr(getattr(provider, method, None), "__func__", None)
    if function is None or not function.__module__.startswith("agent_framework"):
        return None
    return str(function.__qualname__).partition(".")[0]
