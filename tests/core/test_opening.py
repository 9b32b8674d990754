"""Opening a vault: a bad set-up fails at start-up, and never makes a new key."""

import multiprocessing.dummy
import re
import sqlite3
import threading
import zlib

import pytest
from agent_framework import SecretString

from checkpoint_vault import (
    FormatVersionError,
    IntegrityError,
    KeyMissingError,
    KeyUnavailableError,
    RootKeyError,
    SetupError,
    Vault,
    VaultedCheckpointStorage,
    VaultError,
    WrongKeyError,
)
from checkpoint_vault.keys import FileKey
from checkpoint_vault.keys.text import generate_key_text
from checkpoint_vault.maintenance import init
from tests.keys.conftest import memory_keyring, use_keyring  # noqa: F401
from tests.support.data import error_chain_text, flipped, round_trip, sql
from tests.support.platforms import WINDOWS


def header(vault_path):
    return sql(vault_path, "SELECT data FROM vault_header")[0][0]


def test_the_wrong_key_names_the_one_that_is_wanted(vault, vault_path, key, monkeypatch):
    monkeypatch.setenv("OTHER", generate_key_text())
    with pytest.raises(WrongKeyError, match=f"env:OTHER.*wants the root key {re.escape(key)}"):
        Vault(vault_path, key="env:OTHER")


def test_any_flipped_byte_of_the_header_is_damage_and_not_a_wrong_key(vault, vault_path, key):
    raw = header(vault_path)
    for at in range(len(raw)):
        sql(vault_path, "UPDATE vault_header SET data = ?", flipped(raw, at))
        with pytest.raises(IntegrityError, match="header"):
            Vault(vault_path, key=key)


@pytest.mark.parametrize(
    ("old", "new", "error"),
    [(b"CVH\x01", b"CVH\x02", FormatVersionError), (b'"created":1', b'"created":2', IntegrityError)],
)
def test_a_header_rewritten_with_a_right_checksum(vault, vault_path, key, old, new, error):
    body = header(vault_path)[:-4].replace(old, new)
    sql(vault_path, "UPDATE vault_header SET data = ?", body + zlib.crc32(body).to_bytes(4, "big"))
    with pytest.raises(error, match="Upgrade" if error is FormatVersionError else "backup"):
        Vault(vault_path, key=key)


def test_a_lost_key_file_is_not_replaced(vault, vault_path, key, tmp_path):
    (tmp_path / "root.key").unlink()
    with pytest.raises(KeyMissingError, match=r"root\.key"):
        Vault(vault_path, key=key, create=True)
    assert not (tmp_path / "root.key").exists()


@pytest.mark.parametrize("content", [b"", b"some notes\n" * 100])
def test_a_file_that_is_no_vault_is_left_alone(vault_path, key, tmp_path, content):
    vault_path.write_bytes(content)
    with pytest.raises(IntegrityError, match="not a vault"):
        Vault(vault_path, key=key, create=True)
    assert vault_path.read_bytes() == content
    assert not (tmp_path / "root.key").exists()


def test_a_failed_start_leaves_no_vault(vault_path, key, tmp_path):
    with pytest.raises(KeyMissingError):
        Vault(vault_path, key="env:UNSET", create=True)
    with pytest.raises(SetupError, match="no vault"):
        Vault(vault_path, key=key)
    with pytest.raises(VaultError, match=r"(?s)CHECKPOINT_VAULT_KEY.*file:"):
        Vault(vault_path, create=True)
    assert list(tmp_path.iterdir()) == []


def test_the_default_key_is_the_environments(vault_path, monkeypatch):
    monkeypatch.setenv("CHECKPOINT_VAULT_KEY", generate_key_text())
    Vault(vault_path, create=True).close()
    monkeypatch.setenv("CHECKPOINT_VAULT_KEY", generate_key_text())
    with pytest.raises(WrongKeyError):
        Vault(vault_path)


def test_every_listed_key_opens_a_new_vault_and_the_first_that_opens_is_used(vault_path, key, monkeypatch):
    monkeypatch.setenv("SPARE", generate_key_text())
    monkeypatch.setenv("WRONG", generate_key_text())
    with pytest.raises(KeyMissingError, match="UNSET"):
        Vault(vault_path, key=[key, "env:UNSET", "env:SPARE"], create=True)
    assert not vault_path.exists()
    Vault(vault_path, key=[key, "env:SPARE"], create=True).close()
    for keys in (key, "env:SPARE", ["env:UNSET", "env:WRONG", "env:SPARE"]):
        Vault(vault_path, key=keys).close()
    with pytest.raises(WrongKeyError):
        Vault(vault_path, key=["env:UNSET", "env:WRONG"])


def test_a_provider_that_cannot_unwrap_never_locks_a_vault(vault_path, tmp_path):
    class Lossy(FileKey):
        def unwrap(self, wrapped, context):
            return bytes(32)

    class Leaky(FileKey):
        def wrap(self, data_key, context):
            raise ValueError(f"cannot wrap key-material-{data_key.hex()}")

    with pytest.raises(RootKeyError, match="does not give back"):
        Vault(vault_path, key=Lossy(tmp_path / "k"), create=True)
    with pytest.raises(KeyUnavailableError) as caught:
        Vault(vault_path, key=Leaky(tmp_path / "k"), create=True)
    assert "key-material" not in error_chain_text(caught.value)
    assert not vault_path.exists()


async def test_the_provider_is_not_called_per_checkpoint(bare, vault_path, tmp_path):
    class Counting(FileKey):
        calls = 0

        def unwrap(self, wrapped, context):
            self.calls += 1
            return super().unwrap(wrapped, context)

    with Vault(vault_path, key=(provider := Counting(tmp_path / "k")), create=True) as vault:
        opened = provider.calls
        await round_trip(VaultedCheckpointStorage(bare, vault), SecretString("x"))
    assert provider.calls == opened > 0


async def test_an_8_kb_token_with_a_small_keyring(bare, vault_path, memory_keyring):  # noqa: F811
    with Vault(vault_path, key="keyring:app", create=True) as vault:
        loaded = await round_trip(VaultedCheckpointStorage(bare, vault), SecretString("t" * 8192))
    assert loaded.get_secret_value() == "t" * 8192
    assert len(memory_keyring.entries) == 1


async def test_a_vault_that_is_replaced_while_open_is_not_written(storage, vault_path, key, tmp_path):
    Vault(tmp_path / "other.db", key=key, create=True).close()
    sql(vault_path, "UPDATE vault_header SET data = ?", header(tmp_path / "other.db"))
    with pytest.raises(IntegrityError, match="replaced"):
        await round_trip(storage, SecretString("x"))


def test_racing_processes_make_one_vault_and_one_key(vault_path, key):
    context = multiprocessing.dummy if WINDOWS else multiprocessing.get_context("fork")  # threads, for lack of fork
    barrier, headers = (threading if WINDOWS else context).Barrier(8), context.Queue()

    def create():
        barrier.wait()
        Vault(vault_path, key=key, create=True).close()
        headers.put(header(vault_path))

    processes = [context.Process(target=create) for _ in range(8)]
    for process in processes:
        process.start()
    assert len({headers.get(timeout=60) for _ in processes}) == 1
    for process in processes:
        process.join()


def test_a_vault_that_another_process_makes_between_the_look_and_the_connection_opens(vault_path, key, monkeypatch):
    def connect(*arguments, real=sqlite3.connect, **options):
        monkeypatch.setattr(sqlite3, "connect", real)
        init(vault_path, key=key)
        made.append(header(vault_path))
        return real(*arguments, **options)

    made = []
    monkeypatch.setattr(sqlite3, "connect", connect)
    Vault(vault_path, key=key, create=True).close()
    assert made == [header(vault_path)]


def test_init_leaves_out_no_listed_key(vault_path, key):
    with pytest.raises(KeyMissingError, match="TYPO"):
        init(vault_path, key=[key, "env:TYPO"])
    assert not vault_path.exists()


def test_a_folder_is_no_vault(tmp_path, key):
    with pytest.raises(SetupError, match="is a folder"):
        Vault(tmp_path, key=key, create=True)


def test_a_missing_vault_is_an_error_that_names_init_and_makes_nothing(tmp_path):
    with pytest.raises(SetupError, match="checkpoint-vault init"):
        Vault(tmp_path / "unmounted" / "vault.db", key=f"file:{tmp_path}/unmounted/root.key")
    assert not (tmp_path / "unmounted").exists()


@pytest.mark.parametrize("spelling", ["{}", '"{}"\r\n', "\ufeff{} "])
def test_the_default_location_is_the_environments(vault, vault_path, key, monkeypatch, spelling):
    monkeypatch.setenv("CHECKPOINT_VAULT_URL", spelling.format(""))
    with pytest.raises(SetupError, match="Set CHECKPOINT_VAULT_URL"):
        Vault(key=key)
    monkeypatch.setenv("CHECKPOINT_VAULT_URL", spelling.format(vault_path))
    with Vault(key=key) as opened:
        assert repr(opened) == repr(vault)


async def test_a_vault_in_memory_needs_no_key_and_touches_none(bare, monkeypatch, tmp_path):
    monkeypatch.setenv("CHECKPOINT_VAULT_KEY", f"file:{tmp_path}/production.key")
    with Vault(":memory:") as vault:
        await vault.check()
        assert await round_trip(VaultedCheckpointStorage(bare, vault), {"k": SecretString("x")}) == {
            "k": SecretString("x")
        }
    assert not (tmp_path / "production.key").exists()
