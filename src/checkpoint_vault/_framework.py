"""Everything private that this package takes from the framework. CI runs it on the oldest and the newest version.

Nothing is read at import, so the commands that work on the vault alone run under any version.
"""

import contextlib
import functools
import pickle
import pkgutil
import re
import sys
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, cast

from agent_framework import Content, Message

from .errors import SetupError

# These three stand in stored files, which must stay readable whatever the framework calls them later.
PICKLE_KEY, TYPE_KEY = "__pickled__", "__type__"
EXECUTOR_STATE_KEY = "_executor_state"
CODEC_KEYS = frozenset({PICKLE_KEY, TYPE_KEY})
"""The codec pickles a dict whole if it has one of these keys."""
EXCLUDED = "_excluded"
COMPACTION_NOTES = (EXCLUDED, "_exclude_reason", "_group")
"""The keys in a message's `additional_properties` by which compaction marks it."""
SESSION_FIELDS = ("_session_id", "state", "service_session_id")
"""The attributes of an `AgentSession` that this package knows."""
_DIGEST_HOLDERS = ("_step_cache", "_agent_framework_service_history_coverage")
_DIGEST = re.compile(r'[0-9a-f]{64}|v\d+::\[.*"[0-9a-f]{64}".*', re.DOTALL)

_CODEC = "agent_framework._workflows._checkpoint_encoding:"
_UNPICKLER = _CODEC + "_RestrictedUnpickler"
_REGISTERED = _CODEC + "_REGISTERED_CHECKPOINT_TYPE_KEYS"
_ENCODE = _CODEC + "encode_checkpoint_value"
_DECODE = _CODEC + "decode_checkpoint_value"
_CHECKPOINT_NEEDS = {
    _UNPICKLER: None,
    _REGISTERED: None,
    _ENCODE: None,
    _DECODE: None,
    _CODEC + "_PICKLE_MARKER": PICKLE_KEY,
    _CODEC + "_TYPE_MARKER": TYPE_KEY,
    "agent_framework._workflows._const:EXECUTOR_STATE_KEY": EXECUTOR_STATE_KEY,
}
_found: dict[str, Any] = {}
_confirmed: set[object] = set()


def private(name: str, expected: object = None) -> Any:
    """Return the framework's `module:attribute`. Raise `SetupError` if it is gone, or is not `expected`."""
    if name not in _found:
        try:
            found = pkgutil.resolve_name(name)
        except (ImportError, AttributeError):
            found = None
        if found is None or expected not in (None, found):
            raise SetupError(
                f"This version of agent-framework-core has removed or changed {name}, which checkpoint-vault needs "
                "here. Upgrade checkpoint-vault, or go back to the framework's earlier version."
            )
        _found[name] = found
    return _found[name]


def require_checkpoint_codec() -> None:
    """Raise `SetupError` now if a later save or load of a checkpoint would miss a private name."""
    for name, expected in _CHECKPOINT_NEEDS.items():
        private(name, expected)


def require_compaction_notes() -> None:
    """Raise `SetupError` if compaction marks messages by other keys, which an encrypted message would hide."""
    for name, expected in zip(("EXCLUDED", "EXCLUDE_REASON", "GROUP_ANNOTATION"), COMPACTION_NOTES, strict=True):
        private(f"agent_framework._compaction:{name}_KEY", expected)


def has_plain_messages() -> bool:
    """Return True if a message and its contents are no more than their `__dict__`, without `raw_representation`.

    They may then be built, copied and pickled without their own methods, which take several times as long.
    """
    return _has_plain_messages(*map(_hooks_of, (Message, Content)))


def _hooks_of(cls: Any) -> tuple[object, ...]:
    return cls.__init__, cls.__getstate__, cls.__setstate__, cls.__reduce_ex__, cls.to_dict


@functools.lru_cache(maxsize=8)
def _has_plain_messages(*hooks: object) -> bool:
    try:
        call, result = Content.from_function_call("1", "tool", arguments="{}"), Content.from_function_result("1")
        message = Message("user", ["text", call, result])
        for each in (message, *message.contents):
            fields, state = dict(vars(each)), cast(dict[str, object], each.__getstate__())
            loaded = pickle.loads(pickle.dumps(each))  # noqa: S301 (made just now)
            if state | {"raw_representation": None} != fields or vars(loaded) != fields:
                return False
    except Exception:
        return False
    return True


def class_finder(allowed: Iterable[str]) -> Any:
    """Return the framework's `find_class` for its allow-list, the registered types and `allowed`."""
    return private(_UNPICKLER)(b"", frozenset(allowed) | private(_REGISTERED)).find_class


def encode_checkpoint_value(value: object) -> Any:
    return private(_ENCODE)(value)


def decode_checkpoint_value(encoded: object, allowed: frozenset[str]) -> Any:
    return private(_DECODE)(encoded, allowed_types=allowed)


def digests_among(texts: Collection[str | bytes]) -> list[str]:
    """Return the texts of a document that may be the framework's unsalted digests of a history or a step's arguments.

    Whoever knows the rest of what was hashed could test guesses at a password against one.
    """
    if not any(name in texts for name in _DIGEST_HOLDERS):
        return []
    return [text for text in texts if type(text) is str and len(text) < 2000 and _DIGEST.fullmatch(text)]


def is_only_copied(fields: dict[str, Any]) -> bool:
    """Whether the pickle hooks of a `Content` with these fields, like a `Message`'s, do no more than copy them."""
    if fields["type"] != "function_call":
        return fields["type"] in ("text", "function_result")
    properties = fields.get("additional_properties")  # a call's hook checks `hosted`, and converts an older label
    return type(fields.get("hosted")) is bool and type(properties) is dict and "server_label" not in properties


def types_allowed_by(storage: object) -> frozenset[str]:
    """Return the `allowed_checkpoint_types` that one of the framework's storages or store providers was made with."""
    allowed = getattr(storage, "_allowed_types", None) or getattr(storage, "_allowed_checkpoint_types", None)
    return frozenset(allowed) if isinstance(allowed, frozenset | list) else frozenset()


def session_file_name(store: Any, session_id: str) -> str:
    private("agent_framework:FileSessionStore._session_file_name")
    return Path(store._session_file_name(session_id)).name


def new_places(existing: Sequence[Message], incoming: Sequence[Message]) -> list[int]:
    """Return where `incoming` has what a history provider would store. In core 1.19 that need not be its end."""
    new = set(map(id, private("agent_framework._sessions:filter_new_messages")(existing, incoming)))
    return [at for at, message in enumerate(incoming) if id(message) in new]


def replay_window(count: int) -> int:
    """Return how many of a history's latest messages decide which of `count` incoming ones are new.

    One more than `count` shows that the batch cannot hold the whole history. Core 1.19 drops any earlier repeat.
    """
    first, second = Message("user", message_id="1"), Message("user", message_id="2")
    return count + 1 if new_places([first, second], [first]) else sys.maxsize


def history_file(provider: Any, session_id: str) -> tuple[Path, AbstractContextManager[object]]:
    """Return a `FileHistoryProvider`'s file for a session, and the lock that its threads hold over it."""
    private("agent_framework:FileHistoryProvider._session_file_path")
    path = provider._session_file_path(session_id)
    return path, private("agent_framework:FileHistoryProvider._session_write_lock")(path)


async def end_of_redis_history(provider: Any, session_id: str | None, count: int) -> list[Message]:
    """Return the last `count` messages of a `RedisHistoryProvider`, which itself can only read all.

    All are read, through `get_messages`, until the shortcut has once given the same messages in this process.
    """

    async def shortcut() -> list[Message]:
        rows = await provider._redis_client.lrange(provider._redis_key(session_id), -count, -1)
        return [Message.from_dict(provider._deserialize_json(row)) for row in rows]

    if (method := provider.get_messages.__func__) in _confirmed:
        return await shortcut()
    messages: list[Message] = (await provider.get_messages(session_id))[-count:]
    with contextlib.suppress(Exception):
        if messages and [each.to_dict() for each in await shortcut()] == [each.to_dict() for each in messages]:
            _confirmed.add(method)
    return messages


def share_edit_locks(unwrap: Callable[[object], object]) -> None:
    """Make the file tools lock the store that `unwrap` returns for theirs. This is the package's one patch.

    They lock an edit by the store object's identity, so two wrappers over one store would not exclude each other.
    Core 1.19 has no such lock.
    """
    for name in ("_file_access", "_file_memory"):
        module: Any = private(f"agent_framework._harness.{name}")
        lock_for = getattr(module, "_store_write_lock", None)
        if lock_for is not None and not isinstance(lock_for, functools.partial):
            module._store_write_lock = functools.partial(_lock_of_unwrapped, lock_for, unwrap)


def _lock_of_unwrapped(
    lock_for: Any, unwrap: Callable[[object], object], store: object, *rest: Any, **named: Any
) -> Any:
    return lock_for(unwrap(store), *rest, **named)


def normalised_path(path: str) -> str:
    """Return a file's path as the framework's file stores take it. Raises `ValueError` for one that they refuse."""
    return str(private("agent_framework._harness._file_access:_normalize_relative_path")(path))


def todo_file(store: Any, session: object, source_id: str) -> Path:
    private("agent_framework:TodoFileStore._get_state_path")
    return Path(store._get_state_path(session, source_id=source_id))
