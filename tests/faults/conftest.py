import contextlib
import os
import tempfile
from pathlib import Path

import pytest

from checkpoint_vault import Vault
from checkpoint_vault.vault import checked_backend
from tests.faults.kinds import EVERY_KIND
from tests.faults.ledger import Ledger, Site, names
from tests.faults.scene import Database, Scene
from tests.faults.writes import hooks
from tests.servers.postgres import PostgresServer

collect_ignore_glob = [] if hasattr(os, "fork") else ["test_*.py"]


@pytest.fixture(autouse=True, scope="module")
def probed(tmp_path_factory):
    """The first wrapper of each kind in a process writes a sample. Those writes must not count as an operation's."""
    root = tmp_path_factory.mktemp("probed")
    with Vault(":memory:", key=f"file:{root / 'root.key'}", create=True) as vault:
        for kind in EVERY_KIND.values():
            kind(vault, root, str)


@pytest.fixture(autouse=True)
def without_workers(no_wait):
    """A command would wait five seconds for workers to read their records again. Only a `Crew` has any at work."""


@pytest.fixture(scope="package")
def postgres():
    with PostgresServer(fsync="off") as server:  # the server itself is never killed here
        yield server


@pytest.fixture(scope="package")
def databases(postgres):
    with contextlib.closing(Database(postgres)) as first, contextlib.closing(Database(postgres)) as second:
        yield first, second


@pytest.fixture
def back_end():
    return "SQLite"


@pytest.fixture
def scene(request, back_end, root, monkeypatch):
    """A scene on the `back_end`, with the hooks that show each write."""
    made = Scene(root, request.getfixturevalue("databases") if back_end == "PostgreSQL" else ())
    with hooks(monkeypatch), contextlib.closing(made):
        yield made


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


@pytest.fixture
def ledger(site):
    return Ledger(site, names("kept", 2))


@pytest.fixture
def root(tmp_path, monkeypatch):
    """An empty folder, in memory where there is such a place: no test that takes it needs a real sync.

    Pages are short, so a walk over the records takes several commits, as it does in a large vault.
    """
    monkeypatch.setattr(checked_backend, "PAGE_SIZE", 4)
    with tempfile.TemporaryDirectory(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else tmp_path) as folder:
        yield Path(folder).resolve()
