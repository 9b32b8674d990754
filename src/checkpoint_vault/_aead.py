"""All of the package's encryption: AES-256-GCM, stored as nonce, ciphertext and tag, and HKDF to derive its keys.

Why this use of it is safe:

- Every key is 256 random bits, is derived from such a key by HKDF, or comes from a passphrase through Argon2id with a
  new salt.
- Every encryption draws its own 96-bit nonce from the operating system. No caller can choose one, and there is no
  counter for a fork, a restored backup or a second machine to repeat.
- Random nonces are good for 2^32 encryptions under one key, where the chance of any repeat is below 2^-32. A payload's
  key serves the saves of one document id, or of one scope's stores inside sessions. A data key serves new records, and
  a root key is used a few times a rotation. Rotation replaces the first two.
- Associated data is a required argument. Each caller binds the ciphertext to its place: moved, it fails to decrypt.
- The 128-bit tag is checked before any plaintext is returned.

GCM does not hide lengths, so records and payloads are padded before they come here. Nor does it commit to a key: that
matters only to someone who can choose two of the keys, and so can read the data already.
"""

import os

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256, Hash
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

KEY_SIZE = 32
_NONCE_SIZE = 12
_TAG_SIZE = 16
OVERHEAD = _NONCE_SIZE + _TAG_SIZE
MAX_SIZE = 2**31 - 1 - OVERHEAD
"""The longest plaintext that `cryptography` encrypts and decrypts in one call."""


def new_key() -> bytes:
    return os.urandom(KEY_SIZE)


def derive_key(key: bytes, purpose: bytes) -> bytes:
    """Return a key that is independent of those derived from `key` for any other `purpose`."""
    return HKDF(SHA256(), KEY_SIZE, salt=None, info=purpose).derive(key)


def sha256(data: bytes) -> bytes:
    digest = Hash(SHA256())
    digest.update(data)
    return digest.finalize()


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
            return self._gcm.decrypt(sealed[:_NONCE_SIZE], memoryview(sealed)[_NONCE_SIZE:], associated)
        except InvalidTag:
            return None
