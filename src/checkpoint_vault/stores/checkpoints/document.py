"""A checkpoint as a `Document`."""

import dataclasses

from agent_framework import WorkflowCheckpoint

from ..._framework import EXECUTOR_STATE_KEY
from ..._text import shortened
from ...envelope import Body, Document, has_marker
from ...errors import IntegrityError
from ..store import text_of

# Every other field, also one that a later framework adds, is protected.
CHECKPOINT_ROUTING = (
    "workflow_name",
    "graph_signature_hash",
    "checkpoint_id",
    "previous_checkpoint_id",
    "timestamp",
    "iteration_count",
    "version",
)


class CheckpointDocument(Document):
    """A workflow checkpoint, split into routing fields and a body to protect. Its marker goes in `metadata`."""

    holder = "metadata"

    @classmethod
    def of(cls, checkpoint: WorkflowCheckpoint) -> "CheckpointDocument":
        fields = checkpoint.to_dict()
        routing = {name: fields.pop(name) for name in CHECKPOINT_ROUTING}
        return cls(routing, {"state": fields.pop("state"), **fields}, checkpoint, text_of(checkpoint.workflow_name))

    @classmethod
    def loaded(cls, stored: WorkflowCheckpoint, asked_id: object, *, is_private: bool = False) -> "CheckpointDocument":
        """Return the document for a checkpoint that the storage returned when asked for `asked_id`.

        Raises `IntegrityError` if the checkpoint has a marker but a different id, so that one protected checkpoint
        cannot be passed off as another.
        """
        if text_of(stored.checkpoint_id) != text_of(asked_id) and has_marker(stored.metadata):
            raise IntegrityError(
                f"What is stored as checkpoint {shortened(text_of(asked_id))} was copied or changed: its id differs. "
                "Copy or rename a checkpoint only by loading and saving it through the wrapper."
            )
        document = cls.of(stored)
        document.is_private = is_private
        return document

    def authenticated(self) -> Body:
        return self.routing

    def has_stand_in(self, stored: Body, reference: str) -> bool:
        # A storage may add notes of its own to the metadata.
        others = (value for name, value in stored.items() if name not in ("state", self.holder) and name in self.body)
        return bool(stored["state"] == {EXECUTOR_STATE_KEY: reference}) and not any(others)

    def stand_in(self, reference: str) -> Body:
        # The executors' state becomes a str, not a dict, so the framework refuses to resume without the wrapper.
        return {name: {} for name in self.body} | {"state": {EXECUTOR_STATE_KEY: reference}}


def checkpoint_of(document: Document) -> WorkflowCheckpoint:
    """Return a new `WorkflowCheckpoint` with the document's routing fields and body."""
    checkpoint: WorkflowCheckpoint = document.source
    return dataclasses.replace(checkpoint, **document.routing, **document.body)
