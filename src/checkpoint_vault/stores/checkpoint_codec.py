"""Turns a checkpoint into its stored form and back."""

import dataclasses
from collections.abc import Iterable

from agent_framework import WorkflowCheckpoint

from .._framework import EXECUTOR_STATE_KEY
from ..errors import IntegrityError
from ..redaction.bundles import bundle, unbundle
from ..redaction.capture import Medium
from ..redaction.fill import fill
from ..redaction.marker import Marker, attach
from ..redaction.payload import open_payload, unpickle_body
from ..redaction.references import reference_prefix
from ..vault import Owner
from .protector import Body, Protected, Protector

# Every other field, also one that a later framework adds, is protected.
_ROUTING = (
    "workflow_name",
    "graph_signature_hash",
    "checkpoint_id",
    "previous_checkpoint_id",
    "timestamp",
    "iteration_count",
    "version",
)


@dataclasses.dataclass(frozen=True)
class CheckpointCodec:
    protector: Protector
    medium: Medium
    allowed_types: Iterable[str]
    encrypt_state: bool
    allow_unencrypted: bool
    bundles: bool = False

    def owner(self, workflow_name: object, checkpoint_id: object) -> Owner:
        return Owner("checkpoint", self.protector.scope, text_of(workflow_name), text_of(checkpoint_id))

    async def protect(self, checkpoint: WorkflowCheckpoint) -> tuple[WorkflowCheckpoint, Protected | None]:
        """Return what the wrapped storage is given. The vault is not yet written."""
        routing, body = _split(checkpoint)
        protected: Protected | None
        if self.encrypt_state:
            protected = await self.protector.encrypt(body, routing, self.allowed_types)
        else:
            protected = await self.protector.strip(body, routing, self.medium, holder="metadata")
        if protected is None:
            return checkpoint, None
        stored = dataclasses.replace(checkpoint, **routing, **(protected.body or _stand_in(body, protected.marker)))
        if (marker := protected.marker) is not None:
            if self.bundles and marker.record is not None:
                stored.state, lists = bundle(stored.state)
                marker = dataclasses.replace(marker, lists=lists)
            stored.metadata = attach(stored.metadata, marker)
        return stored, protected

    async def restore(self, stored: WorkflowCheckpoint, checkpoint_id: str) -> WorkflowCheckpoint:
        """`checkpoint_id` is the id that was asked for, so that one checkpoint cannot pass for another."""
        owner = self.owner(stored.workflow_name, checkpoint_id)
        routing, body = _split(stored)
        marker = await self.protector.unmark(body, "metadata", owner, self.encrypt_state and not self.allow_unencrypted)
        if marker is None:
            return stored
        if marker.record is not None:
            values = await self.protector.fetch(marker.record, marker, owner)
            if text_of(stored.checkpoint_id) != owner.id:
                raise IntegrityError(f"The {owner} was changed to carry another id. Restore it from a backup.")
            key = values.contents.payload_key
            if key is None and marker.payload is None:
                unbundle(body["state"], marker.lists)
                body = fill(body, values, in_place=self.medium is Medium.MEMORY)
            else:
                data = open_payload(key, marker.payload, marker.record, list(routing.values()))
                body = unpickle_body(data, values, self.allowed_types)
        return dataclasses.replace(stored, **body)


def stand_in_reference(marker: Marker | None) -> str:
    """What stands in place of encrypted data, so that it never passes for empty data if the marker is lost."""
    return f"{reference_prefix((marker and marker.record) or '')}0"


def _stand_in(body: Body, marker: Marker | None) -> Body:
    # The framework refuses to resume where the executors' state is not a dict, as it is here without the wrapper.
    return {name: {} for name in body} | {"state": {EXECUTOR_STATE_KEY: stand_in_reference(marker)}}


def _split(checkpoint: WorkflowCheckpoint) -> tuple[Body, Body]:
    fields = checkpoint.to_dict()
    routing = {name: fields.pop(name) for name in _ROUTING}
    return routing, {"state": fields.pop("state"), **fields}


def text_of(value: object) -> str:
    """Return the text that a storage keeps. For a `(str, Enum)` member, `str()` would give its name."""
    return str.__str__(value) if isinstance(value, str) else str(value)
