"""`Document`: the common form in which every kind of stored item is redacted and restored."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import msgspec
from agent_framework import AgentSession

Body = dict[str, Any]


@dataclass
class Document:
    """One checkpoint, session, message or file. It has at most one record.

    `body` is the data to protect, by field. `routing` has the routing fields, which stay readable and hold no secret.
    `source` is for the store's own use, and redaction does not examine it.
    """

    routing: Body = field(repr=False)
    body: Body = field(repr=False)
    source: Any = field(default=None, repr=False)
    workflow: str = ""
    is_private: bool = False
    """Whether nothing else refers to the objects that the store read, so that a load may change them in place."""
    is_replayed: bool = False
    """Whether the document is already in the store, and is being saved again as it was read."""
    unstored_secrets: Sequence[object] = field(default=(), repr=False)
    """Wrapped secrets that the framework leaves out of `body`. Their copies are protected all the same."""

    holder: ClassVar[str] = "marker"
    """The field of `body` that holds the marker."""

    is_pickled: ClassVar[bool] = False
    """Whether the encrypted form is a pickle. If not, it is the JSON from `to_json`."""

    is_plain: ClassVar[bool] = False
    """Whether `body` is only JSON data and wrapped secrets, so that a dict with a "type" key is just a dict."""

    is_read_by_others: ClassVar[bool] = False
    """Whether other programs may read the stored form. If so, a text never moves to the record just for its size."""

    def check(self) -> None:
        """Raise `Refusal` if the document could not be loaded again, however it is protected."""

    def is_blank(self) -> bool:
        """Return True if writing this document leaves the store with nothing under its id."""
        return False

    def authenticated(self) -> list[object]:
        """Return the values of the routing fields that are authenticated together with an encrypted body."""
        return list(self.routing.values())

    def stand_in(self, reference: str) -> Body:
        """Return the placeholder body to store when the real body is encrypted.

        Its fields hold `reference`, so that it cannot be mistaken for an empty document.
        """
        return {name: {} if name == self.holder else reference for name in self.body}

    def fits(self, body: Body) -> bool:
        """Return True if the store could load this redacted body. If not, the whole document is encrypted."""
        return True

    def to_json(self, body: Body) -> bytes:
        """Encode a redacted body with the session codec."""
        session = AgentSession(session_id="-")
        session.state = body
        return json.dumps(session.to_dict()["state"], separators=(",", ":"), allow_nan=False).encode()

    def from_json(self, data: bytes) -> Body:
        return AgentSession.from_dict({"session_id": "-", "state": json.loads(data)}).state


class PlainDocument(Document):
    """A document that holds only JSON data and wrapped secrets.

    Its encrypted form is bound to the record's owner, and to no routing fields.
    """

    is_plain = True

    def authenticated(self) -> list[object]:
        return []

    def to_json(self, body: Body) -> bytes:
        return json.dumps(body, separators=(",", ":")).encode()

    def from_json(self, data: bytes) -> Body:
        try:
            body: Body = msgspec.json.decode(data)
        except msgspec.DecodeError:  # msgspec is several times faster than json, but refuses NaN and lone surrogates
            body = json.loads(data)
        return body
