"""Manages the connections to one PostgreSQL database, with their time-out and errors.

psycopg_pool is not used, because it breaks three promises: it reports a refused log-in as a time-out, it gives a forked
child its parent's connections, and its time-out ends once a connection is handed out. Here each call runs in a thread
that can be abandoned, because neither the driver's time-outs nor the server's end the wait for a server that hangs.
"""

import contextlib
import inspect
import math
import os
import re
import threading
import time
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from .._deadline import call_within
from .._fork import watch_forks
from .._text import printable
from ..errors import SetupError, VaultError, VaultUnavailableError, raise_detached
from .idle import Idle
from .postgres_url import PostgresUrl
from .protocol import closed_error

T = TypeVar("T")

# Fails on a standby, which could return an old header and miss new records. Each transaction asks, because a pooler can
# change the server behind an open connection.
_NO_STANDBY = "SELECT txid_current() WHERE pg_is_in_recovery()"
# Settings last for one transaction, so they also hold behind a pooler. A stronger synchronous_commit is kept.
_BEGIN = f"""
BEGIN ISOLATION LEVEL READ COMMITTED; {_NO_STANDBY};
SET LOCAL statement_timeout = {{0}}; SET LOCAL idle_in_transaction_session_timeout = {{0}};
SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'
"""
_UNDEFINED_TABLE, _NO_PRIVILEGE, _NO_SCHEMA, _READ_ONLY = "42P01", "42501", "3F000", "25006"
_SHARED_CONNECTIONS, _IDLE_SECONDS = 16, 60
USE_SCHEMA = "Behind a pooler, choose the schema with ?schema=NAME in place of options=."
# libpq gives no error code for a failed connection. The first pattern that its text matches decides.
_REFUSALS = {
    "unsupported startup parameter": USE_SCHEMA,
    "certificate|SSL was required": "Check sslmode and the host's name, and set sslrootcert to the file of the "
    "authority that signed the server's certificate.",
    "access token has expired": "Give password= a function that returns a fresh token for each new connection.",
    "authentication failed|no password supplied|pg_hba|does not exist|no such (database|user)|permission denied|"
    "invalid ": "Check the user, the database and the password, which may come from PGPASSWORD. For a password that "
    "expires, give password= a function.",
}


class NoTablesError(SetupError):
    pass


class _Server:
    """The connection limit and the idle connections that back ends share if they connect in the same way.

    An example is the back ends for several schemas of one database.
    """

    def __init__(self, most: int) -> None:
        self._most = most
        self.users: weakref.WeakSet[PostgresPool] = weakref.WeakSet()
        self.after_fork()
        watch_forks(self)

    def after_fork(self) -> None:
        self.slots = threading.Semaphore(self._most)


_servers: weakref.WeakValueDictionary[object, _Server] = weakref.WeakValueDictionary()
_idle: Idle[Any] = Idle(lambda connection: connection.close(), _SHARED_CONNECTIONS, _IDLE_SECONDS)


class PostgresPool:
    def __init__(
        self,
        url: str,
        *,
        timeout: float | None = None,
        pool_size: int = 8,
        schema: str | None = None,
        password: str | Callable[[], str] | None = None,
    ) -> None:
        self._url = PostgresUrl(url, timeout, schema)
        self.timeout = self._url.timeout
        if pool_size < 1:
            raise SetupError("pool_size must be at least 1.")
        self._pool_size, self._password = pool_size, password
        self._milliseconds = math.ceil(self.timeout * 1000)
        self._closed = False
        environment = {name: value for name, value in os.environ.items() if name.startswith("PG")}
        # A function need not be hashable. A bound method is, and has a new id at each access.
        sign_in = id(password) if callable(password) and not inspect.ismethod(password) else password
        way = (frozenset([*self._url.parameters.items(), *environment.items()]), sign_in, pool_size)
        self._server = _servers.setdefault(way, _Server(max(pool_size, _SHARED_CONNECTIONS)))
        self._server.users.add(self)
        self.after_fork()
        watch_forks(self)

    def __str__(self) -> str:
        return str(self._url)

    def close(self) -> None:
        self._closed = True
        self._server.users.discard(self)
        self._drop_unused()

    def after_fork(self) -> None:
        self._slots = threading.Semaphore(self._pool_size)

    def _read(self, query: str, *values: object) -> list[Any]:
        def read(db: Any) -> list[Any]:
            from psycopg import ClientCursor

            # Binding on the client lets the three statements share one round trip.
            statements = f"SET LOCAL statement_timeout = {self._milliseconds}; {_NO_STANDBY}; {query}"
            cursor = ClientCursor(db).execute(statements, values)
            cursor.nextset()
            cursor.nextset()
            return cursor.fetchall()

        return self._run(read, commit=False)

    def _write(self, change: Callable[[Any], int]) -> int:
        def begin_and_change(db: Any) -> int:
            db.execute(_BEGIN.format(self._milliseconds))
            return change(db)

        return self._run(begin_and_change, commit=True)

    def _run(self, action: Callable[[Any], T], *, commit: bool) -> T:
        import psycopg

        # The thread that uses the connection frees its slots, so that a call which was abandoned still counts against
        # the limits. The caller frees them only if that thread has not begun. Whichever acquires `owner` does it.
        held, owner = contextlib.ExitStack(), threading.Lock()

        def call(deadline: float) -> T:
            if not owner.acquire(blocking=False):
                raise TimeoutError
            try:
                with held:
                    return self._attempt(action, commit, deadline)
            except psycopg.Error as error:
                # Detached, because the error's `pgconn` holds the password.
                raise_detached(self._explain(error))

        if self._closed:
            raise closed_error(self)
        deadline = time.monotonic() + self.timeout
        try:
            for slots in (self._slots, self._server.slots):
                if not slots.acquire(timeout=max(0, deadline - time.monotonic())):
                    whose = self._pool_size if slots is self._slots else "shared"
                    raise self._unavailable(f"all {whose} connections stayed busy for {self.timeout:g} s")
                held.callback(slots.release)
            return call_within(max(0, deadline - time.monotonic()), call, self._give_up)
        finally:
            if owner.acquire(blocking=False):
                held.close()

    def _attempt(self, action: Callable[[Any], T], commit: bool, deadline: float) -> T:
        import psycopg

        while time.monotonic() < deadline:
            reused = (db := _idle.take(self._server)) is not None
            db = db or self._connect()
            try:
                try:
                    result = action(db)
                except psycopg.Error:
                    # After a restart every idle connection is dead. Nothing is committed yet, so repeating is safe.
                    if reused and db.broken:
                        db.close()
                        continue
                    raise
                if time.monotonic() >= deadline:
                    raise TimeoutError  # do not commit: the caller has been told that this failed
                if commit:
                    db.execute("COMMIT")
            except BaseException:
                db.close()
                raise
            _idle.put(self._server, db, self._pool_size)
            self._drop_unused()
            return result
        raise TimeoutError

    def _connect(self) -> Any:
        import psycopg

        try:
            password = self._password() if callable(self._password) else self._password
        except Exception as error:
            reason = f"password= raised {type(error).__name__}, whose text is withheld"
            raise_detached(VaultUnavailableError(f"The vault at {self} cannot be used: {reason}. Check its sign-in."))
        if self._password is not None and not isinstance(password, str):
            raise SetupError("password= is a str, or a plain function that returns one.")
        parameters: dict[str, Any] = self._url.parameters | ({} if password is None else {"password": password})
        connect = partial(psycopg.connect, autocommit=True, prepare_threshold=None, **parameters)
        try:
            return connect()
        except psycopg.OperationalError as error:
            if "hot standby mode" not in str(error):
                raise
        # PgBouncer goes on saying that of a standby that has been promoted. Leave the question to `_NO_STANDBY`.
        return connect(target_session_attrs="any")

    def _give_up(self) -> VaultError:
        _idle.drop(self._server)  # the idle connections go to the same unresponsive server
        return self._unavailable(f"the server did not answer within {self.timeout:g} s")

    def _drop_unused(self) -> None:
        if not self._server.users:
            _idle.drop(self._server)

    def _explain(self, error: Any) -> VaultError:
        reason = printable(" ".join((error.diag.message_primary or str(error)).split()).rstrip("."))
        if error.sqlstate == _UNDEFINED_TABLE:
            return NoTablesError(f"The vault at {self} is gone: {reason}. Check the URL, or restore a backup.")
        if error.sqlstate in (_NO_PRIVILEGE, _NO_SCHEMA):
            return SetupError(
                f"The vault at {self} cannot be used: {reason}. The role needs SELECT, INSERT, UPDATE and DELETE on "
                "the vault's two tables, and to create them, CREATE on a schema that exists."
            )
        if error.sqlstate == _READ_ONLY:
            return VaultUnavailableError(
                f"The vault at {self} cannot be used: the server is a standby or is read-only. Connect to the primary, "
                "or retry when a failover has ended."
            )
        for pattern, remedy in _REFUSALS.items():
            if error.sqlstate is None and re.search(pattern, reason):
                return SetupError(f"The connection to {self} was refused: {reason}. {remedy}")
        return self._unavailable(reason)

    def _unavailable(self, reason: str) -> VaultUnavailableError:
        return VaultUnavailableError(f"The vault at {self} cannot be used: {reason}. Retry when the server is back.")
