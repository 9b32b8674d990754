import pytest

from checkpoint_vault.backends.address import resolve_backend
from checkpoint_vault.testing import VaultBackendContract


class TestContract(VaultBackendContract):
    @pytest.fixture
    def open_backend(self, cosmos):
        url = cosmos.new_url()
        return lambda: resolve_backend(url)
