"""Lists a checkpoint folder by routing fields alone, without hiding damaged files."""

import json
import math
import os
import re
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from agent_framework import WorkflowCheckpoint

from ..._text import printable, shortened
from ...errors import DamagedCheckpointError, StorageError
from ..folder.formats import kind_of, open_regular, read_document

_FIELDS = ("workflow_name", "graph_signature_hash", "checkpoint_id", "previous_checkpoint_id", "timestamp")
_STRING = r'"(?:[^"\\\x00-\x1f]|\\.)*+"'
# How the framework starts every file. Anything else is parsed in full.
_HEAD = re.compile((r"\{" + ",".join(rf'\s*"{name}":\s*(?:{_STRING}|null)' for name in _FIELDS)).encode())
_HEAD_SIZE = 1024


class Listed(NamedTuple):
    """One entry in a listing of checkpoints: a file's name and the routing fields that were read from it.

    `workflow` and `timestamp` are `None` if the file is too damaged to give them, or if reading it failed with `error`.
    """

    name: str
    modified: float
    workflow: str | None
    checkpoint_id: str = ""
    previous: object = None
    timestamp: datetime | None = None
    error: OSError | None = None


def list_folder(folder: Path, workflow_name: str) -> list[Listed]:
    """Return the workflow's checkpoint files, plus any file whose workflow cannot be read."""
    with os.scandir(folder) as entries:
        files = [_describe(entry) for entry in entries if entry.name.endswith(".json")]
    return [file for file in files if file is not None and file.workflow in (workflow_name, None)]


def listed_as(name: str, stored: WorkflowCheckpoint | None) -> Listed:
    """Return the listing entry for a checkpoint from any kind of storage.

    `stored` is `None` if the storage could not decode the checkpoint. The entry then counts as the last one written.
    """
    if stored is None:
        return Listed(name, math.inf, "")
    timestamp = _parse_timestamp(stored.timestamp)
    return Listed(name, 0, stored.workflow_name, name, stored.previous_checkpoint_id, timestamp)


def ids_of(files: list[Listed], folder: Path | str) -> list[str]:
    """Return the ids of the listed checkpoints. Raises a `StorageError` for a file whose workflow is unknown.

    The ids are the file names without `.json`, since those are what `load` and `delete` take.
    """
    for file in files:
        if file.error:
            raise unreadable(folder, file.name, file.error) from file.error
        if file.workflow is None:
            raise damaged(folder, file.name, "It is too damaged to tell whether it is this workflow's.")
    return [file.name for file in files]


def pick_latest(files: list[Listed], folder: Path | str) -> Listed | None:
    """Return the latest of the listed checkpoints, chosen as the framework would, or `None` if there is none.

    Raises `DamagedCheckpointError` or `StorageError` if a file without a readable timestamp may be the latest, because
    no dated checkpoint exists or the file is at least as recent as the chosen one.
    """
    dated = {file: file.timestamp for file in files if file.timestamp is not None}
    latest = None
    if dated:
        newest = max(dated.values())
        ties = [file for file, timestamp in dated.items() if timestamp == newest]
        parents = {file.previous for file in ties}
        leaves = [file for file in ties if file.checkpoint_id not in parents]
        latest = max(leaves or ties, key=lambda file: (file.checkpoint_id, file.name == file.checkpoint_id))
    for file in files:
        if file.timestamp is None and (latest is None or file.modified >= latest.modified):
            if file.error:
                raise unreadable(folder, file.name, file.error) from file.error
            raise damaged(folder, file.name, "It may be the latest checkpoint, and its routing fields cannot be read.")
    return latest


def looks_like_checkpoint(document: object) -> bool:
    """Return True if parsed JSON has the fields of a checkpoint.

    One field may be missing, so that a checkpoint with a damaged field name is not taken for an unrelated JSON file.
    """
    return kind_of(document) == "checkpoint" or (
        isinstance(document, dict) and sum(field in document for field in _FIELDS) >= len(_FIELDS) - 1
    )


def _parse_timestamp(value: Any) -> datetime | None:
    try:
        moment = value if isinstance(value, datetime) else datetime.fromisoformat(value)
    except (TypeError, ValueError):
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def damaged(folder: Path | str, name: str, reason: str) -> DamagedCheckpointError:
    return DamagedCheckpointError(
        printable(
            f"Checkpoint {shortened(name)} in {folder} cannot be loaded. {reason} If the file is damaged, restore it "
            f"from a backup or remove it with delete({shortened(name)})."
        )
    )


def unreadable(folder: Path | str, name: str, error: OSError) -> StorageError:
    return StorageError(
        printable(
            f"Checkpoint {shortened(name)} in {folder} cannot be read: {error.strerror}. It may well be undamaged. "
            "Check that this user may read the file and that no other program holds it, and retry."
        )
    )


def _describe(entry: os.DirEntry[str]) -> Listed | None:
    name = entry.name.removesuffix(".json")
    try:
        modified = entry.stat().st_mtime
        try:
            fields = _routing_fields(entry.path)
        except PermissionError as error:
            return Listed(name, modified, None, error=error)
    except (FileNotFoundError, IsADirectoryError):
        return None
    if fields is None:
        return None
    workflow, checkpoint_id, previous = (fields.get(field) for field in (_FIELDS[0], *_FIELDS[2:4]))
    if not isinstance(workflow, str):
        return Listed(name, modified, None)
    checkpoint_id = checkpoint_id if isinstance(checkpoint_id, str) else name
    previous = previous if isinstance(previous, str) else None
    return Listed(name, modified, workflow, checkpoint_id, previous, _parse_timestamp(fields.get("timestamp")))


def _routing_fields(path: str) -> dict[str, Any] | None:
    """Return the routing fields that can be read from the file, or `None` if it is JSON but not a checkpoint."""
    with open_regular(path) as file:
        head = file.read(_HEAD_SIZE)
    if (match := _HEAD.match(head)) and (fields := _parse(match[0] + b"}")):
        return dict(fields)
    try:
        document = read_document(Path(path))
    except ValueError:
        # Only the outermost object's fields count; the framework indents those by two spaces.
        salvaged = re.findall(rf'(?:^\{{\s*|\n  )"({"|".join(_FIELDS)})":\s*({_STRING})'.encode(), head)
        return {name.decode(): _parse(value) for name, value in salvaged}
    return document if looks_like_checkpoint(document) else None


def _parse(data: bytes) -> Any:
    try:
        return json.loads(data)
    except ValueError:
        return None
