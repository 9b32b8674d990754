"""A stand-in for Cosmos DB on loopback. Import the fixture `cosmos`, or use `CosmosServer` as a context manager."""

import base64
import os
import secrets
import signal

import pytest

from .common import TOOLS, Server, free_port, need_module, need_program, pause, paused, unavailable


class CosmosServer(Server):
    """@vercel/cosmosdb-server. Its data is in memory, so `stop()` freezes the process and `start()` thaws it."""

    key = base64.b64encode(b"not a real account key; the stand-in checks none").decode()
    key_variable = "TEST_COSMOS_KEY"

    def __init__(self, folder):
        self.sdk = need_module("azure.cosmos")
        script = TOOLS / "cosmos/node_modules/@vercel/cosmosdb-server/lib/cli.js"
        if not script.exists():
            unavailable("the npm package @vercel/cosmosdb-server is not installed")
        port = free_port()
        command = [need_program("node"), script, "--host", "127.0.0.1", "-p", str(port), "--no-ssl"]
        super().__init__(command, port, folder / "cosmos.log")
        self.endpoint = f"http://127.0.0.1:{port}"

    def new_url(self):
        """The address of a container that does not exist yet. It has a query, so append `&timeout=1`.

        It names `key_variable`, which entering the `with` block sets for this process and those it starts.
        """
        database = f"db{secrets.token_hex(6)}"
        return f"cosmos://127.0.0.1:{self.port}/{database}/vault?tls=off&key_env={self.key_variable}"

    def client(self, **options):
        return self.sdk.CosmosClient(self.endpoint, self.key, enable_endpoint_discovery=False, **options)

    def start(self):
        if self.process is None:
            return super().start()
        self.process.send_signal(signal.SIGCONT)
        return self

    def stop(self):
        pause(self.process)

    def frozen(self):
        return paused(self.process)

    def __enter__(self):
        os.environ[self.key_variable] = self.key
        return self.start()

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()


@pytest.fixture(scope="module")
def cosmos(tmp_path_factory):
    with CosmosServer(tmp_path_factory.mktemp("cosmos")) as server:
        yield server
