"""Encrypt an agent's session, and keep a secret in it, which FileSessionStore alone refuses."""

import asyncio
import json
import tempfile
import warnings
from pathlib import Path

from agent_framework import AgentSession, FileSessionStore, SecretString

from checkpoint_vault import Vault, VaultedSessionStore


async def main(folder):
    with Vault(folder / "vault.db", key=f"file:{folder}/root.key", create=True) as vault:
        store = VaultedSessionStore(FileSessionStore(folder / "sessions"), vault)
        session = AgentSession(session_id="chat")
        session.state["token"] = SecretString("made-up-token-7c1f")
        await store.set("chat", session)  # after each `agent.run(..., session=session)`

        stored = json.loads((folder / "sessions/chat.json").read_text())
        print("Stored:", sorted(stored["state"]))
        loaded = await store.get("chat")
        print("Loaded:", loaded.state["token"].get_secret_value())


if __name__ == "__main__":
    warnings.filterwarnings("ignore", ".*SESSION_STORE")  # the framework calls its session stores experimental
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(Path(folder)))
