"""History providers as a `Store`: any provider, and more exactly the framework's own."""

import asyncio
import copy
import inspect
from collections.abc import Collection
from pathlib import Path
from typing import Any, Self

from agent_framework import FileHistoryProvider, HistoryProvider, InMemoryHistoryProvider, Message

from ..._files import retry_if_locked
from ..._framework import end_of_redis_history, history_file, new_places
from ...errors import SetupError
from ...redaction import Document, ObjectCodec, record_named_by
from ...vault import Location
from ..folder.private import Folder, folder_identity, to_the_end
from ..store import Store, is_plain
from .formats import append_whole, encode_history, parse_history
from .messages import EXCLUDED, MessageDocument, messages_of

_DROP_REPLAYS = ("FileHistoryProvider", "InMemoryHistoryProvider", "RedisHistoryProvider", "CosmosHistoryProvider")
_COMPACTION_NOTES = (EXCLUDED, "_exclude_reason", "_group")


class Conversation(str):
    """A session's id, with what one call on its history needs besides."""

    session_id: str | None
    arguments: dict[str, Any]
    last: int = 0
    """For an append: only this many of the latest messages are read."""
    batch: list[Message | None]
    """For an append: the stored messages to hand over again, and `None` for each new one."""

    def __new__(cls, session_id: str | None, arguments: dict[str, Any] | None = None) -> Self:
        self = super().__new__(cls, session_id or FileHistoryProvider.DEFAULT_SESSION_FILE_STEM)
        self.session_id, self.arguments = session_id, arguments or {}
        return self

    @classmethod
    def of(cls, id_: str) -> "Conversation":
        return id_ if isinstance(id_, Conversation) else cls(id_)


class AnyHistory(Store):
    """Each message is a document. Its `source` is the message as the provider has it."""

    kind = "history"
    appends = True

    def __init__(self, provider: HistoryProvider, name: str) -> None:
        super().__init__(ObjectCodec(), name)
        self._provider: Any = provider
        self.turn_group = type(provider)  # hosts build a provider for each request, and a replay must see the others
        self._drops_replays = _defined_by(provider, "save_messages") in _DROP_REPLAYS
        self.can_remove = hasattr(provider, "clear")

    async def names(self, workflows: Collection[str]) -> Collection[str] | None:
        if _defined_by(self._provider, "get_messages") != "CosmosHistoryProvider":
            return None
        return list(await self._provider.list_sessions())

    async def read(self, id_: Any) -> list[Document]:
        conversation = Conversation.of(id_)
        try:
            messages = await self._messages(conversation)
        except NotImplementedError:  # a provider that only writes, such as an audit log
            if not conversation.last:
                raise
            return []
        return [MessageDocument({}, _body(each), each, is_private=True) for each in messages[-conversation.last :]]

    def loaded(self, restored: list[Document]) -> list[Message]:
        """Return the messages as the bare provider would have them."""
        return messages_of(restored)

    def unsaved(self, id_: Any, latest: list[Document], documents: list[Document]) -> list[Document]:
        """The provider cannot see a replay, since each save draws new references. So it is found on restored messages.

        Where the provider has to decide, it is handed the stored messages again, and does as it would when bare.
        """
        existing, incoming = self.loaded(latest), messages_of(documents)
        new = new_places(existing, incoming)
        # What remains may look like a replay in its turn, and the provider would drop that too.
        if self._drops_replays and len(new_places(existing, [incoming[at] for at in new])) == len(new):
            id_.batch = [None] * len(new)
            return [documents[at] for at in new]
        id_.batch = [None] * len(incoming)
        replayed = sorted(set(range(len(incoming))).difference(new), reverse=True)
        for at, stored in zip(replayed, reversed(latest), strict=False):
            # Another provider may keep the copy, so that must be protected, and have the same wrapped secrets.
            is_same = record_named_by(stored.source.additional_properties) and stored.body == documents[at].body
            if self._drops_replays or is_same:
                id_.batch[at] = copy.deepcopy(stored.source)
        return [document for document, stored in zip(documents, id_.batch, strict=True) if stored is None]

    async def write(self, id_: Any, documents: list[Document], *, durable: bool) -> None:
        new = iter(messages_of(documents))
        await self._provider.save_messages(id_.session_id, [each or next(new) for each in id_.batch], **id_.arguments)

    async def remove(self, id_: Any) -> bool:
        conversation = Conversation.of(id_)
        if not self.can_remove:
            raise SetupError(f"A {type(self._provider).__name__} has no clear(), so its history cannot be cleared.")
        if inspect.isawaitable(result := self._provider.clear(conversation.session_id, **conversation.arguments)):
            await result
        return True

    async def _messages(self, conversation: Conversation) -> list[Message]:
        """Excluded messages are among them: they have records, and count in a replay."""
        provider = self._provider
        if _defined_by(provider, "get_messages") and getattr(provider, "skip_excluded", False):
            provider = copy.copy(provider)
            provider.skip_excluded = False
        return list(await provider.get_messages(conversation.session_id, **conversation.arguments))


class _SessionHistory(AnyHistory):
    """The messages are in a session's state, which an id alone does not lead to."""

    is_in_session = True

    def loaded(self, restored: list[Document]) -> list[Message]:
        """Compaction marks the stored message and gives it an id, long after its encrypted form was made."""
        messages = messages_of(restored)
        for message, document in zip(messages, restored, strict=True):
            notes = document.source.additional_properties
            message.additional_properties |= {name: notes[name] for name in _COMPACTION_NOTES if name in notes}
            message.message_id = message.message_id or document.source.message_id
        return messages

    async def _messages(self, conversation: Conversation) -> list[Message]:
        if "state" not in conversation.arguments:
            raise SetupError("An InMemoryHistoryProvider's messages cannot be read without their session.")
        return await super()._messages(conversation)


class _RedisHistory(AnyHistory):
    """A Redis history. With `max_messages`, Redis drops the oldest messages at each write.

    Their records are left to `gc`: a backup of Redis, or another worker's replay, may still hold those messages.
    """

    trims = True

    async def _messages(self, conversation: Conversation) -> list[Message]:
        if conversation.last:
            return await end_of_redis_history(self._provider, conversation.session_id, conversation.last)
        return await super()._messages(conversation)


class _FileHistory(AnyHistory):
    """Any `FileHistoryProvider`. Its folder, and a session's usual file if that is there, are kept private."""

    def __init__(self, provider: FileHistoryProvider, name: str, private: bool, durable: bool) -> None:
        super().__init__(provider, name)
        path = history_file(provider, "check")[0].parent
        self._files = Folder(lambda: path, private=private, durable=durable)
        self._mode = 0o600 if private else 0o666

    async def write(self, id_: Any, documents: list[Document], *, durable: bool) -> None:
        await super().write(id_, documents, durable=durable)
        await self._files.after_write(self._file_name(id_))

    async def remove(self, id_: Any) -> bool:
        await super().remove(id_)
        await self.make_durable(id_)
        return True

    async def make_durable(self, id_: Any) -> None:
        await self._files.make_durable(self._file_name(id_))

    def _file_name(self, id_: str) -> str:
        return history_file(self._provider, id_)[0].name


class _UnchangedFileHistory(_FileHistory):
    """Reads and appends to the files itself: the provider would build every stored message for each of the two."""

    @property
    def folder(self) -> Path:
        return self._files.path

    @property
    def identity(self) -> str:
        return folder_identity(self.folder)

    def location(self, id_: Any) -> Location:
        return self._files.location(self._file_name(id_))

    async def read(self, id_: Any) -> list[Document]:
        def read() -> list[dict[str, Any]]:
            path, lock = history_file(self._provider, id_)
            try:
                with lock:
                    data = retry_if_locked(path.read_bytes)()
            except FileNotFoundError:
                return []
            return parse_history(self._provider, data, Conversation.of(id_).last)

        return list(map(stored_message, await asyncio.to_thread(read)))

    def unsaved(self, id_: Any, latest: list[Document], documents: list[Document]) -> list[Document]:
        return [documents[at] for at in new_places(messages_of(latest), messages_of(documents))]

    async def write(self, id_: Any, documents: list[Document], *, durable: bool) -> None:
        def append() -> None:
            path, lock = history_file(self._provider, id_)
            data = encode_history(self._provider, [document.body for document in documents])
            with lock:
                append_whole(path, data, self._mode)

        if documents:
            await to_the_end(asyncio.create_task(asyncio.to_thread(append)))
            await self._files.after_write(self._file_name(id_))

    async def remove(self, id_: Any) -> bool:
        unlink = retry_if_locked((self.folder / self._file_name(id_)).unlink)
        await to_the_end(asyncio.create_task(asyncio.to_thread(unlink, missing_ok=True)))
        await self.make_durable(id_)
        return True


def history_store(provider: HistoryProvider, name: str, *, private: bool, durable: bool) -> AnyHistory:
    """Raises `SetupError` for a folder that cannot be made `private`."""
    if isinstance(provider, FileHistoryProvider):
        plain = is_plain(provider, FileHistoryProvider) and not hasattr(provider, "clear")
        return (_UnchangedFileHistory if plain else _FileHistory)(provider, name, private, durable)
    if _defined_by(provider, "get_messages") == _defined_by(provider, "save_messages") == "RedisHistoryProvider":
        return _RedisHistory(provider, name)
    return (_SessionHistory if isinstance(provider, InMemoryHistoryProvider) else AnyHistory)(provider, name)


def stored_message(data: dict[str, Any]) -> Document:
    """Return the document of a message that was just parsed from a file."""
    data.pop("type", None)
    data.setdefault(MessageDocument.holder, {})
    return MessageDocument({}, data, is_private=True)


def _body(message: Message) -> dict[str, Any]:
    return stored_message(message.to_dict()).body


def _defined_by(provider: object, method: str) -> str | None:
    """Return the name of the framework's class whose method this is. Some are in packages that may not be installed."""
    function = getattr(getattr(provider, method), "__func__", None)
    if function is None or not function.__module__.startswith("agent_framework"):
        return None
    return str(function.__qualname__).partition(".")[0]
