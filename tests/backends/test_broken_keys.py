"""The contract passes a sound key provider, and catches each fault that is added to it."""

import inspect
import os

import pytest
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from checkpoint_vault.errors import WrongKeyError
from checkpoint_vault.testing import KeyProviderContract


class Sound:
    name = "test key"

    def __init__(self):
        self.cipher = AESGCM(os.urandom(32))

    def wrap(self, data_key, context):
        nonce = os.urandom(12)
        return nonce + self.cipher.encrypt(nonce, data_key, context)

    def unwrap(self, wrapped, context):
        try:
            return self.cipher.decrypt(wrapped[:12], wrapped[12:], context)
        except (InvalidTag, ValueError):
            return self.refuse()

    def refuse(self):
        raise WrongKeyError("Another key wrapped this.")


class TestSound(KeyProviderContract):
    @pytest.fixture
    def make_key(self):
        return Sound


class IgnoresContext(Sound):
    def wrap(self, data_key, context):
        return super().wrap(data_key, b"")

    def unwrap(self, wrapped, context):
        return super().unwrap(wrapped, b"")


class SharesOneKey(Sound):
    def __init__(self):
        self.cipher = AESGCM(bytes(32))


class AppendsTheDataKey(Sound):
    def wrap(self, data_key, context):
        return super().wrap(data_key, context) + data_key

    def unwrap(self, wrapped, context):
        return super().unwrap(wrapped[:-32], context)


class StripsTheDataKey(Sound):
    def unwrap(self, wrapped, context):
        return super().unwrap(wrapped, context).strip()


class ReturnsGarbage(Sound):
    def refuse(self):
        return bytes(32)


class TellsTheDataKey(Sound):
    def wrap(self, data_key, context):
        self.last = data_key
        return super().wrap(data_key, context)

    def refuse(self):
        raise WrongKeyError("Another key wrapped this.") from ValueError(self.last.hex())


class ReplacesItsKey(Sound):
    def create_if_absent(self):
        self.cipher = AESGCM(os.urandom(32))
        return False


@pytest.mark.parametrize(
    ("broken", "duty"),
    [
        (IgnoresContext, "another_context_is_wrong"),
        (SharesOneKey, "another_key_is_wrong"),
        (AppendsTheDataKey, "the_data_key_is_not_shown"),
        (AppendsTheDataKey, "a_changed_wrapped_key_is_wrong"),
        (StripsTheDataKey, "unwraps_what_it_wrapped"),
        (ReturnsGarbage, "foreign_bytes_are_wrong"),
        (TellsTheDataKey, "another_context_is_wrong"),
        (ReplacesItsKey, "creating_never_replaces_a_key"),
    ],
)
def test_the_fault_is_caught(broken, duty):
    test = getattr(KeyProviderContract(), f"test_{duty}")
    fixtures = {"key": broken(), "make_key": broken}
    with pytest.raises((AssertionError, WrongKeyError, pytest.fail.Exception)):
        test(*(fixtures[name] for name in inspect.signature(test).parameters))
