"""Recognises and rewrites checkpoint files and session files for a migration."""

import contextlib
import json
import os
from pathlib import Path
from typing import Any

import msgspec
from agent_framework import AgentSession, FileSessionStore, WorkflowCheckpoint

from ..._files import private_temporary, retry_if_locked, sync, take_owner
from ..._framework import encode_checkpoint_value, session_file_name
from ...errors import UnprotectableError, VaultError
from ...redaction import (
    MARKER_KEY,
    CapturedObject,
    Document,
    JsonCodec,
    ObjectCodec,
    Refusal,
    record_named_by,
    restoring,
)
from ...stores import (
    CheckpointDocument,
    SessionDocument,
    checkpoint_of,
    kind_of,
    location_in,
    parse_document,
    session_of,
    text_of,
)
from ...vault import Location
from ..stored.files import id_in
from .legacy import decode_checkpoint
from .rewrite import Migration, Rewrite


class FileRewrite(Rewrite):
    """A `Rewrite` of one file.

    `data` is the file's content, and `before` is its `stat` result from just before it was read. `root` is the folder
    of the file's store.
    """

    def __init__(
        self, migration: Migration, codec: ObjectCodec, id_: str, path: Path, before: os.stat_result, data: bytes
    ) -> None:
        super().__init__(migration, codec, id_, data)
        self.path, self._before = path, before
        self.root = path.parent

    def location(self, key: str) -> Location:
        return location_in(self.root, self.path.relative_to(self.root).as_posix())

    async def replace(self, documents: list[Document], data: bytes) -> None:
        _replace(self.path, self._before, data)


class _CheckpointFile(FileRewrite):
    kind = "checkpoint"

    def decode(self, data: bytes) -> list[Document]:
        stored = decode_checkpoint(parse_document(data, ".json"), self.migration.allowed, self.migration.modules)
        if text_of(stored.checkpoint_id) != self.id:
            raise UnprotectableError("Its name is not its checkpoint id. Rename it, or delete it if it is a duplicate.")
        return [CheckpointDocument.of(stored)]

    def encode(self, documents: list[Document]) -> bytes:
        return checkpoint_file(checkpoint_of(documents[0]))

    def holds_credential(self) -> bool:
        if super().holds_credential():
            return True
        # A scan does not report an empty `SecretString`, but one still keeps the checkpoint from loading.
        with contextlib.suppress(VaultError, Refusal, RecursionError):
            return bool(CapturedObject(self.decode(self.data)[0].body).look().secrets)
        return False


class _SessionFile(FileRewrite):
    kind = "session"

    def decode(self, data: bytes) -> list[Document]:
        document = parse_document(data, self.path.suffix)
        self.id = _store_id(self.path, document)
        return [SessionDocument.of(self.id, restoring(lambda: AgentSession.from_dict(document)))]

    def encode(self, documents: list[Document]) -> bytes:
        rewritten = parse_document(self.data, self.path.suffix) | session_of(documents[0]).to_dict()
        return bytes((msgspec.msgpack if self.path.suffix == ".msgpack" else msgspec.json).encode(rewritten))


Found = tuple[FileRewrite, bool] | None
"""A file's rewrite and whether it is encrypted, or `None` for a file of another kind."""


def rewrite_of(migration: Migration, path: Path, before: os.stat_result, data: bytes) -> Found:
    """Return an object that can migrate a checkpoint or session file, and whether the file is encrypted already.

    Return `None` for any other file.
    """
    try:
        document = parse_document(data, path.suffix)
    except ValueError:
        return None
    if kind_of(document) == "checkpoint":
        holder = document.get("metadata")
        return _CheckpointFile(migration, ObjectCodec(), path.stem, path, before, data), has_payload(holder)
    if kind_of(document) == "session":
        return _SessionFile(migration, JsonCodec(), path.stem, path, before, data), has_payload(document["state"])
    return None


def checkpoint_file(checkpoint: WorkflowCheckpoint) -> bytes:
    """Return the bytes that `FileCheckpointStorage` would write."""
    document = restoring(lambda: encode_checkpoint_value(checkpoint.to_dict()))
    return json.dumps(document, indent=2, ensure_ascii=False).encode("utf-8", "backslashreplace")


def has_payload(holder: Any) -> bool:
    """Return True if `holder` contains a marker with an encrypted payload, as `encrypt_state=True` writes it."""
    return record_named_by(holder) is not None and "payload" in holder[MARKER_KEY]


def _replace(path: Path, before: os.stat_result, data: bytes) -> None:
    """Atomically replace the file with `data`, keeping its owner and times.

    Raises `UnprotectableError` if the file has changed since `before`.
    """
    with private_temporary(path, data) as temporary:
        take_owner(temporary, path)
        # `get_latest` compares these times when a file is damaged. A mount that refuses `chmod` refuses this too.
        with contextlib.suppress(PermissionError):
            os.utime(temporary, ns=(before.st_atime_ns, before.st_mtime_ns))
        sync(temporary)
        now = path.lstat()
        if (now.st_ino, now.st_mtime_ns, now.st_size) != (before.st_ino, before.st_mtime_ns, before.st_size):
            raise UnprotectableError("It was saved again meanwhile. Stop the workers, and run migrate again.")
        retry_if_locked(os.replace)(temporary, path)
    sync(path.parent)


def _store_id(path: Path, document: dict[str, Any]) -> str:
    """Return the id under which the session store keeps this file. It can differ from the session's own id."""
    candidates = [id_in(path.stem), document.get("session_id")]
    store = FileSessionStore(path.parent, serialization_format="msgpack" if path.suffix == ".msgpack" else "json")
    for candidate in candidates:
        with contextlib.suppress(ValueError):
            if isinstance(candidate, str) and session_file_name(store, candidate) == path.name:
                return candidate
    raise UnprotectableError("Its file name does not show its id. Load and save it through VaultedSessionStore.")
