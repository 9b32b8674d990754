"""Turns a document's body into bytes without its wrapped secrets.

The bytes are a pickle, because only that brings back every value that the framework's stores take. `unpickling.py`
loads them. Stored pickles name this module and its first three functions, so those must stay here.
"""

import contextlib
import io
import pickle
import secrets
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from types import FunctionType
from typing import Any

from agent_framework import Content, Message, __version__

from .._framework import has_plain_messages, is_only_copied
from ..vault import Entry
from .codec import Codec
from .reach import ATOMS, PROTOCOL, chooses_its_state, held_by, is_code
from .refusal import Refusal, too_deep
from .secrets import is_secret, is_secret_type, secret_entry
from .session_objects import (
    is_plain_message,
    keeps,
    mapped,
    object_of,
    rebuilt,
    secrets_in,
    tree_of,
    without_codec_warnings,
)
from .unpickling import RECONSTRUCT, Blocked, Reader, TrialReader

MAX_SECRETS = 100_000


def secret_in_slot(slot: int) -> object:
    """What a pickle calls in place of a wrapped secret. `Reader` substitutes its own function, so this never runs."""
    raise NotImplementedError


def code_in_slot(slot: int) -> object:
    """What a pickle calls in place of a local class or a lambda. `Reader` substitutes its own function."""
    raise NotImplementedError


def session_object(tree: object, held_secret: bool) -> object:
    """What a pickle calls to rebuild an object through the framework's session codec."""
    return object_of(tree)


@dataclass(eq=False)
class Tree:
    """A session's object in the form that the session codec gives it. It is pickled as a call of `session_object`."""

    tree: object
    held_secret: bool = False

    def __reduce__(self) -> tuple[Any, ...]:
        return session_object, (self.tree, self.held_secret)


@dataclass(repr=False)
class Pickled:
    """A value's pickle, and what was taken out of it.

    `secrets` has the distinct wrapped secrets in the order of their slots, each under its entry. `hidden` has the
    wrapped secrets of objects that encode themselves, and so may have put a secret's text into the pickle.
    """

    data: bytes = b""
    secrets: dict[Entry, object] = field(default_factory=dict)
    hidden: list[object] = field(default_factory=list)
    code: list[object] = field(default_factory=list)
    has_finalizer: bool = False
    """Whether an object has `__del__`, so that a duplicate could release what the original still needs."""

    def duplicate(self, *, keep_trees: bool = False) -> Any:
        """Return a new copy of the value. With `keep_trees`, a session's objects are left as `Tree` objects."""
        originals = list(self.secrets.values())
        rebuild = Tree if keep_trees else session_object
        return Reader(self.data, Codec(in_memory=True), originals.__getitem__, self.code, rebuild).load()


def dump(body: dict[str, Any], codec: Codec) -> Pickled:
    """Pickle a body. Raises `Refusal`, which names the value at fault, if the result could not be loaded again."""
    with without_codec_warnings() if codec.is_session else contextlib.nullcontext():
        with contextlib.suppress(_Unloadable):
            return _dump(body, codec)
        fields = {}
        for name, value in body.items():
            try:
                fields[name] = _simplified(value, codec, {})
            except RecursionError:
                raise too_deep(value) from None
        try:
            return _dump(fields, codec)
        except _Unloadable as error:  # each part loads by itself
            deepest = max(body.values(), key=lambda value: isinstance(value, dict | list) and len(value))
            raise error.refusal(deepest) from None


class _Unloadable(Exception):
    """A value cannot be pickled, or its pickle does not load. `args[0]` is the original error."""

    def refusal(self, culprit: object) -> Refusal:
        [error] = self.args
        if isinstance(error, RecursionError):
            return too_deep(culprit)
        if isinstance(error, Blocked):
            return Refusal.of(
                culprit,
                f"uses {error}, which is not an allowed type or cannot be imported. Pass the class to "
                "register_checkpoint_type (for a session, register_state_type), or its name to "
                "allowed_checkpoint_types.",
            )
        return Refusal.of(culprit, f"does not survive pickling ({type(error).__name__}). Store plain data there.")


def _dump(value: object, codec: Codec) -> Pickled:
    """Pickle `value`, and load it as a trial if it holds any object that might not load."""
    writer = _Writer(buffer := io.BytesIO(), codec)
    pickled = writer.pickled
    try:
        writer.dump(value)
        pickled.data = buffer.getvalue()
        if writer.needs_trial:
            TrialReader(pickled.data, codec, list(pickled.secrets.values()).__getitem__, pickled.code).load()
    except (Refusal, MemoryError):
        raise
    except Exception as error:
        raise _Unloadable(error) from None
    return pickled


def _simplified(value: Any, codec: Codec, made: dict[int, Any]) -> Any:
    """Return `value` with the bare store's simpler form in place of each part that would not load.

    For example, the framework writes an enum member as its value, and a dict's key as its text.
    """
    cls = type(value)
    if cls is str or cls in ATOMS:
        return value
    if id(value) in made:
        return made[id(value)]
    if cls is list:
        items: list[object] = made.setdefault(id(value), [])
        items += (_simplified(item, codec, made) for item in value)
        return items
    if cls is dict:
        pairs: dict[object, object] = made.setdefault(id(value), {})
        for key, item in value.items():
            pairs[_or_simpler(key, codec.simplify_key, codec)] = _simplified(item, codec, made)
        if len(pairs) < len(value):
            raise Refusal.of(value, "has keys that are equal as text, so the store would drop one. Use str keys.")
        return pairs
    return _or_simpler(value, codec.simplify, codec)


def _or_simpler(value: object, simplify: Callable[[Any], object], codec: Codec) -> object:
    """Return `value` if it loads, or else its simpler form if that loads and drops no secret. Else raise `Refusal`."""
    try:
        _dump(value, codec)
    except _Unloadable as error:
        refusal = error.refusal(value)
    else:
        return value
    with contextlib.suppress(Exception):
        kept = _dump(simpler := simplify(value), codec).secrets
        if kept.keys() >= set(map(secret_entry, secrets_in(value))):
            return simpler
    raise refusal


class _Writer(pickle.Pickler):
    """Pickles a value with a slot in place of each wrapped secret, and notes what it meets in `pickled`."""

    def __init__(self, buffer: io.BytesIO, codec: Codec) -> None:
        super().__init__(buffer, PROTOCOL)
        self.pickled, self.needs_trial = Pickled(), False
        self._codec = codec
        self._slots: dict[Entry, int] = {}
        self._searched: set[int] = set()

    def reducer_override(self, value: Any) -> Any:
        """Pickle calls this for each value that is not a scalar, text, dict, list, tuple or set."""
        cls: type = type(value)
        if is_secret_type(cls):
            return secret_in_slot, (self._slot_of(value),)
        if is_code(value):
            return self._code(value)
        if self._codec.is_session and (tree := self._tree(value)):
            return tree.__reduce__()
        is_copied = cls is Message or (cls is Content and is_only_copied(value.__dict__) and value.annotations is None)
        if is_copied and self._may_copy_messages:
            return RECONSTRUCT, (cls, object, __version__), value.__dict__ | {"raw_representation": None}
        self.needs_trial = True
        self.pickled.has_finalizer |= hasattr(cls, "__del__")
        if chooses_its_state(cls):
            self.pickled.hidden += filter(is_secret, held_by(value, self._searched))
        return NotImplemented

    def _slot_of(self, secret: object) -> int:
        entry = secret_entry(secret)
        if type(self.pickled.secrets.setdefault(entry, secret)) is not type(secret):
            raise Refusal.of(secret, "has a class with the same name as another secret's class. Rename one.")
        if len(self.pickled.secrets) > MAX_SECRETS:
            raise Refusal.of(secret, f"is past the limit of {MAX_SECRETS:,} distinct secrets. Split the state.")
        return self._slots.setdefault(entry, len(self._slots))

    def _code(self, value: Any) -> Any:
        if any(value is ours for ours in _ALWAYS_ALLOWED):
            return NotImplemented
        self.needs_trial = True
        if self._codec.in_memory and isinstance(value, type | FunctionType) and not _has_a_name(value):
            self.pickled.code.append(value)
            return code_in_slot, (len(self.pickled.code) - 1,)
        return NotImplemented

    @cached_property
    def _may_copy_messages(self) -> bool:
        return has_plain_messages()

    def _tree(self, value: object) -> Tree | None:
        """Return the value as the session codec encodes it, with its secrets, or `None` if it is to be pickled."""
        if type(value) is Tree or (isinstance(value, Mapping | list | tuple) and not hasattr(value, "to_dict")):
            return None
        if (tree := tree_of(value)) is value:
            return None
        if is_plain_message(value):
            return Tree(tree)
        if self._codec.keeps_objects and type(rebuilt(tree)) is not type(value):
            return None
        self.needs_trial = True
        self.pickled.hidden += (held := secrets_in(value))
        if held and not keeps(tree, held) and not keeps(tree := _tree_around_secrets(value), held):
            raise Refusal.of(
                value,
                f"is a {type(value).__name__} that holds a secret, which the session codec would drop or could not "
                "restore. Keep the secret beside it, or give register_state_type a codec that keeps it.",
            )
        return Tree(tree, bool(held))


def _tree_around_secrets(value: object) -> object:
    """Return the tree of an object whose codec drops or masks wrapped secrets, with the secrets in their places.

    Such a codec may still keep text. So it is given a duplicate of the object with a random text for each secret.
    """
    with contextlib.suppress(Exception):
        pickled = _dump(value, codec := Codec(in_memory=True))
        held = {secrets.token_hex(16): secret for secret in pickled.secrets.values()}
        tree = tree_of(Reader(pickled.data, codec, list(held).__getitem__, pickled.code).load())
        return mapped(tree, lambda part: held.get(part, part) if type(part) is str else part)
    return None


def _has_a_name(code: type | FunctionType) -> bool:
    return getattr(sys.modules.get(code.__module__), code.__qualname__, None) is code


_ALWAYS_ALLOWED = (secret_in_slot, code_in_slot, session_object, RECONSTRUCT, Message, Content, object)
