import weakref

import pytest

from checkpoint_vault.vault.shared import SharedRecords
from tests.maintenance.helpers import Site
from tests.servers.cosmos import cosmos  # noqa: F401
from tests.servers.postgres import postgres  # noqa: F401
from tests.servers.redis import redis  # noqa: F401


@pytest.fixture(autouse=True)
def wait_for_workers(monkeypatch):
    """In place of a command's five-second wait, every vault that the test has opened forgets its records.

    The value is a list. Functions that a test adds to it are called first, as the work that goes on during the wait.
    """
    caches, meanwhile, real = weakref.WeakSet(), [], SharedRecords.__init__

    def wait():
        while meanwhile:
            meanwhile.pop(0)()
        for cache in list(caches):
            cache.forget()

    monkeypatch.setattr(SharedRecords, "__init__", lambda self, *given: real(self, *given) or caches.add(self))
    monkeypatch.setattr("checkpoint_vault.maintenance.access.wait_for_workers", wait)
    return meanwhile


@pytest.fixture
def site(tmp_path):
    """Five checkpoints, which have a secrets record each and share a key record."""
    return Site(tmp_path, count=5)


@pytest.fixture
def empty(tmp_path):
    return Site(tmp_path)


@pytest.fixture(params=[False, True], ids=["readable", "encrypted"])
def encrypt_state(request):
    return request.param


@pytest.fixture
def small_pages(monkeypatch):
    monkeypatch.setattr("checkpoint_vault.vault.checked_backend.PAGE_SIZE", 2)
