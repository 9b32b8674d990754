import asyncio
import os
import shutil
import sys

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.support")
pytest_plugins = ["tests.support.fixtures"]

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

if sys.platform == "win32":
    # Under Wine, an event loop now and then sleeps on although a thread has handed it a result. So limit each sleep.
    _select = asyncio.IocpProactor.select
    asyncio.IocpProactor.select = lambda self, timeout=None: _select(
        self, 0.1 if timeout is None else min(timeout, 0.1)
    )


@pytest.fixture(autouse=True)
def isolated_environment(monkeypatch, tmp_path_factory):
    """No test, and no process it starts, sees the developer's home folder, keyring or cloud credentials."""
    for name in list(os.environ):
        if name.startswith(("CHECKPOINT_VAULT_", "AWS_", "AZURE_", "VAULT_", "PG", "XDG_", "DBUS_")):
            monkeypatch.delenv(name)
    home = tmp_path_factory.mktemp("home")
    for name in ("HOME", "USERPROFILE", "XDG_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(home))
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", "keyring.backends.fail.Keyring")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    yield
    shutil.rmtree(home, ignore_errors=True)  # under Wine, each look-up slows with the number of folders beside it
