import threading

import pytest

from checkpoint_vault import ScopedVaults, Vault
from checkpoint_vault.keys import FileKey
from tests.stores.conftest import cosmos, encrypt_state, postgres, redis, state_root  # noqa: F401


class KeyService:
    """A root key that counts its unwraps, and can be made to fail or to wait."""

    name = "service:tenant"

    def __init__(self, path):
        self._key, self.unwraps, self.error = FileKey(path), 0, None
        self._key.create_if_absent()
        self.asked, self.answers = threading.Event(), threading.Event()
        self.answers.set()

    def wrap(self, data_key, context):
        return self._key.wrap(data_key, context)

    def unwrap(self, wrapped, context):
        self.unwraps += 1
        self.asked.set()
        assert self.answers.wait(60)
        if self.error:
            raise self.error("The service says no.")
        return self._key.unwrap(wrapped, context)

    def stall(self):
        self.asked.clear()
        self.answers.clear()


@pytest.fixture
def service(tmp_path):
    key = KeyService(tmp_path / "service.key")
    yield key
    key.answers.set()


@pytest.fixture
def opened():
    """The scope and the thread of each call of the function that `vaults` was given."""
    return []


@pytest.fixture
def vaults(tmp_path, opened):
    def open_vault(scope):
        opened.append((scope, threading.current_thread()))
        return Vault(tmp_path / f"{scope}.db", key=f"file:{tmp_path / scope}.key", create=True)

    with ScopedVaults(open_vault) as scoped:
        yield scoped
