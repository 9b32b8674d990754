"""Checkpoint storages as a `Store`: any storage, and more exactly the framework's file storage."""

import asyncio
import contextlib
import dataclasses
import json
import math
import os
from collections.abc import Collection
from functools import lru_cache, partial
from pathlib import Path
from types import FunctionType, MethodType
from typing import Any, cast

import msgspec
from agent_framework import (
    CheckpointStorage,
    FileCheckpointStorage,
    InMemoryCheckpointStorage,
    Message,
    WorkflowCheckpoint,
)
from agent_framework.exceptions import WorkflowCheckpointException

from ... import _framework
from ..._framework import CODEC_KEYS, EXECUTOR_STATE_KEY, PICKLE_KEY, TYPE_KEY, types_allowed_by
from ...errors import IntegrityError, StorageError, VaultError
from ...redaction import MARKER_KEY, Body, Document, MemoryCodec, ObjectCodec, record_named_by
from ...vault import Location
from ..folder.files import records_in_file
from ..folder.private import Folder, despite_locks, folder_identity
from ..protector import storage_errors, text_of
from ..store import Store, inherits, is_plain
from .listing import Listed, damaged, ids_of, list_folder, pick_latest, unreadable
from .trial import surely_loads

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
_as_path = lru_cache(Path)
_DEEPEST = 64
"""Deeper data is left to the storage, whose own recursion decides whether it would load."""
_SCALARS = frozenset({str, int, bool, type(None)})
_ONLY_STR = frozenset({str})


class CheckpointDocument(Document):
    holder = "metadata"
    is_pickled = True

    @classmethod
    def of(cls, checkpoint: WorkflowCheckpoint) -> "CheckpointDocument":
        fields = checkpoint.to_dict()
        routing = {name: fields.pop(name) for name in CHECKPOINT_ROUTING}
        return cls(routing, {"state": fields.pop("state"), **fields}, checkpoint, text_of(checkpoint.workflow_name))

    @classmethod
    def loaded(cls, stored: WorkflowCheckpoint, asked_id: object, *, is_private: bool = False) -> "CheckpointDocument":
        """Raises `IntegrityError` where one protected checkpoint would pass for another."""
        if text_of(stored.checkpoint_id) != text_of(asked_id) and record_named_by(stored.metadata):
            raise IntegrityError(
                f"What is stored as checkpoint {text_of(asked_id)!r} is a copy or was changed: its id differs. Copy or "
                "rename a checkpoint only by loading and saving it through the wrapper."
            )
        document = cls.of(stored)
        document.is_private = is_private
        return document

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
        self.storage = storage

    async def read(self, id_: Any) -> list[Document]:
        is_private = self.codec.deep_copies or self.folder is not None
        return [CheckpointDocument.loaded(await self.storage.load(id_), id_, is_private=is_private)]

    async def write(self, id_: Any, documents: list[Document], *, durable: bool) -> str:
        stored = checkpoint_of(documents[0])
        saved_id = await self.storage.save(stored)
        if saved_id != id_ and record_named_by(stored.metadata):
            raise StorageError(f"The wrapped storage gave checkpoint {id_!r} another id. It must keep its own.")
        return saved_id

    async def remove(self, id_: Any) -> bool:
        return await self.storage.delete(id_)

    async def names(self, workflows: Collection[str]) -> Collection[str]:
        return [text_of(id_) for workflow in workflows for id_ in await self.ids(workflow)]

    def may_mean_absent(self, error: Exception) -> bool:
        return isinstance(error, WorkflowCheckpointException) and not isinstance(error, VaultError)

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
        self._files = Folder(lambda: _as_path(storage.storage_path), private=private, durable=durable)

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
        removed = await despite_locks(partial(super().remove, id_))
        await self.make_durable(id_)  # also if it was gone, as a killed call may not have
        return removed

    async def make_durable(self, id_: Any) -> None:
        await self._files.make_durable(f"{id_}.json")


class _CheckpointFolder(_CheckpointFiles):
    """The framework's own class, whose files are listed, read and written here, with the framework's codec.

    The storage's listings skip what they cannot decode, and its files are born neither private nor synced. It is still
    given what is unusual, or cannot be read or encoded here, so that the refusals are its own.
    """

    def __init__(self, storage: FileCheckpointStorage, name: str, private: bool, durable: bool) -> None:
        super().__init__(storage, name, private, durable)
        self._codec = _FileCodec(types_allowed_by(storage))

    @property
    def folder(self) -> Path:
        return self._files.path

    @property
    def identity(self) -> str:
        return folder_identity(self.folder)

    def location(self, id_: Any) -> Location:
        return self._files.location(f"{id_}.json")

    async def read(self, id_: Any) -> list[Document]:
        with contextlib.suppress(Exception):
            if name := self._own_file(id_):
                stored = self._codec.checkpoint_in(await self._files.read(name))
                return [CheckpointDocument.loaded(stored, id_, is_private=True)]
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
        data = None
        if name := self._own_file(id_):
            with contextlib.suppress(Exception):
                data = self._codec.bytes_of(checkpoint_of(documents[0]))
        if data is None:
            return await super().write(id_, documents, durable=durable)
        await self._files.write(name, data, durable=durable)
        return cast(str, id_)

    def _own_file(self, id_: Any) -> str:
        """Return the file's name, or `""` if it is a path or a link, or someone has patched a method."""
        name = f"{id_}.json"
        is_simple = os.path.basename(name) == name and not os.path.islink(os.path.join(self.folder, name))
        return name if is_simple and _is_frameworks(self.storage.save) and _is_frameworks(self.storage.load) else ""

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


class _FileCodec:
    """The bytes of the storage's files. JSON's own data needs no encoding, and the framework's codec has the rest."""

    def __init__(self, allowed: frozenset[str]) -> None:
        self._allowed = allowed

    def checkpoint_in(self, data: bytes) -> WorkflowCheckpoint:
        def decode(value: dict[str, Any]) -> Any:
            is_pickle = PICKLE_KEY in value and TYPE_KEY in value
            return _framework.decode_checkpoint_value(value, self._allowed) if is_pickle else value

        return WorkflowCheckpoint.from_dict(json.loads(data.decode(), object_hook=decode))

    def bytes_of(self, checkpoint: WorkflowCheckpoint) -> bytes:
        """Raises for a checkpoint that the storage might not load."""
        conversations: list[list[str]] = []
        is_only_pickles = True

        def encode(value: Any, path: list[str] | None, depth: int) -> Any:
            """`path` has the keys that lead here from a protected state, by which its marker notes a conversation."""
            nonlocal is_only_pickles
            if depth > _DEEPEST:
                raise RecursionError
            if type(value) is dict and _ONLY_STR.issuperset(map(type, value)) and CODEC_KEYS.isdisjoint(value):
                encoded = value.copy()
                for key, item in value.items():
                    if type(item) not in _SCALARS:
                        encoded[key] = encode(item, None if path is None else [*path, key], depth + 1)
                return encoded
            if type(value) is list:
                if not (path and _is_conversation(value)):
                    return [item if type(item) in _SCALARS else encode(item, None, depth + 1) for item in value]
                conversations.append(path)
                value = tuple(value)  # one pickle, where a list is one for each item
            elif type(value) in _SCALARS or (type(value) is float and math.isfinite(value)):
                return value
            encoded = _framework.encode_checkpoint_value(value)
            is_only_pickles &= (is_pickle := type(encoded) is dict and PICKLE_KEY in encoded)
            if not (is_pickle and surely_loads(encoded[PICKLE_KEY], type(value), self._allowed)):
                _framework.decode_checkpoint_value(encoded, self._allowed)
            return encoded

        paths: dict[str, list[str]] = {"state": []} if record_named_by(checkpoint.metadata) else {}
        fields = {name: encode(item, paths.get(name), 0) for name, item in checkpoint.to_dict().items()}
        if conversations:
            fields["metadata"][MARKER_KEY]["lists"] = conversations
        if is_only_pickles:
            return msgspec.json.format(msgspec.json.encode(fields), indent=2)
        return json.dumps(fields, indent=2, ensure_ascii=False).encode()  # far slower, and keeps a NaN or a subclass


def _is_frameworks(method: object) -> bool:
    """A patch can copy a function's name and module, or be a proxy for it. It cannot share its globals."""
    function = method.__func__ if type(method) is MethodType else None
    return type(function) is FunctionType and function.__globals__.get("__name__") == FileCheckpointStorage.__module__


def _is_conversation(items: list[object]) -> bool:
    """Not if a message stands twice: one pickle would keep it as one object, where the storage gives two."""
    return 1 < len(items) == len({id(item) for item in items if type(item) is Message})
