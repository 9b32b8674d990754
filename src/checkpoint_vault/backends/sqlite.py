"""The embedded back end: one SQLite file, or memory."""

import contextlib
import itertools
import operator
import os
import re
import sqlite3
import sys
import threading
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path, PurePath
from typing import TypeVar

from .._deadline import check_timeout
from .._files import make_private_folders, private_temporary, publish, sync_parents, user_path
from .._fork import watch_forks
from ..errors import SetupError
from .idle import Idle
from .protocol import PAGE_BYTES, closed_error
from .sqlite_errors import MOVED, damaged, explain, unavailable

if sys.platform == "win32":
    from .. import _windows

T = TypeVar("T")

MEMORY = ":memory:"
_RECORDS = "CREATE TABLE vault_records (id TEXT PRIMARY KEY NOT NULL, data BLOB NOT NULL)"
_SCHEMA = f"CREATE TABLE vault_header (one INTEGER PRIMARY KEY CHECK (one = 1), data BLOB NOT NULL); {_RECORDS};"
# A vault that release 0.1 made has a WITHOUT ROWID table.
_IS_OLD = "SELECT 1 FROM sqlite_master WHERE name = 'vault_records' AND sql LIKE '%WITHOUT ROWID%'"
_PUT_OLD = "INSERT OR REPLACE INTO vault_records VALUES (CAST(:id AS TEXT), :data)"
# The rowid is derived from the id, unless that rowid is taken. Rows are then stored in the order in which `page` reads
# them, which makes rotation 3 times as fast.
_PUT = """
INSERT INTO vault_records (rowid, id, data)
VALUES ((SELECT :row WHERE NOT EXISTS (SELECT 1 FROM vault_records WHERE rowid = :row)), CAST(:id AS TEXT), :data)
ON CONFLICT (id) DO UPDATE SET data = :data
"""
# Damage can turn a value into any type. NULL is read as empty bytes, which fail authentication. Left as NULL, it would
# look like an absent record.
_DATA = "ifnull(CAST(data AS BLOB), x'')"
_ALL_INDEXED = "SELECT count(*) = (SELECT count(*) FROM vault_records NOT INDEXED) FROM vault_records WHERE id > ''"
_INSERT_HEADER = "INSERT OR IGNORE INTO vault_header VALUES (1, ?)"
# SQLite's own wait backs off to 100 ms between tries, so busy writers can starve one that has waited for long. This
# short wait is repeated instead.
_BUSY_WAIT = 0.008
_IDS_IN_A_QUERY = 500
# Damage can turn an id into any text, or into a blob, which sorts last. `page` returns a blob id as this prefix and its
# hex digits, so that the record can still be reported.
_BLOB_ID = "\U0010ffff"


class SQLiteBackend:
    """Keeps a vault in the SQLite file at `path`, or in this process's memory for `":memory:"`.

    A call waits up to `timeout` seconds for locks.
    """

    def __init__(self, path: str | os.PathLike[str], *, timeout: float = 30) -> None:
        self.timeout = check_timeout(timeout)
        self.path = None if path == MEMORY else Path(os.path.realpath(user_path(path, "The vault's path")))
        if self.path is not None and os.path.isdir(self.path):
            raise SetupError(f"{self.path} is a folder. Give the path of the vault's file, such as vault.db.")
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None
        self._file: tuple[int, int] | None = None
        self._closed = self._found_sound = self._is_writable = False
        self._handle = weakref.ref(self)
        watch_forks(self, hold=self._lock)

    def __str__(self) -> str:
        return str(self.path or MEMORY)

    def read_header(self) -> bytes | None:
        if not self._exists():
            return None
        rows = self._run(lambda db: db.execute(f"SELECT {_DATA} FROM vault_header").fetchall())
        if not rows and self.path is not None:
            raise damaged(self, "it has no header")
        return rows[0][0] if rows else None

    def swap_header(self, expected: bytes | None, new: bytes) -> bool:
        if expected is not None:
            update = "UPDATE vault_header SET data = ? WHERE data = ?"
            return self._exists() and self._write(lambda db: db.execute(update, (new, expected)).rowcount) == 1
        if self.path is None:
            return self._write(lambda db: db.execute(_INSERT_HEADER, (new,)).rowcount) == 1
        # Build the file under a temporary name, so that it appears with its header in place. A file without a header is
        # then always damaged, and never one that is still being created.
        try:
            make_private_folders(self.path.parent)
            sync_parents(self.path.parent)
            with private_temporary(self.path) as temporary:
                with contextlib.closing(sqlite3.connect(temporary, isolation_level=None)) as db:
                    db.executescript(
                        "PRAGMA page_size = 8192; PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;" + _SCHEMA
                    )
                    db.execute(_INSERT_HEADER, (new,))
                return publish(temporary, self.path)
        except (OSError, sqlite3.Error) as error:
            raise explain(self, error) from error

    def put(self, records: Mapping[str, bytes]) -> None:
        ids = map(_id_bytes, records)
        rows = [
            {"id": record_id, "data": record, "row": int.from_bytes(record_id[:8], signed=True)}
            for record_id, record in zip(ids, records.values(), strict=True)
        ]
        if rows:
            self._write(lambda db: db.executemany(_PUT_OLD if _is_old(db) else _PUT, rows))

    def get(self, record_id: str) -> bytes | None:
        return self._run(lambda db: _get(db, record_id))

    def get_many(self, record_ids: Sequence[str]) -> dict[str, bytes]:
        def read(db: sqlite3.Connection) -> dict[str, bytes]:
            db.execute("BEGIN")  # so that the file is locked once
            usual = [record_id for record_id in record_ids if record_id.isascii()]
            found = {id_: record for id_ in record_ids if not id_.isascii() and (record := _get(db, id_)) is not None}
            for at in range(0, len(usual), _IDS_IN_A_QUERY):
                some = usual[at : at + _IDS_IN_A_QUERY]
                query = f"SELECT id, {_DATA} FROM vault_records WHERE id IN ({','.join('?' * len(some))})"
                found.update(db.execute(query, some))
            return found

        return self._run(read) if record_ids else {}

    def replace(self, changes: Sequence[tuple[str, bytes, bytes]]) -> int:
        update = "UPDATE vault_records SET data = ?3 WHERE id = ?1 AND CAST(data AS BLOB) = ?2"
        return self._write(lambda db: db.executemany(update, changes).rowcount) if changes else 0

    def delete(self, record_ids: Sequence[str]) -> None:
        def delete(db: sqlite3.Connection) -> None:
            for parameter, ids in itertools.groupby(record_ids, _id_parameter):
                db.executemany(f"DELETE FROM vault_records WHERE id = {parameter}", ((_id_bytes(id_),) for id_ in ids))

        if record_ids:
            self._write(delete)

    def page(self, after: str, limit: int) -> list[tuple[str, bytes]]:
        def read(db: sqlite3.Connection) -> list[tuple[str, bytes]]:
            query = f"SELECT id, {_DATA} FROM vault_records WHERE id > {_id_parameter(after)} ORDER BY id LIMIT ?"
            rows, size = [], 0
            with contextlib.closing(db.execute(query, (_id_bytes(after), limit))) as cursor:
                for record_id, record in cursor:
                    if type(record_id) is not str:
                        if type(record_id) is not bytes:
                            raise damaged(self, "a record has lost its id")
                        record_id = _BLOB_ID + record_id.hex()
                    rows.append((record_id, record))
                    size += len(record)
                    if size > PAGE_BYTES:
                        break
            # Rotation destroys the old data keys after it has paged through every record. So at the end, check that a
            # damaged index has not hidden any.
            if not rows and db.execute(_ALL_INDEXED).fetchall() != [(1,)]:
                raise damaged(self, "its index and its records disagree")
            return rows

        return self._run(read)

    def compact(self) -> None:
        """Rewrite the file to remove replaced and deleted bytes.

        `secure_delete` alone leaves a few old values behind when pages are rebalanced.
        """
        self._run(lambda db: db.execute("VACUUM"))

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
            raise explain(self, error) from error

    def _disconnect(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def _open_file(self) -> sqlite3.Connection:
        """Return the connection, after checking that it is to the file which is at the path now.

        SQLite would go on reading a file that was deleted or replaced, and saves would use keys that are lost with it.
        It would also keep a file read-only after its mount has become writable.
        """
        file, is_writable = self._look_at_file()
        if self._connection is not None and file != self._file:
            raise unavailable(self, "its file is gone", MOVED)
        if self._connection is None or is_writable != self._is_writable:
            self._disconnect()
            self._file, self._is_writable, self._connection = file, is_writable, self._connect()
            if file is None:  # another process may have created the file since we looked
                self._file, self._is_writable = self._look_at_file()
        return self._connection

    def _look_at_file(self) -> tuple[tuple[int, int] | None, bool]:
        """Return the device and inode of the file at the path, or `None` if there is none, and if it is writable."""
        with contextlib.suppress(OSError):
            if self.path is not None:
                return ((status := self.path.stat()).st_dev, status.st_ino), os.access(self.path, os.W_OK)
        return None, False

    def _connect(self) -> sqlite3.Connection:
        if self._closed:
            raise closed_error(self)
        target = MEMORY if self.path is None else file_uri(self.path)
        db = sqlite3.connect(target, uri=True, timeout=_BUSY_WAIT, isolation_level=None, check_same_thread=False)
        db.text_factory = operator.methodcaller("decode", "ascii", "surrogateescape")
        try:
            # WAL mode is not used: it keeps replaced bytes, and before SQLite 3.51.3 concurrent writers can lose
            # commits in it. Setting the journal mode first rolls back what a crash left, and then deletes the journal
            # unless the locking mode is EXCLUSIVE. Windows refuses that deletion while another worker has the journal
            # open, so EXCLUSIVE is set for that step. The SELECT releases the lock again.
            db.executescript(
                "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = TRUNCATE; PRAGMA locking_mode = NORMAL;"
                "SELECT 1 FROM sqlite_master; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;"
                "PRAGMA secure_delete = ON; PRAGMA trusted_schema = OFF;" + (_SCHEMA if self.path is None else "")
            )
        except BaseException:
            db.close()
            raise
        return db

    def _write(self, change: Callable[[sqlite3.Connection], T]) -> T:
        def transaction(db: sqlite3.Connection) -> T:
            if sys.platform == "win32" and self.path is not None:
                _windows.create_journal(self.path)
            db.execute("BEGIN IMMEDIATE")
            self._require_whole_pages(db)
            result = change(db)
            # Retry only the COMMIT while readers block it. Rolling back would give up its place in the queue.
            _while_busy(lambda: db.execute("COMMIT"), deadline)
            return result

        deadline = time.monotonic() + self.timeout
        return self._run(transaction)

    def _require_whole_pages(self, db: sqlite3.Connection) -> None:
        """Raise `IntegrityError` if the file ends in the middle of a page.

        SQLite reads the missing end of a last page as zeros, and would write into it without complaint.
        """
        with contextlib.suppress(OSError):
            if self.path is not None and self.path.stat().st_size % db.execute("PRAGMA page_size").fetchone()[0]:
                raise damaged(self, "it is cut short")

    def _require_sound_pages(self) -> None:
        """Raise `IntegrityError` if SQLite's `quick_check` finds damage. It is slow, so a pass is remembered.

        This is for a "disk is full" error, which SQLite also gives when a damaged page points past the file's end.
        """
        if self._connection is not None and not self._found_sound:
            if self._connection.execute("PRAGMA quick_check(1)").fetchall() != [("ok",)]:
                raise damaged(self, "a page is malformed")
            self._found_sound = True

    def _run(self, action: Callable[[sqlite3.Connection], T]) -> T:
        """Return `action(connection)`, and roll back a transaction that it leaves open."""

        def attempt() -> T:
            if not self._lock.acquire(timeout=max(0, deadline - time.monotonic())):
                raise unavailable(self, f"other calls have held its lock for {self.timeout:g} s", "Retry.")
            try:
                db = self._open_file()
                try:
                    return action(db)
                finally:
                    db.rollback()
            except sqlite3.Error as error:
                # Such a connection could not write even after the cause is mended.
                if getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_READONLY and self.path is not None:
                    self._disconnect()
                if getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_FULL:
                    self._require_sound_pages()
                raise
            finally:
                self._lock.release()
                if self.path is not None:
                    _recent.take(self._handle)
                    _recent.put(self._handle, self._handle)

        deadline = time.monotonic() + self.timeout
        try:
            return _while_busy(attempt, deadline)
        except (sqlite3.Error, UnicodeDecodeError) as error:  # an error about a damaged schema may not be UTF-8
            raise explain(self, error) from error


def _rest(handle: "weakref.ref[SQLiteBackend]") -> None:
    """Close the file of a back end that has not been used lately. Its next call opens it again."""
    if (backend := handle()) and backend._lock.acquire(blocking=False):
        try:
            backend._disconnect()
        finally:
            backend._lock.release()


_recent = Idle(_rest, most=64)


def file_uri(path: PurePath, mode: str = "rw") -> str:
    """Return the URI with which SQLite opens `path` in `mode`.

    SQLite refuses a host in a URI, so the server of a UNC path or a mapped drive goes in the URI's path.
    """
    return re.sub("^file://(?!/)", "file:////", path.as_uri()) + f"?mode={mode}"


def _is_old(db: sqlite3.Connection) -> bool:
    return bool(db.execute(_IS_OLD).fetchall())


def _get(db: sqlite3.Connection, record_id: str) -> bytes | None:
    query = f"SELECT {_DATA} FROM vault_records WHERE id = {_id_parameter(record_id)}"
    rows = db.execute(query, (_id_bytes(record_id),)).fetchall()
    return rows[0][0] if rows else None


def _id_parameter(record_id: str) -> str:
    return "?" if record_id.startswith(_BLOB_ID) else "CAST(? AS TEXT)"


def _id_bytes(record_id: str) -> bytes:
    if record_id.startswith(_BLOB_ID):
        return bytes.fromhex(record_id[1:])
    return record_id.encode("utf-8", "surrogateescape")


def _while_busy(action: Callable[[], T], deadline: float) -> T:
    while True:
        try:
            return action()
        except sqlite3.OperationalError as error:
            if getattr(error, "sqlite_errorcode", 0) & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() >= deadline:
                raise
        time.sleep(0.001)
