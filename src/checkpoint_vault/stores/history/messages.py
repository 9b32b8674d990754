"""A chat message, and one content of it, as documents: what `to_dict()` keeps, with wrapped secrets still in it."""

import copy
import secrets
from collections.abc import Sequence
from typing import Any

from agent_framework import Content, Message

from ...redaction import Body, Document, PlainDocument, is_secret, restoring

EXCLUDED = "_excluded"
_FIELDS = ("role", "contents", "author_name", "message_id", "additional_properties")
_TEXT, _MESSAGE = vars(Content("text")), vars(Message("user"))
_PAIRING = ("type", "call_id", "id", "informational_only")


class MessageDocument(PlainDocument):
    holder = "additional_properties"

    @classmethod
    def to_save(cls, session_id: str, message: Message) -> "MessageDocument":
        data = _data_of(message)
        body = {name: data[name] for name in _FIELDS if name in data}
        body.setdefault(cls.holder, {})
        ids = [_outline(content, "") for content in body["contents"]]
        return cls({"session_id": session_id, "message_id": body.get("message_id"), "contents": ids}, body)

    def stand_in(self, reference: str) -> Body:
        """Providers drop replays by id, trim by role and by which result answers which call, and skip exclusions."""
        contents = [_outline(content, reference) for content in self.body["contents"] or [{"type": "text"}]]
        excluded = {EXCLUDED: True} if self.body[self.holder].get(EXCLUDED) else {}
        kept = {name: self.body[name] for name in ("role", "message_id") if name in self.body}
        return kept | {"contents": contents, self.holder: excluded}

    def fits(self, body: Body) -> bool:
        is_excluded = bool(self.body[self.holder].get(EXCLUDED))
        return bool(body[self.holder].get(EXCLUDED)) == is_excluded and all(map(_is_content, body["contents"]))


def messages_of(documents: Sequence[Document]) -> list[Message]:
    messages: list[Message] = restoring(lambda: [_message_of(document.body) for document in documents])
    return messages


def _message_of(body: Body) -> Message:
    """One plain text is most of a history. For that, this makes what the constructors would, three times as fast."""
    contents = body.get("contents")
    only = contents[0] if type(contents) is list and len(contents) == 1 else None
    if type(only) is not dict or only != {"type": "text", "text": only.get("text") or "", "additional_properties": {}}:
        return Message(**body)
    content, message = object.__new__(Content), object.__new__(Message)
    content.__dict__ = _TEXT | only
    message.__dict__ = _MESSAGE | body
    message.contents = [content]
    return message


class ContentDocument(PlainDocument):
    holder = "additional_properties"

    @classmethod
    def to_save(cls, id_: str, content: Content) -> "ContentDocument":
        body: Body = {cls.holder: {}} | _data_of(content)
        return cls({"id": id_, "request": _outline(body, "")}, body)

    def stand_in(self, reference: str) -> Body:
        return _outline(self.body, reference) | {self.holder: {}}

    def fits(self, body: Body) -> bool:
        return _is_content(body)


def _outline(content: Body, text: str) -> Body:
    """Return a content's type and ids, with `text` in place of all else."""
    outline = {name: content[name] for name in _PAIRING if name in content} | {"text": text}
    call = content.get("function_call")
    return outline | {"function_call": _outline(call, text)} if isinstance(call, dict) else outline


def _is_content(data: Body) -> bool:
    """A short secret, such as "text", can equal a word that the framework needs in order to read the data."""
    try:
        return Content.from_dict(data).to_dict() == data
    except Exception:
        return False


def _data_of(message: Message | Content) -> Body:
    """Return a copy as plain data. `to_dict()` alone would drop the wrapped secrets."""
    held: dict[str, object] = {}

    def hide(value: Any) -> Any:
        if type(value) is str or value is None:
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
        return value

    def show(value: Any) -> Any:
        if type(value) is dict:
            return {show(key): show(item) for key, item in value.items()}
        if type(value) is list:
            return list(map(show, value))
        return held.get(value, value) if type(value) is str else value

    data: Body = hide(message).to_dict()
    return show(data) if held else data
