"""Mounts and drives that do less than a local Linux disk. The system calls are stand-ins."""

import errno
import os
import stat
import sys

import pytest
from agent_framework import AgentSession, FileCheckpointStorage, FileSessionStore, SecretString

from checkpoint_vault import (
    DamagedCheckpointError,
    SetupError,
    StorageError,
    Vault,
    VaultedCheckpointStorage,
    VaultedSessionStore,
    _files,
)
from checkpoint_vault.maintenance import backup
from checkpoint_vault.stores.folder import formats
from tests.stores.places import Files, JsonHistory, Todos, github_token
from tests.support.data import TOKEN, checkpoint, records
from tests.support.platforms import needs_posix

pytestmark = needs_posix("modes, and no fsync of a folder")


def failing(code):
    def fail(*_, **__):
        raise OSError(code, os.strerror(code))

    return fail


def fail_folder_syncs(monkeypatch, code):
    fsync = os.fsync
    monkeypatch.setattr(os, "fsync", lambda fd: (failing(code) if stat.S_ISDIR(os.fstat(fd).st_mode) else fsync)(fd))


def session(token):
    made = AgentSession()
    made.state["token"] = SecretString(token)
    return made


@pytest.mark.parametrize("code", [errno.EINVAL, errno.ENOTSUP, errno.EPERM], ids=errno.errorcode.get)
async def test_a_mount_without_chmod_links_or_folder_syncs(tmp_path, folder, key, monkeypatch, code):
    folder.mkdir()
    folder.chmod(0o777)
    for name in ("chmod", "link"):
        monkeypatch.setattr(os, name, failing(code))
    fail_folder_syncs(monkeypatch, code)
    with Vault(vault_path := tmp_path / "new" / "vault.db", key=key, create=True) as vault:
        with pytest.raises(SetupError, match="private_files=False"):
            VaultedCheckpointStorage(FileCheckpointStorage(folder), vault)
        with pytest.raises(SetupError, match="private_files=False"):
            VaultedSessionStore(FileSessionStore(folder), vault)

        storage = VaultedCheckpointStorage(FileCheckpointStorage(folder), vault, private_files=False, durable=True)
        sessions = VaultedSessionStore(FileSessionStore(folder), vault, private_files=False)
        for turn in range(3):
            await storage.save(checkpoint(f"c{turn}"))
            await sessions.set("s", session(f"{TOKEN}-{turn}"))
        assert (await storage.get_latest(workflow_name="flow")).state["token"] == TOKEN
        assert (await sessions.get("s")).state["token"] == f"{TOKEN}-2"
        assert await storage.delete("c0")
        await sessions.delete("s")
        assert sorted(path.name for path in folder.glob("*.json")) == ["c1.json", "c2.json"]
        assert backup(vault, tmp_path / "backups" / "vault.db").records == len(records(vault_path)) == 6


@pytest.mark.parametrize("place", [JsonHistory, Files, Todos])
async def test_the_other_stores_on_such_a_mount(place, request, vault, monkeypatch):
    async with place(request).connected() as place:
        place.folder.mkdir(exist_ok=True)
        place.folder.chmod(0o777)
        monkeypatch.setattr(os, "chmod", failing(errno.EPERM))
        fail_folder_syncs(monkeypatch, errno.EINVAL)
        with pytest.raises(SetupError, match="private_files=False"):
            place.wrap(vault)
        store = place.wrap(vault, private_files=False, durable=True)
        for token in (github_token(), github_token()):
            await place.put(store, "one", token)
            assert await place.get(store, "one") == token


async def test_a_folder_sync_that_fails_is_an_error(vault, folder, monkeypatch):
    sessions = VaultedSessionStore(FileSessionStore(folder), vault)
    await sessions.set("s", session(TOKEN))
    fail_folder_syncs(monkeypatch, errno.EIO)
    with pytest.raises(StorageError, match=os.strerror(errno.EIO)):
        await sessions.set("s", session(f"{TOKEN}-2"))
    assert (await sessions.get("s")).state["token"] in (TOKEN, f"{TOKEN}-2")


def test_a_file_that_cannot_be_synced_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", failing(errno.EINVAL))
    with pytest.raises(OSError, match=os.strerror(errno.EINVAL)):
        _files.create_private(tmp_path / "root.key", b"key")
    assert list(tmp_path.iterdir()) == []


async def test_a_mount_that_ignores_chmod_is_warned_of_once(bare, vault, folder, monkeypatch, caplog):
    folder.chmod(0o777)
    monkeypatch.setattr(os, "chmod", lambda *_, **__: None)
    storage = VaultedCheckpointStorage(bare, vault)
    for name in "abc":
        await storage.save(checkpoint(name))
    assert ["private_files=False" in record.message for record in caplog.records] == [True]


def test_a_new_key_that_the_mount_leaves_open_is_warned_of(vault_path, key, monkeypatch, caplog):
    create = os.open
    monkeypatch.setattr(os, "open", lambda path, flags, mode=0, **named: create(path, flags, 0o644, **named))
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    previous = os.umask(0)
    try:
        Vault(vault_path, key=key, create=True).close()
    finally:
        os.umask(previous)
    assert "root.key is open to other users" in caplog.text


@pytest.mark.parametrize("code", [errno.EACCES, errno.EIO, errno.ESTALE, errno.EMFILE], ids=errno.errorcode.get)
async def test_a_read_that_the_system_refuses_is_not_called_damage(storage, monkeypatch, code):
    await storage.save(checkpoint())
    monkeypatch.setattr(formats, "open_regular", failing(code))
    with pytest.raises(StorageError, match=os.strerror(code)) as caught:
        await storage.load("c1")
    assert not isinstance(caught.value, DamagedCheckpointError)
    assert "delete" not in str(caught.value)


@pytest.fixture
def macos(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(_files.fcntl, "F_FULLFSYNC", 51, raising=False)
    return lambda call: monkeypatch.setattr(_files.fcntl, "fcntl", call)


def test_macos_flushes_the_drive_for_a_new_file_and_its_name(macos, tmp_path):
    flushed = []
    macos(lambda descriptor, command: flushed.append((os.fstat(descriptor).st_ino, command)))
    _files.create_private(path := tmp_path / "root.key", b"key")
    assert flushed == [(path.stat().st_ino, 51), (tmp_path.stat().st_ino, 51)]


def test_macos_does_without_a_flush_that_is_not_offered_but_reports_one_that_fails(macos, tmp_path):
    macos(failing(errno.ENOTSUP))
    assert _files.create_private(tmp_path / "a", b"key")
    macos(failing(errno.EIO))
    with pytest.raises(OSError, match=os.strerror(errno.EIO)):
        _files.create_private(tmp_path / "b", b"key")
