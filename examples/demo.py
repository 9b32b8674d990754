"""A deployment waits for a person's approval while it holds a credential. Run with `make demo`."""

import asyncio
import json
import logging
import os
import secrets
import stat
import subprocess
import sys
import tempfile
from hashlib import sha256
from pathlib import Path

from agent_framework import (
    Executor,
    FileCheckpointStorage,
    SecretString,
    WorkflowBuilder,
    WorkflowContext,
    handler,
    response_handler,
)

from checkpoint_vault import Vault, VaultedCheckpointStorage


class Deployer(Executor):
    @handler
    async def prepare(self, api_key: SecretString, ctx: WorkflowContext) -> None:
        ctx.set_state("api_key", api_key)
        await ctx.request_info("Deploy to production?", str, request_id="approval")

    @response_handler
    async def deploy(self, question: str, answer: str, ctx: WorkflowContext[str, str]) -> None:
        api_key = ctx.get_state("api_key")
        await ctx.yield_output(f"Deployed with a {type(api_key).__name__}, fingerprint {fingerprint(api_key)}")


def fingerprint(secret):
    return sha256(secret.get_secret_value().encode()).hexdigest()[:12]


def build(storage):
    return WorkflowBuilder(name="deploy", start_executor=Deployer("deployer"), checkpoint_storage=storage).build()


def open_vault(root):
    return Vault(root / "vault.db", key=f"file:{root / 'root.key'}")


async def without_the_vault(root, api_key):
    logged = []
    collector = logging.Handler(logging.WARNING)
    collector.emit = lambda record: logged.append(record.getMessage())
    logging.getLogger("agent_framework").addHandler(collector)
    storage = FileCheckpointStorage(root / "bare")
    await build(storage).run(api_key)
    loadable = await storage.list_checkpoints(workflow_name="deploy")
    logging.getLogger("agent_framework").removeHandler(collector)
    print(f"   The run pauses, and leaves {len(loadable)} checkpoints to resume from. The framework only logs:")
    for message in logged[:1]:
        print(f"   ... {message[message.rfind('Failed to') :].partition('. ')[0]}")


async def pause(root, api_key):
    with open_vault(root) as vault:
        storage = VaultedCheckpointStorage(FileCheckpointStorage(root / "checkpoints"), vault)
        result = await build(storage).run(api_key)
        latest = await storage.get_latest(workflow_name="deploy")
    print(f"   Process {os.getpid()} pauses and asks: {result.get_request_info_events()[0].data}")
    return root / "checkpoints" / f"{latest.checkpoint_id}.json"


def show(root, file):
    stored = json.loads(file.read_text())
    shown = {"workflow_name": stored["workflow_name"], "state": {"api_key": stored["state"]["api_key"]}}
    print(f"   {json.dumps(shown)}\n")
    for path in (file.parent, file, root / "vault.db", root / "root.key"):
        print(f"   {stat.filemode(path.stat().st_mode)}  {path.relative_to(root)}")


async def resume(root):
    with open_vault(root) as vault:
        storage = VaultedCheckpointStorage(FileCheckpointStorage(root / "checkpoints"), vault)
        latest = await storage.get_latest(workflow_name="deploy")
        result = await build(storage).run(checkpoint_id=latest.checkpoint_id, responses={"approval": "yes"})
    print(f"   Process {os.getpid()} resumes: {result.get_outputs()[0]}")


def main():
    api_key = SecretString(f"sk-demo-{secrets.token_hex(16)}")
    print(f"A workflow holds a made-up API key, fingerprint {fingerprint(api_key)}.")
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        print("\n1. Bare FileCheckpointStorage")
        asyncio.run(without_the_vault(root, api_key))
        print("\n2. The same storage in VaultedCheckpointStorage")
        file = asyncio.run(pause(root, api_key))
        print("\n3. The stored checkpoint (shortened) has a reference where the key was")
        show(root, file)
        print("\n4. A second process, given only the folder, approves", flush=True)
        subprocess.run([sys.executable, __file__, "--resume", folder], check=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--resume"]:
        asyncio.run(resume(Path(sys.argv[2])))
    else:
        main()
