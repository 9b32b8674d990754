"""Rotation, against `MultiFernet.rotate` over the same secrets in SQLite rows."""

import asyncio
import contextlib
import dataclasses
import sqlite3
from pathlib import Path

from agent_framework import InMemoryCheckpointStorage
from cryptography.fernet import Fernet, MultiFernet

from checkpoint_vault import Vault, VaultedCheckpointStorage
from checkpoint_vault.maintenance import rotate
from checkpoint_vault.vault import Role, records_of
from checkpoint_vault.vault.record import new_record_id

from .harness import Row, in_new_process, make_checkpoint, medians, timed_row, tokens, workspace

RECORDS = 100_000


async def fill(vault: Vault, count: int) -> None:
    """Repeat the secrets record that one real save writes, since 100,000 saves would take longer than all else here."""
    await VaultedCheckpointStorage(InMemoryCheckpointStorage(), vault).save(make_checkpoint(messages=0))
    records = records_of(vault)
    written = records.read([record_id for page in records.backend.pages() for record_id, _ in page]).values()
    [record] = (each for each in written if each.label.role is Role.SECRETS)
    for _ in range(count // 10_000):
        records.write(lambda keys: [dataclasses.replace(record, id=new_record_id()) for _ in range(10_000)])


async def rotation() -> list[Row]:
    with (
        workspace() as (root, vault),
        workspace() as (small_root, small),
        contextlib.closing(sqlite3.connect(root / "fernet.db")) as db,
    ):
        await fill(vault, RECORDS)
        await fill(small, RECORDS // 10)
        keys = [Fernet(Fernet.generate_key())]
        with db:
            db.execute("CREATE TABLE secrets (id INTEGER PRIMARY KEY, token BLOB)")
            rows = ((keys[0].encrypt(token.encode()),) for token in tokens(5) * RECORDS)
            db.executemany("INSERT INTO secrets (token) VALUES (?)", rows)

        async def fernet() -> None:
            keys[:] = [Fernet(Fernet.generate_key()), keys[0]]
            both, after = MultiFernet(keys), 0
            with db:
                while page := db.execute("SELECT * FROM secrets WHERE id > ? LIMIT 5000", (after,)).fetchall():
                    changes = [(both.rotate(token), id_) for id_, token in page]
                    db.executemany("UPDATE secrets SET token = ? WHERE id = ?", changes)
                    after = page[-1][0]

        baseline, ours, tenth = await medians(
            5, fernet, lambda: asyncio.to_thread(rotate, vault), lambda: asyncio.to_thread(rotate, small)
        )
        grown, grown_tenth = in_new_process(_rotate, root)[1], in_new_process(_rotate, small_root)[1]
    return [
        timed_row("rotate 100,000 records of 5 secrets, against `MultiFernet`", baseline, ours),
        Row("rotate: memory above an idle process, against 100 MB", "100 MB", f"{grown:.1f} MB", grown / 100),
        timed_row("10x the records: time to rotate", tenth, ours),
        Row("10x the records: memory to rotate", f"{grown_tenth:.1f} MB", f"{grown:.1f} MB", grown / grown_tenth),
    ]


def _rotate(root: Path) -> None:
    rotate(root / "vault.db", key=f"file:{root}/root.key")
