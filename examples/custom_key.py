"""A key provider of your own. Put your hardware module or service in place of the cipher."""

import os

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from checkpoint_vault import Vault
from checkpoint_vault.errors import WrongKeyError


class DeviceKey:
    name = "device:slot-1"

    def __init__(self, root_key: bytes):
        self._cipher = AESGCM(root_key)

    def wrap(self, data_key: bytes, context: bytes) -> bytes:
        nonce = os.urandom(12)
        return nonce + self._cipher.encrypt(nonce, data_key, context)

    def unwrap(self, wrapped: bytes, context: bytes) -> bytes:
        try:
            return self._cipher.decrypt(wrapped[:12], wrapped[12:], context)
        except (InvalidTag, ValueError):
            raise WrongKeyError(f"{self.name} did not wrap this data key.") from None


if __name__ == "__main__":
    with Vault(":memory:", key=DeviceKey(os.urandom(32)), create=True):
        print(f"Made a vault under {DeviceKey.name}")
