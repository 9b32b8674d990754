"""How records lie in the file: today's table, the released one, and either with damaged pages."""

import contextlib
import hashlib
import os
import random
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PureWindowsPath

import pytest

from checkpoint_vault import IntegrityError, Vault, VaultError, maintenance
from checkpoint_vault.backends import sqlite
from tests.support.data import records, sql

# The statements of release 0.1.0.
OLD_TABLE = "CREATE TABLE vault_records (id TEXT PRIMARY KEY, data BLOB NOT NULL) WITHOUT ROWID"
OLD_PUT = "INSERT OR REPLACE INTO vault_records VALUES (CAST(? AS TEXT), ?)"
OLD_GET = "SELECT CAST(data AS BLOB) FROM vault_records WHERE id = CAST(? AS TEXT)"
IDS = [hashlib.sha256(b"%d" % number).hexdigest()[:32] for number in range(300)]


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "vault.db"
    Vault(path, key=f"file:{tmp_path / 'key'}", create=True).close()
    return path


def make_old(path):
    sql(path, "DROP TABLE vault_records")
    sql(path, OLD_TABLE)


def is_old(path):
    return sql(path, "SELECT sql FROM sqlite_master WHERE name = 'vault_records'") == [(OLD_TABLE,)]


@pytest.mark.skipif(not os.path.exists("/proc/self/io"), reason="only Linux counts the bytes that a process reads")
@pytest.mark.parametrize("converted", [False, True])
def test_a_small_record_does_not_pay_for_large_ones(path, connect, converted):
    def bytes_read():
        return int(Path("/proc/self/io").read_text().split()[1])

    if converted:
        make_old(path)
    connect(path).put({IDS[0]: b"small", **dict.fromkeys(IDS[1:9], bytes(1_000_000))})
    if converted:
        connect(path).compact()
    backend, before = connect(path), bytes_read()
    assert backend.get(IDS[0]) == b"small"
    assert bytes_read() - before < 200_000


def test_a_record_takes_less_than_twice_its_size(path, connect):
    connect(path).put(dict.fromkeys(IDS, bytes(2300)))
    assert path.stat().st_size < 2 * 2300 * len(IDS)


def test_rows_lie_in_the_order_of_a_walk_and_none_displaces_another(path, connect):
    backend = connect(path)
    backend.put(dict.fromkeys(IDS, b"old"))
    backend.put(dict.fromkeys(IDS, b"new"))
    backend.compact()
    assert sql(path, "SELECT id FROM vault_records ORDER BY rowid") == [(record_id,) for record_id in sorted(IDS)]
    alike = {record_id[:-1] + "z": b"alike" for record_id in IDS}
    backend.put(alike)
    assert records(path) == dict.fromkeys(IDS, b"new") | alike


def test_an_old_vault_is_converted_beside_workers_of_both_releases(path, connect):
    make_old(path)
    backend, half_way, converted = connect(path), threading.Barrier(3, timeout=30), threading.Event()

    def work(put, get, ids):
        for number, record_id in enumerate(ids):
            if number == 10:
                half_way.wait()
            if number == 30:
                assert converted.wait(30)
            put(record_id)
            assert get(ids[number // 2]) == ids[number // 2].encode()

    def released_worker():
        with contextlib.closing(sqlite3.connect(path, timeout=30, isolation_level=None)) as db:
            db.execute("PRAGMA journal_mode = TRUNCATE")  # as the release does
            work(
                lambda record_id: db.execute(OLD_PUT, [record_id.encode()] * 2),
                lambda record_id: db.execute(OLD_GET, [record_id.encode()]).fetchall()[0][0],
                IDS[:40],
            )

    with ThreadPoolExecutor(2) as threads:
        workers = [
            threads.submit(released_worker),
            threads.submit(
                work, lambda record_id: backend.put({record_id: record_id.encode()}), backend.get, IDS[40:80]
            ),
        ]
        half_way.wait()
        assert is_old(path)
        connect(path).compact()
        converted.set()
        for worker in workers:
            worker.result()
    assert not is_old(path)
    assert records(path) == {record_id: record_id.encode() for record_id in IDS[:80]}
    assert sql(path, "PRAGMA integrity_check") == [("ok",)]


def test_a_conversion_that_fails_changes_nothing(path, connect, monkeypatch):
    make_old(path)
    backend = connect(path)
    backend.put({IDS[0]: b"record"})
    monkeypatch.setattr(sqlite, "_CONVERT", [*sqlite._CONVERT, "SELECT fault()"])
    with pytest.raises(VaultError):
        backend.compact()
    assert (is_old(path), backend.get(IDS[0])) == (True, b"record")


@pytest.mark.parametrize("old", [False, True], ids=["table of today", "released table"])
def test_damaged_pages_are_called_damage(path, connect, old):
    if old:
        make_old(path)
    chance, key, raised = random.Random(11), f"file:{path.with_name('key')}", 0
    with contextlib.closing(connect(path)) as backend:
        backend.put({record_id: chance.randbytes(chance.choice([40] * 30 + [9000])) for record_id in IDS})
    whole = path.read_bytes()
    for _ in range(2000 if os.environ.get("SOAK") else 150):
        # Structure lies at a page's two ends. The file's first 100 bytes decide what kind of file it is.
        start = chance.randrange(0, len(whole), 8192)
        at = max(100, start + chance.choice([chance.randrange(200), 8191 - chance.randrange(400)]))
        noise = chance.randbytes(chance.choice([1, 4, 64]))
        path.write_bytes((whole[:at] + noise + whole[at + len(noise) :])[: len(whole)])
        with contextlib.closing(sqlite.SQLiteBackend(path)) as backend:
            for call, *arguments in [
                (lambda vault: maintenance.verify(vault, key=key), backend),
                (backend.get_many, IDS),
                (backend.put, {IDS[0]: b"new", "0" * 32: b"new"}),
                (backend.delete, IDS[::9]),
                (backend.compact,),
            ]:
                try:
                    call(*arguments)
                except IntegrityError as error:
                    raised += 1
                    assert "backup" in str(error)  # noqa: PT017
    assert raised > 50


def test_a_pointer_past_the_end_is_not_a_full_disk(path, connect):
    with contextlib.closing(connect(path)) as backend:
        backend.put({IDS[0]: b"x" * 30_000})
    whole = bytearray(path.read_bytes())
    whole[-2 * 8192 : -2 * 8192 + 4] = b"\x7f\xff\xff\xff"  # an overflow page starts with the number of the next
    path.write_bytes(whole)
    with pytest.raises(IntegrityError, match="backup"):
        connect(path).get(IDS[0])


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE vault_records SET id = NULL WHERE rowid = (SELECT max(rowid) FROM vault_records)",
        "UPDATE vault_records SET id = '' WHERE rowid = (SELECT max(rowid) FROM vault_records)",
        "UPDATE sqlite_master SET sql = replace(sql, 'data', 'dota') WHERE name = 'vault_records'",
        "UPDATE sqlite_master SET sql = CAST(x'43524541544520ff' AS TEXT) WHERE name = 'vault_records'",
    ],
    ids=["no id", "empty id", "column", "schema that is not text"],
)
def test_a_walk_that_would_miss_a_record_destroys_no_key(path, connect, damage):
    with contextlib.closing(connect(path)) as backend:
        backend.put(dict.fromkeys(IDS[:3], b"record"))
    for statement in ["UPDATE sqlite_master SET sql = replace(sql, 'NOT NULL', '')", damage]:
        with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as db:
            db.executescript(f"PRAGMA writable_schema = ON; {statement}")
    with pytest.raises(IntegrityError, match="from a backup"):
        maintenance.rotate(path, key=f"file:{path.with_name('key')}")


@pytest.mark.parametrize(
    ("given", "uri"),
    [
        (r"C:\my vaults\v#1.db", "file:///C:/my%20vaults/v%231.db"),
        (r"\\server\share\v.db", "file:////server/share/v.db"),
    ],
)
def test_a_windows_path_as_a_uri(given, uri):
    assert sqlite.file_uri(PureWindowsPath(given)) == f"{uri}?mode=rw"


@pytest.mark.skipif(os.name != "posix", reason="there //tmp/x is /tmp/x, so a UNC path can be tried without a share")
def test_sqlite_takes_the_uri_of_a_unc_path(path):
    with contextlib.closing(sqlite3.connect(sqlite.file_uri(PureWindowsPath(f"/{path}")), uri=True)) as db:
        assert db.execute("SELECT count(*) FROM vault_header").fetchall() == [(1,)]
