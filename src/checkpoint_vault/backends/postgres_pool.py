"""Reaches one PostgreSQL database: its URL, connections, time-out and errors.

psycopg_pool is not used: it hides why a connection failed, waits on a server that hangs, and does not survive a fork.
"""

import contextlib
import functools
import itertools
import math
import re
import threading
import time
from collections.abc import Callable, Generator
from concurrent.futures import Future
from typing import Any, TypeVar

from .._extras import needs_extra
from .._fork import watch_forks
from .._text import printable
from ..errors import SetupError, VaultError, VaultUnavailableError, raise_detached
from .checks import check_timeout, closed_error

T = TypeVar("T")

# Settings last for one transaction, so they also hold behind a pooler. A stronger synchronous_commit is kept.
_BEGIN = """
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL statement_timeout = {0}; SET LOCAL idle_in_transaction_session_timeout = {0};
SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'
"""
_UNDEFINED_TABLE, _NO_PRIVILEGE, _NO_SCHEMA = "42P01", "42501", "3F000"
# libpq gives no error code for a failed log-in.
_REFUSED = re.compile(r"authentication failed|no password supplied|pg_hba|does not exist|permission denied|invalid ")


class NoTablesError(SetupError):
    pass


class PostgresPool:
    def __init__(self, url: str, *, timeout: float | None = None, pool_size: int = 8) -> None:
        with needs_extra("postgres", "A PostgreSQL vault"):
            self._parameters, self._timeout = _parse(url, timeout)
        self._connection_type = _connection_type()
        if pool_size < 1:
            raise SetupError("pool_size must be at least 1.")
        self._pool_size = pool_size
        self._closed = False
        self.after_fork()
        watch_forks(self)

    def __str__(self) -> str:
        user, hosts, ports, database = (self._parameters.get(name, "") for name in ("user", "host", "port", "dbname"))
        servers = ",".join(
            (f"[{host}]" if ":" in host else host) + (port and f":{port}")
            for host, port in zip(hosts.split(","), itertools.cycle(ports.split(",")))
        )
        return printable(f"postgresql://{user and user + '@'}{servers}/{database}")

    def close(self) -> None:
        self._closed = True
        self._drop_idle()

    def after_fork(self) -> None:
        # Forgotten, not closed: closing would end the parent's sessions.
        self._idle: list[Any] = []
        self._slots = threading.Semaphore(self._pool_size)

    def _read(self, query: str, *values: object) -> list[Any]:
        def read(db: Any) -> list[Any]:
            from psycopg import ClientCursor

            # Binding on the client lets the limit and the query share one round trip.
            cursor = ClientCursor(db).execute(f"SET LOCAL statement_timeout = {self._milliseconds}; {query}", values)
            cursor.nextset()
            return cursor.fetchall()

        return self._run(read, commit=False)

    def _write(self, change: Callable[[Any], int]) -> int:
        def begin_and_change(db: Any) -> int:
            db.execute(_BEGIN.format(self._milliseconds))
            return change(db)

        return self._run(begin_and_change, commit=True)

    @property
    def _milliseconds(self) -> int:
        return math.ceil(self._timeout * 1000)

    def _run(self, action: Callable[[Any], T], *, commit: bool) -> T:
        import psycopg

        if self._closed:
            raise closed_error(self)
        deadline, slots = time.monotonic() + self._timeout, self._slots
        if not slots.acquire(timeout=self._timeout):
            raise self._unavailable(f"all {self._pool_size} connections stayed busy for {self._timeout:g} s")
        try:
            return self._attempt(action, commit, deadline)
        except TimeoutError:
            self._drop_idle()
            raise_detached(self._unavailable(f"the server did not answer within {self._timeout:g} s"))
        except psycopg.Error as error:
            # Detached, because the error's `pgconn` holds the password.
            raise_detached(self._explain(error))
        finally:
            slots.release()

    def _attempt(self, action: Callable[[Any], T], commit: bool, deadline: float) -> T:
        import psycopg

        while True:
            try:
                db, reused = self._idle.pop(), True
            except IndexError:
                db, reused = self._connect(deadline), False
            db.deadline = deadline
            try:
                try:
                    result = action(db)
                except psycopg.Error:
                    # After a restart every idle connection is dead. Nothing is committed yet, so repeating is safe.
                    if reused and db.broken:
                        db.close()
                        continue
                    raise
                if commit:
                    db.execute("COMMIT")
            except BaseException:
                db.close()
                raise
            self._idle.append(db)
            if self._closed:
                self._drop_idle()
            return result

    def _connect(self, deadline: float) -> Any:
        """Connect in a thread: libpq's own limit counts each address anew, and does not cover the name look-up."""
        outcome: Future[Any] = Future()

        def connect() -> None:
            try:
                outcome.set_result(
                    self._connection_type.connect(autocommit=True, prepare_threshold=None, **self._parameters)
                )
            except Exception as error:
                outcome.set_exception(error)

        threading.Thread(target=connect, name="checkpoint-vault-connect", daemon=True).start()
        try:
            return outcome.result(deadline - time.monotonic())
        except TimeoutError:
            outcome.add_done_callback(lambda late: late.exception() or late.result().close())
            raise

    def _drop_idle(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _explain(self, error: Any) -> VaultError:
        reason = printable(" ".join((error.diag.message_primary or str(error)).split()).rstrip("."))
        if error.sqlstate == _UNDEFINED_TABLE:
            return NoTablesError(f"The vault at {self} is gone: {reason}. Check the URL, or restore a backup.")
        if error.sqlstate in (_NO_PRIVILEGE, _NO_SCHEMA):
            return SetupError(
                f"The vault at {self} cannot be used: {reason}. The role needs SELECT, INSERT, UPDATE and DELETE on "
                "the vault's two tables, and to create them, CREATE on a schema in its search path."
            )
        if error.sqlstate is None and _REFUSED.search(reason):
            return SetupError(f"The log-in to {self} was refused: {reason}. Check the user, password and database.")
        return self._unavailable(reason)

    def _unavailable(self, reason: str) -> VaultUnavailableError:
        return VaultUnavailableError(f"The vault at {self} cannot be used: {reason}. Retry when the server is back.")


def _parse(url: str, timeout: float | None) -> tuple[dict[str, str], float]:
    """Return libpq's parameters and the time-out. No message quotes the URL, as libpq's own would."""
    import psycopg

    invalid = SetupError(
        "The PostgreSQL URL is not valid. It is not shown, as it may hold a password. Write postgresql://USER:PASSWORD@"
        "HOST:PORT/DATABASE?NAME=VALUE, with libpq's parameters or timeout, and percent-encode @ / ? & % and spaces."
    )
    found = re.fullmatch(r"(?i:postgres(?:ql)?)://((?:[^@/]*@)?[^@?]*)(?:\?([^@]*))?", url)
    # With a bare "@" or "/" in a password, libpq would take the rest of it for the host or database, and print that.
    if not found or not url.isprintable() or re.search(r"\?\w+=", found[1]):
        raise invalid
    options = [option for option in (found[2] or "").split("&") if option]
    ours = [option for option in options if option.startswith("timeout=")]
    query = "&".join(option for option in options if option not in ours)
    try:
        parsed = psycopg.conninfo.conninfo_to_dict(f"postgresql://{found[1]}?{query}")
    except (psycopg.Error, UnicodeError):
        raise_detached(invalid)
    parameters = {name: str(value) for name, value in parsed.items()}
    if not re.fullmatch(r"[0-9,]*", parameters.get("port", "")):
        raise invalid
    try:
        seconds = float(timeout if timeout is not None else ours[-1].removeprefix("timeout=") if ours else 10)
    except ValueError:
        seconds = math.nan
    check_timeout(seconds)
    # A standby would answer with an old header, and miss new records.
    if parameters.get("target_session_attrs") != "read-write":
        parameters["target_session_attrs"] = "primary"
    share = math.ceil(seconds / (parameters.get("host", "").count(",") + 1))
    # Keep-alives stop a firewall from silently dropping an idle connection, which would cost the next save.
    defaults = {"connect_timeout": str(share), "keepalives_idle": "60", "fallback_application_name": "checkpoint-vault"}
    return defaults | parameters | {"client_encoding": "UTF8"}, seconds


@functools.cache
def _connection_type() -> Any:
    import psycopg

    class Connection(psycopg.Connection[Any]):
        """Gives up at `deadline`. No server setting can do that once the server itself hangs."""

        deadline = math.inf

        def wait(self, gen: Generator[Any, Any, T], *args: Any, **kwargs: Any) -> T:
            def until_deadline() -> Generator[Any, Any, T]:
                try:
                    wanted = next(gen)
                    # psycopg resumes this ten times a second, even when the socket is silent.
                    while time.monotonic() < self.deadline:
                        wanted = gen.send((yield wanted))
                except StopIteration as done:
                    result: T = done.value
                    return result
                raise TimeoutError

            return super().wait(until_deadline(), *args, **kwargs)

        def __del__(self, *_: Any) -> None:
            """Do not warn of a connection that a forked child leaves open on purpose."""

    return Connection
