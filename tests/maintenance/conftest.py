import pytest

from tests.maintenance.helpers import Site


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path, count=5)


@pytest.fixture
def empty(tmp_path):
    return Site(tmp_path)


@pytest.fixture(params=[False, True], ids=["default", "encrypt_state"])
def encrypt_state(request):
    return request.param


@pytest.fixture
def small_pages(monkeypatch):
    monkeypatch.setattr("checkpoint_vault.vault.checked_backend.PAGE_SIZE", 2)
    monkeypatch.setattr("checkpoint_vault.maintenance.access._BATCH", 2)
