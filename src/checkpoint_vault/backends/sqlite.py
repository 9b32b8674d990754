"""The embedded back end: one SQLite file, or memory."""

import contextlib
import operator
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from .._files import make_private_folders, private_temporary, publish, user_path
from .._fork import watch_forks
from ..errors import IntegrityError, SetupError, VaultError, VaultUnavailableError
from .checks import check_timeout, closed_error
from .protocol import PAGE_BYTES

T = TypeVar("T")

MEMORY = ":memory:"
_SCHEMA = """
CREATE TABLE vault_header (one INTEGER PRIMARY KEY CHECK (one = 1), data BLOB NOT NULL);
CREATE TABLE vault_records (id TEXT PRIMARY KEY, data BLOB NOT NULL) WITHOUT ROWID;
"""
_INSERT_HEADER = "INSERT OR IGNORE INTO vault_header VALUES (1, ?)"
# SQLite's own wait backs off to 100 ms, which lets busy writers starve a patient one. Short waits are repeated instead.
_BUSY_WAIT = 0.008
# Damage can turn an id into any text, or into a blob, which sorts last. It is still paged, so that it is named.
_BLOB_ID = "\U0010ffff"


class SQLiteBackend:
    """A vault in the file at `path`, or in this process for `":memory:"`. A lock is waited for `timeout` seconds."""

    def __init__(self, path: str | os.PathLike[str], *, timeout: float = 30) -> None:
        check_timeout(timeout)
        self.path = None if path == MEMORY else Path(os.path.realpath(user_path(path, "The vault's path")))
        if self.path is not None and os.path.isdir(self.path):
            raise SetupError(f"{self.path} is a folder. Give the path of the vault's file, such as vault.db.")
        self._timeout = timeout
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None
        self._closed = False
        watch_forks(self, hold=self._lock)

    def __str__(self) -> str:
        return str(self.path or MEMORY)

    def read_header(self) -> bytes | None:
        if not self._exists():
            return None
        rows = self._run(lambda db: db.execute("SELECT CAST(data AS BLOB) FROM vault_header").fetchall())
        if not rows and self.path is not None:
            raise self._damaged("it has no header")
        return rows[0][0] if rows else None

    def swap_header(self, expected: bytes | None, new: bytes) -> bool:
        if expected is not None:
            update = "UPDATE vault_header SET data = ? WHERE data = ?"
            return self._exists() and self._write(update, [(new, expected)]) == 1
        if self.path is None:
            return self._write(_INSERT_HEADER, [(new,)]) == 1
        # The file appears with its header in place, so an empty one is always damage and never a creation under way.
        try:
            make_private_folders(self.path.parent)
            with private_temporary(self.path) as temporary:
                with contextlib.closing(sqlite3.connect(temporary, isolation_level=None)) as db:
                    db.executescript(
                        "PRAGMA page_size = 8192; PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;" + _SCHEMA
                    )
                    db.execute(_INSERT_HEADER, (new,))
                return publish(temporary, self.path)
        except (OSError, sqlite3.Error) as error:
            raise self._explain(error) from error

    def put(self, records: Mapping[str, bytes]) -> None:
        rows = [(_id_bytes(record_id), record) for record_id, record in records.items()]
        self._write("INSERT OR REPLACE INTO vault_records VALUES (CAST(? AS TEXT), ?)", rows, erases=False)

    def get(self, record_id: str) -> bytes | None:
        query = f"SELECT CAST(data AS BLOB) FROM vault_records WHERE id = {_id_parameter(record_id)}"  # noqa: S608
        rows = self._run(lambda db: db.execute(query, (_id_bytes(record_id),)).fetchall())
        return rows[0][0] if rows else None

    def replace(self, changes: Sequence[tuple[str, bytes, bytes]]) -> int:
        update = "UPDATE vault_records SET data = ? WHERE id = ? AND CAST(data AS BLOB) = ?"
        return self._write(update, [(new, record_id, expected) for record_id, expected, new in changes], erases=False)

    def delete(self, record_ids: Sequence[str]) -> None:
        rows = [(_id_bytes(record_id),) for record_id in record_ids]
        self._write("DELETE FROM vault_records WHERE id IN (CAST(?1 AS TEXT), ?1)", rows)

    def page(self, after: str, limit: int) -> list[tuple[str, bytes]]:
        def read(db: sqlite3.Connection) -> list[tuple[str, bytes]]:
            bound = _id_parameter(after)
            query = f"SELECT id, CAST(data AS BLOB) FROM vault_records WHERE id > {bound} ORDER BY id LIMIT ?"  # noqa: S608
            rows, size = [], 0
            with contextlib.closing(db.execute(query, (_id_bytes(after), limit))) as cursor:
                for record_id, record in cursor:
                    rows.append((record_id if type(record_id) is str else _BLOB_ID + record_id.hex(), record))
                    size += len(record)
                    if size > PAGE_BYTES:
                        break
            return rows

        return self._run(read)

    def compact(self) -> None:
        """Rewrite the file. `secure_delete` alone leaves a few old values behind when pages are rebalanced."""
        self._run(lambda db: _empty_journal_after_commit(db, True).execute("VACUUM"))

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._disconnect()

    def after_fork(self) -> None:
        if self.path is not None:
            self._disconnect()

    def _exists(self) -> bool:
        try:
            return self.path is None or self._connection is not None or self.path.exists()
        except OSError as error:
            raise self._explain(error) from error

    def _disconnect(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def _connect(self) -> sqlite3.Connection:
        if self._closed:
            raise closed_error(self)
        target = MEMORY if self.path is None else f"{self.path.as_uri()}?mode=rw"
        db = sqlite3.connect(target, uri=True, timeout=_BUSY_WAIT, isolation_level=None, check_same_thread=False)
        db.text_factory = operator.methodcaller("decode", "ascii", "surrogateescape")
        try:
            # Not WAL: it keeps replaced bytes, and before SQLite 3.51.3 concurrent writers can lose commits in it.
            db.executescript(
                "PRAGMA journal_mode = TRUNCATE; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;"
                "PRAGMA secure_delete = ON; PRAGMA trusted_schema = OFF;" + (_SCHEMA if self.path is None else "")
            )
        except BaseException:
            db.close()
            raise
        return db

    def _write(self, statement: str, rows: Sequence[Sequence[object]], *, erases: bool = True) -> int:
        def transaction(db: sqlite3.Connection) -> int:
            _empty_journal_after_commit(db, erases)
            db.execute("BEGIN IMMEDIATE")
            try:
                self._require_whole_pages(db)
                changed = db.executemany(statement, rows).rowcount
                # A commit that waits for readers keeps its place in the queue only while the transaction is open.
                _while_busy(lambda: db.execute("COMMIT"), deadline)
            finally:
                if db.in_transaction:
                    db.rollback()
            return changed

        deadline = time.monotonic() + self._timeout
        return self._run(transaction) if rows else 0

    def _require_whole_pages(self, db: sqlite3.Connection) -> None:
        """SQLite reads the missing end of a last page as zeros, and would write into it without complaint."""
        with contextlib.suppress(OSError):
            if self.path is not None and self.path.stat().st_size % db.execute("PRAGMA page_size").fetchone()[0]:
                raise self._damaged("it is cut short")

    def _run(self, action: Callable[[sqlite3.Connection], T]) -> T:
        def attempt() -> T:
            with self._lock:
                if self._connection is None:
                    self._connection = self._connect()
                try:
                    return action(self._connection)
                except sqlite3.Error as error:
                    # SQLite silently opens a read-only file as such, and that connection would never write again.
                    if getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_READONLY and self.path is not None:
                        self._disconnect()
                    raise

        try:
            return _while_busy(attempt, time.monotonic() + self._timeout)
        except sqlite3.Error as error:
            raise self._explain(error) from error

    def _explain(self, error: OSError | sqlite3.Error) -> VaultError:
        code = _code(error)
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            return self._damaged(str(error))
        if "no such table" in str(error):
            return self._damaged("it is empty or is another program's database")
        if getattr(error, "sqlite_errorname", "") == "SQLITE_READONLY_DBMOVED":
            remedy = "The file was deleted, moved or replaced while it was open. Put it back, and restart this process."
        elif code == sqlite3.SQLITE_BUSY:
            remedy = f"Another process has held its lock for {self._timeout:g} s: end that process and retry."
        else:
            remedy = "Check that the disk has room, and that the file and its folder exist and are writable."
        return VaultUnavailableError(f"The vault at {self} cannot be used: {error}. {remedy}")

    def _damaged(self, reason: str) -> IntegrityError:
        return IntegrityError(
            f"The file {self} is not a vault, or is a damaged one: {reason}. Check the path, or restore the file from "
            "a backup. A new vault is made only where no file exists."
        )


def _empty_journal_after_commit(db: sqlite3.Connection, empty: bool) -> sqlite3.Connection:
    """A journal that keeps its size is quicker to sync, and as durable. But it keeps copies of the pages changed."""
    db.execute("PRAGMA journal_mode = TRUNCATE" if empty else "PRAGMA journal_mode = PERSIST").fetchall()
    return db


def _id_parameter(record_id: str) -> str:
    return "?" if record_id.startswith(_BLOB_ID) else "CAST(? AS TEXT)"


def _id_bytes(record_id: str) -> bytes:
    if record_id.startswith(_BLOB_ID):
        return bytes.fromhex(record_id[1:])
    return record_id.encode("utf-8", "surrogateescape")


def _code(error: Exception) -> int:
    code: int = getattr(error, "sqlite_errorcode", 0)
    return code & 0xFF


def _while_busy(action: Callable[[], T], deadline: float) -> T:
    while True:
        try:
            return action()
        except sqlite3.OperationalError as error:
            if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() >= deadline:
                raise
        time.sleep(0.001)
