import pytest

from checkpoint_vault.errors import KeyDeniedError, KeyUnavailableError, SetupError, WrongKeyError
from checkpoint_vault.keys import AzureKeyVaultKey
from checkpoint_vault.keys.address import resolve_key
from checkpoint_vault.maintenance import rotate
from checkpoint_vault.vault.vault import Vault
from tests.keys.helpers import failure, opens, set_environment, wrap
from tests.servers.azure_keyvault import StaticCredential


def test_a_wrapped_key_opens_after_azure_rotates_the_key(azure):
    name = azure.create_key()
    key = azure.provider(name)
    wrapped = wrap(key)
    azure.create_key(name)
    assert [wrapped[2:34].decode(), wrap(key)[2:34].decode()] == list(azure.keys[name])
    azure.forbidden = {"get", "wrapkey"}
    assert opens(azure.provider(name), wrapped)


def test_an_address_with_a_version_needs_no_get_and_uses_no_other_version(azure):
    name = azure.create_key(azure.create_key())
    first, second = (azure.provider(f"{name}/{version}") for version in azure.keys[name])
    azure.forbidden = {"get"}
    assert opens(first, wrap(first))
    failure(WrongKeyError, opens, second, wrap(first))
    assert "names a version" in failure(KeyDeniedError, wrap, azure.provider(name))
    failure(WrongKeyError, opens, azure.provider(), wrap(first))


def test_rotating_from_a_version_to_the_whole_key(azure, tmp_path):
    name, path = azure.create_key(), tmp_path / "vault.db"
    [version] = azure.keys[name]
    pinned, whole = azure.provider(f"{name}/{version}"), azure.provider(name)
    Vault(path, key=pinned, create=True).close()
    assert "same key" in failure(SetupError, rotate, path, key=pinned, new_key=whole)
    azure.create_key(name)
    assert rotate(path, key=pinned, new_key=whole).root_keys == [whole.name]
    failure(WrongKeyError, Vault, path, key=pinned)
    del azure.keys[name][version]
    Vault(path, key=whole).close()


def test_no_vault_is_made_under_a_key_that_may_not_unwrap(azure):
    azure.forbidden = {"unwrapkey"}
    failure(KeyDeniedError, Vault, ":memory:", key=azure.provider(), create=True)


@pytest.mark.parametrize("version", [b"../other/" + b"a" * 23, b"a" * 31 + b"?", b"a" * 31 + b"\n"])
def test_a_stored_version_that_is_not_one_is_never_sent(azure, version):
    failure(WrongKeyError, opens, azure.provider(), b"Z1" + version + bytes(256))
    assert not azure.requests


def test_an_own_credential(azure, monkeypatch):
    key_id = f"{azure.url}/keys/{azure.create_key()}"
    key = AzureKeyVaultKey(key_id, credential=StaticCredential())
    assert "certificate" in failure(KeyUnavailableError, wrap, key)
    set_environment(monkeypatch, azure.environment)
    assert opens(key, wrap(key))
    refused = AzureKeyVaultKey(key_id, credential=StaticCredential("hunter2"))
    assert "hunter2" not in failure(KeyDeniedError, wrap, refused)


def test_a_client_for_another_host_is_refused(azure):
    failure(SetupError, AzureKeyVaultKey, "https://vault.invalid/keys/root", client=azure.client())


def test_the_default_credential_is_made_once_and_again_after_a_refusal(azure, monkeypatch):
    sign_ins = []

    class Counting(StaticCredential):
        def get_token(self, *scopes, **options):
            sign_ins.append(self)
            return super().get_token(*scopes, **options)

    set_environment(monkeypatch, azure.environment)
    monkeypatch.setattr("azure.identity.DefaultAzureCredential", lambda: Counting("revoked"))
    key = resolve_key(azure.address())
    failure(KeyDeniedError, wrap, key)
    monkeypatch.setattr("azure.identity.DefaultAzureCredential", Counting)
    sign_ins.clear()
    assert opens(key, wrap(key))
    assert len(set(sign_ins)) == 1


def test_a_400_is_a_wrong_key_only_when_it_is_about_the_key(azure, monkeypatch):
    from azure.core.exceptions import ClientAuthenticationError

    class Refused(StaticCredential):
        def get_token(self, *scopes, **options):
            error = ClientAuthenticationError("The client secret has expired.")
            error.status_code = 400
            raise error

    set_environment(monkeypatch, azure.environment)
    key_id = f"{azure.url}/keys/{azure.create_key()}"
    key = AzureKeyVaultKey(key_id, credential=StaticCredential())
    wrapped = wrap(key)
    assert "Sign in" in failure(KeyDeniedError, opens, AzureKeyVaultKey(key_id, credential=Refused()), wrapped)
    azure.faults = [(400, "BadParameter"), (400, "BadRequest")]
    assert "HTTP 400" in failure(SetupError, opens, key, wrapped)
    failure(WrongKeyError, opens, key, wrapped)
    azure.api_versions = {"7.1"}
    assert "api_version" in failure(SetupError, opens, key, wrapped)
