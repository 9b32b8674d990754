"""The documents for a chat `Message` and for a single `Content`.

Their body is the result of `to_dict()`, except that wrapped secrets are kept.
"""

from collections.abc import Iterator, Sequence
from itertools import chain

import msgspec
from agent_framework import Content, Message

from ..._framework import EXCLUDED
from ...envelope import Body, Codec, Document, Refusal, data_of, plain_scalar, restoring, too_deep
from .building import MESSAGE_FIELDS, message_builder

_PAIRING = ("type", "call_id", "id", "informational_only")

_FREE_FORM = ("additional_properties", "arguments", "result", "output")
"""The fields of a message or a content in which an application can put any object."""


def _json_key(key: object) -> object:
    [text] = msgspec.json.decode(msgspec.json.encode({plain_scalar(key): None}))
    return text


MESSAGE_CODEC = Codec(simplify=msgspec.to_builtins, simplify_key=_json_key)
"""The file provider writes an enum member or a dataclass in a message as plain data."""
MSGPACK_CODEC = Codec(simplify=msgspec.to_builtins, simplify_key=lambda key: msgspec.to_builtins(plain_scalar(key)))


class MessageDocument(Document):
    holder = "additional_properties"

    @classmethod
    def to_save(cls, session_id: str, message: Message, *, keeps_objects: bool = False) -> "MessageDocument":
        try:
            body, unstored = data_of(message)
        except RecursionError:
            return cls({}, {"message": message, cls.holder: {}})  # which `check` refuses, as part of the save
        if keeps_objects:
            put_objects(body, message)
        body.pop("type", None)
        body.setdefault(cls.holder, {})
        if not _is_message(body):  # it has attributes of the application's own, which no provider could load
            fields = vars(Message("user"))
            body = {name: value for name, value in body.items() if name in fields or name in MESSAGE_FIELDS}
        ids = [_outline(content, "") for content in body["contents"]]
        routing = {"session_id": session_id, "message_id": body.get("message_id"), "contents": ids}
        return cls(routing, body, unstored_secrets=unstored)

    def check(self) -> None:
        if not self.routing:
            raise too_deep(self.body["message"])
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

    def has_stand_in(self, stored: Body, reference: str) -> bool:
        # The framework may give a stored message an id, and compaction adds its notes. Only the contents must be ours.
        contents = stored.get("contents")
        if type(contents) is not list or len(contents) != (len(self.body["contents"]) or 1):
            return False
        return [type(content) is dict and content.get("text") for content in contents].count(reference) == len(contents)

    def fits(self, body: Body) -> bool:
        is_excluded = bool(self.body[self.holder].get(EXCLUDED))
        is_whole = _is_message(body) and all(map(_is_content, body["contents"]))
        return is_whole and bool(body[self.holder].get(EXCLUDED)) == is_excluded


def put_objects(data: Body, source: Message | Content) -> None:
    """Put the application's original values from `source` back into `data`, the result of `source.to_dict()`.

    `to_dict()` converts or drops the objects in free-form fields. Nested contents are handled too.
    """
    data.update({name: value for name in _FREE_FORM if (value := getattr(source, name, None)) is not None})
    for name in ("contents", "items", "function_call"):
        parts, sources = data.get(name), getattr(source, name, None)
        pairs = zip(parts, sources, strict=False) if isinstance(parts, list) and sources else [(parts, sources)]
        for part, its_source in pairs:
            if isinstance(part, dict) and isinstance(its_source, Content):
                put_objects(part, its_source)


def messages_of(documents: Sequence[Document]) -> list[Message]:
    """Return the messages of these documents. Raises `RestoreError` if the framework refuses one."""
    build = message_builder()
    return restoring(lambda: [build(document.body) for document in documents])


def could_repeat(existing: Sequence[Document], incoming: Sequence[Document]) -> bool:
    """Return True if a provider might take an `incoming` message for a repeat of an earlier one.

    That is so if it has the id, or the role, texts and call ids, of an `existing` or another `incoming` message.
    Messages that cannot be compared also give True.
    """

    def traits(document: Document) -> Iterator[object]:
        body = document.body
        yield from filter(None, [body.get("message_id")])
        yield body["role"], *((content.get("text"), content.get("call_id")) for content in body["contents"])

    try:
        new = list(chain(*map(traits, incoming)))
        return len(set(new)) < len(new) or not set(new).isdisjoint(chain(*map(traits, existing)))
    except (TypeError, LookupError, AttributeError):
        return True


def _is_message(body: Body) -> bool:
    """Return True if the fields of `body` that this package does not know survive a round trip through `Message`."""
    try:
        if unknown := body.keys() - MESSAGE_FIELDS:
            rebuilt = data_of(Message.from_dict(dict(body)))[0]
            return all(rebuilt.get(name) == body[name] for name in unknown)
    except Exception:
        return False
    return True


class ContentDocument(Document):
    holder = "additional_properties"

    @classmethod
    def to_save(cls, id_: str, content: Content) -> "ContentDocument":
        try:
            data, unstored = data_of(content)
        except RecursionError:
            return cls({}, {"request": content, cls.holder: {}})  # which `check` refuses, as part of the save
        return cls({"id": id_, "request": _outline(data, "")}, {cls.holder: {}} | data, unstored_secrets=unstored)

    def check(self) -> None:
        if not self.routing and "request" in self.body:
            raise too_deep(self.body["request"])

    def stand_in(self, reference: str) -> Body:
        return _outline(self.body, reference) | {self.holder: {}}

    def has_stand_in(self, stored: Body, reference: str) -> bool:
        expected = Content.from_dict(self.stand_in(reference)).to_dict()
        return stored | {self.holder: {}} == expected | {self.holder: {}}

    def fits(self, body: Body) -> bool:
        return _is_content(body)


def _outline(content: Body, text: str) -> Body:
    """Return a content's type and ids, with `text` in place of everything else."""
    outline = {name: content[name] for name in _PAIRING if name in content} | {"text": text}
    call = content.get("function_call")
    return outline | {"function_call": _outline(call, text)} if isinstance(call, dict) else outline


def _is_content(data: Body) -> bool:
    """Return True if `data` survives a round trip through `Content` unchanged.

    A reference can break that: a short secret, such as "text", can equal a word that the framework needs to read the
    data.
    """
    try:
        return Content.from_dict(data).to_dict() == data
    except Exception:
        return False


def stored_message(data: Body, source: Message | None = None) -> Document:
    """Return the `Document` for a stored message's dict. It changes and keeps `data`, so pass an unshared dict."""
    data.pop("type", None)
    data.setdefault(MessageDocument.holder, {})
    return MessageDocument({}, data, source, "", True)
