"""Whole-state encryption: the data as one encrypted payload, under a key that only its record holds."""

import copyreg
import io
import json
import pickle
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from agent_framework import Content, Message, __version__

from .._aead import KEY_SIZE, Cipher, new_key
from .._framework import class_finder, has_plain_messages, is_only_copied
from .._text import printable
from ..errors import IntegrityError, RestoreError, raise_detached
from ..vault import BLOCK
from .capture import CapturedBody
from .document import Body, Document
from .entries import is_secret_type, secret_entry
from .objects import ObjectCodec
from .reach import PROTOCOL
from .references import EntryTable
from .refusal import Refusal, too_deep

PAYLOAD_FORMAT = 1
_RECONSTRUCT = copyreg._reconstructor  # type: ignore[attr-defined]
_to_json = json.JSONEncoder(separators=(",", ":"), default=str).encode


def seal_payload(data: bytes, record_id: str, routing: Sequence[object]) -> tuple[bytes, bytes]:
    """Pad `data` and encrypt it with a new key. Return the key and the ciphertext.

    The padding is spaces, which pickle and JSON both ignore.
    """
    key = new_key()
    return key, Cipher(key).encrypt(data + b" " * (-len(data) % BLOCK), _associated(record_id, routing))


def open_payload(key: bytes | None, payload: bytes | None, record_id: str, routing: Sequence[object]) -> bytes:
    """Decrypt a payload. Raises `IntegrityError` if it, its key or a routing field is missing or was changed."""
    data = None
    if key is not None and payload is not None and len(key) == KEY_SIZE:
        data = Cipher(key).decrypt(payload, _associated(record_id, routing))
    if data is None:
        raise IntegrityError(
            "The encrypted state fails authentication: it or a routing field was changed. Restore it from a backup."
        )
    return data


def _associated(record_id: str, routing: Sequence[object]) -> bytes:
    if not routing:  # the same bytes, for a tenth of the cost
        return f'["payload",{PAYLOAD_FORMAT},"{record_id}"]'.encode()
    return _to_json(["payload", PAYLOAD_FORMAT, record_id, *routing]).encode()


def secret_in_slot(slot: int) -> object:
    """The placeholder that a pickled payload calls to get the secret in `slot`. It never runs.

    `_Reader` substitutes a function that returns the secret. This function's module and name are part of the stored
    format, so they must not change.
    """
    raise NotImplementedError


def json_body(document: Document, redacted: Body) -> bytes:
    """Encode a redacted body as JSON. Raises `Refusal` unless the result can be decoded again."""
    try:
        document.from_json(data := document.to_json(redacted))
    except Exception as error:
        raise Refusal(
            f"does not survive the session codec ({type(error).__name__}). Store JSON data, and types that "
            "register_state_type was given.",
            lambda _: False,
        ) from None
    return data


def pickle_body(body: Body, table: EntryTable, allowed: Iterable[str]) -> bytes:
    """Pickle `body`, moving its wrapped secrets to `table`. Raises `Refusal` unless it loads under the allow-list."""

    def failure_of(value: object) -> Exception | None:
        try:
            _checked_pickle(value, table, allowed)
        except Exception as error:
            return error
        return None

    try:
        return _checked_pickle(body, table, allowed)
    except Refusal:
        raise
    except Exception:
        captured = CapturedBody(body, ObjectCodec())
    # As in the framework's codec, an enum member or the like needs no permission where its plain value will do.
    for holder, key, obj in captured.places:
        holder[key] = obj.plain if obj.plain is not obj.original and failure_of(obj.original) else obj.original
    try:
        return _checked_pickle(captured.body, table, allowed)
    except Refusal:
        raise
    except Exception as error:
        failure = error
    for obj in captured.objects.values():
        if its_failure := failure_of(obj.plain):
            raise _unloadable(obj.original, its_failure)
    raise _unloadable(body.get("state"), failure)


def unpickle_body(data: bytes, value_in_slot: Callable[[int], object], allowed: Iterable[str]) -> Body:
    try:
        body: Body = _Reader(data, allowed, value_in_slot).load()
    except _Blocked as blocked:
        raise_detached(RestoreError(f"The encrypted state {blocked}"))
    return body


def _checked_pickle(value: object, table: EntryTable, allowed: Iterable[str]) -> bytes:
    buffer = io.BytesIO()
    _Writer(buffer, table).dump(value)
    _Reader(data := buffer.getvalue(), allowed, lambda slot: table.originals[f"{table.prefix}{slot}"]).load()
    return data


def _unloadable(culprit: object, error: Exception) -> Refusal:
    if isinstance(error, RecursionError):
        return too_deep(culprit)
    if isinstance(error, _Blocked):
        return Refusal.of(culprit, str(error))
    return Refusal.of(culprit, f"does not survive pickling ({type(error).__name__}). Store plain data there.")


class _Blocked(Exception):
    """A payload uses a type that is not allowed or cannot be imported."""


class _Writer(pickle.Pickler):
    def __init__(self, buffer: io.BytesIO, table: EntryTable) -> None:
        super().__init__(buffer, PROTOCOL)
        self._table, self._has_plain_messages = table, has_plain_messages()

    def reducer_override(self, value: Any) -> Any:
        cls: type = type(value)
        if is_secret_type(cls):
            self._table.add(entry := secret_entry(value), value)
            return secret_in_slot, (self._table.slots[entry],)
        is_copied = cls is Message or (cls is Content and is_only_copied(value.__dict__) and value.annotations is None)
        if is_copied and self._has_plain_messages:
            return _RECONSTRUCT, (cls, object, __version__), value.__dict__ | {"raw_representation": None}
        return NotImplemented


class _Reader(pickle.Unpickler):
    def __init__(self, data: bytes, allowed: Iterable[str], secret: Callable[[int], object]) -> None:
        super().__init__(io.BytesIO(data))
        self._find_allowed = class_finder(allowed)
        self._secret = secret

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, secret_in_slot.__name__):
            return self._secret
        if (module, name) == ("copyreg", _RECONSTRUCT.__name__):
            return _reconstruct
        try:
            return self._find_allowed(module, name)
        except (pickle.UnpicklingError, ImportError, AttributeError):
            raise _Blocked(
                f"uses {printable(f'{module}:{name}')}, which is not an allowed type or cannot be imported. "
                "Pass the class to register_checkpoint_type, or its name to allowed_checkpoint_types."
            ) from None


def _reconstruct(cls: type, base: type, state: object) -> object:
    """Replace `copyreg._reconstructor` while a payload is loaded, to rebuild messages faster.

    Messages make up most of a payload, and their pickle hooks are slow. So `_Writer` stores only their fields, and puts
    the framework's version in `state`, which pickle ignores. If that version is still the one in use, the fields are
    set directly. Otherwise the message's own `__setstate__` gets them, because it may have to convert them. "0.0.0"
    means that the version is unknown.
    """
    if (cls is Message or cls is Content) and state == __version__ != "0.0.0":
        message: Any = object.__new__(cls)
        message.__setstate__ = partial(setattr, message, "__dict__")  # which removes this attribute again
        return message
    return _RECONSTRUCT(cls, base, state)
