"""What `Protector` needs of a wrapped store. Each kind declares what it can do; nothing is guessed at a save."""

import abc
import contextlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, ClassVar

from agent_framework.exceptions import WorkflowCheckpointException

from ..errors import SetupError, StorageError
from ..redaction import Document, ObjectCodec, record_named_by
from ..vault import Label, Location
from .ownership import owning_identity


class Store(abc.ABC):
    """Reads and writes documents in their stored form. It never sees a secret, and never touches the vault."""

    kind: str
    """The kind in its records' labels."""

    overwrites: ClassVar[bool] = False
    """Whether a write routinely replaces an earlier one, whose records then go."""

    appends: ClassVar[bool] = False
    """Whether a write adds to what is there, as in a history. Such a store is written with `Protector.append`."""
    trims: ClassVar[bool] = False
    """Whether a history may drop its oldest messages, and returns every message that it still has."""
    is_in_session: ClassVar[bool] = False
    """Whether the documents are kept in a session's state, so that an id alone does not lead to them."""
    can_remove: bool = True
    """Whether `remove` works."""

    def __init__(self, codec: ObjectCodec, name: str) -> None:
        if not isinstance(name, str):
            raise SetupError("`name` must be a str that tells this store from the others on the vault.")
        self.codec = codec
        self._name = name
        self.turn_group = object()
        """Stores that have the same one take turns to write to an id."""

    @property
    def folder(self) -> Path | None:
        """The folder, where it is certain that the documents are the framework's own files in it."""
        return None

    @property
    def identity(self) -> str:
        """What tells this store's records from those of other stores. It may block."""
        return f"name:{self._name}" if self._name else ""

    @property
    def owning_identity(self) -> str | None:
        """The identity to give `ownership.is_owner`. It may block."""
        return self.identity if self.folder is None else owning_identity(self.folder)

    def name_in(self, label: Label) -> str:
        """Return the name under which the store keeps the document of a record."""
        return label.owner.id

    def id_for(self, name: str) -> str:
        """Return the id of the document that the store keeps under `name`."""
        return name

    async def names(self, workflows: Collection[str]) -> Collection[str] | None:
        """Return the names of the documents, or `None` if the store cannot list them. Checkpoints go by workflow."""
        return None

    def may_mean_absent(self, error: Exception) -> bool:
        """Return True if `read` raises this error for an id that has no document."""
        return False

    def location(self, id_: Any) -> Location:
        """Return the location for a new record's label. It may block."""
        return Location(self.identity)

    @abc.abstractmethod
    async def read(self, id_: Any) -> list[Document]:
        """Return what is stored under the id: one document, or many for a history."""

    @abc.abstractmethod
    async def write(self, id_: Any, documents: list[Document], *, durable: bool) -> Any:
        """Store the documents. With `durable`, they must survive a power cut, as earlier records are about to go."""

    @abc.abstractmethod
    async def remove(self, id_: Any) -> bool:
        """Durably remove what is stored under the id. Return `False` if it is known that there was nothing."""

    async def make_durable(self, id_: Any) -> None:
        """Make what is under the id, or its absence, survive a power cut, where that is in our hands."""
        return

    async def records_of(self, id_: Any) -> set[str] | None:
        """Return the records that are named under the id now, or `None` if that cannot be told."""
        try:
            return {record for document in await self.read(id_) if (record := record_of(document))}
        except Exception:
            return None

    async def superseded(self, id_: Any) -> Collection[str]:
        """Return records that were seen in the store, and that nothing will name once the next write has landed."""
        return await self.records_of(id_) or ()

    def unsaved(self, id_: Any, latest: list[Document], documents: list[Document]) -> list[Document]:
        """Return the `documents` that are to be appended after `latest`, which was just loaded from the store."""
        return documents

    def wrote_nothing(self, error: WorkflowCheckpointException) -> bool:
        """Whether a write that raised `error` is certain never to land."""
        return False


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
    """Whether these methods are the framework's own, so that what they do is known."""
    return all(getattr(getattr(wrapped, name, None), "__func__", None) is getattr(base, name) for name in methods)


def is_plain(wrapped: object, base: type) -> bool:
    """Whether `wrapped` is certain to keep its files as `base` does: it replaces no member, and computes no path."""
    members = {name for name in vars(base) if not name.startswith(("__", "_abc_"))}
    added = {name for cls in type(wrapped).__mro__ if cls not in base.__mro__ for name in vars(cls)}
    replaced = members & {*added, *vars(wrapped)} or added & {*vars(wrapped), "storage_path", "__getattribute__"}
    return isinstance(wrapped, base) and not replaced
