"""The `Store` classes for checkpoints: one for any storage, and one that uses a plain folder's files directly."""

import asyncio
import contextlib
import inspect
import json
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar

import msgspec
from agent_framework import (
    CheckpointStorage,
    FileCheckpointStorage,
    InMemoryCheckpointStorage,
    Message,
    WorkflowCheckpoint,
)

from ... import _framework
from ..._framework import PICKLE_KEY, TYPE_KEY, types_allowed_by
from ..._text import shortened
from ...envelope import Codec, Document, is_caused_by, plain_scalar, tag_in_damaged
from ...errors import StorageError, VaultError, WorkflowCheckpointException
from ...options import Settings
from ..errors import storage_errors
from ..folder.folder import Folder
from ..folder.formats import parse_document
from ..folder.plain import is_plain, only_file
from ..folder.store import FolderStore
from ..guard import Claim
from ..recognise import framework_bases
from ..store import Store, inherits
from .document import CheckpointDocument, checkpoint_of
from .listing import Listed, damaged, list_folder, listed_as, unreadable

Listing = dict[Listed, WorkflowCheckpoint | None]
"""A workflow's checkpoints, each with its stored form if the listing has already loaded it."""

_LISTINGS = ("get_latest", "list_checkpoints", "list_checkpoint_ids")
_as_path = lru_cache(Path)


def checkpoint_codec(storage: object, settings: Settings) -> Codec:
    """Return the codec that allows the types which the storage, or the store provider, would allow."""
    if inherits(storage, InMemoryCheckpointStorage, "save", "load"):
        return Codec(in_memory=True)
    its, ours = types_allowed_by(storage), settings.allowed_checkpoint_types
    allowed = frozenset([*(its or ()), *(ours or ())])
    return Codec(allowed=allowed, any_class=its is None and ours is None, simplify=plain_scalar)


class CheckpointStore(Store[str]):
    """The `Store` for any checkpoint storage. It reads and writes through the storage's public methods."""

    kind = "checkpoint"

    def __init__(self, storage: CheckpointStorage, settings: Settings, files: Folder | None = None) -> None:
        super().__init__(storage, settings, checkpoint_codec(storage, settings), files)
        self._has_files = files is not None and self._names_files_by_id()
        self.lists_files = self._has_files and inherits(storage, FileCheckpointStorage, *_LISTINGS)
        """Whether to list the folder here. The storage would skip a file that it cannot decode, even the newest."""
        self._is_cosmos = "CosmosCheckpointStorage" in framework_bases(storage)

    @property
    def address(self) -> Hashable:
        return (self.kind, _framework.cosmos_address(self.bare)) if self._is_cosmos else super().address

    def path_of(self, key: str) -> Path:
        return _framework.file_of(self.bare, FileCheckpointStorage, key)

    def _names_files_by_id(self) -> bool:
        try:
            return self.path_of("sample").name == "sample.json"
        except Exception:  # a subclass may take only ids of its own form
            return False

    async def keys(self) -> Sequence[str] | None:
        if self.lists_files and self.files:
            return sorted(path.stem for path in self.files.path.glob("*.json"))
        if self._is_cosmos:
            items = (await _framework.cosmos_container(self.bare)).query_items(query="SELECT c.checkpoint_id FROM c")
            return [item["checkpoint_id"] async for item in items if "checkpoint_id" in item]
        return _framework.keys_in_memory(self.bare) if self.codec.in_memory else None

    async def read(self, key: str) -> list[Document]:
        return [CheckpointDocument.loaded(await self.bare.load(key), key, is_private=self.codec.in_memory)]

    async def _write(self, key: str, documents: list[Document]) -> str:
        saved_id: str = await self.bare.save(checkpoint_of(documents[0]))
        if saved_id != key and documents[0].marker:
            raise StorageError(
                f"The wrapped storage gave checkpoint {shortened(key)} another id. It must keep its own."
            )
        return saved_id

    async def _remove(self, key: str) -> bool:
        return bool(await self.bare.delete(key))

    async def claims(self, key: str, workflow: str | None = None) -> list[Claim]:
        """Return what the checkpoint says about its owner. If its file is not JSON, look in the file's bytes."""
        try:
            return await super().claims(key, workflow)
        except Exception as error:
            if not (self._has_files and self.files and is_caused_by(error, json.JSONDecodeError)):
                raise
            data = await asyncio.to_thread(self.files.read, self.path_of(key))
        return [] if data is None else [tag_in_damaged(data) or ""]

    async def is_absent(self, key: str, error: Exception, workflow: str | None) -> bool:
        """Return True if `error` means that the checkpoint does not exist.

        The framework raises one error type for all failures. So this looks for its usual "No checkpoint found" message,
        then for the checkpoint's file, and otherwise checks whether the workflow's listing has the id. A delete does
        not know the workflow, and so has no listing to go by.
        """
        if isinstance(error, VaultError) or not isinstance(error, WorkflowCheckpointException | LookupError):
            return False
        if isinstance(error, KeyError) or str(error).startswith("No checkpoint found"):
            return True
        with contextlib.suppress(ValueError, WorkflowCheckpointException):  # a subclass may take any id
            if self._has_files and self.path_of(key).exists():
                return False
        return workflow is not None and key not in await self.ids(workflow)

    async def ids(self, workflow_name: str) -> list[str]:
        with storage_errors("list checkpoints"):
            return list(await self.bare.list_checkpoint_ids(workflow_name=workflow_name))

    async def listing(self, workflow_name: str) -> Listing:
        """Return all of the workflow's checkpoints, including those that the storage cannot decode."""
        with storage_errors("list checkpoints"):
            if self.lists_files and self.files:
                return dict.fromkeys(await asyncio.to_thread(list_folder, self.files.path, workflow_name))
            loaded = {
                each.checkpoint_id: each for each in await self.bare.list_checkpoints(workflow_name=workflow_name)
            }
        # A storage may skip what it cannot decode, and still list its id.
        skipped = dict.fromkeys(id_ for id_ in await self.ids(workflow_name) if id_ not in loaded)
        passed_over = await self.passed_over(workflow_name, lambda file: file.name not in loaded)
        for file in passed_over:
            skipped.pop(file.name, None)
        listed = {listed_as(id_, stored): stored for id_, stored in (loaded | skipped).items()}
        return listed | dict.fromkeys(passed_over)

    async def passed_over(self, workflow_name: str, is_wanted: Callable[[Listed], bool]) -> list[Listed]:
        """Return the workflow's checkpoint files that `is_wanted` accepts and the wrapped storage fails to load.

        A subclass of `FileCheckpointStorage` omits such files from its own listings, which would hide damage.
        """
        if not (self._has_files and self.files):
            return []
        failed = []
        with storage_errors("list checkpoints"):
            for file in filter(is_wanted, await asyncio.to_thread(list_folder, self.files.path, workflow_name)):
                try:
                    await self.bare.load(file.name)
                except Exception as error:
                    if is_caused_by(error, MemoryError):
                        raise
                    failed += [] if await self.is_absent(file.name, error, workflow_name) else [file]
        return failed


class CheckpointFolder(FolderStore[str], CheckpointStore):
    """The `Store` for an unmodified `FileCheckpointStorage`."""

    replaces: ClassVar = {"read": "load", "write": "save", "remove": "delete"}

    def parse(self, key: str, data: bytes) -> list[Document]:
        def decode(value: dict[str, Any]) -> Any:
            is_pickle = PICKLE_KEY in value and TYPE_KEY in value
            return _framework.decode_checkpoint_value(value, self._allowed) if is_pickle else value

        try:
            stored = WorkflowCheckpoint.from_dict(json.loads(data, object_hook=decode))
        except WorkflowCheckpointException as error:
            if isinstance(error.__cause__, MemoryError | RecursionError):  # the file may well be sound
                raise type(error.__cause__) from None
            raise damaged(self.files.path, key, str(error)) from error
        except ValueError as error:
            raise damaged(self.files.path, key, "It is not valid JSON.") from error
        return [CheckpointDocument.loaded(stored, key, is_private=True)]

    def holders_in(self, key: str, data: bytes) -> list[object]:
        return [parse_document(data, ".json")["metadata"]]

    def encode(self, documents: list[Document]) -> bytes:
        try:
            fields = _framework.encode_checkpoint_value(checkpoint_of(documents[0]).to_dict())
            _framework.decode_checkpoint_value(fields, self._allowed)  # what would not load is refused now
        except RecursionError:
            raise StorageError(
                "The checkpoint cannot be encoded: a dict or list holds itself, or is nested past Python's recursion "
                "limit. Flatten it."
            ) from None
        if (marker := documents[0].marker) and marker.is_whole:
            with contextlib.suppress(TypeError, ValueError):  # json is several times slower, and takes any str
                return msgspec.json.format(msgspec.json.encode(fields), indent=2)
        data = json.dumps(fields, ensure_ascii=False).encode()
        with contextlib.suppress(msgspec.DecodeError):  # such as a NaN
            return msgspec.json.format(data, indent=2)
        return data

    async def read(self, key: str) -> list[Document]:
        try:
            documents = await super().read(key)
        except IsADirectoryError:
            documents = []
        except OSError as error:
            raise unreadable(self.files.path, key, error) from error
        if not documents:
            raise WorkflowCheckpointException(f"No checkpoint found with ID {shortened(key)[1:-1]}")
        return documents

    @property
    def _allowed(self) -> frozenset[str]:
        return types_allowed_by(self.bare) or frozenset()


def checkpoint_store(storage: CheckpointStorage, settings: Settings) -> CheckpointStore:
    """Return the `Store` for a storage. Raises `SetupError` for a folder that cannot be made private."""
    if not isinstance(storage, FileCheckpointStorage):
        return CheckpointStore(storage, settings)
    # The path is looked up each time, since the storage follows the working directory if it is relative.
    files = Folder.of(lambda: _as_path(storage.storage_path), settings)
    plain = is_plain(storage, FileCheckpointStorage, _probe)
    return (CheckpointFolder if plain else CheckpointStore)(storage, settings, files)


async def _probe(folder: Path) -> bool:
    """Return True if `FileCheckpointStorage` writes a sample checkpoint under the name and in the form expected."""
    storage = FileCheckpointStorage(folder, allowed_checkpoint_types=["app:State"])
    store = CheckpointFolder(storage, Settings(), Folder(lambda: folder))
    sample = WorkflowCheckpoint("flow", "graph", "sample", state={"chat": [Message("user", ["é"])], "n": (1, 2)})
    await inspect.unwrap(FileCheckpointStorage.save)(storage, sample)  # bypass the application's decorators
    name, data = only_file(folder)
    is_same = store.encode([CheckpointDocument.of(sample)]).split() == data.split()
    is_read = store.parse("sample", data)[0].body["state"]["n"] == (1, 2)
    is_found = store.lists_files and store.path_of("sample") == folder / name
    return is_same and is_read and is_found and store.codec.allowed == {"app:State"}
