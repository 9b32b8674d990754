import contextlib

import pytest

from checkpoint_vault.backends import SQLiteBackend
from checkpoint_vault.testing import VaultBackendContract


class TestFile(VaultBackendContract):
    @pytest.fixture
    def open_backend(self, tmp_path):
        return lambda: SQLiteBackend(tmp_path / "vault.db")


class TestMemory(VaultBackendContract):
    @pytest.fixture
    def open_backend(self, monkeypatch):
        """A vault in memory has one connection, so every user shares it and it is closed last."""
        backend = SQLiteBackend(":memory:")
        with contextlib.closing(backend), monkeypatch.context() as patch:
            patch.setattr(backend, "close", lambda: None)
            yield lambda: backend
