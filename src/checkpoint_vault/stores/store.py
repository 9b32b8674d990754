"""`Store`, the interface through which `Protector` and the commands use a wrapped store."""

import abc
import asyncio
import contextlib
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar, cast

from ..envelope import Codec, Document, read_marker, tag_in_damaged
from ..errors import IntegrityError, SetupError, WorkflowCheckpointException
from ..options import Settings
from .folder.folder import Folder, despite_locks, in_thread, to_the_end
from .guard import Claim, Guard
from .marker_line import DamagedLineError

K = TypeVar("K")
T = TypeVar("T")

IN_SESSION = "in-session"
"""The identity of every store that lives inside a session. No command can list one."""


_locks: weakref.WeakValueDictionary[object, asyncio.Lock] = weakref.WeakValueDictionary()


class Store(abc.ABC, Generic[K]):
    """Reads, writes and lists the documents of a wrapped store, `bare`, in their stored form.

    A `Store` is never given a secret to write. A *key*, of the type `K`, is all that the wrapped store needs to find a
    document: its id, or an immutable value that contains the id.

    A subclass implements `read`, `_write` and `_remove`. `files` is set if the store has a folder, and it then also
    implements `path_of`.
    """

    kind: ClassVar[str]
    """The kind of document, such as `"session"`."""
    appends: ClassVar[bool] = False
    """Whether a write adds to what is there, as in a history."""
    remakes_folder: ClassVar[bool] = False
    """Whether the bare store creates its folder again if that was removed. Where it fails instead, so do we."""
    is_in_session = False
    """Whether the documents are kept in a session's state, so that they cannot be found from an id alone."""
    can_remove = True

    def __init__(self, bare: Any, settings: Settings, codec: Codec, files: Folder | None = None) -> None:
        self.bare, self.codec, self.files, self._name = bare, codec, files, settings.name
        self.inspector: Store[K] = self
        """The `Store` that reads before and after a save. It is a second one if reading changes what a write does."""

    @property
    def folder(self) -> Path | None:
        """The store's folder if it is known to hold the documents as the framework's usual files, or else `None`."""
        return None

    @property
    def identity(self) -> str:
        """The text that names this store in its records' labels, so that clean-up can tell which records are its own.

        It is empty for a store that has no name, and is neither a folder nor inside a session.
        """
        return IN_SESSION if self.is_in_session else f"name:{self._name}" if self._name else ""

    @property
    def address(self) -> Hashable:
        """A value that is equal for two `Store` objects over the same stored data, as far as that can be told."""
        return self.kind, id(self.bare)

    def id_of(self, key: K) -> str:
        """Return the document's id, to which its payload is bound."""
        return text_of(key)

    def key_for(self, id_: Any) -> K:
        """Return the key of the document with this id, which a marker or the application's `ids` function gave."""
        return cast(K, id_)

    def path_of(self, key: K) -> Path:
        """Return the file in which the framework keeps the document. A bad key raises the bare store's error."""
        raise NotImplementedError

    async def keys(self) -> Sequence[K] | None:
        """Return the keys of all documents of all scopes, or `None` if the store cannot be listed."""
        return None

    async def prepare(self) -> None:
        """Do what must precede a write, so that the store exists and its `identity` no longer changes."""
        if self.remakes_folder and self.files and not self.files.path.is_dir():
            await in_thread(self.files.remake)

    @abc.abstractmethod
    async def read(self, key: K) -> list[Document]:
        """Return what is stored under the key: one document, or many for a history."""

    async def read_end(self, key: K, count: int) -> list[Document]:
        """Return the latest documents under the key, at least as many as `batch_for` needs to append `count` more."""
        return await self.read(key)

    async def batch_for(
        self, stored: list[Document], restored: list[Document], incoming: Sequence[Document]
    ) -> Sequence[int | Document]:
        """Return what to append after a history's latest documents: indexes of `incoming`, or stored documents."""
        return range(len(incoming))

    async def claims(self, key: K, workflow: str | None = None) -> list[Claim]:
        """Return what each document under the key says about its owner. The list is empty if there is none."""
        try:
            stored = await self.read(key)
        except DamagedLineError as error:
            return [error.tag]
        except Exception as error:
            if await self.is_absent(key, error, workflow):
                return []
            raise
        return [claim_of(document.body[document.holder]) for document in stored]

    async def is_absent(self, key: K, error: Exception, workflow: str | None) -> bool:
        """Return True if `error` from `read` shows that the key has no document, not just that the read failed."""
        return False

    async def write(self, key: K, documents: list[Document], guard: Guard | None) -> K:
        """Store the documents and return their key. `guard` raises `IntegrityError` if the key is another scope's.

        An append skips that check here, because its caller has just loaded the history.
        """
        async with self._guarded(key, None if self.appends else guard):  # an append has just loaded what is there
            saved = await self._change(key, partial(self._write, key, documents))
        return key if saved is None else saved

    async def remove(self, key: K, guard: Guard | None) -> bool:
        """Durably remove what is under the key, unless it is another scope's. Return False if there was nothing."""
        async with self._guarded(key, guard):
            return await self._change(key, partial(self._remove, key), is_removal=True)

    def lock(self, *name: Hashable) -> asyncio.Lock:
        """Return the lock of this name that all of this event loop's wrappers over the same stored data share."""
        return _locks.setdefault((id(asyncio.get_running_loop()), self.address, *name), asyncio.Lock())

    @abc.abstractmethod
    async def _write(self, key: K, documents: list[Document]) -> K | None:
        """Write the documents through the bare store. Return the key that the store gives back, if any."""

    @abc.abstractmethod
    async def _remove(self, key: K) -> bool: ...

    @contextlib.asynccontextmanager
    async def _guarded(self, key: K, guard: Guard | None) -> AsyncIterator[None]:
        """Raise `IntegrityError` if `guard` refuses the key's documents, and otherwise run the block.

        A lock covers both, so that no other guarded write on this event loop can come between the check and the block.
        """
        if guard is None or self.is_in_session:
            yield
            return
        async with self.lock("write", self.id_of(key)):
            claims = []
            with contextlib.nullcontext() if guard.is_isolated else contextlib.suppress(Exception):
                claims = await self.inspector.claims(key, guard.workflow)
            guard.require(self.id_of(key), await guard.verdicts(claims))
            yield

    async def _change(self, key: K, change: Callable[[], Awaitable[T]], *, is_removal: bool = False) -> T:
        """Await a write or a delete by the bare store. In a folder, then make its file private and durable.

        A cancellation waits for the end, or the framework's thread would go on and could undo the next write.
        """
        if (files := self.files) is None:
            return await change()

        def finish() -> None:
            with contextlib.suppress(ValueError, WorkflowCheckpointException):  # a subclass may take any id
                files.finish(self.path_of(key), durable=is_removal)

        async def changed() -> T:
            result = await despite_locks(change)
            await in_thread(finish)
            return result

        return await to_the_end(asyncio.ensure_future(changed()))


def claim_of(holder: object) -> Claim:
    try:
        return read_marker(holder)
    except IntegrityError:
        return tag_in_damaged(repr(holder).encode()) or ""


def text_of(value: object) -> str:
    """Return `value` as the plain str that a storage would keep.

    For a `(str, Enum)` member this is its value, whereas `str()` would give its name.
    """
    return str.__str__(value) if isinstance(value, str) else str(value)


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
