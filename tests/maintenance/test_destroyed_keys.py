"""What a destroyed data key can no longer do."""

import os
import time
import types
from datetime import timedelta

import pytest

from checkpoint_vault import IntegrityError, KeyUnavailableError, Vault, VaultedCheckpointStorage, maintenance
from checkpoint_vault.backends import SQLiteBackend
from checkpoint_vault.keys import FileKey
from checkpoint_vault.maintenance.keys import rotate as rotation
from checkpoint_vault.stores.folder.folder import ID_FILE
from checkpoint_vault.vault import records as records_module
from tests.support.data import checkpoint, records, set_record, sql
from tests.support.platforms import WINDOWS


async def test_a_worker_stops_trusting_it(storage, vault_path, key, monkeypatch):
    await storage.save(checkpoint())
    [(record_id, old)] = records(vault_path).items()
    maintenance.rotate(vault_path, key=key)
    set_record(vault_path, record_id, old)
    monkeypatch.setattr(records_module, "time", types.SimpleNamespace(monotonic=lambda: time.monotonic() + 6))
    with pytest.raises(IntegrityError, match="does not have"):
        await storage.load("c1")


async def test_a_header_that_brings_it_back_is_refused(storage, vault_path, key):
    headers = []
    await storage.save(checkpoint())
    maintenance.rotate(
        vault_path, key=key, progress=lambda _: headers.extend(sql(vault_path, "SELECT data FROM vault_header"))
    )
    await storage.save(checkpoint())
    sql(vault_path, "UPDATE vault_header SET data = ?", *headers[0])
    with pytest.raises(IntegrityError, match="older copy"):
        await storage.save(checkpoint())


async def test_a_save_that_cannot_reach_its_key_leaves_nothing_under_it(bare, vault_path, key, tmp_path):
    class Failing(FileKey):
        down = False

        def unwrap(self, wrapped, context):
            if self.down:
                raise KeyUnavailableError("down")
            return super().unwrap(wrapped, context)

    class Overtaken(SQLiteBackend):
        def put(self, records):
            maintenance.rotate(vault_path, key=key)
            provider.down = True
            super().put(records)

    provider, backend = Failing(tmp_path / "root.key"), Overtaken(vault_path)
    with Vault(backend, key=provider) as vault, pytest.raises(KeyUnavailableError):
        await VaultedCheckpointStorage(bare, vault).save(checkpoint())
    backend.close()
    assert records(vault_path) == {}


async def test_drop_damaged_takes_a_stranded_record_once_no_save_can_want_it(storage, vault, vault_path, monkeypatch):
    await storage.save(checkpoint())
    [(record_id, old)] = records(vault_path).items()
    maintenance.rotate(vault)
    set_record(vault_path, record_id, old)
    assert len(maintenance.rotate(vault, drop_damaged=True).stranded) == 1
    monkeypatch.setattr(rotation, "time", types.SimpleNamespace(time=lambda: time.time() + 3601))
    report = maintenance.rotate(vault, drop_damaged=True)
    assert (len(report.dropped), report.stranded, records(vault_path)) == (1, [], {})


def test_a_key_file_that_was_just_written_is_synced_before_the_vault_depends_on_it(vault, tmp_path, monkeypatch):
    (path := tmp_path / "new.key").write_text(maintenance.keygen().key)
    synced, fsync = [], os.fsync
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_ino) or fsync(descriptor))
    maintenance.rotate(vault, new_key=f"file:{path}")
    same_disk = [each for each in (path, *path.parents) if each.stat().st_dev == tmp_path.stat().st_dev]
    assert synced == [each.stat().st_ino for each in ([path] if WINDOWS else same_disk)]  # Windows syncs no folder


async def test_a_restored_id_file_on_the_same_inode_is_another_folder(storage, vault, folder):
    for name in "ab":
        await storage.save(checkpoint(name))
    (folder / "b.json").unlink()
    assert maintenance.gc(vault, folder, grace=timedelta(0)).removable == 1
    time.sleep(0.02)
    (folder / ID_FILE).write_bytes((folder / ID_FILE).read_bytes())
    assert maintenance.gc(vault, folder, grace=timedelta(0)).removable == 0
