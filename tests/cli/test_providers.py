"""`--new-key` with every kind of key provider."""

import pytest

from checkpoint_vault.keys.text import generate_key_text
from tests.keys.conftest import azure, hashicorp, kms, memory_keyring, use_keyring  # noqa: F401
from tests.servers.azure_keyvault import StaticCredential


@pytest.fixture(params=["file", "env", "keyring", "passphrase", "azure", "kms", "hashicorp"])
def make_address(request, monkeypatch):
    kind = request.param
    if kind in ("azure", "kms", "hashicorp"):
        server = request.getfixturevalue(kind)
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        if kind == "azure":
            monkeypatch.setattr("azure.identity.DefaultAzureCredential", StaticCredential)
        return lambda _: server.address()
    request.getfixturevalue("memory_keyring")
    monkeypatch.setattr("checkpoint_vault.keys.passphrase._COSTS", (19 * 1024, 2, 1))
    return lambda name: monkeypatch.setenv(name, generate_key_text()) or f"{kind}:{name}"


def test_rotating_to_within_and_away_from_a_provider(cli, site, make_address):
    old = site.key
    for new in (make_address("FIRST"), make_address("SECOND"), site.new_key):
        if new.startswith(("file:", "keyring:")):
            cli("key", "add", new, "--vault", site.vault, "--key", old)
        command = ["rotate", "--vault", site.vault, "--key", old, "--new-key", new]
        for extra in (["--dry-run"], [], []):
            cli(*command, *extra)
        site.assert_loads(key=new)
        assert cli("verify", "--vault", site.vault, "--key", old, "--json", code=2).json["ok"] is False
        old = new
    assert site.data_keys() == {7: 4}


def test_the_wrong_passphrase_writes_nothing(cli, site, monkeypatch):
    monkeypatch.setenv("WORDS", "the right words")
    cli("rotate", *site.options, "--new-key", "passphrase:WORDS")
    monkeypatch.setenv("WORDS", "the wrong words")
    before = site.snapshot()
    error = cli("rotate", "--vault", site.vault, "--key", "passphrase:WORDS", "--new-key", "file:k", code=2).err
    assert ("Check the passphrase" in error, "wrong words" in error) == (True, False)
    assert "terminal" in cli("rotate", "--vault", site.vault, "--key", "passphrase:", code=2).err
    assert site.snapshot() == before
