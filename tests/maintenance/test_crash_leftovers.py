"""What a killed worker or a killed command leaves behind."""

import asyncio
import contextlib
import os
import re
import sqlite3
from datetime import timedelta

import pytest
from agent_framework import FileHistoryProvider, FileSystemAgentFileStore, Message

from checkpoint_vault import Vault, VaultedFileStore, VaultedHistoryProvider, maintenance
from tests.maintenance.helpers import die, exit_codes, forked
from tests.stores.places import github_token
from tests.support.data import TOKEN, sql
from tests.support.platforms import needs_fork


@pytest.mark.parametrize("form", ["json", "msgpack"])
async def test_a_torn_history_is_cut_back_and_keeps_its_messages(vault, folder, encrypt_state, form):
    provider = FileHistoryProvider(folder, serialization_format=form)
    history = VaultedHistoryProvider(provider, vault, encrypt_state=encrypt_state)
    texts = [github_token() for _ in range(3)]
    await history.save_messages("chat", [Message("user", [text]) for text in texts])
    [path] = folder.glob("chat.*")
    os.truncate(path, path.stat().st_size - 20)

    [problem] = maintenance.verify(vault, folder).findings

    os.truncate(path, int(re.search(r"truncate -s (\d+)", problem.detail)[1]))
    assert [message.text for message in await history.get_messages("chat")] == texts[:2]


@needs_fork
def test_gc_removes_the_memory_file_that_a_killed_worker_was_writing(empty):
    async def work():
        with Vault(empty.vault, key=empty.key) as vault:
            files = VaultedFileStore(FileSystemAgentFileStore(empty.folder), vault)
            await files.write("kept.md", github_token())
            os.link = lambda *_: die()
            await files.write("lost.md", github_token())

    with forked(lambda: asyncio.run(work())) as processes:
        assert exit_codes(processes) == [-9]
    assert (len(empty.names()), empty.owners()) == (2, ["kept.md", "lost.md"])
    assert maintenance.gc(empty.vault, empty.folder, key=empty.key, dry_run=False).documents == []
    maintenance.gc(empty.vault, empty.folder, key=empty.key, grace=timedelta(0), dry_run=False)
    assert (empty.names(), empty.owners()) == (["kept"], ["kept.md"])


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


def test_replace_is_not_done_while_encrypted_state_is_unsearched(empty):
    empty.save("c", encrypt_state=True)
    report = maintenance.replace(empty.vault, f"{TOKEN}-c", "another value", key=empty.key, dry_run=False)
    assert (len(report.replaced), report.unsearched, report.ok) == (1, 1, False)
