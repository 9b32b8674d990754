"""A session as a `Document`."""

import contextlib
import copy
from typing import Any

from agent_framework import AgentSession

from ..._framework import SESSION_FIELDS
from ...envelope import Body, Document, is_secret, mapped

_BODY = ("state", "service_session_id")
_FIELDS_KEY = "__checkpoint_vault_fields__"
"""The key in a session's state that holds any fields added by a later framework version, so that they are protected."""


class SessionDocument(Document):
    """A session as a document. Its body is `state` and `service_session_id`, and its marker goes in `state`."""

    holder = "state"

    @classmethod
    def of(cls, session_id: str, session: AgentSession) -> "SessionDocument":
        routing = {"session_id": session_id} | {name: item for name, item in vars(session).items() if name not in _BODY}
        return cls(routing, {name: getattr(session, name) for name in _BODY}, copy.copy(session))

    @classmethod
    def to_save(cls, session_id: str, session: AgentSession) -> "SessionDocument":
        """Return the document of a session that is to be saved.

        The dicts and lists in a subclass's own attributes are copied, so that the store is given what was checked.
        Other objects are not copied: duplicating one by pickle's rules could lose data that the store would have kept.
        """
        session = copy.copy(session)
        _move_new_fields(session)
        own = {name: item for name, item in vars(session).items() if name not in _BODY}
        with contextlib.suppress(RecursionError):  # one that holds itself
            vars(session).update({name: mapped(item, lambda part: part) for name, item in own.items()})
        return cls.of(session_id, session)

    def authenticated(self) -> Body:
        return {"session_id": self.source.session_id}

    def stand_in(self, reference: str) -> Body:
        return {"state": {"encrypted": reference}, "service_session_id": None}

    def from_format1(self, data: Any) -> Body:
        session = AgentSession.from_dict(data)
        return {name: getattr(session, name) for name in _BODY}


def session_of(document: Document) -> AgentSession:
    """Return a shallow duplicate of the document's session, with the fields of the document's body."""
    session: AgentSession = copy.copy(document.source)
    vars(session).update(document.body)
    return session


def loaded_session(document: Document) -> AgentSession:
    """Return the session of a restored document, moving back any fields that `_move_new_fields` put in its state."""
    session = session_of(document)
    if isinstance(session.state, dict) and isinstance(kept := session.state.get(_FIELDS_KEY), dict):
        session.state = {name: value for name, value in session.state.items() if name != _FIELDS_KEY} | kept["state"]
        vars(session).update({name: value for name, value in kept["fields"].items() if name not in SESSION_FIELDS})
    return session


def _move_new_fields(session: AgentSession) -> None:
    """Move session fields added by a later framework version into the state, so that they are protected too.

    Each moved attribute is reset to its default value.
    """
    fresh, fields = vars(AgentSession(session_id="-")), dict[str, Any]()
    if unknown := [name for name in vars(session) if name not in SESSION_FIELDS]:
        empty = copy.copy(session)
        empty.state = {}
        serialised = AgentSession.to_dict(empty)
        for name, value in ((name, vars(session)[name]) for name in unknown):
            # A private attribute that holds no data is a cache or a lock, which no store keeps.
            is_data = (
                not name.startswith("_") or isinstance(value, str | bytes | dict | list | tuple) or is_secret(value)
            )
            if (name.lstrip("_") in serialised or (name in fresh and is_data)) and value != fresh.get(name):
                fields[name], vars(session)[name] = value, fresh.get(name)
    if fields or (isinstance(session.state, dict) and _FIELDS_KEY in session.state):
        own = {name: value for name, value in session.state.items() if name == _FIELDS_KEY}
        session.state = session.state | {_FIELDS_KEY: {"fields": fields, "state": own}}
