"""Access to checkpoints in their stored form: through any storage, and more exactly through a folder."""

import asyncio
import contextlib
import functools
import os
from pathlib import Path

from agent_framework import CheckpointStorage, FileCheckpointStorage, WorkflowCheckpoint
from agent_framework.exceptions import WorkflowCheckpointException

from .._framework import keeps_one_file_per_id
from .._lane import Lane
from ..errors import VaultError
from ..redaction.marker import record_named_by
from ..vault import Location, Vault, file_lane_of
from .folder.files import kind_of, read_document, record_in
from .folder.listing import Listed, damaged, ids_of, list_folder, pick_latest
from .folder.private import after_write, location_in, make_file_private, make_folder_private, was_swept
from .wrapped import inherits, storage_errors

Candidate = tuple[str, WorkflowCheckpoint | None]
"""A listed id, with the stored checkpoint if the listing has already loaded it."""


class AnyStorage:
    def __init__(self, storage: CheckpointStorage) -> None:
        self._storage = storage

    def location(self, checkpoint_id: str) -> Location:
        return Location()

    async def save(self, stored: WorkflowCheckpoint) -> str:
        with storage_errors(f"save checkpoint {stored.checkpoint_id!r}"):
            return await self._storage.save(stored)

    def wrote_nothing(self, error: WorkflowCheckpointException) -> bool:
        """Whether a failed save is certain never to land."""
        return False

    async def load(self, checkpoint_id: str) -> tuple[WorkflowCheckpoint, str]:
        """The second value fills the place of `load_with_hash`'s hash."""
        with storage_errors(f"load checkpoint {checkpoint_id!r}"):
            return await self._storage.load(checkpoint_id), ""

    async def named_record(self, checkpoint_id: str) -> tuple[str, str] | None:
        """Return the checkpoint's workflow name and record id, if they can be told."""
        with contextlib.suppress(WorkflowCheckpointException):
            stored, _ = await self.load(checkpoint_id)
            if record_id := record_named_by(stored.metadata):
                return stored.workflow_name, record_id
        return None

    async def ids(self, workflow_name: str) -> list[str]:
        with storage_errors("list checkpoints"):
            return await self._storage.list_checkpoint_ids(workflow_name=workflow_name)

    async def every(self, workflow_name: str) -> list[Candidate]:
        with storage_errors("list checkpoints"):
            checkpoints = await self._storage.list_checkpoints(workflow_name=workflow_name)
        listed = {stored.checkpoint_id: stored for stored in checkpoints}
        # A storage may skip what it cannot decode, and still list its id.
        skipped = [(id_, None) for id_ in await self.ids(workflow_name) if id_ not in listed]
        return [*listed.items(), *skipped]

    async def latest(self, workflow_name: str) -> Candidate | None:
        with storage_errors("find the latest checkpoint"):
            stored = await self._storage.get_latest(workflow_name=workflow_name)
        return None if stored is None else (stored.checkpoint_id, stored)


class FolderStorage(AnyStorage):
    """Lists the folder itself: the storage's own listings decode every file and skip those that fail."""

    def __init__(self, storage: FileCheckpointStorage, lane: Lane, private: bool) -> None:
        super().__init__(storage)
        self._file_storage = storage
        self._lane = lane
        self._private = private

    @property
    def _folder(self) -> Path:
        """A relative path stays so, since the storage follows the working directory."""
        path = self._file_storage.storage_path
        return path if isinstance(path, Path) else Path(path)

    def location(self, checkpoint_id: str) -> Location:
        return location_in(self._folder, f"{checkpoint_id}.json")

    async def save(self, stored: WorkflowCheckpoint) -> str:
        name = f"{stored.checkpoint_id}.json"
        try:
            saved_id = await super().save(stored)
        except asyncio.CancelledError:
            # The storage finishes its write before it lets a cancellation through.
            if self._private and os.path.basename(name) == name:
                self._lane.submit(functools.partial(_try_to_make_private, self._folder / name))
            raise
        if self._private:
            tighten = functools.partial(after_write, self._folder, name)
            with storage_errors(f"make {name!r} private; private_files=False would leave it as it is"):
                if was_swept(self._folder):
                    await self._lane.run(tighten)
                else:  # it may read every file, and would hold up other folders' saves on the lane
                    await asyncio.shield(asyncio.get_running_loop().run_in_executor(None, tighten))
        return saved_id

    def wrote_nothing(self, error: WorkflowCheckpointException) -> bool:
        # The framework's `save` raises its own error type only for a checkpoint that it refuses before writing.
        return inherits(self._storage, FileCheckpointStorage, "save") and not isinstance(error, VaultError)

    async def load(self, checkpoint_id: str) -> tuple[WorkflowCheckpoint, str]:
        # The storage has one error for "missing" and "undecodable". A file that is there now may just have appeared.
        for _ in range(2):
            try:
                return await super().load(checkpoint_id)
            except WorkflowCheckpointException as error:
                failure = error
            if not await asyncio.to_thread(self._holds, checkpoint_id):
                if isinstance(failure.__cause__, FileNotFoundError):
                    raise WorkflowCheckpointException(f"No checkpoint found with ID {checkpoint_id}")
                raise failure
        raise damaged(self._folder, checkpoint_id, str(failure)) from failure

    async def named_record(self, checkpoint_id: str) -> tuple[str, str] | None:
        def read() -> tuple[str, str] | None:
            if not self._holds(checkpoint_id):
                return None
            with contextlib.suppress(OSError, ValueError, VaultError):
                document = read_document(self._folder / f"{checkpoint_id}.json")
                if kind_of(document) == "checkpoint" and (record_id := record_in(document)):
                    return document["workflow_name"], record_id
            return None

        return await asyncio.to_thread(read)

    async def ids(self, workflow_name: str) -> list[str]:
        return ids_of(await self._list(workflow_name), self._folder)

    async def every(self, workflow_name: str) -> list[Candidate]:
        return [(checkpoint_id, None) for checkpoint_id in await self.ids(workflow_name)]

    async def latest(self, workflow_name: str) -> Candidate | None:
        file = pick_latest(await self._list(workflow_name), self._folder)
        return None if file is None else (file.name, None)

    async def _list(self, workflow_name: str) -> list[Listed]:
        with storage_errors(f"list {self._folder}"):
            return await asyncio.to_thread(list_folder, self._folder, workflow_name)

    def _holds(self, checkpoint_id: str) -> bool:
        try:
            path = (self._folder / f"{checkpoint_id}.json").resolve()
            return path.is_relative_to(self._folder.resolve()) and path.exists()
        except (OSError, ValueError):
            return False


def _try_to_make_private(path: Path) -> None:
    with contextlib.suppress(OSError, ValueError):
        make_file_private(path)


def access_to(storage: CheckpointStorage, vault: Vault, private: bool) -> AnyStorage:
    if not isinstance(storage, FileCheckpointStorage):
        return AnyStorage(storage)
    if private:
        make_folder_private(Path(storage.storage_path).absolute())
    return (
        FolderStorage(storage, file_lane_of(vault), private) if keeps_one_file_per_id(storage) else AnyStorage(storage)
    )
