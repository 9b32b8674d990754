"""The PostgreSQL back end: two tables in one database."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import IntegrityError
from .postgres_pool import NoTablesError, PostgresPool
from .protocol import PAGE_BYTES

_CREATION_LOCK = int.from_bytes(b"ckpvault")
_SCHEMA = """
CREATE TABLE IF NOT EXISTS checkpoint_vault_header (one int PRIMARY KEY CHECK (one = 1), data bytea NOT NULL);
CREATE TABLE IF NOT EXISTS checkpoint_vault_records (id text COLLATE "C" PRIMARY KEY, data bytea NOT NULL)
"""
# Every writer takes its rows in the order of their ids, so no two can deadlock.
_LOCK = "SELECT id FROM checkpoint_vault_records WHERE id = ANY(%b) ORDER BY id FOR UPDATE"
_PUT = """
INSERT INTO checkpoint_vault_records SELECT * FROM unnest(%b::text[], %b::bytea[]) AS given (id, data)
ORDER BY id COLLATE "C" ON CONFLICT (id) DO UPDATE SET data = excluded.data
"""
_REPLACE = """
UPDATE checkpoint_vault_records AS stored SET data = given.new
FROM unnest(%b::text[], %b::bytea[], %b::bytea[]) AS given (id, expected, new)
WHERE stored.id = given.id AND stored.data = given.expected
"""
_PAGE = """
SELECT id, data FROM (
    SELECT id, data, sum(octet_length(data)) OVER (ORDER BY id) - octet_length(data) AS bytes_before
    FROM (SELECT id, data FROM checkpoint_vault_records WHERE id > %s ORDER BY id LIMIT %s) AS next
) AS measured WHERE bytes_before < %s ORDER BY id
"""
_ONE_TABLE_MISSING = """
SELECT count(*) = 1 FROM pg_class
WHERE relname IN ('checkpoint_vault_header', 'checkpoint_vault_records') AND pg_table_is_visible(oid)
"""


class PostgresBackend(PostgresPool):
    """A vault in the database at `url`, a `postgresql://` URL with any of libpq's parameters.

    Each call gives up after `timeout` seconds: by default the URL's `?timeout=`, or else 10. At most `pool_size`
    connections are opened, as they are needed.
    """

    def read_header(self) -> bytes | None:
        query = "SELECT (SELECT data FROM checkpoint_vault_header), EXISTS (SELECT FROM checkpoint_vault_records)"
        try:
            [(header, has_records)] = self._read(query)
            damaged = header is None and has_records
        except NoTablesError:
            header, [(damaged,)] = None, self._read(_ONE_TABLE_MISSING)
        if damaged:
            raise IntegrityError(f"The vault at {self} has lost its header or a table. Restore it from a backup.")
        return None if header is None else bytes(header)

    def swap_header(self, expected: bytes | None, new: bytes) -> bool:
        def create(db: Any) -> int:
            # CREATE TABLE IF NOT EXISTS fails in a race, and without the CREATE privilege even if the table exists.
            db.execute("SELECT pg_advisory_xact_lock(%s)", [_CREATION_LOCK])
            if db.execute("SELECT to_regclass('checkpoint_vault_header') IS NULL").fetchone()[0]:
                db.execute(_SCHEMA)
            return _count(db, "INSERT INTO checkpoint_vault_header VALUES (1, %b) ON CONFLICT DO NOTHING", new)

        if expected is None:
            return self._write(create) == 1
        update = "UPDATE checkpoint_vault_header SET data = %b WHERE data = %b"
        try:
            return self._write(lambda db: _count(db, update, new, expected)) == 1
        except NoTablesError:
            return False

    def put(self, records: Mapping[str, bytes]) -> None:
        if records:
            self._write(lambda db: _count(db, _PUT, list(records), list(records.values())))

    def get(self, record_id: str) -> bytes | None:
        rows = self._read("SELECT data FROM checkpoint_vault_records WHERE id = %s", record_id)
        return rows[0][0] if rows else None

    def replace(self, changes: Sequence[tuple[str, bytes, bytes]]) -> int:
        def update(db: Any) -> int:
            ids, expected, new = map(list, zip(*changes, strict=True))
            db.execute(_LOCK, [ids])
            return _count(db, _REPLACE, ids, expected, new)

        return self._write(update) if changes else 0

    def delete(self, record_ids: Sequence[str]) -> None:
        statement = f"DELETE FROM checkpoint_vault_records WHERE id IN ({_LOCK})"  # noqa: S608
        if record_ids:
            self._write(lambda db: _count(db, statement, list(record_ids)))

    def page(self, after: str, limit: int) -> list[tuple[str, bytes]]:
        return self._read(_PAGE, after, limit, PAGE_BYTES)


def _count(db: Any, statement: str, *values: object) -> int:
    return int(db.execute(statement, values).rowcount)
