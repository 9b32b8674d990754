"""Fixtures for every test."""

import pytest
from agent_framework import FileCheckpointStorage

from checkpoint_vault import Vault, VaultedCheckpointStorage


@pytest.fixture
def vault_path(tmp_path):
    return tmp_path / "vault.db"


@pytest.fixture
def key(tmp_path):
    return f"file:{tmp_path / 'root.key'}"


@pytest.fixture
def vault(vault_path, key):
    with Vault(vault_path, key=key, create=True) as opened:
        yield opened


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "checkpoints"


@pytest.fixture
def bare(folder):
    return FileCheckpointStorage(folder)


@pytest.fixture
def storage(bare, vault):
    return VaultedCheckpointStorage(bare, vault)


@pytest.fixture
def no_wait(monkeypatch):
    """Skip the five seconds for which a command waits for other workers."""
    monkeypatch.setattr("checkpoint_vault.maintenance.access.wait_for_workers", lambda: None)
