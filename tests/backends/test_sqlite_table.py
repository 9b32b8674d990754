"""How records lie in the file: today's table, the released one, and either with damaged pages."""

import contextlib
import hashlib
import os
import random
import sqlite3
from pathlib import Path, PureWindowsPath

import pytest

from checkpoint_vault import IntegrityError, Vault, maintenance
from checkpoint_vault.backends import sqlite
from tests.support.data import records, sql

# The table of release 0.1.0.
OLD_TABLE = "CREATE TABLE vault_records (id TEXT PRIMARY KEY, data BLOB NOT NULL) WITHOUT ROWID"
IDS = [hashlib.sha256(b"%d" % number).hexdigest()[:32] for number in range(300)]


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "vault.db"
    Vault(path, key=f"file:{tmp_path / 'key'}", create=True).close()
    return path


def make_old(path):
    sql(path, "DROP TABLE vault_records")
    sql(path, OLD_TABLE)


@pytest.mark.skipif(not os.path.exists("/proc/self/io"), reason="only Linux counts the bytes that a process reads")
def test_a_small_record_does_not_pay_for_large_ones(path, connect):
    def bytes_read():
        return int(Path("/proc/self/io").read_text().split()[1])

    connect(path).put({IDS[0]: b"small", **dict.fromkeys(IDS[1:9], bytes(1_000_000))})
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


def test_the_table_of_the_first_release_is_read_and_written(path, connect):
    make_old(path)
    backend = connect(path)
    backend.put(dict.fromkeys(IDS, b"old"))
    backend.put(dict.fromkeys(IDS[1:], b"new"))
    backend.delete(IDS[2:])
    backend.compact()
    assert backend.page("", 10) == sorted([(IDS[0], b"old"), (IDS[1], b"new")])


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
