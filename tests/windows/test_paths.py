"""Drives, text mode and the null device on Windows."""

import os
import string

import pytest

from checkpoint_vault import SetupError, Vault, VaultUnavailableError
from checkpoint_vault._files import create_private
from checkpoint_vault.maintenance import backup, verify
from tests.support.platforms import needs_windows

pytestmark = needs_windows


def test_a_raw_key_that_ends_in_0x1a_stays_whole(vault_path, key, tmp_path):
    (tmp_path / "root.key").write_bytes(raw := bytes(range(200, 229)) + b"\r\n\x1a")
    Vault(vault_path, key=key, create=True).close()
    assert (tmp_path / "root.key").read_bytes() == raw


def test_a_new_file_keeps_every_byte(tmp_path):
    assert create_private(tmp_path / "new", b"\n\r\n\x1a")
    assert not create_private(tmp_path / "new", b"other")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"\n\r\n\x1a"]


def test_a_missing_drive_is_named(vault, key, tmp_path):
    drive = next(f"{letter}:" for letter in string.ascii_uppercase[16:] if not os.path.exists(f"{letter}:\\"))
    with pytest.raises(VaultUnavailableError, match=f"no drive or share {drive}"):
        Vault(rf"{drive}\a\vault.db", key=key, create=True)
    with pytest.raises(SetupError, match=f"no drive or share {drive}"):
        Vault(tmp_path / "other.db", key=rf"file:{drive}\a\root.key", create=True)
    with pytest.raises(SetupError, match=f"no drive or share {drive}"):
        backup(vault, rf"{drive}\a\backup.db")


@pytest.mark.parametrize("spell", [lambda path: path.as_uri(), lambda path: f'file:"{path}"'], ids=["URI", "quoted"])
def test_a_key_address_as_windows_copies_it(vault_path, tmp_path, spell):
    path = tmp_path / "my keys" / "root.key"
    Vault(vault_path, key=spell(path), create=True).close()
    assert verify(vault_path, key=f"file:{path}").ok


@pytest.mark.parametrize("prefix", ["", "\\\\?\\"], ids=["plain", "extended"])
def test_a_vault_path_with_characters_that_a_uri_escapes(key, tmp_path, prefix):
    path = tmp_path / "a #1 %41 é" / "vault.db"
    Vault(f"{prefix}{path}", key=key, create=True).close()
    assert verify(path, key=key).ok
