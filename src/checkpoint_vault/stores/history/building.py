"""Builds messages from plain data and back, faster than the framework does for texts, tool calls and their results.

The framework's constructors go through some fifty fields for each content, which is most of the time that a history
takes to load. So a load copies the fields that are set, if that gives the same result as the framework on a sample.
"""

import copy
import functools
from collections.abc import Callable

from agent_framework import Content, Message

from ..._framework import has_plain_messages
from ...envelope import Body

MESSAGE_FIELDS = frozenset({"role", "contents", "author_name", "message_id", "additional_properties"})
_OUTLINE = frozenset({"type", "text", "call_id", "id", "hosted", "additional_properties"})
_CONTENTS = {
    "text": {"type", "additional_properties", "text"},
    "function_call": {"type", "additional_properties", "text", "call_id", "name", "arguments", "hosted"},
    "function_result": {"type", "additional_properties", "text", "call_id", "result", "items"},
}


def message_builder() -> Callable[[Body], Message]:
    """Return a function that builds a `Message` from the result of `to_dict()`, without copying that data."""
    return _filler(Message.__init__, Content.__init__) if has_plain_messages() else _construct


def outline_of(message: Message) -> Body:
    """Return the fields of a stored, encrypted message as a dict, like `message.to_dict()`.

    Such a message usually has only ids, references and a marker. Its fields are then copied directly, which is faster.
    """
    body, contents = _set_fields(message), list(map(_set_fields, message.contents))
    for content in contents:
        if content.get("informational_only") is False:
            del content["informational_only"]
        if not _OUTLINE.issuperset(content) or content["additional_properties"]:
            return message.to_dict()
    return body | {"contents": contents} if MESSAGE_FIELDS.issuperset(body) else message.to_dict()


def _set_fields(source: Message | Content) -> Body:
    return {name: value for name, value in vars(source).items() if value is not None}


def _construct(body: Body) -> Message:
    return Message(**body) if MESSAGE_FIELDS.issuperset(body) else Message.from_dict(dict(body))


@functools.lru_cache(maxsize=8)
def _filler(*constructors: object) -> Callable[[Body], Message]:
    """Return the quick builder, or `_construct` if their results differ. `constructors` is only the cache's key."""
    blank, blanks = vars(Message("user")), {type_: vars(Content(type_)) for type_ in _CONTENTS}  # type: ignore[arg-type]

    def content_of(data: Body) -> Content:
        if type(data) is not dict or data.get("additional_properties") != {}:
            raise LookupError
        if not data.keys() <= _CONTENTS[data["type"]]:
            raise LookupError
        content = object.__new__(Content)
        content.__dict__ = blanks[data["type"]] | data
        if "items" in data:
            content.items = list(map(content_of, data["items"]))
        return content

    def fill(body: Body) -> Message:
        try:
            contents = list(map(content_of, body["contents"]))
        except (LookupError, TypeError):
            return _construct(body)
        if not MESSAGE_FIELDS.issuperset(body) or "additional_properties" not in body:
            return _construct(body)
        message = object.__new__(Message)
        message.__dict__ = blank | body
        message.contents = contents
        return message

    calls = [Content.from_function_call("1", "tool", arguments=arguments) for arguments in ("{}", {"a": [1]})]
    sample = Message("user", ["text", *calls, Content.from_function_result("1", result="text")]).to_dict()
    del sample["type"]
    is_same = _fields_of(fill(copy.deepcopy(sample))) == _fields_of(_construct(sample))
    # A default that can be changed, such as a list, would be shared between messages.
    defaults = (
        value for each in (blank, *blanks.values()) for name, value in each.items() if name not in MESSAGE_FIELDS
    )
    are_fixed = all(value is None or type(value) in (str, bool, int) for value in defaults)
    return fill if is_same and are_fixed else _construct


def _fields_of(value: object) -> object:
    if isinstance(value, Message | Content):
        return {name: _fields_of(item) for name, item in vars(value).items()}
    return list(map(_fields_of, value)) if type(value) is list else value
