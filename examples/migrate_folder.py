"""Encrypt a folder of checkpoints that were saved without the wrapper."""

import asyncio
import secrets
import tempfile
from pathlib import Path

from agent_framework import FileCheckpointStorage, WorkflowCheckpoint

from checkpoint_vault import Vault, VaultedCheckpointStorage
from checkpoint_vault.maintenance import migrate, scan

with tempfile.TemporaryDirectory() as temporary:
    root = Path(temporary)
    bare = FileCheckpointStorage(root / "checkpoints")
    old = WorkflowCheckpoint("deploy", "graph", "old", state={"client": {"api_key": secrets.token_hex(16)}})
    asyncio.run(bare.save(old))
    print("before:", [(finding.kind, finding.path) for finding in scan(bare.storage_path).findings])

    with Vault(root / "vault.db", key=f"file:{root / 'root.key'}", create=True) as vault:
        report = migrate(vault, bare.storage_path, dry_run=False)
        print("migrated:", report.migrated_count, "failed:", report.failed_count)
        print("clean afterwards:", scan(bare.storage_path, vault=vault).ok)
        print("loads equal:", asyncio.run(VaultedCheckpointStorage(bare, vault).load("old")) == old)
