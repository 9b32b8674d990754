"""The journal must not keep what was deleted or replaced."""

import contextlib

from checkpoint_vault.backends import SQLiteBackend


def test_a_delete_leaves_nothing_in_the_journal(tmp_path):
    with contextlib.closing(SQLiteBackend(tmp_path / "vault.db")) as backend:
        backend.swap_header(None, b"header")
        backend.put({"a" * 32: b"doomed-ciphertext"})
        backend.put({"b" * 32: b"other"})
        assert (tmp_path / "vault.db-journal").read_bytes() == b""
        backend.delete(["a" * 32])
    assert [path.name for path in tmp_path.iterdir() if b"doomed-ciphertext" in path.read_bytes()] == []


def test_a_save_is_synced_through_a_rollback_journal(tmp_path):
    with contextlib.closing(SQLiteBackend(tmp_path / "vault.db")) as backend:
        backend.swap_header(None, b"header")
        backend.put({"a" * 32: b"record"})
        settings = [
            backend._connection.execute(f"PRAGMA {name}").fetchone()[0] for name in ("synchronous", "journal_mode")
        ]
    assert settings == [2, "truncate"]
