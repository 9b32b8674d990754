"""The private functions, attributes and constants of Microsoft Agent Framework that this package uses, and its patches.

CI tests this module on the oldest and the newest supported version. Private names are looked up on first use, not at
import, so the commands that work on the vault alone run under any version.

Other modules also depend on details that the framework does not promise. `stores/` and `maintenance/` rely on its file
layouts; `stores/folder/plain.py` tests a store's layout before its files are used directly. `stores/` recognises some
of its classes and methods by name, and `stores/hosts/foundry.py` reproduces the host's checkpoint hash.
`envelope/`, `readable/` and `detect/` know the fields of its messages and secret types.
"""

import base64
import contextlib
import functools
import json
import os
import pickle
import pkgutil
import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextvars import ContextVar
from pathlib import Path
from types import FunctionType, MethodType
from typing import Any, cast

from agent_framework import Content, FileSessionStore, Message

from .errors import SetupError, StorageError

# These three keys appear in stored files, which must stay readable whatever the framework calls them later.
PICKLE_KEY, TYPE_KEY = "__pickled__", "__type__"
EXECUTOR_STATE_KEY = "_executor_state"
CODEC_KEYS = frozenset({PICKLE_KEY, TYPE_KEY})
"""The keys that the framework's checkpoint codec reserves. It pickles a whole dict that has one of them."""
EXCLUDED = "_excluded"
COMPACTION_NOTES = (EXCLUDED, "_exclude_reason", "_group")
"""The keys in a message's `additional_properties` by which compaction marks it."""
SESSION_FIELDS = ("_session_id", "state", "service_session_id")
"""The attributes of an `AgentSession` that this package is written to handle."""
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
_FILE_METHODS = {
    "FileCheckpointStorage": "_validate_file_path",
    "FileSessionStore": "_session_file_path",
    "FileHistoryProvider": "_session_file_path",
    "FileSystemAgentFileStore": "_resolve_safe_path",
    "TodoFileStore": "_get_state_path",
}
_RUNNER = "agent_framework._workflows._runner:RunnerImpl"
_SNAPSHOT_SESSION = "agent_framework_ag_ui._snapshot_session:ThreadSnapshotSession"
_found: dict[str, Any] = {}
_failure: ContextVar[list[Exception]] = ContextVar("checkpoint_vault_failure")
"""A list, set while a patched framework method runs, that holds the error of the last wrapper call if it failed."""


def private(name: str, expected: object = None) -> Any:
    """Look up and cache the framework's `module:attribute`.

    Raises `SetupError` if it no longer exists, or if `expected` is given and its value differs.
    """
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
    """Raise `SetupError` now if the framework lacks a private name that checkpoint saves and loads need."""
    for name, expected in _CHECKPOINT_NEEDS.items():
        private(name, expected)


def require_compaction_notes() -> None:
    """Raise `SetupError` unless the framework's compaction still marks messages with `COMPACTION_NOTES`.

    Compaction marks a stored message after it was encrypted, and a load copies only these keys to the decrypted
    message. If the framework used other keys, its marks would be lost.
    """
    for name, expected in zip(("EXCLUDED", "EXCLUDE_REASON", "GROUP_ANNOTATION"), COMPACTION_NOTES, strict=True):
        private(f"agent_framework._compaction:{name}_KEY", expected)


def has_plain_messages() -> bool:
    """Return True if pickling a `Message` or `Content` only copies its `__dict__`, minus `raw_representation`.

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


def is_unpatched(method: object) -> bool:
    """Return True if a bound method is the framework's own and has not been monkeypatched.

    This goes by the function's globals, because a patch often copies the name and module of what it replaces.
    """
    function = method.__func__ if type(method) is MethodType else None
    return type(function) is FunctionType and function.__globals__.get("__name__", "").startswith("agent_framework.")


def class_finder(allowed: Iterable[str]) -> Any:
    """Return the framework's `find_class`, which allows its default types, the registered types and `allowed`."""
    unpickler = private(_UNPICKLER)(pickle.dumps(None, 4), frozenset(allowed) | private(_REGISTERED))
    unpickler.load()  # it finds a nested class, such as `Order.Status`, only once it has read a pickle of protocol 4
    return unpickler.find_class


def encode_checkpoint_value(value: object) -> Any:
    return private(_ENCODE)(value)


def decode_checkpoint_value(encoded: object, allowed: frozenset[str]) -> Any:
    return private(_DECODE)(encoded, allowed_types=allowed)


def digests_among(texts: Collection[str | bytes]) -> list[str]:
    """Return the texts that may be the framework's unsalted digests of a history or of a step's arguments.

    These need protection: someone who knows the rest of the hashed data could test password guesses against a digest.
    """
    if not any(name in texts for name in _DIGEST_HOLDERS):
        return []
    return [text for text in texts if type(text) is str and len(text) < 2000 and _DIGEST.fullmatch(text)]


def is_all_in_its_fields(value: Any) -> bool:
    """Return True for a `Message` or `Content` whose pickle hooks add no text to what its `__dict__` holds."""
    return type(value) is Message or (type(value) is Content and value.annotations is None)


def is_only_copied(fields: dict[str, Any]) -> bool:
    """Return True if the pickle hooks of a `Content` with these `fields` would only copy them, unchanged."""
    if fields["type"] != "function_call":
        return fields["type"] in ("text", "function_result")
    properties = fields.get("additional_properties")  # a call's hook checks `hosted`, and converts an older label
    return type(fields.get("hosted")) is bool and type(properties) is dict and "server_label" not in properties


def types_allowed_by(storage: object) -> frozenset[str] | None:
    """Return the `allowed_checkpoint_types` of one of the framework's storages or store providers.

    The result is `None` for a storage that is not known to have an allow-list.
    """
    for name in ("_allowed_types", "_allowed_checkpoint_types"):
        if hasattr(storage, name):
            return frozenset(getattr(storage, name) or ())
    return None


def file_of(store: object, base: type, *key: object, **named: object) -> Path:
    """Return the file in which `store`, an instance of the framework's file store `base`, keeps a document.

    A key that the store refuses, such as a path that leaves its folder, raises the store's own error.
    """
    method = _FILE_METHODS[base.__name__]
    private(f"agent_framework:{base.__name__}.{method}")
    return cast(Path, getattr(store, method)(*key, **named))


def root_of(store: Any) -> Path:
    """Return the real path of the folder of an unmodified `FileSessionStore` or `FileHistoryProvider`."""
    return cast(Path, store._storage_root)


def plain_file_of(store: Any, id_: str) -> Path:
    """Return what `file_of` would for an unmodified `FileSessionStore` or `FileHistoryProvider`.

    This is quicker, because it does not resolve each folder of the path again.
    """
    name = store._session_file_name(id_) if isinstance(store, FileSessionStore) else None
    path = root_of(store) / (name or store._session_file_stem(id_) + store._file_extension)
    return cast(Path, store._session_file_path(id_)) if os.path.islink(path) else path


def keys_in_memory(store: object) -> list[Any] | None:
    """Return the keys of the framework's in-memory store of checkpoints, sessions or AG-UI snapshots."""
    tables = (vars(store).get(name) for name in ("_checkpoints", "_sessions", "_snapshots"))
    return next((list(table) for table in tables if isinstance(table, dict)), None)


def id_in_name(name: str) -> str | None:
    """Return the id that the framework encoded in a file's name or a Redis key, or `None` if only its hash is there."""
    if not name.startswith("~"):
        return name
    start, _, encoded = name.rpartition("-")
    try:
        is_hash = start.endswith("sha256")
        return None if is_hash else base64.b32decode(encoded + "=" * (-len(encoded) % 8), casefold=True).decode()
    except ValueError:
        return None


def redis_of(provider: Any) -> tuple[Any, Callable[[str | None], str]]:
    """Return a `RedisHistoryProvider`'s client, and its function from a session id to the key of that history."""
    return provider._redis_client, provider._redis_key


def has_plain_rows(provider: Any) -> bool:
    """Return True if a `RedisHistoryProvider` keeps messages as JSON, under a key that ends in the session id."""
    try:
        sample = Message("user", ["text"])
        is_json = json.loads(provider._serialize_json(sample)) == sample.to_dict()
        return is_json and hasattr(provider, "_redis_client") and bool(provider._redis_key("sample").endswith("sample"))
    except Exception:
        return False


async def cosmos_container(store: Any) -> Any:
    """Return the container client of one of the framework's Cosmos DB stores."""
    await store._ensure_container_proxy()
    return store._container_proxy


def new_places(existing: Sequence[Message], incoming: Sequence[Message]) -> list[int]:
    """Return the indexes of the `incoming` messages that a history provider would store as new.

    In agent-framework-core 1.19, the new messages are not always at the end of `incoming`.
    """
    new = set(map(id, private("agent_framework._sessions:filter_new_messages")(existing, incoming)))
    return [at for at, message in enumerate(incoming) if id(message) in new]


def replay_window(count: int) -> int:
    """Return how many of a history's latest messages are needed to tell which of `count` incoming ones are new.

    Normally `count + 1` are enough, because they show that the incoming batch cannot be a replay of the whole history.
    agent-framework-core 1.19 drops a repeat of any earlier message, so it needs the whole history.
    """
    first, second = Message("user", message_id="1"), Message("user", message_id="2")
    return count + 1 if new_places([first, second], [first]) else sys.maxsize


def cosmos_address(store: Any) -> object:
    """Return the account URL and container link of a framework Cosmos DB store. Without a URL, use `id(store)`."""
    container = store._container_proxy
    connection = getattr(container or store._cosmos_client, "client_connection", None)
    link = getattr(container, "container_link", None) or f"dbs/{store.database_name}/colls/{store.container_name}"
    return getattr(connection, "url_connection", None) or id(store), link


def share_edit_locks(unwrap: Callable[[object], object]) -> None:
    """Patch the framework's file tools to lock `unwrap(store)` instead of `store` during an edit.

    The tools choose the lock by the store object's identity, so two wrappers over one store would otherwise not exclude
    each other. agent-framework-core 1.19 has no such lock.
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
    """Normalise a relative path as the framework's file stores do. Raises `ValueError` if they would refuse it."""
    return str(private("agent_framework._harness._file_access:_normalize_relative_path")(path))


@contextlib.contextmanager
def not_to_be_swallowed() -> Iterator[None]:
    """Remember an error from the `with` block, so that a patched framework method can raise it again.

    The framework catches a failed save and only logs it. A later successful block clears the error, because the
    application may have put a storage that retries around the wrapper.
    """
    noted = _failure.get([])
    noted.clear()
    try:
        yield
    except Exception as error:
        noted.append(error)
        raise


@functools.cache
def fail_runs_with_their_saves(wrapper: type) -> None:
    """Patch graph workflows to raise if a checkpoint was not saved to a storage of the class `wrapper`.

    Unpatched, the framework logs the failure and carries on. A pause could then be announced and lost, or a step be run
    twice.
    """
    name = "create_checkpoint_if_enabled"
    create = _raising_what_it_swallows(private(f"{_RUNNER}.{name}"))

    @functools.wraps(create)
    async def create_or_raise(runner: Any) -> None:
        storage = getattr(runner._ctx, "_get_effective_checkpoint_storage", lambda: None)()
        before = runner._previous_checkpoint_id
        await create(runner)
        is_ours = isinstance(storage, wrapper) or isinstance(getattr(storage, "_storage", None), wrapper)  # AG-UI's
        if is_ours and runner._previous_checkpoint_id == before:
            raise StorageError(
                "The workflow could not collect its state for a checkpoint, so the run cannot be resumed from here. "
                "The framework has logged the cause, which is usually an executor's on_checkpoint_save."
            )

    setattr(private(_RUNNER), name, create_or_raise)


@functools.cache
def fail_requests_with_their_snapshots() -> None:
    """Patch AG-UI to send its client an error if a wrapper could not save the thread's snapshot.

    Unpatched, AG-UI only logs the failure.
    """
    for name in ("save", "clear_interrupts"):
        setattr(private(_SNAPSHOT_SESSION), name, _raising_what_it_swallows(private(f"{_SNAPSHOT_SESSION}.{name}")))


def _raising_what_it_swallows(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    async def patched(*args: Any, **kwargs: Any) -> None:
        token = _failure.set(noted := list[Exception]())
        try:
            await method(*args, **kwargs)
        finally:
            _failure.reset(token)
        if noted:
            raise noted.pop()

    return patched
