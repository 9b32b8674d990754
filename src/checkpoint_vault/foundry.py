"""Store providers for Foundry hosting. Needs the `foundry` extra."""

from .stores.hosts.foundry import (
    VaultedApprovalStoreProvider,
    VaultedCheckpointStoreProvider,
    VaultedSessionStoreProvider,
)

__all__ = ["VaultedApprovalStoreProvider", "VaultedCheckpointStoreProvider", "VaultedSessionStoreProvider"]
