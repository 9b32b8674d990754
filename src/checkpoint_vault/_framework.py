"""Everything private that this package takes from the framework. CI runs it on the oldest and the newest version."""

from collections.abc import Iterable
from pathlib import Path

from agent_framework import FileCheckpointStorage, FileSessionStore
from agent_framework._workflows import _checkpoint_encoding as _codec
from agent_framework._workflows import _const

RestrictedUnpickler = _codec._RestrictedUnpickler
EXECUTOR_STATE_KEY = _const.EXECUTOR_STATE_KEY
encode_checkpoint_value = _codec.encode_checkpoint_value
PICKLE_KEY, TYPE_KEY = _codec._PICKLE_MARKER, _codec._TYPE_MARKER
CODEC_KEYS = frozenset({PICKLE_KEY, TYPE_KEY})
"""The codec pickles a dict whole if it has one of these keys."""


def allowed_types(extra: Iterable[str]) -> frozenset[str]:
    """Return `extra` with what `register_checkpoint_type` has been given so far."""
    return frozenset(extra) | _codec._REGISTERED_CHECKPOINT_TYPE_KEYS


def types_allowed_by(storage: object) -> frozenset[str]:
    """Return the `allowed_checkpoint_types` that one of the framework's storages or store providers was made with."""
    allowed = getattr(storage, "_allowed_types", None) or getattr(storage, "_allowed_checkpoint_types", None)
    return frozenset(allowed) if isinstance(allowed, frozenset | list) else frozenset()


def session_file_name(store: FileSessionStore, session_id: str) -> str:
    return Path(store._session_file_name(session_id)).name


def keeps_one_file_per_id(storage: FileCheckpointStorage) -> bool:
    """False for a subclass that puts its files elsewhere than `<id>.json`."""
    return type(storage)._validate_file_path is FileCheckpointStorage._validate_file_path
