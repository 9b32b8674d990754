"""Store providers for Foundry hosting. Needs the `foundry` extra."""

from .adapters.foundry import VaultedCheckpointStoreProvider, VaultedSessionStoreProvider

__all__ = ["VaultedCheckpointStoreProvider", "VaultedSessionStoreProvider"]
