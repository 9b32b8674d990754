"""A vault and its stores, on either back end, which can be put back as they were."""

import asyncio
import contextlib
import functools
import hashlib
import marshal
import os
import shutil
import stat
from typing import NamedTuple

from agent_framework.exceptions import WorkflowCheckpointException

from checkpoint_vault import RecordMissingError, Vault
from checkpoint_vault.backends import PostgresBackend
from checkpoint_vault.vault import read_label, records_of
from tests.faults.kinds import WrongValuesError
from tests.faults.ledger import Stores, holds_canary

NO_RECORD, DAMAGED = "without its record", "damaged"
BACK_ENDS = ("SQLite", "PostgreSQL")
_TABLES = ("checkpoint_vault_header", "checkpoint_vault_records")


class Entry(NamedTuple):
    """A file, or without `data` a folder."""

    data: bytes | None
    mode: int
    modified: int | None = None


def read_tree(folder):
    """Return the entry at each path under `folder`, parents first."""
    tree = {}
    for found in sorted(os.scandir(folder), key=lambda found: found.name):
        status = found.stat()
        if found.is_dir():
            tree |= {found.path: Entry(None, stat.S_IMODE(status.st_mode)), **read_tree(found.path)}
        else:
            with open(found.path, "rb", buffering=0) as file:
                tree[found.path] = Entry(file.read(), stat.S_IMODE(status.st_mode), status.st_mtime_ns)
    return tree


def write_tree(folder, tree):
    """Make `folder` hold exactly `tree`. A file that is right is not touched, so folders keep their identity."""
    present = read_tree(folder)
    for path, entry in reversed(present.items()):
        if entry.data is None:
            if path not in tree:
                shutil.rmtree(path)
        elif tree.get(path) != entry:
            os.unlink(path)
    for path, entry in tree.items():
        if present.get(path) != entry:
            if entry.data is None:
                os.makedirs(path, exist_ok=True)
            else:
                with open(path, "xb") as file:
                    file.write(entry.data)
                os.utime(path, ns=(entry.modified, entry.modified))
            os.chmod(path, entry.mode)


def check_no_cleartext(state, before):
    """Of two results of `Scene.read`. Only a file that is exactly as it was `before` may hold any."""
    for path, entry in state[0].items():
        if entry.data and holds_canary(entry.data):
            assert entry.data == before[0].get(path, (None,))[0], f"cleartext was written to {path}"
    rows = (data for tables in state[1] for table in tables or () for _, data in table)
    assert not any(map(holds_canary, rows)), "cleartext was written to the database"


def digest(state):
    """Of all that a process would read. SQLite ignores a journal that starts with zeros, which has random bytes too."""
    tree = {path: entry[:2] for path, entry in state[0].items() if not path.endswith("-journal") or any(entry.data[:8])}
    return hashlib.sha256(marshal.dumps((tree, state[1]), 2)).digest()


class Database:
    """One of a PostgreSQL server's. `backend` stays connected, since signing in costs more than most operations."""

    def __init__(self, postgres):
        self.url = url = postgres.new_url()
        self.backend, self._admin = PostgresBackend(url), postgres.psycopg.connect(url, autocommit=True)

    def read(self):
        """Return the rows of both tables, or `None` if there are none yet."""
        if self._admin.execute(f"SELECT to_regclass('{_TABLES[0]}')").fetchone() == (None,):
            return None
        return [self._admin.execute(f"SELECT * FROM {table} ORDER BY 1").fetchall() for table in _TABLES]

    def write(self, tables):
        with self._admin.pipeline():
            if tables is None:
                self._admin.execute(f"DROP TABLE IF EXISTS {', '.join(_TABLES)}")
            for table, rows in zip(_TABLES, tables or (), strict=False):
                self._admin.execute(f"DELETE FROM {table}")
                self._admin.cursor().executemany(f"INSERT INTO {table} VALUES (%s, %b)", rows)

    def close(self):
        self.backend.close()
        self._admin.close()


class Scene:
    """The vault is at `location`, and `spare` has none. They are SQLite files, or the two `databases`."""

    def __init__(self, root, databases=(), **options):
        self.root, self.data, self._databases, self.options = root, root / "data", databases, options
        self.location, self.spare = [each.backend for each in databases] or [
            root / name / "vault.db" for name in ("vault", "spare")
        ]
        self.key, self.new_key = f"file:{root / 'keys' / 'root.key'}", f"file:{root / 'new' / 'keys' / 'root.key'}"
        for database in databases:
            database.write(None)

    @functools.cached_property
    def stores(self):
        """Those of the process that does the work, which keeps them after an error."""
        return Stores(Vault(self.location, key=self.key), self.data, **self.options)

    @property
    def is_open(self):
        return "stores" in vars(self)

    def close(self):
        if stores := vars(self).pop("stores", None):
            stores.vault.close()

    def read(self):
        return read_tree(self.root), [database.read() for database in self._databases]

    def write(self, state):
        self.close()
        write_tree(self.root, state[0])
        for database, tables in zip(self._databases, state[1], strict=True):
            database.write(tables)

    def save(self, versions):
        """Write each `(name, version)` in turn."""

        async def save():
            for name, version in versions:
                await self.stores.write(name, version)

        asyncio.run(save())

    @contextlib.contextmanager
    def afresh(self, *, location=None, key=None, data=None, **options):
        """Yield the stores as a new process would open them."""
        with Vault(location or self.location, key=key or self.key) as vault:
            yield Stores(vault, data or self.data, **options)

    def check(self, possible, **opening):
        """Each name loads as one of its `possible` versions."""

        async def check(stores):
            for name, versions in possible.items():
                why = ""
                try:
                    found = await stores.read(name)
                except RecordMissingError:
                    found = NO_RECORD
                except (WorkflowCheckpointException, WrongValuesError) as error:
                    found, why = DAMAGED, error
                assert found in versions, f"{name} is {found}, not one of {versions}. {why}"

        with self.afresh(**opening) as stores:
            asyncio.run(check(stores))

    def version_of(self, name):
        with self.afresh() as stores, contextlib.suppress(RecordMissingError):
            return asyncio.run(stores.read(name))
        return NO_RECORD

    def labels(self):
        """Return the label of each record, by its id."""
        with self.afresh() as stores:
            return {id_: read_label(id_, record) for id_, record in records_of(stores.vault).backend.walk()}
