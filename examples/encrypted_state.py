"""Encrypt everything in a checkpoint but its routing fields, and notice when those are changed."""

import asyncio
import json
import tempfile
from pathlib import Path

from agent_framework import FileCheckpointStorage, WorkflowCheckpoint

from checkpoint_vault import IntegrityError, Vault, VaultedCheckpointStorage


async def main(folder):
    with Vault(folder / "vault.db", key=f"file:{folder}/root.key") as vault:
        storage = VaultedCheckpointStorage(FileCheckpointStorage(folder / "checkpoints"), vault, encrypt_state=True)
        await storage.save(WorkflowCheckpoint("support", "graph", "c1", state={"chat": ["My PIN is 0000"]}))

        file = folder / "checkpoints/c1.json"
        stored = json.loads(file.read_text())
        print("Stored:", {name: stored[name] for name in ("workflow_name", "checkpoint_id", "state")})
        print("Loaded:", (await storage.load("c1")).state)

        file.write_text(json.dumps(stored | {"iteration_count": 7}))
        try:
            await storage.load("c1")
        except IntegrityError as error:
            print("After an edit:", error)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(Path(folder)))
