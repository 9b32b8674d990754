"""The `Store` classes for history providers.

Each message is one document. For a message that was read through a provider, `source` is the provider's own object.
"""

import asyncio
import copy
import dataclasses
import inspect
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from agent_framework import FileHistoryProvider, HistoryProvider, InMemoryHistoryProvider, Message

from ..._files import retry_if_locked
from ..._framework import COMPACTION_NOTES, end_of_redis_history, history_file, new_places, replay_window
from ...errors import SetupError
from ...redaction import Document, ObjectCodec, record_named_by
from ..folder.folder import Folder, to_the_end
from ..folder.plain import is_plain, only_file
from ..slices import in_slices
from ..store import Store, text_of
from .formats import append_whole, encode_history, parse_history
from .messages import MessageDocument, messages_of

_DROP_REPLAYS = ("FileHistoryProvider", "InMemoryHistoryProvider", "RedisHistoryProvider", "CosmosHistoryProvider")


@dataclasses.dataclass(frozen=True)
class Conversation:
    """The key of a history: its session id, and the other `arguments` to pass to the provider's methods."""

    session_id: str | None
    arguments: Mapping[str, Any] = dataclasses.field(default_factory=dict, repr=False)

    @property
    def id(self) -> str:
        return text_of(self.session_id or FileHistoryProvider.DEFAULT_SESSION_FILE_STEM)


class History(Store[Conversation]):
    """The `Store` for any history provider. It reads and writes through the provider's public methods."""

    kind = "history"
    appends = True

    def __init__(self, provider: HistoryProvider, name: str, files: Folder | None = None) -> None:
        super().__init__(ObjectCodec(), name, files)
        self._provider: Any = provider
        self.lock_group = type(provider)  # hosts build a provider per request, and their appends must not overlap
        self._drops_replays = _defined_by(provider, "save_messages") in _DROP_REPLAYS
        self.can_remove = hasattr(provider, "clear") or self.folder is not None
        self.is_in_session = isinstance(provider, InMemoryHistoryProvider)
        # With `max_messages`, Redis drops the oldest messages at each write. Their records are left to `gc`, because a
        # backup of Redis, or another worker's replay, may still hold those messages.
        self.trims = all(
            _defined_by(provider, its) == "RedisHistoryProvider" for its in ("get_messages", "save_messages")
        )

    def id_of(self, key: Conversation) -> str:
        return key.id

    def key_for(self, name: str) -> Conversation:
        return Conversation(name)

    def file_of(self, key: Conversation) -> str:
        return history_file(self._provider, key.id)[0].name

    async def names(self, workflows: Collection[str]) -> Collection[str] | None:
        if _defined_by(self._provider, "get_messages") != "CosmosHistoryProvider":
            return None
        return list(await self._provider.list_sessions())

    async def _read(self, key: Conversation) -> list[Document]:
        return await in_slices(lambda some: map(_document_of, some), await self._messages(key))

    async def read_end(self, key: Conversation, count: int) -> list[Document]:
        last = replay_window(count)
        try:
            messages = await (
                end_of_redis_history(self._provider, key.session_id, last) if self.trims else self._messages(key)
            )
        except NotImplementedError:  # a provider that only writes, such as an audit log
            return []
        return list(map(_document_of, messages[-last:]))

    def loaded(self, restored: Sequence[Document]) -> list[Message]:
        """Return the messages of restored documents, as the unwrapped provider would return them."""
        messages = messages_of(restored)
        # In a session, compaction marks the stored message and gives it an id, long after it was encrypted.
        for message, document in zip(messages, restored, strict=True) if self.is_in_session else ():
            notes = document.source.additional_properties
            message.additional_properties |= {name: notes[name] for name in COMPACTION_NOTES if name in notes}
            message.message_id = message.message_id or document.source.message_id
        return messages

    def batch_for(self, latest: list[Document], documents: list[Document]) -> list[Document]:
        """Return the documents to write for an append, allowing for messages that repeat the history's end (a replay).

        The provider cannot detect a replay itself, because each save creates new references. So this method compares
        the restored messages. If it is certain that the provider would drop the replayed messages, they are left out.
        If not, they are passed on, in their stored form where that is safe, and the provider decides as it would
        unwrapped.
        """
        existing, incoming = self.loaded(latest), messages_of(documents)
        new = new_places(existing, incoming)
        # The remaining messages may themselves look like a replay, and the provider would then drop them too.
        if self._drops_replays and len(new_places(existing, [incoming[at] for at in new])) == len(new):
            return [documents[at] for at in new]
        batch, replayed = list(documents), sorted(set(range(len(incoming))).difference(new), reverse=True)
        for at, stored in zip(replayed, reversed(latest), strict=False):
            # Other providers may store the replayed message again. So reuse the stored message only if it is protected
            # and has the same wrapped secrets.
            is_same = record_named_by(stored.source.additional_properties) and stored.body == documents[at].body
            if self._drops_replays or is_same:
                batch[at] = MessageDocument({}, {}, copy.deepcopy(stored.source), is_replayed=True)
        return batch

    async def _write(self, key: Conversation, documents: list[Document], durable: bool) -> Conversation:
        new = iter(messages_of([document for document in documents if not document.is_replayed]))
        messages = [document.source if document.is_replayed else next(new) for document in documents]
        await self._provider.save_messages(key.session_id, messages, **key.arguments)
        return key

    async def _remove(self, key: Conversation) -> bool:
        if not self.can_remove:
            raise SetupError(f"A {type(self._provider).__name__} has no clear(), so its history cannot be cleared.")
        if inspect.isawaitable(result := self._provider.clear(key.session_id, **key.arguments)):
            await result
        return True

    async def _messages(self, key: Conversation) -> list[Message]:
        """Return all stored messages, even those excluded by compaction, which have records and count in a replay."""
        if self.is_in_session and "state" not in key.arguments:
            raise SetupError("An InMemoryHistoryProvider's messages cannot be read without their session.")
        provider = self._provider
        if _defined_by(provider, "get_messages") and getattr(provider, "skip_excluded", False):
            provider = copy.copy(provider)
            provider.skip_excluded = False
        return list(await provider.get_messages(key.session_id, **key.arguments))


class _HistoryFolder(History):
    """The `Store` for an unmodified `FileHistoryProvider`. It reads and appends to the files directly.

    The provider would build a `Message` for every stored message on each read and each append.
    """

    files: Folder

    async def read(self, key: Conversation) -> list[Document]:
        return await asyncio.to_thread(self._parse, key, 0)

    async def read_end(self, key: Conversation, count: int) -> list[Document]:
        return await asyncio.to_thread(self._parse, key, replay_window(count))

    def _parse(self, key: Conversation, last: int) -> list[Document]:
        path, lock = history_file(self._provider, key.id)
        try:
            with lock:
                data = retry_if_locked(path.read_bytes)()
        except FileNotFoundError:
            return []
        return list(map(stored_message, parse_history(self._provider, data, last)))

    def batch_for(self, latest: list[Document], documents: list[Document]) -> list[Document]:
        return [documents[at] for at in new_places(messages_of(latest), messages_of(documents))]

    async def write(self, key: Conversation, documents: list[Document], *, durable: bool) -> Conversation:
        def append() -> None:
            path, lock = history_file(self._provider, key.id)
            data = encode_history(self._provider, [document.body for document in documents])
            with lock:
                append_whole(path, data, 0o600 if self.files.private else 0o666)
            self.files.finish_write(path.name)

        if documents:
            await to_the_end(asyncio.create_task(asyncio.to_thread(append)))
        return key

    async def _remove(self, key: Conversation) -> bool:
        unlink = retry_if_locked((self.files.path / self.file_of(key)).unlink)
        await to_the_end(asyncio.create_task(asyncio.to_thread(unlink, missing_ok=True)))
        return True


def history_store(provider: HistoryProvider, name: str, *, private: bool, durable: bool) -> History:
    """Return the `Store` for a provider. Raises `SetupError` for a folder that cannot be made `private`."""
    if not isinstance(provider, FileHistoryProvider):
        return History(provider, name)
    path = history_file(provider, "check")[0].parent
    plain = not hasattr(provider, "clear") and is_plain(provider, FileHistoryProvider, _probe)
    files = Folder(lambda: path, is_plain=plain, private=private, durable=durable)
    return (_HistoryFolder if plain else History)(provider, name, files)


async def _probe(folder: Path) -> bool:
    """Return True if `FileHistoryProvider` writes sample messages as expected, in both of its formats."""
    sample = [Message("user", ["é"]), Message("assistant", ["two"])]
    for provider in (
        FileHistoryProvider(folder / "a"),
        FileHistoryProvider(folder / "b", serialization_format="msgpack"),
    ):
        await provider.save_messages("sample", sample)
        path = history_file(provider, "sample")[0]
        stored = only_file(path.parent)
        if stored[0] != path.name or parse_history(provider, stored[1]) != [each.to_dict() for each in sample]:
            return False
    return True


def stored_message(data: dict[str, Any]) -> Document:
    """Return the document of a message that was just parsed from a file."""
    data.pop("type", None)
    data.setdefault(MessageDocument.holder, {})
    return MessageDocument({}, data, is_private=True)


def _document_of(message: Message) -> Document:
    return MessageDocument({}, stored_message(message.to_dict()).body, message, is_private=True)


def _defined_by(provider: object, method: str) -> str | None:
    """Return the name of the framework's class that defines the provider's `method`, or `None` if another class does.

    It returns a name because some of these classes are in packages that may not be installed.
    """
    function = getattr(getattr(provider, method), "__func__", None)
    if function is None or not function.__module__.startswith("agent_framework"):
        return None
    return str(function.__qualname__).partition(".")[0]
