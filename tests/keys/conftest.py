import os

import keyring.backend
import keyring.core
import pytest

from tests.servers.azure_keyvault import KeyVaultServer
from tests.servers.gcp_kms import GcpKmsServer, static_credentials
from tests.servers.hashicorp import HashiCorpServer
from tests.servers.kms import KmsServer


class MemoryKeyring(keyring.backend.KeyringBackend):
    """Takes 2,560 bytes an entry, as Windows does."""

    priority = 0

    def __init__(self):
        self.entries = {}

    def get_password(self, service, name):
        return self.entries.get((service, name))

    def set_password(self, service, name, text):
        if len(text.encode("utf-16-le")) > 2560:
            raise OSError("too long")
        self.entries[service, name] = text


@pytest.fixture
def use_keyring(monkeypatch):
    return lambda backend: monkeypatch.setattr(keyring.core, "_keyring_backend", backend)


@pytest.fixture
def memory_keyring(use_keyring):
    backend = MemoryKeyring()
    use_keyring(backend)
    return backend


@pytest.fixture(scope="session")
def hashicorp(tmp_path_factory):
    with HashiCorpServer(tmp_path_factory.mktemp("hashicorp")) as server:
        yield server


@pytest.fixture(scope="session")
def kms(tmp_path_factory):
    with KmsServer(tmp_path_factory.mktemp("kms")) as server:
        yield server


@pytest.fixture
def azure(tmp_path):
    with KeyVaultServer(tmp_path) as server:
        yield server


@pytest.fixture
def gcp(tmp_path, monkeypatch):
    """The default credential chain is replaced, since it would probe the metadata address."""
    for name in [name for name in os.environ if name.startswith(("GOOGLE_", "CLOUDSDK_"))]:
        monkeypatch.delenv(name)
    with GcpKmsServer(tmp_path) as server:
        monkeypatch.setattr("google.auth.default", lambda **_: (static_credentials(), None))
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", server.certificate)
        yield server
