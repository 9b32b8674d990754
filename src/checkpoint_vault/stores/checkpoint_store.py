"""Checkpoint storages as a `Store`: any storage, and more exactly the framework's file storage."""

import asyncio
import contextlib
import dataclasses
from functools import partial
from pathlib import Path
from typing import Any

from agent_framework import (
    CheckpointStorage,
    FileCheckpointStorage,
    InMemoryCheckpointStorage,
    Message,
    WorkflowCheckpoint,
)
from agent_framework.exceptions import WorkflowCheckpointException

from .._framework import EXECUTOR_STATE_KEY
from ..errors import IntegrityError, StorageError, VaultError
from ..redaction import MARKER_KEY, Body, Document, MemoryCodec, ObjectCodec, record_named_by
from ..vault import Location
from .folder.files import records_in_file
from .folder.listing import Listed, damaged, ids_of, list_folder, pick_latest, unreadable
from .folder.private import Folder, despite_locks, folder_identity
from .protector import storage_errors, text_of
from .store import Store, inherits, is_plain

Candidate = tuple[str, WorkflowCheckpoint | None]
"""A listed id, with the stored checkpoint if the listing has already loaded it."""

# Every other field, also one that a later framework adds, is protected.
CHECKPOINT_ROUTING = (
    "workflow_name",
    "graph_signature_hash",
    "checkpoint_id",
    "previous_checkpoint_id",
    "timestamp",
    "iteration_count",
    "version",
)
_CONVERSATION_DEPTH = 8


class CheckpointDocument(Document):
    holder = "metadata"
    is_pickled = True

    @classmethod
    def of(cls, checkpoint: WorkflowCheckpoint) -> "CheckpointDocument":
        fields = checkpoint.to_dict()
        routing = {name: fields.pop(name) for name in CHECKPOINT_ROUTING}
        return cls(routing, {"state": fields.pop("state"), **fields}, checkpoint, text_of(checkpoint.workflow_name))

    @classmethod
    def loaded(cls, stored: WorkflowCheckpoint, asked_id: object) -> "CheckpointDocument":
        """Raises `IntegrityError` where one protected checkpoint would pass for another."""
        if text_of(stored.checkpoint_id) != text_of(asked_id) and record_named_by(stored.metadata):
            raise IntegrityError(
                f"What is stored as checkpoint {text_of(asked_id)!r} is a copy or was changed: its id differs. Copy or "
                "rename a checkpoint only by loading and saving it through the wrapper."
            )
        return cls.of(stored)

    def stand_in(self, reference: str) -> Body:
        # The framework refuses to resume where the executors' state is not a dict, as it is here without the wrapper.
        return {name: {} for name in self.body} | {"state": {EXECUTOR_STATE_KEY: reference}}


def checkpoint_of(document: Document) -> WorkflowCheckpoint:
    checkpoint: WorkflowCheckpoint = document.source
    return dataclasses.replace(checkpoint, **document.routing, **document.body)


class CheckpointStore(Store):
    """Any storage, through its public methods alone."""

    kind = "checkpoint"

    def __init__(self, storage: CheckpointStorage, name: str = "") -> None:
        in_memory = inherits(storage, InMemoryCheckpointStorage, "save", "load", "get_latest", "list_checkpoints")
        super().__init__(MemoryCodec() if in_memory else ObjectCodec(), name)
        self.takes_originals = in_memory or inherits(storage, FileCheckpointStorage, "save")
        self.storage = storage

    async def read(self, id_: Any) -> list[Document]:
        document = CheckpointDocument.loaded(await self.storage.load(id_), id_)
        document.is_private = self.codec.deep_copies or self.folder is not None
        return [document]

    async def write(self, id_: Any, documents: list[Document], *, durable: bool) -> str:
        stored = checkpoint_of(documents[0])
        saved_id = await self.storage.save(stored)
        if saved_id != id_ and record_named_by(stored.metadata):
            raise StorageError(f"The wrapped storage gave checkpoint {id_!r} another id. It must keep its own.")
        return saved_id

    async def remove(self, id_: Any) -> bool:
        return await self.storage.delete(id_)

    async def ids(self, workflow_name: str) -> list[str]:
        with storage_errors("list checkpoints"):
            return await self.storage.list_checkpoint_ids(workflow_name=workflow_name)

    async def every(self, workflow_name: str) -> list[Candidate]:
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


class _CheckpointFiles(CheckpointStore):
    """Any `FileCheckpointStorage`. Its folder, and `<id>.json` if that is there, are kept private."""

    def __init__(self, storage: FileCheckpointStorage, name: str, private: bool, durable: bool) -> None:
        super().__init__(storage, name)
        # A relative path stays so, since the storage follows the working directory.
        self._files = Folder(lambda: Path(storage.storage_path), private=private, durable=durable)

    async def read(self, id_: Any) -> list[Document]:
        return await despite_locks(partial(super().read, id_))

    async def write(self, id_: Any, documents: list[Document], *, durable: bool) -> str:
        try:
            saved_id = await despite_locks(partial(super().write, id_, documents, durable=durable))
        except asyncio.CancelledError:
            # The storage finishes its write before it lets a cancellation through.
            with contextlib.suppress(VaultError):
                await self._files.after_write(f"{id_}.json")
            raise
        await self._files.after_write(f"{id_}.json", durable=durable)
        return saved_id

    async def remove(self, id_: Any) -> bool:
        if removed := await despite_locks(partial(super().remove, id_)):
            await self._files.after_remove(f"{id_}.json")
        return removed


class _CheckpointFolder(_CheckpointFiles):
    """Lists the folder itself: the storage's own listings decode every file and skip those that fail."""

    @property
    def folder(self) -> Path:
        return self._files.path

    @property
    def identity(self) -> str:
        return folder_identity(self.folder)

    def location(self, id_: Any) -> Location:
        return self._files.location(f"{id_}.json")

    async def read(self, id_: Any) -> list[Document]:
        # The storage has one error for "missing" and "undecodable". A file that is there now may just have appeared.
        for _ in range(2):
            try:
                with storage_errors(f"load checkpoint {id_!r}"):
                    return await super().read(id_)
            except WorkflowCheckpointException as error:
                if isinstance(error, VaultError) and not isinstance(error, StorageError):
                    raise
                failure = error
            if not await asyncio.to_thread(self._files.holds, f"{id_}.json"):
                if isinstance(failure.__cause__, FileNotFoundError):
                    raise WorkflowCheckpointException(f"No checkpoint found with ID {id_}")
                raise failure
        if isinstance(cause := failure.__cause__, OSError) and cause.errno:
            raise unreadable(self.folder, id_, cause) from cause
        raise damaged(self.folder, id_, str(failure)) from failure

    async def write(self, id_: Any, documents: list[Document], *, durable: bool) -> str:
        body = documents[0].body
        if record_named_by(body["metadata"]):
            paths: list[list[str]] = []
            body["state"] = _with_tuples(body["state"], [], paths, set())
            body["metadata"][MARKER_KEY] |= {"lists": paths} if paths else {}
        return await super().write(id_, documents, durable=durable)

    def wrote_nothing(self, error: WorkflowCheckpointException) -> bool:
        # The framework's `save` raises its own error type only for a checkpoint that it refuses before writing.
        return not isinstance(error, VaultError)

    async def records_of(self, id_: Any) -> set[str] | None:
        name = f"{id_}.json"
        return await asyncio.to_thread(
            lambda: records_in_file(self.folder / name) if self._files.holds(name) else set()
        )

    async def ids(self, workflow_name: str) -> list[str]:
        return ids_of(await self._list(workflow_name), self.folder)

    async def every(self, workflow_name: str) -> list[Candidate]:
        return [(checkpoint_id, None) for checkpoint_id in await self.ids(workflow_name)]

    async def latest(self, workflow_name: str) -> Candidate | None:
        file = pick_latest(await self._list(workflow_name), self.folder)
        return None if file is None else (file.name, None)

    async def _list(self, workflow_name: str) -> list[Listed]:
        with storage_errors(f"list {self.folder}"):
            return await asyncio.to_thread(list_folder, self.folder, workflow_name)


def checkpoint_store(
    storage: CheckpointStorage, name: str = "", *, private: bool = True, durable: bool = False
) -> CheckpointStore:
    """Raises `SetupError` for a folder that cannot be made `private`."""
    if not isinstance(storage, FileCheckpointStorage):
        return CheckpointStore(storage, name)
    return (_CheckpointFolder if is_plain(storage, FileCheckpointStorage) else _CheckpointFiles)(
        storage, name, private, durable
    )


def _with_tuples(value: Any, path: list[str], paths: list[list[str]], seen: set[int]) -> Any:
    """Return `value` with each conversation as a tuple, and add their places to `paths`.

    The storage pickles each item of a list by itself, and a tuple as one. That saves about what a vault commit costs.
    """
    if type(value) is list:
        # One pickle would keep a repeated message as one object, where the storage gives two.
        if path and 1 < len(value) == len({id(item) for item in value if type(item) is Message}):
            paths.append(path)
            return tuple(value)
    elif type(value) is dict and len(path) < _CONVERSATION_DEPTH and id(value) not in seen:
        seen.add(id(value))
        known = len(paths)
        # A storage would change a key that is not a str, and the path with it.
        inner = {
            key: _with_tuples(item, [*path, key], paths, seen)
            for key, item in value.items()
            if type(key) is str and type(item) in (dict, list) and item
        }
        return value | inner if len(paths) > known else value  # a copy, as the dict may stand elsewhere too
    return value
