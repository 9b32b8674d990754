"""The documents for a chat `Message` and for a single `Content`.

Their body is the result of `to_dict()`, except that wrapped secrets are kept.
"""

import contextlib
import copy
import secrets
from collections.abc import Sequence
from typing import Any

from agent_framework import Content, Message

from ..._framework import EXCLUDED, has_plain_messages
from ...redaction import ATOMS, Body, CapturedObject, Document, PlainDocument, Refusal, is_secret, restoring

_KNOWN = frozenset({"role", "contents", "author_name", "message_id", "additional_properties"})
_PAIRING = ("type", "call_id", "id", "informational_only")


class MessageDocument(PlainDocument):
    holder = "additional_properties"

    @classmethod
    def to_save(cls, session_id: str, message: Message) -> "MessageDocument":
        body, unstored = _data_of(message)
        body.pop("type", None)
        body.setdefault(cls.holder, {})
        if not _is_message(body):  # it has attributes of the application's own, which no provider could load
            fields = vars(Message("user"))
            body = {name: value for name, value in body.items() if name in fields or name in _KNOWN}
        ids = [_outline(content, "") for content in body["contents"]]
        routing = {"session_id": session_id, "message_id": body.get("message_id"), "contents": ids}
        return cls(routing, body, unstored_secrets=unstored)

    def check(self) -> None:
        if not _is_message(self.body):
            raise Refusal("is a message that the framework cannot rebuild. Upgrade checkpoint-vault.", lambda _: False)

    def stand_in(self, reference: str) -> Body:
        """Return the body to store for an encrypted message: an outline with `reference` in place of each content.

        The outline keeps what providers rely on: the message id (to drop replays), the role and the ids that pair calls
        with results (to trim a history), and the flag by which compaction excludes a message.
        """
        contents = [_outline(content, reference) for content in self.body["contents"] or [{"type": "text"}]]
        excluded = {EXCLUDED: True} if self.body[self.holder].get(EXCLUDED) else {}
        kept = {name: self.body[name] for name in ("role", "message_id") if name in self.body}
        return kept | {"contents": contents, self.holder: excluded}

    def fits(self, body: Body) -> bool:
        is_excluded = bool(self.body[self.holder].get(EXCLUDED))
        is_whole = _is_message(body) and all(map(_is_content, body["contents"]))
        return is_whole and bool(body[self.holder].get(EXCLUDED)) == is_excluded


def messages_of(documents: Sequence[Document]) -> list[Message]:
    """Return the messages of these documents. Raises `RestoreError` if the framework refuses one."""
    blank, text = vars(Message("user")), vars(Content("text"))
    # Most messages are a single plain text. Setting their fields directly is three times as fast as the constructors.
    may_fill = has_plain_messages() and blank.keys() == {*_KNOWN, "raw_representation"}
    may_fill &= all(type(value) in (str, *ATOMS) for name, value in text.items() if name != "additional_properties")

    def build(body: Body) -> Message:
        contents = body.get("contents")
        only = contents[0] if may_fill and type(contents) is list and len(contents) == 1 else None
        if not _KNOWN.issuperset(body):
            return Message.from_dict(dict(body))
        if type(only) is not dict or only != {
            "type": "text",
            "text": only.get("text") or "",
            "additional_properties": {},
        }:
            return Message(**body)
        content, message = object.__new__(Content), object.__new__(Message)
        content.__dict__ = text | only
        message.__dict__ = blank | body
        message.contents = [content]
        return message

    messages: list[Message] = restoring(lambda: [build(document.body) for document in documents])
    return messages


def _is_message(body: Body) -> bool:
    """Return True if the fields of `body` that this package does not know survive a round trip through `Message`."""
    try:
        if unknown := body.keys() - _KNOWN:
            rebuilt = _data_of(Message.from_dict(dict(body)))[0]
            return all(rebuilt.get(name) == body[name] for name in unknown)
    except Exception:
        return False
    return True


class ContentDocument(PlainDocument):
    holder = "additional_properties"

    @classmethod
    def to_save(cls, id_: str, content: Content) -> "ContentDocument":
        data, unstored = _data_of(content)
        return cls({"id": id_, "request": _outline(data, "")}, {cls.holder: {}} | data, unstored_secrets=unstored)

    def stand_in(self, reference: str) -> Body:
        return _outline(self.body, reference) | {self.holder: {}}

    def fits(self, body: Body) -> bool:
        return _is_content(body)


def _outline(content: Body, text: str) -> Body:
    """Return a content's type and ids, with `text` in place of everything else."""
    outline = {name: content[name] for name in _PAIRING if name in content} | {"text": text}
    call = content.get("function_call")
    return outline | {"function_call": _outline(call, text)} if isinstance(call, dict) else outline


def _is_content(data: Body) -> bool:
    """Return True if `data` survives a round trip through `Content` unchanged.

    Redaction can break that: a short secret, such as "text", can equal a word that the framework needs to read the
    data.
    """
    try:
        return Content.from_dict(data).to_dict() == data
    except Exception:
        return False


def _data_of(message: Message | Content) -> tuple[Body, list[object]]:
    """Return a message or content as plain data, and a list of the secrets that this data leaves out.

    The data keeps the wrapped secrets that `to_dict()` alone would drop. The list has the secrets inside other objects,
    such as a set or a pydantic model, which `to_dict()` does not keep.
    """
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
            with contextlib.suppress(Refusal, RecursionError):
                obj = CapturedObject(value).look()
                unstored.extend(obj.secrets + obj.latent)
        return value

    def show(value: Any) -> Any:
        if type(value) is dict:
            return {show(key): show(item) for key, item in value.items()}
        if type(value) is list:
            return list(map(show, value))
        return held.get(value, value) if type(value) is str else value

    data: Body = hide(message).to_dict()
    return (show(data) if held else data), unstored
