import pytest

from checkpoint_vault.errors import KeyDeniedError, KeyMissingError, KeyUnavailableError, SetupError, WrongKeyError
from checkpoint_vault.keys import HashiCorpVaultKey
from checkpoint_vault.keys.address import resolve_key
from tests.keys.helpers import failure, opens, wrap


def token_for(hashicorp, key, *operations):
    policy = "\n".join(f'path "transit/{operation}/{key}" {{ capabilities = ["update"] }}' for operation in operations)
    name = "-".join([key, *operations])
    hashicorp.client().sys.create_or_update_policy(name, policy)
    return hashicorp.client().auth.token.create(policies=[name])["auth"]["client_token"]


def test_a_misspelled_key_is_not_created(hashicorp):
    hashicorp.create_key()
    failure(KeyMissingError, wrap, hashicorp.provider("misspelled"))
    assert "misspelled" not in hashicorp.client().secrets.transit.list_keys()["data"]["keys"]


def test_the_documented_permissions_are_enough_and_needed(hashicorp):
    name = hashicorp.create_key()
    wrapped = wrap(hashicorp.provider(name, token=token_for(hashicorp, name, "encrypt", "decrypt")))
    worker = hashicorp.provider(name, token=token_for(hashicorp, name, "decrypt"))
    assert opens(worker, wrapped)
    failure(KeyDeniedError, wrap, worker)
    failure(KeyDeniedError, wrap, hashicorp.provider(name, token=token_for(hashicorp, name, "encrypt")))


@pytest.mark.parametrize("token", ["hunter2", "hunter2\nmore", "hunter2\u20ac", ""])
def test_a_bad_token_is_denied_and_not_shown(hashicorp, token):
    assert "hunter2" not in failure(KeyDeniedError, wrap, hashicorp.provider(token=token))


def test_a_sealed_server_is_unavailable(hashicorp):
    key = hashicorp.provider()
    wrapped = wrap(key)
    with hashicorp.sealed():
        assert "sealed" in failure(KeyUnavailableError, opens, key, wrapped)


def test_key_versions(hashicorp):
    name, transit = hashicorp.create_key(), hashicorp.client().secrets.transit
    key = hashicorp.provider(name)
    wrapped = wrap(key)
    transit.rotate_key(name)
    assert opens(key, wrapped)
    failure(WrongKeyError, opens, hashicorp.provider(), wrap(key))
    transit.update_key_configuration(name, min_decryption_version=2)
    assert "min_decryption_version" in failure(WrongKeyError, opens, key, wrapped)
    assert opens(key, wrap(key))


@pytest.mark.parametrize("options", [{"derived": True}, {"key_type": "chacha20-poly1305"}, {"key_type": "rsa-2048"}])
def test_other_key_types(hashicorp, options):
    key = hashicorp.provider(hashicorp.create_key(**options))
    assert opens(key, wrap(key))
    failure(WrongKeyError, key.unwrap, wrap(key), b"another context")


def test_a_signing_key_is_a_setup_error(hashicorp):
    failure(SetupError, wrap, hashicorp.provider(hashicorp.create_key(key_type="ed25519")))


def test_mount_environment_and_own_client(hashicorp, monkeypatch):
    client = hashicorp.client()
    client.sys.enable_secrets_engine("transit", path="team/keys")
    client.secrets.transit.create_key("root", mount_point="team/keys")
    monkeypatch.setenv("VAULT_ADDR", f"{hashicorp.url}/")
    monkeypatch.setenv("VAULT_TOKEN", f'"{hashicorp.token}"\r\n')
    wrapped = wrap(resolve_key("hashivault://root?mount=team/keys"))
    assert opens(HashiCorpVaultKey("root", mount="team/keys", client=client), wrapped)
    failure(KeyMissingError, opens, resolve_key("hashivault://root?mount=elsewhere"), wrapped)
