"""What tests/format/v1 holds. Those files are never written again, so these values never change either."""

from agent_framework import AgentSession, Message, SecretString, WorkflowCheckpoint, WorkflowEvent, WorkflowMessage
from pydantic import SecretBytes, SecretStr

MODES = ("default", "encrypted")
SCOPE = "tenant-ä"
PASSPHRASE = "a throwaway passphrase for the frozen sample"
TOKEN = "frozen-token-0123456789"


class Expiring(SecretString):
    def __init__(self, value, expires):
        super().__init__(value)
        object.__setattr__(self, "expires", expires)


def common_state(configured):
    secret = SecretString(TOKEN)
    return {
        "secrets": [secret, SecretStr("pydantic 🔑"), SecretBytes(b"\0\xff"), Expiring("subclass", 1.5)],
        "configured": SecretString(configured),
        "copies": [f"Bearer {TOKEN}", TOKEN.encode()],
        "keyed": {secret: 1},
        "holder": Message("user", ["hello"], additional_properties={"key": secret}),
        "lookalike": f"vault:{'0' * 32}:0",
    }


def sample_checkpoint(checkpoint_id, configured):
    chat = [Message("user", [f"line {n}"]) for n in range(32)]
    return WorkflowCheckpoint(
        'flow "é" 🔑',
        "graph",
        checkpoint_id,
        "earlier",
        "2026-01-01T00:00:00+00:00",
        messages={"a": [WorkflowMessage((1, SecretString(TOKEN)), "a")]},
        state=common_state(configured) | {"agent": {"chat": chat}},
        pending_request_info_events={"r": WorkflowEvent.request_info("r", "a", SecretString("asked"), SecretString)},
        iteration_count=3,
        metadata={"__checkpoint_vault__": "the user's own"},
    )


def sample_session(configured):
    session = AgentSession(session_id="conversation", service_session_id=f"service-{TOKEN}")
    session.state = common_state(configured)
    return session
