import pytest

from tests.hosted.conftest import state_root  # noqa: F401
from tests.servers.cosmos import cosmos  # noqa: F401
from tests.servers.postgres import postgres  # noqa: F401
from tests.servers.redis import redis  # noqa: F401


@pytest.fixture(params=[False, True], ids=["readable", "encrypted"])
def encrypt_state(request):
    return request.param
