"""What `Protector` needs of a wrapped store. Each kind declares what it can do; nothing is guessed at a save."""

import abc
import asyncio
import contextlib
import sys
from collections.abc import Awaitable, Callable, Collection, Iterator
from functools import partial
from pathlib import Path
from typing import ClassVar, Generic, TypeVar, cast

from agent_framework.exceptions import WorkflowCheckpointException

from ..errors import SetupError, StorageError, VaultError, drop_decoders_input
from ..redaction import Document, ObjectCodec, record_named_by
from ..vault import Label, Location
from .folder.folder import Folder, despite_locks, folder_identity, to_the_end
from .ownership import owning_identity

K = TypeVar("K")
T = TypeVar("T")


class Store(abc.ABC, Generic[K]):
    """Reads and writes documents in their stored form. It never sees a secret, and never touches the vault.

    A *key*, of the type `K`, is all that the wrapped store needs to find a document: its id, or an immutable value that
    has the id in it. A kind implements `_read`, `_write` and `_remove`, and `file_of` if it can have `files`.
    """

    kind: str
    """The kind in its records' labels."""

    overwrites: ClassVar[bool] = False
    """Whether a write routinely replaces an earlier one, whose records then go."""
    appends: ClassVar[bool] = False
    """Whether a write adds to what is there, as in a history. Such a store is written with `Protector.append`."""
    trims = False
    """Whether a history may drop its oldest messages, and returns every message that it still has."""
    is_in_session = False
    """Whether the documents are kept in a session's state, so that an id alone does not lead to them."""
    can_remove = True
    """Whether `remove` works."""

    def __init__(self, codec: ObjectCodec, name: str, files: Folder | None = None) -> None:
        if not isinstance(name, str):
            raise SetupError("`name` must be a str that tells this store from the others on the vault.")
        self.codec, self.files, self._name = codec, files, name
        self.turn_group = object()
        """Stores that have the same one take turns to write to an id."""

    @property
    def folder(self) -> Path | None:
        """The folder, where it is certain that the documents are the framework's own files in it."""
        return self.files.path if self.files and self.files.is_plain else None

    @property
    def identity(self) -> str:
        """What tells this store's records from those of other stores. It may block."""
        if self.folder is not None:
            return folder_identity(self.folder)
        return f"name:{self._name}" if self._name else ""

    @property
    def owning_identity(self) -> str | None:
        """The identity to give `ownership.is_owner`. It may block."""
        return self.identity if self.folder is None else owning_identity(self.folder)

    def id_of(self, key: K) -> str:
        """Return the id for a record's label."""
        return text_of(key)

    def file_of(self, key: K) -> str:
        """Return the path, inside `files`, of the file in which the framework keeps the document."""
        raise NotImplementedError

    def location(self, key: K) -> Location:
        """Return the location for a new record's label. It may block."""
        return self.files.location(self.file_of(key)) if self.files and self.files.is_plain else Location(self.identity)

    def name_in(self, label: Label) -> str:
        """Return the name under which the store keeps the document of a record."""
        return label.owner.id

    def key_for(self, name: str) -> K:
        """Return the key of the document that the store keeps under `name`."""
        return cast(K, name)

    async def names(self, workflows: Collection[str]) -> Collection[str] | None:
        """Return the names of the documents, or `None` if the store cannot list them. Checkpoints go by workflow."""
        return None

    async def read(self, key: K) -> list[Document]:
        """Return what is stored under the key: one document, or many for a history."""
        return await (despite_locks(partial(self._read, key)) if self.files else self._read(key))

    async def read_end(self, key: K, count: int) -> list[Document]:
        """For an append of `count` documents: return as many of the latest as `batch_for` needs."""
        return await self.read(key)

    async def write(self, key: K, documents: list[Document], *, durable: bool) -> K:
        """Store the documents, and return their key, which a checkpoint storage may have chosen anew.

        With `durable`, they must survive a power cut, as earlier records are about to go.
        """
        if (files := self.files) is None:
            return await self._write(key, documents, durable)

        async def write() -> K:
            try:
                saved = await despite_locks(partial(self._write, key, documents, durable))
            except asyncio.CancelledError:  # the framework finishes its write first
                with contextlib.suppress(VaultError):
                    await files.after_write(self.file_of(key))
                raise
            await files.after_write(self.file_of(key), durable=durable)
            return saved

        return await self._within_turn(write)

    async def remove(self, key: K) -> bool:
        """Durably remove what is stored under the key. Return `False` if it is known that there was nothing."""
        if self.files is None:
            return await self._remove(key)
        removed = await self._within_turn(partial(despite_locks, partial(self._remove, key)))
        await self.make_durable(key)  # also if it was gone, as a killed call may not have
        return removed

    async def make_durable(self, key: K) -> None:
        """Make what is under the key, or its absence, survive a power cut, where that is in our hands."""
        if self.files:
            await self.files.make_durable(self.file_of(key))

    async def records_of(self, key: K) -> set[str] | None:
        """Return the records that are named under the key now, or `None` if that cannot be told."""
        try:
            return {record for document in await self.read(key) if (record := record_of(document))}
        except Exception:
            return None

    async def superseded(self, key: K) -> Collection[str]:
        """Return records that were seen in the store, and that nothing will name once the next write has landed."""
        return await self.records_of(key) or ()

    def batch_for(self, latest: list[Document], documents: list[Document]) -> list[Document]:
        """Return what to write in order to append `documents` after `latest`, which was just loaded from the store."""
        return documents

    def may_mean_absent(self, error: Exception) -> bool:
        """Return True if `read` raises this error for a key that has no document."""
        return False

    async def is_absent(self, key: K, error: Exception, workflow: str) -> bool:
        """Return True if this error of `read` shows that the key has no document, and is no mere failure."""
        return self.may_mean_absent(error)

    def wrote_nothing(self, error: WorkflowCheckpointException) -> bool:
        """Return True if a write that raised `error` is certain never to land."""
        return False

    @abc.abstractmethod
    async def _read(self, key: K) -> list[Document]: ...

    @abc.abstractmethod
    async def _write(self, key: K, documents: list[Document], durable: bool) -> K: ...

    @abc.abstractmethod
    async def _remove(self, key: K) -> bool: ...

    async def _within_turn(self, change: Callable[[], Awaitable[T]]) -> T:
        """Await a change of a file, and where writes replace each other, hold back a cancellation until it has ended.

        The framework's thread would go on after the cancellation, and could undo the next write.
        """
        return await (to_the_end(asyncio.ensure_future(change())) if self.overwrites else change())


def text_of(value: object) -> str:
    """Return the text that a storage keeps. For a `(str, Enum)` member, `str()` would give its name."""
    return str.__str__(value) if isinstance(value, str) else str(value)


def record_of(document: Document) -> str | None:
    """Return the record that a stored document names. Raises a `VaultError` for a damaged marker."""
    return record_named_by(document.body[document.holder])


@contextlib.contextmanager
def own_errors(*kinds: type[Exception]) -> Iterator[None]:
    """Raise the wrapped store's own error of one of these kinds, for callers that tell what happened by it."""
    try:
        yield
    except StorageError as error:
        if not isinstance(error.__cause__, kinds):
            raise
        raise error.__cause__ from error.__cause__.__cause__


def require_methods(wrapped: object, kind: str, *methods: str) -> None:
    if missing := [name for name in methods if not callable(getattr(wrapped, name, None))]:
        raise SetupError(
            f"The first argument must be a {kind}, and a {type(wrapped).__name__} has no {missing[0]}(). "
            "Pass the storage object first and the vault second."
        )


def inherits(wrapped: object, base: type, *methods: str) -> bool:
    """Return True if these methods are the framework's own, so that what they do is known."""
    return all(getattr(getattr(wrapped, name, None), "__func__", None) is getattr(base, name) for name in methods)


@contextlib.contextmanager
def storage_errors(doing: str) -> Iterator[None]:
    """Let the framework's own error through and wrap any other. The store has seen no secret, so the cause stays."""
    outer = sys.exception()
    try:
        yield
    except Exception as error:
        drop_decoders_input(error, until=outer)  # what was stored before the wrapper has cleartext
        if isinstance(error, WorkflowCheckpointException):
            raise
        detail = f": {error.strerror}" if isinstance(error, OSError) and error.strerror else ""
        raise StorageError(
            f"The wrapped storage failed to {doing} ({type(error).__name__}{detail}). See this error's cause, fix the "
            "storage, and retry."
        ) from error
