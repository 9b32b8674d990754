"""A real HashiCorp Vault in dev mode, with the transit engine mounted."""

import contextlib
import os
import secrets

from checkpoint_vault.keys import HashiCorpVaultKey

from .common import TOOLS, Server, free_port, need_module, need_program, paused


class HashiCorpServer(Server):
    """`with HashiCorpServer(folder) as server`. It keeps keys in memory: use `outage()` or `sealed()`, not `stop()`."""

    def __init__(self, folder):
        self.hvac = need_module("hvac")
        program = need_program("vault", TOOLS / "hashicorp" / "bin")
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        self.token = secrets.token_hex(12)
        self.environment = {"VAULT_TOKEN": self.token}
        super().__init__(
            [program, "server", "-dev", "-dev-no-store-token", f"-dev-listen-address=127.0.0.1:{port}"],
            port,
            folder / "hashicorp.log",
            env={
                "PATH": os.environ["PATH"],
                "HOME": str(folder),
                "VAULT_DEV_ROOT_TOKEN_ID": self.token,
                "SNOWFLAKE_DISABLE_PLATFORM_DETECTION": "true",
                "DBUS_SESSION_BUS_ADDRESS": f"unix:path={folder}/no-bus",
            },
        )

    def is_ready(self):
        return super().is_ready() and "Root Token" in self.log.read_text()

    def start(self):
        self.log.write_text("")
        super().start()
        self.client().sys.enable_secrets_engine("transit")
        return self

    __enter__ = start

    def client(self, token=None):
        return self.hvac.Client(self.url, token=token or self.token)

    def create_key(self, **options):
        name = f"key-{secrets.token_hex(4)}"
        self.client().secrets.transit.create_key(name, **options)
        return name

    def address(self, key=None):
        """The address of `key`, or of a new key. It needs `environment`."""
        return f"hashivault://127.0.0.1:{self.port}/{key or self.create_key()}?scheme=http"

    def provider(self, key=None, **options):
        return HashiCorpVaultKey(key or self.create_key(), **{"url": self.url, "token": self.token, **options})

    def outage(self):
        """The server accepts connections and never answers."""
        return paused(self.process)

    @contextlib.contextmanager
    def sealed(self):
        unseal_key = self.log.read_text().split("Unseal Key:")[1].split()[0]
        self.client().sys.seal()
        try:
            yield
        finally:
            self.client().sys.submit_unseal_key(unseal_key)
