"""Encodes the objects in a session as the framework's session codec does, without losing the secrets in them.

An object's *tree* is the dicts and lists that the codec converts it to. A payload keeps the tree and not the object's
pickle, because applications register their types with that codec, and the framework keeps its trees readable.
"""

import contextlib
import copy
import secrets
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from agent_framework import AgentSession, Content, Message

from .reach import ATOMS, held_by, reached
from .secrets import is_secret, secret_entry

_MESSAGE_FIELDS = frozenset(vars(Message("user")))


def tree_of(value: object) -> object:
    """Return the value's tree, or the value itself if the codec does not know its type."""
    session = AgentSession(session_id="-")
    session.state["value"] = value
    return session.to_dict()["state"]["value"]


def object_of(tree: object) -> object:
    return AgentSession.from_dict({"session_id": "-", "state": {"value": tree}}).state["value"]


@contextlib.contextmanager
def without_codec_warnings() -> Iterator[None]:
    """Silence the codec's warning about a value that it leaves as it is. A payload can hold such a value."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "AgentSession state value", RuntimeWarning)
        yield


def is_plain_message(value: Any) -> bool:
    """Return True for a message that holds only JSON data and contents, and so no secret."""
    return type(value) is Message and vars(value).keys() == _MESSAGE_FIELDS and _is_plain(value)


def _is_plain(value: Any) -> bool:
    cls = type(value)
    if cls is Message or cls is Content:
        fields = [item for name, item in vars(value).items() if item is not None and name != "raw_representation"]
        return all(map(_is_plain, fields))
    if cls is dict:
        return all(type(key) is str and _is_plain(item) for key, item in value.items())
    return all(map(_is_plain, value)) if cls is list else cls is str or cls in ATOMS


def secrets_in(value: object) -> list[object]:
    """Return the wrapped secrets inside an object, including those that its pickle hooks hide."""
    return list({id(part): part for part in (*reached(value), *held_by(value, set())) if is_secret(part)}.values())


def rebuilt(tree: object) -> object:
    """Return the object that the codec makes of a duplicate of `tree`, or `None` if it fails.

    For a class that the codec does not know, the result is a dict.
    """
    with contextlib.suppress(Exception):
        return object_of(mapped(tree, lambda part: part))
    return None


def keeps(tree: object, held: list[object]) -> bool:
    """Return True if the object that is rebuilt from `tree` has all of these secrets."""
    return set(map(secret_entry, secrets_in(rebuilt(tree)))) >= set(map(secret_entry, held))


def data_of(message: Message | Content) -> tuple[dict[str, Any], list[object]]:
    """Return `message.to_dict()` with its wrapped secrets kept in place, and a list of those that could not be kept.

    A secret cannot be kept if it is inside an object that `to_dict()` does not keep, such as a set or a pydantic model.
    """
    if _is_plain(message):
        return message.to_dict(), []
    held: dict[str, object] = {}
    unstored: list[object] = []

    def hide(value: Any) -> Any:
        if type(value) is str or type(value) in ATOMS:
            return value
        if isinstance(value, dict):
            return {hide(key): hide(item) for key, item in value.items()}
        if type(value) in (list, tuple):
            return type(value)(map(hide, value))
        if isinstance(value, Message | Content):
            value = copy.copy(value)
            vars(value).update(hide(vars(value) | {"raw_representation": None}))
        elif is_secret(value):
            held[placeholder := secrets.token_hex(16)] = value
            return placeholder
        else:
            unstored.extend(secrets_in(value))
        return value

    data: Any = mapped(hide(message).to_dict(), lambda part: held.get(part, part) if type(part) is str else part)
    return data, unstored


def mapped(tree: Any, change: Callable[[Any], object]) -> object:
    """Return a duplicate of a tree, with `change` applied to each key and leaf."""
    if type(tree) is dict:
        return {change(key): mapped(item, change) for key, item in tree.items()}
    return type(tree)(mapped(item, change) for item in tree) if type(tree) in (list, tuple) else change(tree)
