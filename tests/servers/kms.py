"""moto, standing in for AWS KMS."""

import os
import sys

from checkpoint_vault.keys import AwsKmsKey

from .common import Server, free_port, need_module, paused

REGION = "eu-west-1"


class KmsServer(Server):
    """`with KmsServer(folder) as server`. It keeps keys in memory: use `outage()`, not `stop()`."""

    def __init__(self, folder):
        self.boto3 = need_module("boto3")
        need_module("moto")
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        self.environment = {
            "AWS_ACCESS_KEY_ID": "dummy-id",
            "AWS_SECRET_ACCESS_KEY": "dummy-secret",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": str(folder / "no-config"),
            "AWS_SHARED_CREDENTIALS_FILE": str(folder / "no-credentials"),
        }
        super().__init__(
            [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)],
            port,
            folder / "moto.log",
            env={"PATH": os.environ["PATH"], "HOME": str(folder), **self.environment},
        )

    def client(self):
        """Call it inside a test, where the developer's own AWS settings are out of sight."""
        session = self.boto3.Session("dummy-id", "dummy-secret", region_name=REGION)
        return session.client("kms", endpoint_url=self.url)

    def create_key(self):
        return self.client().create_key()["KeyMetadata"]["KeyId"]

    def address(self, key=None):
        """The address of `key`, or of a new key. It needs `environment`."""
        return f"awskms://{key or self.create_key()}?region={REGION}&endpoint={self.url}"

    def provider(self, key=None, **options):
        return AwsKmsKey(key or self.create_key(), client=self.client(), **options)

    def outage(self):
        """The server accepts connections and never answers."""
        return paused(self.process)
