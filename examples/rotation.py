"""Replace a vault's root key and data key while a worker keeps running. It writes only to a temporary folder."""

import asyncio
import contextlib
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from agent_framework import FileCheckpointStorage, SecretString, WorkflowCheckpoint

from checkpoint_vault import Vault, VaultedCheckpointStorage, WrongKeyError


def run(command: str) -> None:
    print(f"\n$ checkpoint-vault {command}", flush=True)
    subprocess.run([sys.executable, "-m", "checkpoint_vault.cli", *shlex.split(command)], check=True)


async def save(storage: VaultedCheckpointStorage, name: str) -> None:
    await storage.save(WorkflowCheckpoint("billing", "graph", name, state={"token": SecretString(f"token-of-{name}")}))


async def main() -> None:
    run("init --vault vault.db --key file:old.key")
    with Vault("vault.db", key="file:old.key") as vault:
        worker = VaultedCheckpointStorage(FileCheckpointStorage("checkpoints"), vault)
        await save(worker, "first")
        stored = Path("checkpoints/first.json").read_bytes()

        run("rotate --vault vault.db --key file:old.key")
        await save(worker, "second")
        print("\nThe worker goes on saving, without a restart.")

        run("key add file:new.key --vault vault.db --key file:old.key")
        run("rotate --vault vault.db --key file:old.key --new-key file:new.key")
        try:
            await save(worker, "third")
        except WrongKeyError as error:
            print(f"\nThe worker has only the replaced root key, so its save fails: {error}")

    Path("old.key").unlink()
    run("verify checkpoints --vault vault.db --key file:new.key")
    with Vault("vault.db", key="file:new.key") as vault:
        worker = VaultedCheckpointStorage(FileCheckpointStorage("checkpoints"), vault)
        token = (await worker.load("first")).state["token"]
    print("\nThe secret is back with the new key alone:", token.get_secret_value() == "token-of-first")
    print("The checkpoint file is unchanged:", Path("checkpoints/first.json").read_bytes() == stored)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        asyncio.run(main())
