"""A real PostgreSQL server on loopback. Import the fixture `postgres`, or use `PostgresServer` as a context manager."""

import contextlib
import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from .common import Server, free_port, need_module, need_program


class PostgresServer(Server):
    """`stop()` and `start()` keep the data and the port. Leaving the `with` block removes the data."""

    user = "vault"

    def __init__(self, **settings):
        self.psycopg = need_module("psycopg")
        folders = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
        initdb, program = need_program("initdb", *folders), need_program("postgres", *folders)
        self.password = secrets.token_hex(12)
        # PostgreSQL refuses to run as root, and pytest's own folders are closed to other users.
        self.folder = Path(tempfile.mkdtemp(prefix="postgres-"))
        popen = {"cwd": self.folder}
        if os.geteuid() == 0:
            shutil.chown(self.folder, "nobody")
            popen["user"] = "nobody"
        self.data, password_file = self.folder / "data", self.folder / "password"
        password_file.write_text(self.password)
        password_file.chmod(0o644)
        options = ["-U", self.user, f"--pwfile={password_file}", "--auth=scram-sha-256", "--no-sync", "--no-locale"]
        subprocess.run([initdb, "-D", self.data, "-E", "UTF8", *options], check=True, capture_output=True, **popen)
        port = free_port()
        settings = {"listen_addresses": "127.0.0.1", "port": port, "unix_socket_directories": "", **settings}
        command = [program, "-D", self.data, *(f"--{name}={value}" for name, value in settings.items())]
        super().__init__(command, port, self.folder / "log", **popen)

    def url(self, database):
        return f"postgresql://{self.user}:{self.password}@127.0.0.1:{self.port}/{database}"

    def new_url(self, options=""):
        """The address of a new, empty database. It has no query, so `?timeout=1` can be appended."""
        name = f"vault_{secrets.token_hex(6)}"
        self.execute(self.url("postgres"), f"CREATE DATABASE {name} {options}")
        return self.url(name)

    def execute(self, url, statement):
        with self.psycopg.connect(url, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def is_ready(self):
        try:
            return bool(self.execute(self.url("postgres"), "SELECT 1"))
        except self.psycopg.OperationalError:
            return False

    def stop(self, crash=False):
        """Stop without waiting for clients. A crash also drops whatever has not been written to the WAL."""
        self.process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
        self.process.wait(60)

    @contextlib.contextmanager
    def frozen(self):
        """Keep the sockets open and answer nothing."""
        sessions = self.execute(self.url("postgres"), "SELECT pid FROM pg_stat_activity WHERE pid <> pg_backend_pid()")

        def send(number):
            for pid in (self.process.pid, *(pid for (pid,) in sessions)):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, number)

        send(signal.SIGSTOP)
        try:
            yield
        finally:
            send(signal.SIGCONT)

    def __exit__(self, *_):
        self.stop(crash=True)
        shutil.rmtree(self.folder)


class PgBouncer(Server):
    """In transaction mode, in front of every database of `postgres`."""

    def __init__(self, postgres, **settings):
        program, port = need_program("pgbouncer", "/usr/sbin"), free_port()
        self.postgres, config, users = postgres, postgres.folder / f"{port}.ini", postgres.folder / "users"
        settings = {"listen_addr": "127.0.0.1", "listen_port": port, "unix_socket_dir": "", **settings}
        settings |= {"pool_mode": "transaction", "auth_type": "scram-sha-256", "auth_file": users}
        users.write_text(f'"{postgres.user}" "{postgres.password}"\n')
        lines = ["[databases]", f"* = host=127.0.0.1 port={postgres.port}", "[pgbouncer]"]
        config.write_text("\n".join([*lines, *(f"{name} = {value}" for name, value in settings.items()), ""]))
        for path in (config, users):
            path.chmod(0o644)
        super().__init__([program, config], port, postgres.folder / "pgbouncer.log", **postgres.popen)

    def through(self, url):
        return url.replace(f":{self.postgres.port}/", f":{self.port}/")

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()


@pytest.fixture(scope="module")
def postgres():
    with PostgresServer() as server:
        yield server
