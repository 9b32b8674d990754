"""Addresses are only parsed here. No provider is used, so no client is built."""

import base64
import contextlib
import hashlib
import os
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from checkpoint_vault.errors import KeyMissingError, KeyUnavailableError, SetupError
from checkpoint_vault.keys import EnvKey, FileKey
from checkpoint_vault.keys.address import default_key, resolve_key
from checkpoint_vault.keys.text import generate_key_text
from tests.keys.helpers import failure, opens, wrap
from tests.servers.common import need_module

KEY = hashlib.sha256(b"throwaway").digest()
PASTED = [KEY.hex(), base64.b64encode(KEY).decode(), base64.urlsafe_b64encode(KEY).decode().rstrip("=")]
UUID = "1234abcd-12ab-34cd-56ef-1234567890ab"
SCHEMES = ["env:", "file:", "keyring:", "passphrase:", "azurekeyvault://", "awskms://", "gcpkms://", "hashivault://"]
GCP = "gcpkms://projects/my-project/locations/europe-west1/keyRings/ring/cryptoKeys/root"


@pytest.mark.parametrize(
    "address",
    [
        "env:MY_KEY",
        "env:THE_ROOT_KEY_OF_OUR_PRODUCTION_VAULT_IN_USA",
        "file:keys/vault.key",
        "file:/var/lib/MyApp/secrets/vault/root_key_00000",
        r"file:C:\keys\vault.key",
        "keyring:my app",
        "passphrase:",
        "passphrase:MY_PASSPHRASE",
    ],
)
def test_the_name_is_the_address(address):
    assert resolve_key(address).name == resolve_key(f' "{address}"\r\n').name == address


@pytest.mark.parametrize(
    ("client", "address"),
    [
        ("azure.identity", "azurekeyvault://vault.invalid/keys/root"),
        ("azure.identity", f"azurekeyvault://vault.invalid/keys/root/{'a' * 32}"),
        ("boto3", f"awskms://arn:aws:kms:eu-west-1:111122223333:key/{UUID}"),
        ("boto3", "awskms://alias/my-app?region=eu-west-1&endpoint=https://kms.invalid"),
        ("google.cloud.kms_v1", GCP),
        ("google.cloud.kms_v1", GCP.replace("my-project", "example.com:app") + "?endpoint=https://kms.invalid"),
        ("hvac", "hashivault://root"),
        ("hvac", "hashivault://vault.invalid:8200/root?mount=team/transit&namespace=a/b"),
        ("hvac", "hashivault://[::1]:8200/root?scheme=http"),
    ],
)
def test_a_service_is_named_by_its_address_without_the_time_out(client, address):
    need_module(client)
    assert resolve_key(f"{address}{'&' if '?' in address else '?'}timeout=2.5").name == address


@pytest.mark.parametrize("given", [*PASTED, "hunter2", "hunter2:x", b"hunter2", ["hunter2"], None, EnvKey])
def test_a_bad_address_lists_the_choices_and_is_not_echoed(given):
    text = failure(SetupError, resolve_key, given)
    assert all(scheme in text for scheme in SCHEMES)
    assert not any(pasted in text for pasted in [*PASTED, "hunter2"])


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("pasted", PASTED)
def test_a_key_pasted_after_a_scheme_is_not_echoed(scheme, pasted):
    assert pasted[:12] not in failure(SetupError, resolve_key, scheme + pasted)


@pytest.mark.parametrize(
    "address",
    [
        "env:",
        "file:",
        "keyring:",
        "env:KEY=hunter2",
        "passphrase:hunter2",
        "passphrase:hunter2 and more",
        "hashivault:hunter2",
        "hashivault://hvs.hunter2",
        "hashivault://me:hunter2@vault.invalid/root",
        "hashivault://vault.invalid/root?token=hunter2",
        "hashivault://vault.invalid/root?timeout=hunter2",
        "hashivault://vault.invalid/root?timeout=0",
        "hashivault://vault.invalid/root?timeout=nan",
        "hashivault://vault.invalid/root?mount=../sys",
        "hashivault://vault.invalid/root?mount=a&mount=b",
        "hashivault://vault.invalid/root?scheme=http",
        "hashivault://127.0.0.1.invalid/root?scheme=http",
        "hashivault://vault.invalid:99999/root",
        "hashivault://vault.invalid/transit/root",
        "hashivault://vault.invalid/root?prefix=../hunter2",
        "hashivault://vault.invalid/root?token_file=hvs.hunter2",
        "keyring:app?timeout=hunter2",
        "keyring:app?time_out=hunter2",
        "gcpkms://hunter2",
        f"{GCP}/cryptoKeyVersions/1",
        f"{GCP}?credentials=hunter2",
        f"{GCP}?endpoint=http://127.0.0.1",
        GCP.replace("my-project", ".."),
        "awskms://hunter2",
        "awskms://alias/a?endpoint=http://kms.invalid",
        "awskms://alias/a?endpoint=https://me:hunter2@kms.invalid",
        "azurekeyvault://vault.invalid/secrets/hunter2",
        "azurekeyvault://vault.invalid/keys/root/hunter2",
        "azurekeyvault://me:hunter2@vault.invalid/keys/root",
    ],
)
def test_malformed_addresses_are_refused_without_their_text(address):
    assert "hunter2" not in failure(SetupError, resolve_key, address)


@given(st.sampled_from(SCHEMES), st.text() | st.text("a1:/?&=[]@.%~", max_size=20))
def test_any_address_gives_a_provider_or_our_error(scheme, rest):
    with contextlib.suppress(SetupError):
        assert resolve_key(scheme + rest).name.isprintable()


@pytest.mark.parametrize(
    ("address", "name"),
    [
        ("file:///C:/my%20keys/k", "file:C:/my keys/k"),
        (r'file:"C:\my keys\k"', r"file:C:\my keys\k"),
        ("file:'100%25 keys/k'", "file:100%25 keys/k"),
        ('env:"MY_KEY"', "env:MY_KEY"),
        ('keyring:"my app"?timeout=60', "keyring:my app"),
        ("keyring:what?", "keyring:what?"),
        ("passphrase:'MY_WORDS'", "passphrase:MY_WORDS"),
    ],
)
def test_uris_quotes_and_options_are_no_part_of_a_name(address, name):
    assert resolve_key(address).name == name


def test_a_file_uri_opens_its_file_unless_one_has_the_very_name(tmp_path):
    path = tmp_path / "my key"
    FileKey(path).create_if_absent()
    assert opens(resolve_key(path.as_uri()), wrap(FileKey(path)))
    if os.name == "posix":  # on Windows a URI was never a path
        FileKey(tmp_path / "my%20key").create_if_absent()
        assert opens(resolve_key(path.as_uri()), wrap(FileKey(tmp_path / "my%20key")))


def test_a_provider_passes_through():
    key = EnvKey("KEY")
    assert resolve_key(key) is key


@pytest.mark.parametrize(
    ("module", "extra", "address"),
    [
        ("boto3", "aws", "awskms://alias/a"),
        ("google.cloud.kms_v1", "gcp", GCP),
        ("hvac", "hashicorp", "hashivault://a"),
        ("azure.keyvault.keys.crypto", "azure", "azurekeyvault://vault.invalid/keys/a"),
    ],
)
def test_a_missing_client_names_its_extra(module, extra, address, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    assert f"checkpoint-vault[{extra}]" in failure(SetupError, resolve_key, address)


def test_importing_loads_no_client():
    code = "import sys, checkpoint_vault.keys.address; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"keyring", "boto3", "botocore", "hvac", "azure.core", "azure.keyvault", "google.auth"} & set(loaded)


def test_the_default_variable_holds_a_key_or_an_address(tmp_path, monkeypatch):
    text = generate_key_text()
    (tmp_path / "key").write_text(text)
    monkeypatch.setenv("CHECKPOINT_VAULT_KEY", text)
    assert default_key().name == "env:CHECKPOINT_VAULT_KEY"
    wrapped = wrap(default_key())
    monkeypatch.setenv("CHECKPOINT_VAULT_KEY", f"'file:{tmp_path}/key'\r")
    assert isinstance(default_key(), FileKey)
    assert opens(default_key(), wrapped)


@pytest.mark.parametrize("value", ["", " \n", '""'])
def test_an_empty_default_variable_does_not_fall_back(value, monkeypatch):
    monkeypatch.setenv("CHECKPOINT_VAULT_KEY", value)
    assert "set but empty" in failure(KeyMissingError, default_key)


def test_the_default_keyring_lists_the_choices_when_it_fails(use_keyring):
    use_keyring(need_module("keyring.backends.fail").Keyring())
    key = default_key()
    assert key.name == "keyring:default"
    for call in (key.create_if_absent, lambda: wrap(key)):
        text = failure(KeyUnavailableError, call)
        assert all(word in text for word in [*SCHEMES, "absent", "CHECKPOINT_VAULT_KEY"])
