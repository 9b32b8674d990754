"""Keep only a credential's name, so that a checkpoint loads with today's value."""

import asyncio
import os
import tempfile

from agent_framework import FileCheckpointStorage, SecretString, WorkflowCheckpoint

from checkpoint_vault import UnprotectableError, Vault, VaultedCheckpointStorage


async def main(folder):
    with Vault(f"{folder}/vault.db", key=f"file:{folder}/root.key", create=True) as vault:
        files = FileCheckpointStorage(f"{folder}/checkpoints")
        storage = VaultedCheckpointStorage(files, vault, config=["EXAMPLE_API_KEY"], config_only=True)

        os.environ["EXAMPLE_API_KEY"] = "made-up-key-of-monday"
        state = {"api_key": SecretString(os.environ["EXAMPLE_API_KEY"])}
        checkpoint_id = await storage.save(WorkflowCheckpoint("deploy", "graph", state=state))
        print("Saved with: ", state["api_key"].get_secret_value())

        os.environ["EXAMPLE_API_KEY"] = "made-up-key-of-friday"
        loaded = await storage.load(checkpoint_id)
        print("Loaded with:", loaded.state["api_key"].get_secret_value())

        try:
            await storage.save(WorkflowCheckpoint("deploy", "graph", state={"password": SecretString("undeclared")}))
        except UnprotectableError as error:
            print("config_only refuses any other secret:", error)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(folder))
