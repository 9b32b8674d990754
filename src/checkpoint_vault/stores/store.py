"""`Store`, the interface through which `Protector` uses a wrapped store, and helpers for its subclasses.

Each subclass declares what its store can do, so that nothing has to be guessed during a save.
"""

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
    """The base class for reading and writing documents in a wrapped store, in their stored (redacted) form.

    A `Store` is never given a secret to write, and never uses the vault.

    A *key*, of the type `K`, is all that the wrapped store needs to find a document: its id, or an immutable value that
    contains the id. A subclass implements `_read`, `_write` and `_remove`, and also `file_of` if it can have `files`.
    """

    kind: str
    """The kind of store, such as `"session"`, as written in the labels of its records."""

    overwrites: ClassVar[bool] = False
    """Whether a write routinely replaces an earlier document, whose records are then deleted."""
    appends: ClassVar[bool] = False
    """Whether a write adds to what is there, as in a history. Such a store is written with `Protector.append`."""
    trims = False
    """Whether a history may drop its oldest messages, and returns every message that it still has."""
    is_in_session = False
    """Whether the documents are kept in a session's state, so that they cannot be found from an id alone."""
    can_remove = True
    """Whether `remove` works."""

    def __init__(self, codec: ObjectCodec, name: str, files: Folder | None = None) -> None:
        if not isinstance(name, str):
            raise SetupError("`name` must be a str that tells this store apart from the others that use the vault.")
        self.codec, self.files, self._name = codec, files, name
        self.lock_group = object()
        """Stores with the same `lock_group` share their locks, so that their writes to one id do not overlap."""

    @property
    def folder(self) -> Path | None:
        """The store's folder if it is known to hold the documents as the framework's usual files, or else `None`."""
        return self.files.path if self.files and self.files.is_plain else None

    @property
    def identity(self) -> str:
        """The string that distinguishes this store's records from those of other stores. Reading it may block."""
        if self.folder is not None:
            return folder_identity(self.folder)
        return f"name:{self._name}" if self._name else ""

    @property
    def owning_identity(self) -> str | None:
        """The identity to pass to `ownership.is_owner`, or `None` if the store owns no records. It may block."""
        return self.identity if self.folder is None else owning_identity(self.folder)

    def id_of(self, key: K) -> str:
        """Return the document's id, as it is written in a record's label."""
        return text_of(key)

    def file_of(self, key: K) -> str:
        """Return the path, inside `files`, of the file in which the framework keeps the document."""
        raise NotImplementedError

    def location(self, key: K) -> Location:
        """Return the location for a new record's label. It may block."""
        return self.files.location(self.file_of(key)) if self.files and self.files.is_plain else Location(self.identity)

    def name_in(self, label: Label) -> str:
        """Return the name under which the store keeps the document that this label's record belongs to."""
        return label.owner.id

    def key_for(self, name: str) -> K:
        """Return the key of the document that the store keeps under `name`."""
        return cast(K, name)

    async def names(self, workflows: Collection[str]) -> Collection[str] | None:
        """Return the names of the stored documents, or `None` if the store cannot list them.

        A checkpoint storage can only list by workflow, so it lists the checkpoints of `workflows`.
        """
        return None

    async def read(self, key: K) -> list[Document]:
        """Return what is stored under the key: one document, or many for a history."""
        return await (despite_locks(partial(self._read, key)) if self.files else self._read(key))

    async def read_end(self, key: K, count: int) -> list[Document]:
        """Return the latest documents under the key, at least as many as `batch_for` needs to append `count` more."""
        return await self.read(key)

    async def write(self, key: K, documents: list[Document], *, durable: bool) -> K:
        """Store the documents and return their key. A checkpoint storage may return a different key than it was given.

        With `durable`, the write must survive a power cut, because the records of the earlier version are deleted next.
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

        return await self._finish_if_cancelled(write)

    async def remove(self, key: K) -> bool:
        """Durably remove what is stored under the key. Return `False` if it is known that there was nothing."""
        if self.files is None:
            return await self._remove(key)
        removed = await self._finish_if_cancelled(partial(despite_locks, partial(self._remove, key)))
        await self.make_durable(key)  # even if already gone: an earlier delete may have been killed before its sync
        return removed

    async def make_durable(self, key: K) -> None:
        """Sync the key's file, or its removal, to disk so that it survives a power cut. Without `files`, do nothing."""
        if self.files:
            await self.files.make_durable(self.file_of(key))

    async def records_of(self, key: K) -> set[str] | None:
        """Return the ids of the records that the documents under the key refer to, or `None` if they cannot be read."""
        try:
            return {record for document in await self.read(key) if (record := record_of(document))}
        except Exception:
            return None

    async def superseded(self, key: K) -> Collection[str]:
        """Return the ids of the records that the key's documents refer to now, and that the next write makes unused."""
        return await self.records_of(key) or ()

    def batch_for(self, latest: list[Document], documents: list[Document]) -> list[Document]:
        """Return what to write in order to append `documents` after `latest`, which was just loaded from the store."""
        return documents

    def may_mean_absent(self, error: Exception) -> bool:
        """Return True if `error` is what `read` raises for a missing document.

        That is no proof, as a store may raise the same error for a failed read. `is_absent` tells the two apart.
        """
        return False

    async def is_absent(self, key: K, error: Exception, workflow: str | None) -> bool:
        """Return True if `error` from `read` shows that the key has no document, not just that the read failed."""
        return self.may_mean_absent(error)

    def wrote_nothing(self, error: WorkflowCheckpointException) -> bool:
        """Return True if it is certain that a write that raised `error` stored nothing, and will not do so later."""
        return False

    @abc.abstractmethod
    async def _read(self, key: K) -> list[Document]: ...

    @abc.abstractmethod
    async def _write(self, key: K, documents: list[Document], durable: bool) -> K: ...

    @abc.abstractmethod
    async def _remove(self, key: K) -> bool: ...

    async def _finish_if_cancelled(self, change: Callable[[], Awaitable[T]]) -> T:
        """Await `change`, a write or delete of a file. If the store `overwrites`, delay cancellation until it ends.

        Otherwise the framework's thread would keep running after the cancellation, and could undo the next write.
        """
        return await (to_the_end(asyncio.ensure_future(change())) if self.overwrites else change())


def text_of(value: object) -> str:
    """Return `value` as the plain str that a storage would keep.

    For a `(str, Enum)` member this is its value, whereas `str()` would give its name.
    """
    return str.__str__(value) if isinstance(value, str) else str(value)


def record_of(document: Document) -> str | None:
    """Return the id of the record that a stored document refers to, or `None` if it has no record.

    Raises a `VaultError` if the marker is damaged.
    """
    return record_named_by(document.body[document.holder])


@contextlib.contextmanager
def own_errors(*kinds: type[Exception]) -> Iterator[None]:
    """Unwrap a `StorageError` whose cause is one of `kinds`, and raise that original error instead.

    Some callers rely on the type of the wrapped store's own error to tell what happened.
    """
    try:
        yield
    except StorageError as error:
        if not isinstance(error.__cause__, kinds):
            raise
        raise error.__cause__ from error.__cause__.__cause__


def require_methods(wrapped: object, kind: str, *methods: str) -> None:
    """Raise `SetupError` if `wrapped` lacks one of these methods. `kind` says in the message what was expected."""
    if missing := [name for name in methods if not callable(getattr(wrapped, name, None))]:
        raise SetupError(
            f"The first argument must be a {kind}, and a {type(wrapped).__name__} has no {missing[0]}(). "
            "Pass the storage object first and the vault second."
        )


def inherits(wrapped: object, base: type, *methods: str) -> bool:
    """Return True if `wrapped` inherits each of these methods unchanged from `base`, so their behaviour is known."""
    return all(getattr(getattr(wrapped, name, None), "__func__", None) is getattr(base, name) for name in methods)


@contextlib.contextmanager
def storage_errors(doing: str) -> Iterator[None]:
    """Turn an error from the wrapped store into a `StorageError` that says what the store was `doing`.

    A `WorkflowCheckpointException` passes through as it is. The original error is kept as the cause, which is safe
    because the store was given no secret.
    """
    outer = sys.exception()
    try:
        yield
    except Exception as error:
        drop_decoders_input(error, until=outer)  # data saved before the store was wrapped may hold secrets
        if isinstance(error, WorkflowCheckpointException):
            raise
        detail = f": {error.strerror}" if isinstance(error, OSError) and error.strerror else ""
        raise StorageError(
            f"The wrapped storage failed to {doing} ({type(error).__name__}{detail}). See this error's cause, fix the "
            "storage, and retry."
        ) from error
