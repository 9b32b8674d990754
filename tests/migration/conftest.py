from tests.hosted.conftest import state_root  # noqa: F401
from tests.maintenance.conftest import encrypt_state, wait_for_workers  # noqa: F401
from tests.servers.cosmos import cosmos  # noqa: F401
from tests.servers.postgres import postgres  # noqa: F401
from tests.servers.redis import redis  # noqa: F401
