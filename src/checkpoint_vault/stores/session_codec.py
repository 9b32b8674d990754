"""Turns a session into its stored form and back."""

import copy
import dataclasses
import json

from agent_framework import AgentSession

from ..errors import UnprotectableError, raise_detached
from ..redaction.capture import Medium
from ..redaction.contents import Contents
from ..redaction.fill import fill, restoring
from ..redaction.marker import Marker, attach
from ..redaction.payload import open_payload, seal_payload
from ..vault import Owner, new_record_id
from .checkpoint_codec import stand_in_reference, text_of
from .protector import Body, Protected, Protector

_BODY = ("state", "service_session_id")


@dataclasses.dataclass(frozen=True)
class SessionCodec:
    protector: Protector
    medium: Medium
    encrypt_state: bool
    allow_unencrypted: bool

    def owner(self, session_id: str) -> Owner:
        return Owner("session", self.protector.scope, "", text_of(session_id))

    async def protect(self, session_id: str, session: AgentSession) -> tuple[AgentSession, Protected | None]:
        """Return what the wrapped store is given. The vault is not yet written."""
        stored = copy.copy(session)
        routing = {"session_id": session_id} | {name: item for name, item in vars(session).items() if name not in _BODY}
        medium = Medium.SESSION_JSON if self.encrypt_state else self.medium
        # Always a private copy, since the wrapper looks at the stored session before it writes.
        protected = await self.protector.strip(_body(session), routing, medium, holder="state", always=True)
        if protected is not None:
            vars(stored).update(protected.body)
            if self.encrypt_state:
                protected = _encrypted(stored, protected)
                vars(stored).update(protected.body)
            if protected.marker is not None:
                stored.state = attach(stored.state, protected.marker)
        return stored, protected

    async def restore(self, stored: AgentSession, session_id: str) -> AgentSession:
        owner, body = self.owner(session_id), _body(stored)
        marker = await self.protector.unmark(body, "state", owner, self.encrypt_state and not self.allow_unencrypted)
        if marker is None:
            return stored
        if marker.record is not None:
            values = await self.protector.fetch(marker.record, marker, owner)
            key = values.contents.payload_key
            if key is not None or marker.payload is not None:
                data = open_payload(key, marker.payload, marker.record, [stored.session_id])
                body = _body(restoring(lambda: AgentSession.from_dict(json.loads(data))))
            body = fill(body, values, in_place=self.medium is Medium.MEMORY)
        session = copy.copy(stored)
        vars(session).update(body)
        return session


def _body(session: AgentSession) -> Body:
    return {name: getattr(session, name) for name in _BODY}


def _encrypted(stripped: AgentSession, protected: Protected) -> Protected:
    try:
        data = json.dumps(AgentSession.to_dict(stripped), separators=(",", ":"), allow_nan=False).encode()
        AgentSession.from_dict(json.loads(data))
    except Exception as error:
        raise_detached(
            UnprotectableError(
                f"The session's state does not survive the session codec ({type(error).__name__}). Keep JSON data in "
                "it, and types that register_state_type was given."
            )
        )
    record_id = (protected.marker and protected.marker.record) or new_record_id()
    key, payload = seal_payload(data, record_id, [stripped.session_id])
    contents = dataclasses.replace(protected.contents or Contents([]), payload_key=key)
    marker = Marker(record_id, payload=payload)
    return Protected({"state": {"encrypted": stand_in_reference(marker)}, "service_session_id": None}, marker, contents)
