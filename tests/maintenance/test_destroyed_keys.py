"""What a destroyed data key can no longer do."""

import os
import time
import types

import pytest

from checkpoint_vault import IntegrityError, KeyUnavailableError, Vault, VaultedCheckpointStorage, maintenance
from checkpoint_vault.backends import SQLiteBackend
from checkpoint_vault.keys import FileKey
from checkpoint_vault.maintenance.keys import rotate as rotation
from checkpoint_vault.vault.lease import clock
from tests.maintenance.helpers import holding
from tests.support.data import checkpoint, marker_of, records, secrets_records, set_record, sql
from tests.support.platforms import WINDOWS


async def test_a_worker_stops_trusting_it(storage, vault_path, key, monkeypatch):
    await storage.save(checkpoint())
    [record_id] = secrets_records(vault_path)
    old = records(vault_path)[record_id]
    maintenance.rotate(vault_path, key=key)
    set_record(vault_path, record_id, old)
    for module in ("records", "shared"):
        monkeypatch.setattr(f"checkpoint_vault.vault.{module}.clock", lambda: clock() + 6)
    with pytest.raises(IntegrityError, match="does not have"):
        await storage.load("c1")


async def test_a_header_that_brings_it_back_is_refused(storage, vault_path, key):
    headers = []
    await storage.save(checkpoint())
    maintenance.rotate(
        vault_path, key=key, progress=lambda _: headers.extend(sql(vault_path, "SELECT data FROM vault_header"))
    )
    await storage.save(holding("new"))
    sql(vault_path, "UPDATE vault_header SET data = ?", *headers[0])
    with pytest.raises(IntegrityError, match="older copy"):
        await storage.save(holding("newer"))


async def test_a_save_that_cannot_reach_its_key_leaves_nothing_of_use(bare, vault, vault_path, key, tmp_path):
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
    with Vault(backend, key=provider) as failing, pytest.raises(KeyUnavailableError):
        await VaultedCheckpointStorage(bare, failing).save(checkpoint("failed"))
    backend.close()
    [stranded] = records(vault_path)
    await VaultedCheckpointStorage(bare, vault).save(checkpoint())
    assert stranded not in marker_of(bare.storage_path / "c1.json")["records"]
    assert maintenance.verify(vault, bare.storage_path).forms == {"encrypted": 1}


async def test_drop_damaged_takes_a_stranded_record_once_no_save_can_want_it(storage, vault, vault_path, monkeypatch):
    await storage.save(checkpoint())
    [record_id] = secrets_records(vault_path)
    old = records(vault_path)[record_id]
    maintenance.rotate(vault)
    set_record(vault_path, record_id, old)
    assert len(maintenance.rotate(vault, drop_damaged=True).stranded) == 1
    monkeypatch.setattr(rotation, "time", types.SimpleNamespace(time=lambda: time.time() + 3601))
    report = maintenance.rotate(vault, drop_damaged=True)
    assert (len(report.dropped), report.stranded, secrets_records(vault_path)) == (1, [], set())


def test_a_key_file_that_was_just_written_is_synced_before_the_vault_depends_on_it(vault, tmp_path, monkeypatch):
    (path := tmp_path / "new.key").write_text(maintenance.keygen().key)
    synced, fsync = [], os.fsync
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_ino) or fsync(descriptor))
    maintenance.rotate(vault, new_key=f"file:{path}")
    same_disk = [each for each in (path, *path.parents) if each.stat().st_dev == tmp_path.stat().st_dev]
    assert set(synced) == {each.stat().st_ino for each in ([path] if WINDOWS else same_disk)}  # Windows syncs no folder
