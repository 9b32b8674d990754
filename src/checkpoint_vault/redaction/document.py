"""What a store is given or hands out, in the one form that redaction knows."""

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

    `body` is the data to protect, by field. `routing` is the rest, which stays readable and must hold no secret.
    `source` is the store's own, and is not looked at.
    """

    routing: Body = field(repr=False)
    body: Body = field(repr=False)
    source: Any = field(default=None, repr=False)
    workflow: str = ""
    is_private: bool = False
    """Whether a store has read it into objects that nobody else holds, so that a load may change them."""
    is_replayed: bool = False
    """Whether it is in the store already, and is handed over again as it was read."""
    unstored_secrets: Sequence[object] = field(default=(), repr=False)
    """Wrapped secrets that the framework leaves out of `body`. Their copies are protected all the same."""

    holder: ClassVar[str] = "marker"
    """The field of `body` that takes the marker."""

    is_pickled: ClassVar[bool] = False
    """Whether the encrypted form is a pickle. If not, it is `to_json`'s."""

    is_plain: ClassVar[bool] = False
    """Whether `body` is only JSON data and wrapped secrets, so that a dict with a "type" stands for no object."""

    is_read_by_others: ClassVar[bool] = False
    """Whether other programs may read the stored form, so that a text must not move only because it is large."""

    def check(self) -> None:
        """Raise `Refusal` if the document could not be loaded again, however it is protected."""

    def is_blank(self) -> bool:
        """Return True if the store, given this stored form, then has nothing under the id."""
        return False

    def authenticated(self) -> list[object]:
        """Return the routing values that the encrypted form is bound to."""
        return list(self.routing.values())

    def stand_in(self, reference: str) -> Body:
        """Return what stands in place of an encrypted body, so that it never passes for an empty one."""
        return {name: {} if name == self.holder else reference for name in self.body}

    def fits(self, body: Body) -> bool:
        """Whether the store would give this body, which has references, back. If not, the document is encrypted."""
        return True

    def to_json(self, body: Body) -> bytes:
        """Encode a redacted body with the session codec."""
        session = AgentSession(session_id="-")
        session.state = body
        return json.dumps(session.to_dict()["state"], separators=(",", ":"), allow_nan=False).encode()

    def from_json(self, data: bytes) -> Body:
        return AgentSession.from_dict({"session_id": "-", "state": json.loads(data)}).state


class PlainDocument(Document):
    """JSON data and wrapped secrets. The record's owner is all that its encrypted form is bound to."""

    is_plain = True

    def authenticated(self) -> list[object]:
        return []

    def to_json(self, body: Body) -> bytes:
        return json.dumps(body, separators=(",", ":")).encode()

    def from_json(self, data: bytes) -> Body:
        try:
            body: Body = msgspec.json.decode(data)
        except msgspec.DecodeError:  # it is several times faster, and refuses NaN and lone surrogates
            body = json.loads(data)
        return body
