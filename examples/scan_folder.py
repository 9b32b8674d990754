"""Find cleartext in a checkpoint folder, inside pickles too, with no vault and no key."""

import asyncio
import tempfile
from pathlib import Path

from agent_framework import FileCheckpointStorage, Message, WorkflowCheckpoint

from checkpoint_vault.maintenance import scan


async def main(folder):
    key = "sk-" + "madeUp0123456789" * 3
    state = {"db": {"password": "made-up-password"}, "chat": [Message("user", [f"My key is {key}"])], "max_tokens": 500}
    await FileCheckpointStorage(folder).save(WorkflowCheckpoint("support", "graph", "c1", state=state))
    report = scan(folder)
    for finding in report.findings:
        print(Path(finding.file).name, finding.kind, finding.path)
    print("Clean:", report.ok)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(Path(folder)))
