"""Store providers for Foundry hosting. Needs the `foundry` extra."""

from .stores.foundry import VaultedCheckpointStoreProvider, VaultedSessionStoreProvider

__all__ = ["VaultedCheckpointStoreProvider", "VaultedSessionStoreProvider"]
