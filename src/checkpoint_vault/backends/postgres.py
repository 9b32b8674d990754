"""The PostgreSQL back end: two tables in one database."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import IntegrityError, SetupError
from .postgres_pool import USE_SCHEMA, NoTablesError, PostgresPool
from .protocol import PAGE_BYTES

_CREATION_LOCK = int.from_bytes(b"ckpvault")
_SCHEMA = """
CREATE TABLE IF NOT EXISTS {header} (one int PRIMARY KEY CHECK (one = 1), data bytea NOT NULL);
CREATE TABLE IF NOT EXISTS {records} (id text COLLATE "C" PRIMARY KEY, data bytea NOT NULL)
"""
# Every writer locks its rows in the order of their ids, so no two can deadlock.
_LOCK = "SELECT id FROM {records} WHERE id = ANY(%b) ORDER BY id FOR UPDATE"
_PUT = """
INSERT INTO {records} SELECT * FROM unnest(%b::text[], %b::bytea[]) AS given (id, data)
ORDER BY id COLLATE "C" ON CONFLICT (id) DO UPDATE SET data = excluded.data
"""
_REPLACE = """
UPDATE {records} AS stored SET data = given.new
FROM unnest(%b::text[], %b::bytea[], %b::bytea[]) AS given (id, expected, new)
WHERE stored.id = given.id AND stored.data = given.expected
"""
_PAGE = """
SELECT id, data FROM (
    SELECT id, data, sum(octet_length(data)) OVER (ORDER BY id) - octet_length(data) AS bytes_before
    FROM (SELECT id, data FROM {records} WHERE id > %s ORDER BY id LIMIT %s) AS next
) AS measured WHERE bytes_before < %s ORDER BY id
"""
_HEADER = "SELECT (SELECT data FROM {header}), EXISTS (SELECT FROM {records})"
_ONE_TABLE_MISSING = "SELECT (to_regclass('{header}') IS NULL) <> (to_regclass('{records}') IS NULL)"
# Detects that a pooler dropped the search path in `options`. That is accepted if the server's own search path finds a
# vault, such as one created through the same pooler, and the requested schema does not have a different one. The other
# two columns are the schema of the vault that is found, and the schema in which a new one would be created.
_MISLED = """
SELECT current_setting('search_path') <> %s AND (coalesce(asked, seen) = seen) IS NOT TRUE,
    (SELECT nspname FROM pg_namespace JOIN pg_class ON relnamespace = pg_namespace.oid WHERE pg_class.oid = seen),
    current_schema()
FROM to_regclass(%s || '.{header}') AS asked, to_regclass('{header}') AS seen
"""


class PostgresBackend(PostgresPool):
    """Keeps a vault in the database at `url`, a `postgresql://` URL with any of libpq's parameters.

    Each call gives up after `timeout` seconds: by default the URL's `?timeout=`, or else 10. The tables are in
    `schema`: by default the URL's `?schema=`, or else the search path. `password` replaces the URL's; if it is a
    function, it is called for each new connection.

    A back end uses at most `pool_size` connections at once. Back ends in one process that differ only in their schema
    share their connections, and together use at most 16, or `pool_size` if that is more.
    """

    _path_checked = False

    def read_header(self) -> bytes | None:
        self._check_search_path()
        try:
            [(header, has_records)] = self._read(self._sql(_HEADER))
            damaged = header is None and has_records
        except NoTablesError:
            header, [(damaged,)] = None, self._read(self._sql(_ONE_TABLE_MISSING))
        if damaged:
            raise IntegrityError(f"The vault at {self} has lost its header or a table. Restore it from a backup.")
        return None if header is None else bytes(header)

    def swap_header(self, expected: bytes | None, new: bytes) -> bool:
        def create(db: Any) -> int:
            # Lock and check first. CREATE TABLE IF NOT EXISTS can fail in a race, and it needs the CREATE privilege
            # even if the table exists.
            db.execute("SELECT pg_advisory_xact_lock(%s)", [_CREATION_LOCK])
            if db.execute(self._sql("SELECT to_regclass('{header}') IS NULL")).fetchone()[0]:
                db.execute(self._sql(_SCHEMA))
            return self._count(db, "INSERT INTO {header} VALUES (1, %b) ON CONFLICT DO NOTHING", new)

        self._check_search_path()
        if expected is None:
            return self._write(create) == 1
        update = "UPDATE {header} SET data = %b WHERE data = %b"
        try:
            return self._write(lambda db: self._count(db, update, new, expected)) == 1
        except NoTablesError:
            return False

    def put(self, records: Mapping[str, bytes]) -> None:
        if records:
            self._write(lambda db: self._count(db, _PUT, list(records), list(records.values())))

    def get(self, record_id: str) -> bytes | None:
        rows = self._read(self._sql("SELECT data FROM {records} WHERE id = %s"), record_id)
        return rows[0][0] if rows else None

    def get_many(self, record_ids: Sequence[str]) -> dict[str, bytes]:
        query = self._sql("SELECT id, data FROM {records} WHERE id = ANY(%s)")
        return dict(self._read(query, list(record_ids))) if record_ids else {}

    def replace(self, changes: Sequence[tuple[str, bytes, bytes]]) -> int:
        def update(db: Any) -> int:
            # Update only the rows that are locked here. One inserted later would be locked out of order.
            locked = {id_ for (id_,) in db.execute(self._sql(_LOCK), [[change[0] for change in changes]])}
            due = [change for change in changes if change[0] in locked]
            return self._count(db, _REPLACE, *map(list, zip(*due, strict=True))) if due else 0

        return self._write(update) if changes else 0

    def delete(self, record_ids: Sequence[str]) -> None:
        if record_ids:
            self._write(lambda db: self._count(db, f"DELETE FROM {{records}} WHERE id IN ({_LOCK})", list(record_ids)))

    def page(self, after: str, limit: int) -> list[tuple[str, bytes]]:
        return self._read(self._sql(_PAGE), after, limit, PAGE_BYTES)

    def _check_search_path(self) -> None:
        if (asked := self._url.search_path) and not self._path_checked:
            [(is_misled, has_vault, would_get_it)] = self._read(self._sql(_MISLED), asked, asked.split(",")[0])
            if is_misled:
                raise SetupError(f"The search path that was asked for did not reach the server of {self}. {USE_SCHEMA}")
            self._url.schema_in_use = has_vault or would_get_it  # so that the printed address opens this vault
            self._path_checked = True

    def _sql(self, template: str) -> str:
        schema = f'"{self._url.schema}".' if self._url.schema else ""
        return template.format(header=f"{schema}checkpoint_vault_header", records=f"{schema}checkpoint_vault_records")

    def _count(self, db: Any, template: str, *values: object) -> int:
        return int(db.execute(self._sql(template), values).rowcount)
