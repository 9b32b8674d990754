"""The `Store` classes for checkpoints: one for any storage, and one that uses a plain folder's files directly."""

import asyncio
import contextlib
import inspect
import os
from collections.abc import Collection
from functools import lru_cache
from pathlib import Path
from types import FunctionType, MethodType

from agent_framework import (
    CheckpointStorage,
    FileCheckpointStorage,
    InMemoryCheckpointStorage,
    Message,
    WorkflowCheckpoint,
)
from agent_framework.exceptions import WorkflowCheckpointException

from ..._framework import types_allowed_by
from ...errors import StorageError, VaultError
from ...redaction import Document, MemoryCodec, ObjectCodec, record_named_by
from ..folder.files import records_in_file
from ..folder.folder import Folder
from ..folder.plain import is_plain, only_file
from ..store import Store, inherits, storage_errors, text_of
from .codec import FileCodec
from .document import CheckpointDocument, checkpoint_of
from .listing import Listed, damaged, ids_of, list_folder, listed_as, pick_latest, unreadable

Candidate = tuple[str, WorkflowCheckpoint | None]
"""A listed id, with the stored checkpoint if the listing has already loaded it."""

_as_path = lru_cache(Path)


class CheckpointStore(Store[str]):
    """The `Store` for any checkpoint storage. It reads and writes through the storage's public methods."""

    kind = "checkpoint"

    def __init__(self, storage: CheckpointStorage, name: str = "", files: Folder | None = None) -> None:
        in_memory = inherits(storage, InMemoryCheckpointStorage, "save", "load", "get_latest", "list_checkpoints")
        super().__init__(MemoryCodec() if in_memory else ObjectCodec(), name, files)
        self.storage = storage

    def file_of(self, key: str) -> str:
        return f"{key}.json"

    async def _read(self, key: str) -> list[Document]:
        is_private = self.codec.deep_copies or self.folder is not None
        return [CheckpointDocument.loaded(await self.storage.load(key), key, is_private=is_private)]

    async def _write(self, key: str, documents: list[Document], durable: bool) -> str:
        stored = checkpoint_of(documents[0])
        saved_id = await self.storage.save(stored)
        if saved_id != key and record_named_by(stored.metadata):
            raise StorageError(f"The wrapped storage gave checkpoint {key!r} another id. It must keep its own.")
        return saved_id

    async def _remove(self, key: str) -> bool:
        return await self.storage.delete(key)

    async def names(self, workflows: Collection[str]) -> Collection[str]:
        return [text_of(id_) for workflow in workflows for id_ in await self.ids(workflow)]

    def may_mean_absent(self, error: Exception) -> bool:
        return isinstance(error, WorkflowCheckpointException) and not isinstance(error, VaultError)

    async def is_absent(self, key: str, error: Exception, workflow: str | None) -> bool:
        """Return True if `error` means that the checkpoint does not exist.

        The framework raises one error type for all failures. So this looks for its usual "No checkpoint found" message,
        and otherwise checks whether the workflow's listing has the id. A delete does not know the workflow, and so
        has only the message to go by.
        """
        if not self.may_mean_absent(error):
            return False
        if str(error).startswith("No checkpoint found"):
            return True
        return workflow is not None and key not in await self.ids(workflow)

    async def ids(self, workflow_name: str) -> list[str]:
        with storage_errors("list checkpoints"):
            return await self.storage.list_checkpoint_ids(workflow_name=workflow_name)

    async def every(self, workflow_name: str) -> list[Candidate]:
        """Return all of the workflow's checkpoints as candidates, including those that the storage cannot decode."""
        with storage_errors("list checkpoints"):
            checkpoints = await self.storage.list_checkpoints(workflow_name=workflow_name)
        listed = {stored.checkpoint_id: stored for stored in checkpoints}
        # A storage may skip what it cannot decode, and still list its id.
        skipped = [(id_, None) for id_ in await self.ids(workflow_name) if id_ not in listed]
        return [*listed.items(), *skipped]

    async def latest(self, workflow_name: str) -> Candidate | None:
        with storage_errors("find the latest checkpoint"):
            stored = await self.storage.get_latest(workflow_name=workflow_name)
        return None if stored is None else (stored.checkpoint_id, stored)

    async def listed(self, workflow_name: str) -> dict[Listed, WorkflowCheckpoint | None]:
        """Return a `Listed` entry for each checkpoint, mapped to the stored checkpoint if the listing loaded it."""
        return {listed_as(id_, stored): stored for id_, stored in await self.every(workflow_name)}


class _CheckpointFolder(CheckpointStore):
    """The `Store` for an unmodified `FileCheckpointStorage`. It lists, reads and writes the files directly.

    It bypasses the storage because the storage's listings skip files that they cannot decode, and its files are neither
    created private nor synced. The files are still in the framework's encoding. An unusual case, or a checkpoint that
    cannot be read or encoded here, is passed to the storage, so that any refusal is the storage's own.
    """

    files: Folder

    def __init__(self, storage: FileCheckpointStorage, name: str, files: Folder) -> None:
        super().__init__(storage, name, files)
        self._codec = FileCodec(types_allowed_by(storage))

    async def read(self, key: str) -> list[Document]:
        with contextlib.suppress(Exception):
            if name := self._own_file(key):
                stored = self._codec.checkpoint_in(await self.files.read(name))
                return [CheckpointDocument.loaded(stored, key, is_private=True)]
        # The storage has one error for "missing" and "undecodable". A file that is there now may just have appeared.
        for _ in range(2):
            try:
                with storage_errors(f"load checkpoint {key!r}"):
                    return await super().read(key)
            except WorkflowCheckpointException as error:
                if isinstance(error, VaultError) and not isinstance(error, StorageError):
                    raise
                failure = error
            if not await asyncio.to_thread(self.files.holds, f"{key}.json"):
                if isinstance(failure.__cause__, FileNotFoundError):
                    raise WorkflowCheckpointException(f"No checkpoint found with ID {key}")
                raise failure
        if isinstance(cause := failure.__cause__, OSError) and cause.errno:
            raise unreadable(self.files.path, key, cause) from cause
        raise damaged(self.files.path, key, str(failure)) from failure

    async def write(self, key: str, documents: list[Document], *, durable: bool) -> str:
        data = None
        if name := self._own_file(key):
            with contextlib.suppress(Exception):
                data = self._codec.bytes_of(checkpoint_of(documents[0]))
        if data is None:
            return await super().write(key, documents, durable=durable)
        await self.files.write(name, data, durable=durable)
        return key

    def _own_file(self, key: str) -> str:
        """Return the name of the checkpoint's file if it may be used directly, or else `""`.

        It may not if the id is a path, the file is a link, or the storage's `save` or `load` has been monkeypatched.
        """
        name = f"{key}.json"
        is_simple = os.path.basename(name) == name and not os.path.islink(os.path.join(self.files.path, name))
        return name if is_simple and _is_frameworks(self.storage.save) and _is_frameworks(self.storage.load) else ""

    def wrote_nothing(self, error: WorkflowCheckpointException) -> bool:
        # The framework's `save` raises its own error type only for a checkpoint that it refuses before writing.
        return not isinstance(error, VaultError)

    async def records_of(self, key: str) -> set[str] | None:
        name = f"{key}.json"
        return await asyncio.to_thread(
            lambda: records_in_file(self.files.path / name) if self.files.holds(name) else set()
        )

    async def ids(self, workflow_name: str) -> list[str]:
        return ids_of(await self._list(workflow_name), self.files.path)

    async def every(self, workflow_name: str) -> list[Candidate]:
        return [(checkpoint_id, None) for checkpoint_id in await self.ids(workflow_name)]

    async def latest(self, workflow_name: str) -> Candidate | None:
        file = pick_latest(await self._list(workflow_name), self.files.path)
        return None if file is None else (file.name, None)

    async def listed(self, workflow_name: str) -> dict[Listed, WorkflowCheckpoint | None]:
        return dict.fromkeys(await self._list(workflow_name))

    async def _list(self, workflow_name: str) -> list[Listed]:
        with storage_errors(f"list {self.files.path}"):
            return await asyncio.to_thread(list_folder, self.files.path, workflow_name)


def checkpoint_store(
    storage: CheckpointStorage, name: str = "", *, private: bool = True, durable: bool = False
) -> CheckpointStore:
    """Return the `Store` for a storage. Raises `SetupError` for a folder that cannot be made `private`."""
    if not isinstance(storage, FileCheckpointStorage):
        return CheckpointStore(storage, name)
    plain = is_plain(storage, FileCheckpointStorage, _probe)
    # A relative path is kept relative, since the storage follows the working directory.
    files = Folder(lambda: _as_path(storage.storage_path), is_plain=plain, private=private, durable=durable)
    return _CheckpointFolder(storage, name, files) if plain else CheckpointStore(storage, name, files)


async def _probe(folder: Path) -> bool:
    """Return True if `FileCheckpointStorage` writes a sample checkpoint under the name and in the form expected."""
    storage, codec = FileCheckpointStorage(folder, allowed_checkpoint_types=["app:State"]), FileCodec(frozenset())
    sample = WorkflowCheckpoint("flow", "graph", "sample", state={"chat": [Message("user", ["é"])], "n": (1, 2)})
    await inspect.unwrap(FileCheckpointStorage.save)(storage, sample)  # bypass the application's decorators
    name, data = only_file(folder)
    is_same = codec.bytes_of(sample).split() == data.split() and codec.checkpoint_in(data).state["n"] == (1, 2)
    return is_same and name == "sample.json" and types_allowed_by(storage) == {"app:State"}


def _is_frameworks(method: object) -> bool:
    """Return True if `method` is the framework's own and has not been monkeypatched.

    A patch can copy a function's name and module, but it cannot share its globals.
    """
    function = method.__func__ if type(method) is MethodType else None
    return type(function) is FunctionType and function.__globals__.get("__name__") == FileCheckpointStorage.__module__
