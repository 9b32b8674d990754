"""The wrapper for AG-UI's snapshot store. Needs the `ag-ui` extra."""

from .stores.hosts.ag_ui import VaultedSnapshotStore

__all__ = ["VaultedSnapshotStore"]
