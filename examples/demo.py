"""A deployment waits for a person's approval while it holds a credential. Run with `make demo`."""

import asyncio
import contextlib
import json
import logging
import os
import secrets
import sqlite3
import stat
import subprocess
import sys
import tempfile
import textwrap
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

from checkpoint_vault import Protection, Vault, WrongKeyError, maintenance

MARKER = "__checkpoint_vault__"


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


@contextlib.contextmanager
def protected_storage(root, key):
    with Vault(root / "vault.db", key=f"file:{root / key}") as vault:
        yield Protection(vault).wrap(FileCheckpointStorage(root / "checkpoints"))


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
    maintenance.init(root / "vault.db", key=f"file:{root / 'old.key'}")
    with protected_storage(root, "old.key") as storage:
        result = await build(storage).run(api_key)
        latest = await storage.get_latest(workflow_name="deploy")
    print(f"   Process {os.getpid()} pauses and asks: {result.get_request_info_events()[0].data}")
    return root / "checkpoints" / f"{latest.checkpoint_id}.json"


def show_file(root, file):
    stored = json.loads(file.read_text())
    stored["metadata"][MARKER]["payload"] = stored["metadata"][MARKER]["payload"][:40] + "..."
    shown = {name: stored[name] for name in ("workflow_name", "checkpoint_id", "state", "metadata")}
    print(textwrap.indent(json.dumps(shown, indent=2), "   "), end="\n\n")
    for path in (file.parent, file, root / "vault.db", root / "old.key"):
        print(f"   {stat.filemode(path.stat().st_mode)}  {path.relative_to(root)}")


def show_record(root, file):
    """Print the record that holds the API key. The marker names it after the key record (see docs/format.md)."""
    _, record_id = json.loads(file.read_text())["metadata"][MARKER]["records"]
    with contextlib.closing(sqlite3.connect(root / "vault.db")) as db:
        [record] = db.execute("SELECT data FROM vault_records WHERE id = ?", [record_id]).fetchone()
    data_key, sealed = int.from_bytes(record[4:8]), record[16 + int.from_bytes(record[12:16]) :]
    print(f"   Record {record_id}, under data key {data_key}: {sealed[:16].hex()}... ({len(sealed)} bytes)")


def rotate(root, file):
    stored, old, new = file.read_bytes(), f"file:{root / 'old.key'}", f"file:{root / 'new.key'}"
    maintenance.add_key(root / "vault.db", new, key=old)
    report = maintenance.rotate(root / "vault.db", key=old, new_key=new)
    print(
        f"   {report.rotated} records were encrypted again. The checkpoint is unchanged: {file.read_bytes() == stored}"
    )
    show_record(root, file)
    try:
        Vault(root / "vault.db", key=old).close()
    except WrongKeyError:
        print("   The old root key no longer opens the vault.")


async def resume(root):
    with protected_storage(root, "new.key") as storage:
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
        print("\n2. The same storage, wrapped")
        file = asyncio.run(pause(root, api_key))
        print("\n3. The stored checkpoint (shortened) has routing fields and ciphertext")
        show_file(root, file)
        print("\n4. The API key is not in that file, but in the vault")
        show_record(root, file)
        print("\n5. With no worker running, the root key and the data key are replaced")
        rotate(root, file)
        print("\n6. A second process, with the new root key, approves", flush=True)
        subprocess.run([sys.executable, __file__, "--resume", folder], check=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--resume"]:
        asyncio.run(resume(Path(sys.argv[2])))
    else:
        main()
