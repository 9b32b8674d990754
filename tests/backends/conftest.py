import contextlib

import pytest

from checkpoint_vault.backends.address import resolve_backend
from tests.servers.cosmos import cosmos  # noqa: F401
from tests.servers.postgres import postgres  # noqa: F401


@pytest.fixture
def connect():
    """Open a location, and close it when the test ends."""
    with contextlib.ExitStack() as stack:
        yield lambda location: stack.enter_context(contextlib.closing(resolve_backend(location)))
