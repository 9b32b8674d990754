import errno
import os
import types

import pytest

from checkpoint_vault.errors import KeyMissingError, RootKeyError, SetupError, WrongKeyError
from checkpoint_vault.keys import EnvKey, FileKey, KeyringKey
from checkpoint_vault.keys.text import generate_key_text
from tests.keys.helpers import failure, opens, wrap
from tests.support.platforms import WINDOWS, is_private, needs_posix, widen


@pytest.fixture
def path(tmp_path):
    return tmp_path / "keys" / "vault.key"


@pytest.fixture
def key(path):
    key = FileKey(path)
    assert key.create_if_absent()
    return key


@pytest.fixture
def others(monkeypatch):
    """Another root key's text, and a data key that it wrapped."""
    text = generate_key_text()
    monkeypatch.setenv("OTHER", text)
    return text, wrap(EnvKey("OTHER"))


def test_one_key_opens_from_all_three_places(key, path, monkeypatch, memory_keyring):
    monkeypatch.setenv("KEY", path.read_text())
    memory_keyring.set_password("checkpoint-vault", "app", path.read_text())
    assert opens(EnvKey("KEY"), wrap(key))
    assert opens(KeyringKey("app"), wrap(key))


@pytest.mark.parametrize("umask", [0, pytest.param(0o277, marks=needs_posix("umask"))])
def test_a_new_key_file_is_private(path, umask):
    before = os.umask(umask)
    try:
        FileKey(path).create_if_absent()
    finally:
        os.umask(before)
    assert (is_private(path), is_private(path.parent)) == (True, True)
    assert list(path.parent.iterdir()) == [path]


def test_a_file_that_is_no_key_is_never_replaced(key, path):
    path.write_text("notes")
    assert not key.create_if_absent()
    assert path.read_text() == "notes"


def test_a_worker_survives_the_removal_of_its_key_file(key, path, others):
    wrapped = wrap(key)
    path.unlink()
    failure(WrongKeyError, opens, key, others[1])
    assert opens(key, wrapped)
    assert str(path) in failure(KeyMissingError, opens, FileKey(path), wrapped)
    assert not path.exists()


def test_a_worker_picks_up_a_replaced_key_file(key, path, others):
    wrap(key)
    path.write_text(others[0])
    assert opens(key, others[1])


def test_a_replacement_that_fits_nothing_does_not_displace_the_kept_key(key, path, others):
    wrapped = wrap(key)
    path.write_text(generate_key_text())
    failure(WrongKeyError, opens, key, others[1])
    assert opens(key, wrapped)


def test_wrap_never_uses_a_stale_key(key, path, others):
    wrap(key)
    path.write_text(others[0])
    assert opens(EnvKey("OTHER"), wrap(key))
    path.unlink()
    failure(KeyMissingError, wrap, key)


def test_a_wide_key_file_warns_once(key, path, caplog):
    wrap(key)
    assert not caplog.records
    widen(path)
    wrap(key)
    assert opens(key, wrap(key))
    who = "Everyone" if WINDOWS else "0644"
    assert [(record.levelname, who in record.message) for record in caplog.records] == [("WARNING", True)]


@pytest.mark.skipif(os.name != "posix", reason="secret mounts have POSIX modes")
@pytest.mark.parametrize("mount", ["read-only", "of another user"])
def test_a_mode_that_cannot_be_changed_is_not_warned_of(key, path, caplog, monkeypatch, mount):
    path.chmod(0o444)
    if mount == "read-only":
        monkeypatch.setattr(os, "statvfs", lambda _: types.SimpleNamespace(f_flag=os.ST_RDONLY))
    else:
        monkeypatch.setattr(os, "geteuid", lambda: path.stat().st_uid + 1)
    assert opens(key, wrap(key))
    assert not caplog.records


def test_a_key_that_is_missing_from_a_read_only_mount(path, monkeypatch):
    def read_only(*_):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    monkeypatch.setattr("checkpoint_vault.keys.file.create_private", read_only)
    text = failure(SetupError, FileKey(path).create_if_absent)
    assert ("does not exist" in text, "is mounted" in text, "can write" in text) == (True, True, False)


def test_paths_that_are_no_key_files(tmp_path):
    pipe = os.devnull if WINDOWS else "pipe"
    if not WINDOWS:
        os.mkfifo(tmp_path / pipe)
    (tmp_path / "large").write_bytes(bytes(5000))
    for name, cause in ((".", "is a folder"), (pipe, "is a pipe"), ("large", "too large")):
        assert cause in failure(RootKeyError, wrap, FileKey(tmp_path / name))
    assert "cannot be created" in failure(SetupError, FileKey(tmp_path / "large" / "key").create_if_absent)


def test_a_relative_path_is_fixed_when_the_provider_is_made(key, path, monkeypatch):
    monkeypatch.chdir(path.parent)
    relative = FileKey(path.name)
    monkeypatch.chdir(path.parents[1])
    monkeypatch.setenv("USERPROFILE" if WINDOWS else "HOME", str(path.parent))
    assert opens(relative, wrap(key))
    assert opens(FileKey(f"~/{path.name}"), wrap(key))


def test_an_unset_variable_is_named():
    assert "NO_SUCH_KEY is not set" in failure(KeyMissingError, wrap, EnvKey("NO_SUCH_KEY"))
