"""Whole-state encryption: the data as one encrypted payload, under a key that only its record holds."""

import io
import json
import pickle
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from agent_framework import Content, Message

from .._aead import KEY_SIZE, Cipher, new_key
from .._framework import RestrictedUnpickler, allowed_types
from .._text import printable
from ..errors import IntegrityError, RestoreError, raise_detached
from ..vault import BLOCK, FORMAT
from .capture import Capture, Medium, plain_scalar
from .entries import secret_entry
from .fill import Values, restoring
from .objects import PROTOCOL
from .refusal import Refusal, too_deep
from .secret_types import is_secret_type
from .slots import Slots


def seal_payload(data: bytes, record_id: str, routing: Sequence[object]) -> tuple[bytes, bytes]:
    """Return a new key and the ciphertext. Pickle and JSON both ignore the spaces that pad `data`."""
    key = new_key()
    return key, Cipher(key).encrypt(data + b" " * (-len(data) % BLOCK), _associated(record_id, routing))


def open_payload(key: bytes | None, payload: bytes | None, record_id: str, routing: Sequence[object]) -> bytes:
    data = None
    if key is not None and payload is not None and len(key) == KEY_SIZE:
        data = Cipher(key).decrypt(payload, _associated(record_id, routing))
    if data is None:
        raise IntegrityError(
            "The encrypted state fails authentication: it or a routing field was changed. Restore it from a backup."
        )
    return data


def _associated(record_id: str, routing: Sequence[object]) -> bytes:
    return json.dumps(["payload", FORMAT, record_id, *routing], separators=(",", ":"), default=str).encode()


def secret_in_slot(slot: int) -> object:
    """Stands for a secret in a payload, so its module and name are part of the format. `_Reader` supplies the value."""
    raise NotImplementedError


def pickle_body(body: Mapping[str, object], slots: Slots, allowed: Iterable[str]) -> bytes:
    """Pickle `body` without its secrets, having seen that it loads under the allow-list."""
    try:
        return _checked_pickle(body, slots, allowed)
    except Refusal:
        raise
    except Exception:
        capture = Capture(body, Medium.PICKLE)
    # As in the framework's codec, an enum member or the like needs no permission where its plain value will do.
    for holder, key, scalar in capture.scalars:
        try:
            _checked_pickle(scalar, slots, allowed)
        except Exception:
            holder[key] = plain_scalar(scalar)
    culprits = [*(value for _, _, value in capture.places), *capture.odd_keys()]
    try:
        return _checked_pickle(capture.root, slots, allowed)
    except Refusal:
        raise
    except Exception as error:
        failure = error
    for value in culprits:
        try:
            _checked_pickle(value, slots, allowed)
        except Exception as error:
            raise _unloadable(value, error) from None
    raise _unloadable(body.get("state"), failure)


def unpickle_body(data: bytes, values: Values, allowed: Iterable[str]) -> dict[str, Any]:
    def load() -> Any:
        try:
            return _Reader(data, allowed, lambda slot: values.build(values.contents.entries[slot])).load()
        except _Blocked as blocked:
            raise_detached(RestoreError(f"The encrypted state {blocked}"))

    body: dict[str, Any] = restoring(load)
    return body


def _checked_pickle(value: object, slots: Slots, allowed: Iterable[str]) -> bytes:
    buffer = io.BytesIO()
    _Writer(buffer, slots).dump(value)
    data = buffer.getvalue()

    def secret(slot: int) -> object:
        return slots.originals[f"{slots.prefix}{slot}"]

    try:
        _QuickTrial(data, allowed, secret).load()
    except Exception:
        _Reader(data, allowed, secret).load()
    return data


def _unloadable(culprit: object, error: Exception) -> Refusal:
    if isinstance(error, RecursionError):
        return too_deep(culprit)
    if isinstance(error, _Blocked):
        return Refusal.of(culprit, str(error))
    return Refusal.of(culprit, f"does not survive pickling ({type(error).__name__}). Store plain data there.")


class _Blocked(Exception):
    pass


class _Writer(pickle.Pickler):
    def __init__(self, buffer: io.BytesIO, slots: Slots) -> None:
        super().__init__(buffer, PROTOCOL)
        self._slots = slots

    def reducer_override(self, value: object) -> Any:
        cls: type = type(value)
        if is_secret_type(cls):
            return secret_in_slot, (self._slots.number(secret_entry(value), value),)
        return NotImplemented


class _Reader(RestrictedUnpickler):
    def __init__(self, data: bytes, allowed: Iterable[str], secret: Callable[[int], object]) -> None:
        super().__init__(data, allowed_types(allowed))
        self._secret = secret

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, secret_in_slot.__name__):
            return self._secret
        try:
            return super().find_class(module, name)
        except (pickle.UnpicklingError, ImportError, AttributeError):
            raise _Blocked(
                f"uses {printable(f'{module}:{name}')}, which is not an allowed type or cannot be imported. "
                "Pass the class to register_checkpoint_type, or its name to allowed_checkpoint_types."
            ) from None


class _QuickTrial(_Reader):
    """Skips rebuilding chat messages, which always load and are most of the work. What they hold is still rebuilt."""

    class Skipped:
        __setstate__ = id

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return self.Skipped if found is Message or found is Content else found
