"""Opens wrapped keys from the description in docs/format.md alone, and holds the example provider to the contract."""

import os
import runpy
import struct
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.argon2 import Argon2id

from checkpoint_vault.keys import EnvKey, PassphraseKey
from checkpoint_vault.testing import KeyProviderContract
from tests.keys.helpers import CONTEXT, DATA_KEY, wrap


def test_a_key_wrapped_under_a_variable(monkeypatch):
    root_key = os.urandom(32)
    monkeypatch.setenv("KEY", root_key.hex())
    wrapped = wrap(EnvKey("KEY"))
    assert AESGCM(root_key).decrypt(wrapped[2:14], wrapped[14:], b"L1" + CONTEXT) == DATA_KEY


def test_a_key_wrapped_under_a_passphrase():
    wrapped = wrap(PassphraseKey("several random words"))
    memory, passes, lanes, salt = struct.unpack(">IBB16s", wrapped[2:24])
    argon2 = Argon2id(salt=salt, length=32, iterations=passes, lanes=lanes, memory_cost=memory)
    key = argon2.derive(b"several random words")
    assert AESGCM(key).decrypt(wrapped[24:36], wrapped[36:], wrapped[:24] + CONTEXT) == DATA_KEY


class TestExample(KeyProviderContract):
    @pytest.fixture
    def make_key(self):
        key_type = runpy.run_path(Path(__file__).parents[2] / "examples" / "custom_key.py")["DeviceKey"]
        return lambda: key_type(os.urandom(32))
