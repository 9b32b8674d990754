"""Keep a checkpoint readable. Only its secrets, their copies and what looks like a credential are encrypted."""

import asyncio
import json
import tempfile
from pathlib import Path

from agent_framework import FileCheckpointStorage, SecretString, WorkflowCheckpoint

from checkpoint_vault import Vault, VaultedCheckpointStorage


async def main(folder):
    token = SecretString("made-up-token-7c1f")
    state = {"token": token, "header": f"Bearer {token.get_secret_value()}", "url": "https://api.example.com"}
    with Vault(folder / "vault.db", key=f"file:{folder}/root.key", create=True) as vault:
        storage = VaultedCheckpointStorage(FileCheckpointStorage(folder / "checkpoints"), vault, encrypt_state=False)
        await storage.save(WorkflowCheckpoint("deploy", "graph", "c1", state=state))
        print("Stored:", json.dumps(json.loads((folder / "checkpoints/c1.json").read_text())["state"], indent=2))
        print("Loaded:", (await storage.load("c1")).state["header"])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(Path(folder)))
