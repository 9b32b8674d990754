"""A real Redis server on loopback. Import the fixture `redis`, or use `RedisServer` as a context manager."""

import pytest

from .common import Server, free_port, need_module, need_program


class RedisServer(Server):
    """Debian's redis-server. It writes nothing to disk."""

    def __init__(self, folder):
        self.sdk = need_module("redis")
        port = free_port()
        command = [need_program("redis-server"), "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
        super().__init__(command, port, folder / "redis.log", cwd=folder)
        self.url = f"redis://127.0.0.1:{port}"

    def provider(self, application_id, **options):
        provider_type = need_module("agent_framework_redis").RedisHistoryProvider
        return provider_type(redis_url=self.url, application_id=application_id, **options)

    def everything(self, application_id):
        """Every key of an application, and every item of its lists, as bytes."""
        with self.sdk.Redis.from_url(self.url) as client:
            parts = [
                part for key in client.scan_iter(f"*{application_id}*") for part in (key, *client.lrange(key, 0, -1))
            ]
        assert parts
        return b"\n".join(parts)


@pytest.fixture(scope="module")
def redis(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server
