"""What a killed worker or a killed command leaves behind."""

import contextlib
import os
import sqlite3
from datetime import timedelta

import pytest
from agent_framework import FileHistoryProvider, Message

from checkpoint_vault import VaultedHistoryProvider, maintenance
from tests.maintenance.helpers import die, exit_codes, forked
from tests.stores.places import github_token
from tests.support.data import secrets_records, sql
from tests.support.platforms import needs_fork


@pytest.mark.parametrize("form", ["json", "msgpack"])
async def test_a_torn_history_is_noted_and_keeps_its_messages(vault, folder, encrypt_state, form):
    provider = FileHistoryProvider(folder, serialization_format=form)
    history = VaultedHistoryProvider(provider, vault, encrypt_state=encrypt_state)
    texts = [github_token() for _ in range(3)]
    await history.save_messages("chat", [Message("user", [text]) for text in texts])
    [path] = folder.glob("chat.*")
    os.truncate(path, path.stat().st_size - 20)

    report = maintenance.verify(vault, folder)

    assert (report.ok, "has not finished" in report.notes[-1]) == (True, True)
    assert [message.text for message in await history.get_messages("chat")] == texts[:2]


@needs_fork
def test_gc_removes_the_file_that_a_killed_worker_was_writing_and_its_secrets(site):
    def work():
        os.replace = lambda *_: die()
        site.save("lost")

    with forked(work) as processes:
        assert exit_codes(processes) == [-9]
    assert (len(site.names()), len(secrets_records(site.vault))) == (6, 6)
    assert not maintenance.gc(site.vault, site.folder, key=site.key, dry_run=False).has_changes
    assert maintenance.gc(site.vault, site.folder, key=site.key, grace=timedelta(0), dry_run=False).ok
    assert (site.names(), len(secrets_records(site.vault))) == (site.ids, 5)


@needs_fork
def test_a_killed_backup_is_run_again(site):
    def killed():
        os.link = lambda source, target, real=os.link: die() if target.name == "backup.db" else real(source, target)
        maintenance.backup(site.vault, site.root / "backup.db", folders=site.folder)

    with forked(killed) as processes:
        assert exit_codes(processes) == [-9]
    assert maintenance.backup(site.vault, site.root / "backup.db", folders=site.folder).ok
    site.assert_loads(vault=site.root / "backup.db", folder=site.root / "backup.db.folders" / "checkpoints")


@pytest.mark.parametrize("name", ["notes.db", "notes"])
def test_a_backup_has_a_sqlite_file_with_what_its_log_holds(site, name):
    with contextlib.closing(sqlite3.connect(site.folder / name, isolation_level=None)) as db:
        db.executescript("PRAGMA journal_mode = WAL; CREATE TABLE notes (text); INSERT INTO notes VALUES ('kept')")
        assert maintenance.backup(site.vault, site.root / "backup.db", folders=site.folder).ok
    assert sql(site.root / "backup.db.folders" / "checkpoints" / name, "SELECT * FROM notes") == [("kept",)]
