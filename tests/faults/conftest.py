import os

import pytest

from tests.faults.ledger import Ledger, Site, names

collect_ignore_glob = [] if hasattr(os, "fork") else ["test_*.py"]


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


@pytest.fixture
def ledger(site):
    return Ledger(site, names("kept", 2))
