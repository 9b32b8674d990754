import os

import pytest

from tests.servers.cosmos import cosmos  # noqa: F401
from tests.servers.postgres import postgres  # noqa: F401


@pytest.fixture(params=[False, True], ids=["readable", "encrypted"])
def encrypt_state(request):
    return request.param


@pytest.fixture
def state_root(tmp_path, monkeypatch):
    """Where Foundry hosts keep their state, with no setting of the developer's that could point them at Azure."""
    for name in list(os.environ):
        if name.startswith(("FOUNDRY_", "AGENTSERVER_", "OTEL_", "APPLICATIONINSIGHTS_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AGENTSERVER_STATE_ROOT", str(tmp_path / "host"))
    monkeypatch.setattr("azure.identity.aio.DefaultAzureCredential", lambda: pytest.fail("the host went for Azure"))
    return tmp_path / "host"
