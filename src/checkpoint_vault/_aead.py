"""All of the package's encryption: AES-256-GCM from `cryptography`, stored as nonce, ciphertext and tag.

Why this use of it is safe:

- Every key is 256 random bits, or comes from a passphrase through Argon2id with a new salt.
- Every encryption draws its own 96-bit nonce from the operating system. No caller can choose one, and there is no
  counter for a fork, a restored backup or a second machine to repeat.
- Random nonces are good for 2^32 encryptions under one key, where the chance of any repeat is below 2^-32. A payload's
  key is used once and a root key a few times a rotation. Only a data key is used often, and rotation replaces it.
- Associated data is a required argument. Each caller binds the ciphertext to its place: moved, it fails to decrypt.
- The 128-bit tag is checked before any plaintext is returned.

GCM does not hide lengths, so records and payloads are padded before they come here. Nor does it commit to a key: that
matters only to someone who can choose two of the keys, and so can read the data already.
"""

import os

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

KEY_SIZE = 32
_NONCE_SIZE = 12
_TAG_SIZE = 16
OVERHEAD = _NONCE_SIZE + _TAG_SIZE


def new_key() -> bytes:
    return os.urandom(KEY_SIZE)


class Cipher:
    """Encrypts and decrypts under one key of `KEY_SIZE` bytes. It can be kept, and shared between threads."""

    def __init__(self, key: bytes) -> None:
        self._gcm = AESGCM(key)

    def encrypt(self, plaintext: bytes, associated: bytes) -> bytes:
        """Encrypt `plaintext`, which grows by `OVERHEAD` bytes. `associated` is authenticated but not stored."""
        nonce = os.urandom(_NONCE_SIZE)
        return nonce + self._gcm.encrypt(nonce, plaintext, associated)

    def decrypt(self, sealed: bytes, associated: bytes) -> bytes | None:
        """Return the plaintext, or `None` for anything that is not authentic."""
        if len(sealed) < OVERHEAD:
            return None
        try:
            return self._gcm.decrypt(sealed[:_NONCE_SIZE], sealed[_NONCE_SIZE:], associated)
        except InvalidTag:
            return None
