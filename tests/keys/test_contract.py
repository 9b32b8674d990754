import secrets

import pytest

from checkpoint_vault.keys import EnvKey, FileKey, KeyringKey, PassphraseKey
from checkpoint_vault.keys.text import generate_key_text
from checkpoint_vault.testing import KeyProviderContract


class TestEnv(KeyProviderContract):
    @pytest.fixture
    def make_key(self, monkeypatch):
        def make():
            name = f"KEY_{secrets.token_hex(4)}"
            monkeypatch.setenv(name, generate_key_text())
            return EnvKey(name)

        return make


class TestFile(KeyProviderContract):
    @pytest.fixture
    def make_key(self, tmp_path):
        return lambda: FileKey(tmp_path / secrets.token_hex(4))


class TestKeyring(KeyProviderContract):
    @pytest.fixture
    def make_key(self, memory_keyring):
        return lambda: KeyringKey(secrets.token_hex(4))


class TestPassphrase(KeyProviderContract):
    @pytest.fixture
    def make_key(self, monkeypatch):
        monkeypatch.setattr("checkpoint_vault.keys.passphrase._COSTS", (19 * 1024, 2, 1))
        return lambda: PassphraseKey(secrets.token_hex(8))


class TestHashiCorp(KeyProviderContract):
    @pytest.fixture
    def make_key(self, hashicorp):
        return hashicorp.provider


class TestAws(KeyProviderContract):
    @pytest.fixture
    def make_key(self, kms):
        return kms.provider


class TestAzure(KeyProviderContract):
    @pytest.fixture
    def make_key(self, azure):
        return azure.provider


class TestGcp(KeyProviderContract):
    @pytest.fixture
    def make_key(self, gcp):
        return gcp.provider
