import logging
import secrets
import shutil
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest

from checkpoint_vault import Vault, maintenance
from checkpoint_vault.backends import PostgresBackend
from checkpoint_vault.backends.address import resolve_backend
from checkpoint_vault.backends.protocol import PAGE_BYTES
from checkpoint_vault.errors import IntegrityError, SetupError, VaultUnavailableError
from checkpoint_vault.testing import VaultBackendContract
from tests.backends.checks import A, B, every_call_gives_up, everything_in, works_on_both_sides_of_a_fork
from tests.servers.certificate import write_certificate
from tests.servers.common import need_module
from tests.servers.postgres import PgBouncer, PostgresServer

psycopg = need_module("psycopg")
PUBLIC_TABLES = "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"
SESSIONS = (
    "SELECT pid FROM pg_stat_activity WHERE application_name = 'checkpoint-vault' AND datname = current_database()"
)


class TestContract(VaultBackendContract):
    @pytest.fixture
    def open_backend(self, postgres):
        """The database's defaults are as awkward as can be: its collation puts "aa" last and 2 before 10."""
        url = postgres.new_url("TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'da-u-kn'")
        name = url.rpartition("/")[2]
        for setting in ("default_transaction_isolation = serializable", "bytea_output = escape"):
            postgres.execute(url, f"ALTER DATABASE {name} SET {setting}")
        return lambda: resolve_backend(url)


@pytest.fixture(scope="module")
def pooler(postgres):
    """It drops `options`, as one does that was set up for other clients."""
    with PgBouncer(postgres, ignore_startup_parameters="options", default_pool_size=2, server_round_robin=1) as server:
        yield server


class TestContractInASchemaBehindAPooler(VaultBackendContract):
    @pytest.fixture
    def open_backend(self, postgres, pooler):
        url, schema = postgres.url("postgres"), f"Vault-{secrets.token_hex(4)}"
        postgres.execute(url, f'CREATE SCHEMA "{schema}"')
        yield lambda: resolve_backend(f"{pooler.through(url)}?schema={schema}")
        assert postgres.execute(url, PUBLIC_TABLES) == []


@pytest.fixture
def url(postgres, connect):
    url = postgres.new_url()
    backend = connect(url)
    backend.swap_header(None, b"header")
    backend.put({A: b"record"})
    backend.close()
    return url


def test_reading_creates_nothing(postgres, connect):
    url = postgres.new_url()
    backend = connect(url)
    assert backend.read_header() is None
    for call in (lambda: backend.get(A), lambda: backend.put({A: b"x"}), lambda: backend.page("", 1)):
        with pytest.raises(SetupError, match="is gone"):
            call()
    assert postgres.execute(url, PUBLIC_TABLES) == []


@pytest.mark.parametrize("damage", ["DELETE FROM {}_header", "DROP TABLE {}_header", "DROP TABLE {}_records"])
def test_half_a_vault_is_not_taken_for_none(postgres, url, connect, damage):
    postgres.execute(url, damage.format("checkpoint_vault"))
    with pytest.raises(IntegrityError, match="lost its header or a table"):
        connect(url).read_header()


def test_a_page_of_large_records_ends_early(url, connect):
    backend = connect(url)
    ids = [f"b{number:031x}" for number in range(4)]
    backend.put({ids[0]: bytes(PAGE_BYTES + 1), **dict.fromkeys(ids[1:], bytes(PAGE_BYTES // 2))})
    pages = [[record_id for record_id, _ in backend.page(after, 1000)] for after in (A, ids[0], ids[2])]
    assert pages == [ids[:1], ids[1:3], ids[3:]]


def test_large_batches_in_opposite_orders_do_not_deadlock(url, connect):
    backend = connect(url)
    ids = [secrets.token_hex(16) for _ in range(1000)]

    def work(order):
        for _ in range(3):
            backend.put(dict.fromkeys(order, b"old"))
            backend.replace([(record_id, b"old", b"new") for record_id in order])
            backend.delete(order)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, [ids, ids[::-1]] * 2))
    assert backend.page("", 10) == [(A, b"record")]


def test_fails_while_stopped_and_works_at_once_afterwards(postgres, url, connect):
    backend, idle = connect(url), connect(url)
    assert backend.get(A) == idle.get(A) == b"record"
    postgres.stop()
    try:
        errors = every_call_gives_up(backend)
    finally:
        postgres.start()
    assert not any(postgres.password in everything_in(error) for error in errors)
    assert idle.swap_header(b"header", b"new") is True
    assert backend.read_header() == b"new"


def test_gives_up_on_a_frozen_server(postgres, url, connect):
    backend = connect(url + "?timeout=1")
    backend.get(A)
    with postgres.frozen():
        every_call_gives_up(backend)
    assert connect(url).page("", 10) == [(A, b"record")]
    assert backend.get(A) == b"record"


def test_a_silent_host_leaves_time_for_the_next(url, connect):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        both = url.replace("@", f"@127.0.0.1:{silent.getsockname()[1]},")
        assert connect(both + "?timeout=4").get(A) == b"record"


def test_gives_up_on_a_lock(url, connect):
    backend = connect(url + "?timeout=1")
    with psycopg.connect(url) as holder:
        holder.execute("LOCK checkpoint_vault_header, checkpoint_vault_records")
        every_call_gives_up(backend)
    assert backend.get(A) == b"record"


def test_keeps_to_its_pool_size(postgres, url, connect):
    backend = connect(PostgresBackend(url, pool_size=2))
    with ThreadPoolExecutor(8) as threads:
        assert set(threads.map(backend.get, [A] * 100)) == {b"record"}
    assert 1 <= len(postgres.execute(url, SESSIONS)) <= 2
    backend.close()
    with pytest.raises(SetupError, match="closed"):
        backend.get(A)


def test_commits_that_hang_keep_to_the_pool_size(connect):
    """A commit waits for a synchronous standby that does not exist, and no time-out of the server's ends that."""
    with PostgresServer() as server:

        def wait_for_standby(name):
            server.execute(url, f"ALTER SYSTEM SET synchronous_standby_names = '{name}'")

        connect(url := server.new_url()).swap_header(None, b"header")
        wait_for_standby("absent")
        server.stop()
        server.start()
        backend = connect(PostgresBackend(url, pool_size=2, timeout=1))
        with ThreadPoolExecutor(2) as threads:
            writes = [threads.submit(backend.put, {f"{number:032x}": b"record"}) for number in range(6)]
        assert {type(write.exception()) for write in writes} == {VaultUnavailableError}
        assert 1 <= len(server.execute(url, f"{SESSIONS} AND wait_event = 'SyncRep'")) <= 2

        wait_for_standby("")
        server.execute(url, "SELECT pg_reload_conf()")
        backend.timeout = 30
        backend.put({A: b"record"})


def test_a_standby_behind_a_pooler_is_refused_until_it_is_promoted(connect):
    """PgBouncer tells each new client what the first server that it reached said of itself."""
    with PostgresServer() as server, PgBouncer(server) as knew_primary, PgBouncer(server) as knew_standby:
        url, empty = server.new_url(), server.new_url()
        connected = connect(knew_primary.through(url))
        connected.swap_header(None, b"header")
        assert connect(knew_primary.through(empty)).read_header() is None
        server.stop()
        (server.data / "standby.signal").touch()
        server.start()
        backends = [connected, connect(knew_primary.through(url) + "?application_name=new")]
        backends.append(connect(knew_standby.through(url)))
        for backend in [*backends, connect(knew_primary.through(empty))]:
            assert all("standby" in str(error) for error in every_call_gives_up(backend))

        server.execute(url, "SELECT pg_promote()")
        for backend in backends:
            backend.put({A: b"record"})
            assert backend.read_header() == b"header"


def test_a_write_survives_a_crash_where_commits_are_asynchronous(connect):
    with PostgresServer(synchronous_commit="off", wal_writer_delay="10s") as server:
        url = server.new_url()
        backend = connect(url)
        backend.swap_header(None, b"header")
        backend.put({A: b"record"})
        server.stop(crash=True)
        server.start()
        assert (backend.read_header(), backend.get(A)) == (b"header", b"record")

        server.stop()
        (server.data / "standby.signal").touch()
        server.start()
        with pytest.raises(VaultUnavailableError, match="standby"):
            backend.get(A)


def test_a_fork_leaves_the_parents_connection_alone(postgres, url, connect):
    backend = connect(url)
    backend.get(A)
    before = set(postgres.execute(url, SESSIONS))
    works_on_both_sides_of_a_fork(backend)
    assert before & set(postgres.execute(url, SESSIONS))


def test_a_role_with_the_least_privileges_and_an_awkward_password(postgres, url, connect):
    role, password = f"worker_{secrets.token_hex(4)}", "p@ss/w?rd&=% #é"
    postgres.execute(url, f"CREATE ROLE {role} LOGIN PASSWORD '{password}'")
    backend = connect(url.replace(f"{postgres.user}:{postgres.password}", f"{role}:{quote(password, safe='')}"))
    with pytest.raises(SetupError, match="needs SELECT, INSERT"):
        backend.read_header()
    tables = "checkpoint_vault_header, checkpoint_vault_records"
    postgres.execute(url, f"GRANT SELECT, INSERT, UPDATE, DELETE ON {tables} TO {role}")
    assert backend.swap_header(None, b"second") is False
    backend.put({B: b"old"})
    assert backend.replace([(B, b"old", b"new")]) == 1
    backend.delete([B])


def test_a_schema_keeps_vaults_apart(postgres, url, connect):
    backend = connect(url + "?options=-csearch_path%3Dsecond&timeout=20")
    with pytest.raises(SetupError, match="CREATE on a schema"):
        backend.swap_header(None, b"second")
    postgres.execute(url, "CREATE SCHEMA second")
    assert backend.swap_header(None, b"second") is True
    assert backend.get(A) is None


def test_options_that_a_pooler_drops_make_no_vault_in_public(postgres, pooler, connect):
    url = postgres.new_url()
    postgres.execute(url, "CREATE SCHEMA second")
    misled = pooler.through(url) + "?options=-csearch_path%3Dsecond"
    for call in (connect(misled).read_header, lambda: connect(misled).swap_header(None, b"header")):
        with pytest.raises(SetupError, match=r"\?schema=NAME"):
            call()
    assert postgres.execute(url, PUBLIC_TABLES) == []

    connect(url).swap_header(None, b"made in public by mistake")
    assert connect(misled).read_header() == b"made in public by mistake"
    (used := connect(misled)).read_header()
    assert str(used).endswith("?schema=public")  # the printed address opens the vault that is in use
    assert connect(url + "?options=-c%20search_path%3Dsecond,public").read_header() == b"made in public by mistake"
    connect(url + "?options=-csearch_path%3Dsecond").swap_header(None, b"second")
    with pytest.raises(SetupError, match="did not reach the server"):
        connect(misled).read_header()
    assert connect(PostgresBackend(pooler.through(url), schema="second")).read_header() == b"second"


def test_options_that_a_pooler_refuses_name_the_remedy(postgres, url, connect):
    with PgBouncer(postgres) as strict, pytest.raises(SetupError, match=r"\?schema=NAME"):
        connect(strict.through(url) + "?options=-csearch_path%3Dsecond").read_header()


@pytest.mark.parametrize("option", ["schema=", "options=-csearch_path%3D"])
def test_a_vault_is_copied_between_schemas(postgres, tmp_path, option):
    url, key = postgres.new_url(), f"file:{tmp_path / 'key'}"
    postgres.execute(url, "CREATE SCHEMA one; CREATE SCHEMA two")
    Vault(f"{url}?{option}one", key=key, create=True).close()
    assert maintenance.copy(f"{url}?{option}one", f"{url}?{option}two", key=key).ok
    Vault(f"{url}?schema=two", key=key, create=False).close()
    with pytest.raises(SetupError, match="the vault itself"):
        maintenance.copy(f"{url}?{option}one", f"{url}?schema=one", key=key)


def test_a_missing_schema_is_named_and_not_made(url, connect):
    backend = connect(url + "?schema=misspelt")
    assert backend.read_header() is None
    with pytest.raises(SetupError, match='"misspelt" does not exist'):
        backend.swap_header(None, b"header")


def test_a_password_that_expires_is_asked_for_at_each_connection(postgres, url, connect):
    role, passwords = f"worker_{secrets.token_hex(4)}", ["first"]
    postgres.execute(url, f"CREATE ROLE {role} LOGIN PASSWORD 'first' IN ROLE pg_read_all_data")
    url_of_role = url.replace(f"{postgres.user}:{postgres.password}", role)
    backend, fixed = (connect(PostgresBackend(url_of_role, password=given)) for given in (passwords.pop, "first"))
    assert backend.get(A) == backend.get(A) == fixed.get(A) == b"record"
    passwords.append("second")
    postgres.execute(url, f"ALTER ROLE {role} PASSWORD 'second'")
    postgres.execute(url, SESSIONS.replace("pid", "pg_terminate_backend(pid, 10000)"))
    assert backend.get(A) == b"record"
    with pytest.raises(SetupError, match="give password= a function"):
        fixed.get(A)


def test_an_expired_azure_token_is_no_outage(url, connect, monkeypatch):
    """Only Azure's server sends this text, so it is raised in the driver's place."""

    def refuse(**parameters):
        raise psycopg.OperationalError("connection failed: FATAL:  The access token has expired. Acquire a new token.")

    monkeypatch.setattr(psycopg, "connect", refuse)
    with pytest.raises(SetupError, match="returns a fresh token"):
        connect(url + "?application_name=new").get(A)


@pytest.mark.parametrize("driver", ["psycopg", "asyncpg"])
def test_an_applications_own_url_works(url, connect, driver):
    assert connect(url.replace("postgresql", f"postgresql+{driver}")).get(A) == b"record"


@pytest.mark.parametrize(
    ("query", "said"), [("ssl=require", "`ssl`.*sslmode=require"), ("pgbouncer=true", "`pgbouncer`")]
)
def test_another_drivers_parameter_is_named(url, connect, query, said):
    with pytest.raises(SetupError, match=said):
        connect(f"{url}?{query}")


def test_a_password_function_that_fails_is_not_quoted(url, connect):
    def password():
        raise ValueError("hunter2")

    with pytest.raises(VaultUnavailableError, match="password= raised ValueError") as caught:
        connect(PostgresBackend(url, password=password)).get(A)
    assert "hunter2" not in everything_in(caught.value)
    with pytest.raises(SetupError, match="returns one"):
        connect(PostgresBackend(url, password=lambda: ("token", 0))).get(A)


def test_a_certificate_that_cannot_be_checked_is_not_a_wrong_password(postgres, url, connect, tmp_path):
    verified = url + "?sslmode=verify-full"
    with pytest.raises(SetupError, match="Check sslmode"):
        connect(verified).get(A)
    certificate = write_certificate(postgres.data / "server.key")
    shutil.chown(certificate, postgres.data.owner())
    (postgres.data / "server.key").chmod(0o600)
    for setting in ("ssl_cert_file = 'server.key'", "ssl = on"):
        postgres.execute(url, f"ALTER SYSTEM SET {setting}")
    postgres.stop()
    postgres.start()
    for wrong in ("", f"&sslrootcert={write_certificate(tmp_path / 'another.pem')}"):
        with pytest.raises(SetupError, match="set sslrootcert"):
            connect(verified + wrong).get(A)
    assert connect(f"{verified}&sslrootcert={certificate}").get(A) == b"record"


def test_a_write_that_has_timed_out_is_not_committed_later(postgres, url, connect):
    """Connecting is slow, so the server's own limit ends later than the caller's."""
    backend = connect(PostgresBackend(url, timeout=1, password=lambda: time.sleep(0.7) or postgres.password))
    assert backend.timeout == 1
    with psycopg.connect(url) as holder:
        holder.execute("LOCK checkpoint_vault_records")
        with pytest.raises(VaultUnavailableError, match="within 1 s"):
            backend.put({B: b"unacknowledged"})
    with psycopg.connect(url) as reader:
        reader.execute("LOCK checkpoint_vault_records")
        assert reader.execute("SELECT id FROM checkpoint_vault_records").fetchall() == [(A,)]


@pytest.mark.parametrize("mistake", ["password", "no password", "database"])
def test_a_refused_login_is_not_an_outage(postgres, connect, caplog, mistake):
    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.DEBUG, "psycopg")
    url = {
        "password": postgres.url("postgres").replace("@", "x@"),
        "no password": postgres.url("postgres").replace(f":{postgres.password}", ""),
        "database": postgres.url("misspelt"),
    }[mistake]
    backend = connect(url)
    with pytest.raises(SetupError, match="was refused") as caught:
        backend.read_header()
    assert postgres.password not in f"{everything_in(caught.value)} {backend} {backend!r} {caplog.text}"


@pytest.mark.parametrize(
    "rest",
    [
        "me:hun@ter2@127.0.0.1/db",
        "me:hun/ter2@127.0.0.1/db",
        "me:hunter2/db",
        "me:hun%ter2@127.0.0.1/db",
        "me:hun%ffter2@127.0.0.1/db",
        "me:hunter2@[::1/db",
        "me:hunter2@127.0.0.1/db?unknown=1",
        "me:hunter2@127.0.0.1/db\nOTHER=1",
        "127.0.0.1?password=hun@ter2",
        "127.0.0.1/db?password=hun&ter2",
        *(f"me:hunter2@127.0.0.1/db?schema={value}" for value in ("", "a%22b", "a.b", "a%25s", "a" * 64)),
        *(f"me:hunter2@127.0.0.1/db?timeout={value}" for value in ("0", "-1", "nan", "inf", "", "hunter2")),
    ],
)
def test_a_bad_url_is_refused_unquoted(rest):
    with pytest.raises(SetupError) as caught:
        resolve_backend("postgresql://" + rest)
    assert "hun" not in everything_in(caught.value)
    assert "ter2" not in everything_in(caught.value)


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("postgres://me:hunter2@127.0.0.1:1,[::1]:2/db", "postgresql://me@127.0.0.1:1,[::1]:2/db"),
        ("postgres://me:hunter2@127.0.0.1:1/db", "postgresql://me@127.0.0.1:1/db"),
        (' "postgresql://me:hunter2@[::1]:1/db?timeout=3"\r\n', "postgresql://me@[::1]:1/db"),
        ("\ufeff'POSTGRESQL://127.0.0.1/db?password=hunter2&sslpassword=hunter2'", "postgresql://127.0.0.1/db"),
    ],
)
def test_the_location_has_no_password(url, shown):
    assert str(resolve_backend(url)) == shown
