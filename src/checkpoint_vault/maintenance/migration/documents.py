"""Rewrites one stored checkpoint or session, and checks the result before anything is replaced."""

import base64
import contextlib
import json
import sys
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from agent_framework import AgentSession, FileSessionStore, WorkflowCheckpoint

from ..._framework import encode_checkpoint_value, session_file_name
from ...detect import Detector
from ...errors import UnprotectableError, VaultError
from ...redaction.capture import Medium
from ...redaction.fill import restoring
from ...redaction.marker import record_named_by
from ...redaction.probe import Probe
from ...redaction.references import MARKER_KEY
from ...redaction.refusal import Refusal
from ...stores.checkpoint_codec import CheckpointCodec, text_of
from ...stores.session_codec import SessionCodec
from ...vault import Location, Vault
from ..scanning import find_hits
from .legacy import decode_checkpoint
from .mover import Mover, require_clean, require_same


@dataclass(frozen=True)
class Rewriter:
    """With `dry_run` no record is written, so what it returns must not be stored."""

    vault: Vault
    scope: str
    encrypt_state: bool
    dry_run: bool
    known: Detector
    allowed: Collection[str]
    modules: Collection[str] = ()

    def is_due(self, data: bytes, holder: object) -> bool:
        return any(find_hits(data, self.known)) or (self.encrypt_state and not _is_encrypted(holder))

    def holds_secret(self, document: Any) -> bool:
        """An empty `SecretString` is nothing for a scan to find, and still keeps the checkpoint from loading."""
        try:
            return bool(Probe([self.decode(document)]).secrets)
        except (VaultError, Refusal):
            return False

    def decode(self, document: Any) -> WorkflowCheckpoint:
        return decode_checkpoint(document, self.allowed, self.modules)

    async def checkpoint(
        self, data: bytes, stored: WorkflowCheckpoint, checkpoint_id: str, location: Location
    ) -> tuple[WorkflowCheckpoint, bytes]:
        """Return the protected checkpoint, whose record is in the vault, and its file."""
        mover = await Mover.prepare(self.vault, self.scope, data, stored.metadata, self.known)
        allowed = {*self.allowed, *(name for module in self.modules for name in _types_of(module))}
        encrypt = self.encrypt_state or _is_encrypted(stored.metadata)
        codec = CheckpointCodec(mover, Medium.PICKLE, allowed, encrypt, allow_unencrypted=True)
        if text_of(stored.checkpoint_id) != text_of(checkpoint_id):
            raise UnprotectableError("Its name is not its checkpoint id. Rename it, or delete it if it is a copy.")
        original = await codec.restore(stored, checkpoint_id)
        changed, protected = await codec.protect(original)
        new = checkpoint_file(changed)
        require_clean(new, self.known)
        if not self.dry_run:
            async with mover.on_trial(protected, codec.owner(stored.workflow_name, checkpoint_id), location):
                require_same(original, await codec.restore(self.decode(json.loads(new)), checkpoint_id))
        return changed, new

    async def session(self, data: bytes, document: dict[str, Any], path: Path, location: Location) -> bytes:
        """Return the file of the protected session, whose record is in the vault."""
        mover = await Mover.prepare(self.vault, self.scope, data, document["state"], self.known)
        encrypt = self.encrypt_state or _is_encrypted(document["state"])
        codec = SessionCodec(mover, Medium.SESSION_JSON, encrypt, allow_unencrypted=True)
        session_id = _store_id(path, document)
        original = await codec.restore(restoring(lambda: AgentSession.from_dict(document)), session_id)
        changed, protected = await codec.protect(session_id, original)
        rewritten = document | changed.to_dict()
        new = (msgspec.msgpack if path.suffix == ".msgpack" else msgspec.json).encode(rewritten)
        require_clean(new, self.known)
        if not self.dry_run:
            async with mover.on_trial(protected, codec.owner(session_id), location):
                require_same(original, await codec.restore(AgentSession.from_dict(rewritten), session_id))
        return bytes(new)


def checkpoint_file(checkpoint: WorkflowCheckpoint) -> bytes:
    """Return the bytes that `FileCheckpointStorage` would write."""
    document = restoring(lambda: encode_checkpoint_value(checkpoint.to_dict()))
    return json.dumps(document, indent=2, ensure_ascii=False).encode("utf-8", "backslashreplace")


def _is_encrypted(holder: Any) -> bool:
    return record_named_by(holder) is not None and "payload" in holder[MARKER_KEY]


def _types_of(module: str) -> list[str]:
    names, pending = [], list(vars(sys.modules[module]).values())
    while pending:
        cls = pending.pop()
        if isinstance(cls, type) and cls.__module__ == module and f"{module}:{cls.__qualname__}" not in names:
            names.append(f"{module}:{cls.__qualname__}")
            pending += vars(cls).values()
    return names


def _store_id(path: Path, document: dict[str, Any]) -> str:
    """Return the id that the store keeps this file under. It need not be the session's own."""
    candidates = [path.stem, document.get("session_id")]
    with contextlib.suppress(ValueError):
        encoded = path.stem.rpartition("-")[2]
        candidates.append(base64.b32decode(encoded + "=" * (-len(encoded) % 8), casefold=True).decode())
    store = FileSessionStore(path.parent, serialization_format="msgpack" if path.suffix == ".msgpack" else "json")
    for candidate in candidates:
        with contextlib.suppress(ValueError):
            if isinstance(candidate, str) and session_file_name(store, candidate) == path.name:
                return candidate
    raise UnprotectableError("Its id cannot be told from its name. Load and save it through VaultedSessionStore.")
