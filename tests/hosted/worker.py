"""Resumes the paused workflow, knowing only what its environment says about the servers."""

import asyncio
import os

from checkpoint_vault import Vault, VaultedCheckpointStorage
from tests.hosted.cosmos_storage import cosmos_storage
from tests.workflows.parts import gated, resume, revealed


async def main():
    with Vault(os.environ["VAULT_LOCATION"], key=os.environ["KEY_ADDRESS"]) as vault:
        for database in os.environ["DATABASES"].split():
            async with cosmos_storage(os.environ["COSMOS_ENDPOINT"], os.environ["COSMOS_KEY"], database) as bare:
                used = []
                storage = VaultedCheckpointStorage(bare, vault, encrypt_state=database.startswith("encrypted"))
                await resume(gated(used), storage, "yes")
                print(*map(revealed, used))


if __name__ == "__main__":
    asyncio.run(main())
