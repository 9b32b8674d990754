import json
import logging
import threading
import time
import types

import pytest

from checkpoint_vault.backends import CosmosBackend
from checkpoint_vault.backends.address import resolve_backend
from checkpoint_vault.backends.protocol import PAGE_BYTES
from checkpoint_vault.errors import SetupError, VaultUnavailableError
from checkpoint_vault.testing import VaultBackendContract
from tests.backends.checks import (
    A,
    B,
    every_call_gives_up,
    everything_in,
    works_on_both_sides_of_a_fork,
)
from tests.backends.cosmos_gateway import Gateway
from tests.servers.common import need_module
from tests.servers.cosmos import CosmosServer
from tests.support.platforms import in_forked_child

sdk = need_module("azure.cosmos")


@pytest.fixture
def gateway(cosmos):
    with Gateway(cosmos) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def client(cosmos):
    with cosmos.client() as client:
        yield client


def filled(backend):
    backend.swap_header(None, b"header")
    backend.put({A: b"record"})
    return backend


def database_of(client, backend):
    return client.get_database_client(str(backend).split("/")[3])


class TestContractWithStaleReplicas(VaultBackendContract):
    @pytest.fixture
    def open_backend(self, gateway):
        url = gateway.new_url()
        return lambda: resolve_backend(url)


def test_without_the_fence_the_stale_replica_would_hide_a_write(gateway, connect, monkeypatch):
    url = gateway.new_url()
    writer, reader = filled(connect(url)), connect(url)
    assert reader.get(B) is None
    writer.put({B: b"record"})
    with monkeypatch.context() as patch:
        patch.setattr(reader, "_fence", lambda part: None)
        assert reader.get(B) is None
    assert reader.get(B) == b"record"


@pytest.mark.parametrize(("level", "read_regions"), [("Strong", 2), ("BoundedStaleness", 1)])
def test_at_stronger_levels_a_read_writes_nothing(gateway, connect, level, read_regions):
    gateway.level, gateway.read_regions = level, read_regions
    url = gateway.new_url()
    filled(connect(url))
    backend, writes = connect(url), gateway.writes
    assert (backend.read_header(), backend.get(A), backend.get(B)) == (b"header", b"record", None)
    assert backend.page("", 10) == [(A, b"record")]
    assert gateway.writes == writes


@pytest.mark.parametrize(
    "account",
    [
        {"level": "Eventual"},
        {"level": "ConsistentPrefix"},
        {"level": "BoundedStaleness", "read_regions": 2},
        {"write_regions": 2, "read_regions": 2},
    ],
    ids=str,
)
def test_a_weaker_account_is_refused(gateway, connect, account):
    vars(gateway).update(account)
    with pytest.raises(SetupError, match="one write region, and Session or Strong"):
        connect(gateway.new_url()).read_header()


def test_a_client_that_weakens_its_level_is_refused(cosmos, connect):
    with cosmos.client(consistency_level="Eventual") as client, pytest.raises(SetupError, match="Eventual"):
        connect(CosmosBackend(client, "weak", "vault")).read_header()


def test_the_users_client_is_used_and_left_open(client):
    backend = filled(CosmosBackend(client, "own", "vault"))

    def refused():
        with pytest.raises(SetupError, match="after a fork"):
            backend.get(A)

    child = in_forked_child(refused)
    child.join(60)
    assert child.exitcode == 0
    backend.close()
    with pytest.raises(SetupError, match="closed"):
        backend.get(A)
    assert CosmosBackend(client, "own", "vault").get(A) == b"record"


def test_reading_creates_nothing(client, cosmos, connect):
    before = list(client.list_databases())
    assert connect(cosmos.new_url()).read_header() is None
    assert list(client.list_databases()) == before
    container = client.create_database("prepared").create_container("vault", sdk.PartitionKey("/part"))
    assert connect(CosmosBackend(client, "prepared", "vault")).read_header() is None
    assert list(container.read_all_items()) == []


def test_no_item_inherits_the_containers_time_to_live(client, connect):
    container = client.create_database("ttl").create_container("vault", sdk.PartitionKey("/part"), default_ttl=1)
    backend = filled(connect(CosmosBackend(client, "ttl", "vault")))
    backend.put({B: b"record"})
    assert backend.replace([(A, b"record", b"new")]) == 1
    assert backend.swap_header(b"header", b"new") is True
    assert {item["ttl"] for item in container.read_all_items()} == {-1}


@pytest.mark.parametrize(("path", "mode"), [("/workflow_name", "consistent"), ("/part", "none")])
def test_another_kind_of_container_is_refused(client, connect, path, mode):
    client.create_database(mode).create_container("c", sdk.PartitionKey(path), indexing_policy={"indexingMode": mode})
    with pytest.raises(SetupError, match="a container of its own"):
        connect(CosmosBackend(client, mode, "c")).read_header()


@pytest.mark.parametrize("level", ["Session", "Strong"])
@pytest.mark.parametrize("lost", ["database", "container", "contents"])
def test_a_lost_container_is_not_a_missing_record(gateway, client, connect, level, lost):
    gateway.level = level
    backend = filled(connect(gateway.new_url()))
    assert backend.read_header() == b"header"
    database = database_of(client, backend)
    database.delete_container("vault")
    if lost == "database":
        client.delete_database(database)
    elif lost == "contents":
        database.create_container("vault", sdk.PartitionKey("/part"))
    for call, *arguments in [
        (backend.get, A),
        (backend.get_many, [A]),
        (backend.page, "", 10),
        (backend.delete, [A]),
        (backend.replace, [(A, b"record", b"new")]),
    ]:
        with pytest.raises((SetupError, VaultUnavailableError)):
            call(*arguments)


def test_large_records_fit_in_an_item_and_end_a_page_early(cosmos, client, connect):
    backend = filled(connect(cosmos.new_url()))
    ids = [f"b{number:031x}" for number in range(7)]
    backend.put(dict.fromkeys(ids, bytes(backend.max_record_size)))
    assert len(backend.page(A, 1000)) == PAGE_BYTES // backend.max_record_size + 1 < len(ids)
    item = database_of(client, backend).get_container_client("vault").read_item(ids[0], "b")
    assert 1_900_000 < len(json.dumps(item)) < 2_000_000


def test_a_damaged_item_does_not_stop_a_page(cosmos, client, connect):
    backend = filled(connect(cosmos.new_url()))
    damaged = A[:-1] + "0"
    database_of(client, backend).get_container_client("vault").upsert_item({"id": damaged, "part": "a", "data": "?"})
    assert backend.page("", 10) == [(damaged, b""), (A, b"record")]


def test_a_batch_runs_in_parallel(gateway, connect):
    backend = filled(connect(gateway.new_url()))
    together = threading.Barrier(4, timeout=20)
    gateway.fault = lambda method, path: method == "POST" and together.wait() is None
    backend.put({digit * 32: b"record" for digit in "0123"})
    assert not together.broken


def test_a_call_that_changes_the_headers_of_anothers_response_fails_neither(gateway, connect, monkeypatch):
    """The second call is made while the SDK is copying the first one's headers, as happens by chance under load."""
    backend = filled(connect(gateway.new_url()))
    backend.get(A)
    connection, cls = backend._client.client_connection, need_module("requests.structures").CaseInsensitiveDict
    interruptions = [lambda: backend.put({B: b"other"})]

    def interrupted(stored):
        for entry in stored.values():
            yield entry
            if interruptions and stored is connection.last_response_headers._store:
                interruptions.pop()()

    monkeypatch.setattr(cls, "__iter__", lambda headers: (name for name, _ in interrupted(headers._store)))
    monkeypatch.setattr(cls, "copy", lambda headers: cls(interrupted(headers._store)))
    assert (backend.get(A), backend.get(B), interruptions) == (b"record", b"other", [])


def test_throttling_is_waited_out(gateway, connect):
    backend = filled(connect(gateway.new_url()))
    faults = [(429, 3200)] * 15
    gateway.fault = lambda method, path: faults and faults.pop()
    assert backend.get(A) == b"record"
    assert not faults


@pytest.mark.parametrize("fault", [(408, 0), (449, 0), (500, 0), (503, 0)])
def test_a_transient_fault_fails_no_call(gateway, connect, fault):
    backend = filled(connect(gateway.new_url()))
    for call, arguments, expected in [
        (backend.put, [{B: b"old"}], None),
        (backend.get, [B], b"old"),
        (backend.replace, [[(B, b"old", b"new")]], 1),
        (backend.swap_header, [b"header", b"new"], True),
        (backend.delete, [[B]], None),
    ]:
        faults = [fault]
        gateway.fault = lambda method, path, faults=faults: "/docs" in path and faults and faults.pop()
        assert (call(*arguments), faults) == (expected, [])


def test_a_write_whose_answer_is_lost_is_reported_as_made(gateway, connect):
    lost = set()

    def once(method, body):
        is_new = (b'"data":' in body or method == "DELETE") and body not in lost
        lost.update([body] * is_new)
        return is_new

    backend, gateway.loses_answer = connect(gateway.new_url()), once
    assert [backend.swap_header(None, b"header") for _ in range(2)] == [True, False]
    assert [backend.swap_header(b"header", b"new") for _ in range(2)] == [True, False]
    backend.put({A: b"record"})
    assert [backend.replace([(A, b"record", b"new")]) for _ in range(2)] == [1, 0]
    backend.delete([A])
    assert (backend.get(A), len(lost)) == (None, 5)


def test_a_client_that_gets_no_response_on_write(gateway, cosmos, connect):
    options = {"enable_endpoint_discovery": False, "no_response_on_write": True}
    with sdk.CosmosClient(f"http://127.0.0.1:{gateway.server_port}", cosmos.key, **options) as client:
        backend = connect(CosmosBackend(client, "minimal", "vault"))
        assert backend.swap_header(None, b"header") is True
        backend.put({A: b"record"})
        assert backend.replace([(A, b"record", b"new")]) == 1
        assert connect(CosmosBackend(client, "minimal", "vault")).read_header() == b"header"


def test_a_slow_sign_in_does_not_use_up_the_time_out(cosmos, client, connect, monkeypatch):
    """The client that would sign in is replaced by one for the stand-in, so the credential is never used."""
    filled(CosmosBackend(client, "slow", "vault"))
    credential = types.SimpleNamespace(get_token=print)
    backend = connect(CosmosBackend("https://127.0.0.1:1", "slow", "vault", credential=credential, timeout=1))
    monkeypatch.setattr("azure.cosmos.CosmosClient", lambda *_, **__: time.sleep(1.1) or client)
    assert (backend.get(A), backend.timeout) == (b"record", 1)


@pytest.mark.parametrize(
    ("fault", "expected", "advice"),
    [
        ((400, 0), SetupError, "was rejected"),
        ((401, 0), SetupError, "was refused"),
        ((403, 5301), SetupError, "was refused"),
        ((403, 1014), VaultUnavailableError, "partition is full"),
        ((404, 1003), SetupError, "is gone"),
        ((404, 1002), VaultUnavailableError, "Retry"),
        ((413, 0), SetupError, "too large"),
        ((429, 3200), VaultUnavailableError, "throttled|throughput"),
        ((503, 0), VaultUnavailableError, "Retry"),
    ],
)
def test_a_refusal_is_told_from_an_outage(gateway, connect, caplog, fault, expected, advice):
    caplog.set_level(logging.DEBUG)
    backend = filled(connect(gateway.new_url()))
    backend.timeout = 1 if advice.startswith(("Retry", "throttled")) else 10
    gateway.fault = lambda method, path: "/docs" in path and fault
    with pytest.raises(expected, match=advice) as caught:
        backend.get(A)
    assert "sig%3D" not in everything_in(caught.value)
    assert CosmosServer.key not in f"{everything_in(caught.value)} {backend} {backend!r} {caplog.text}"


def test_gives_up_on_a_frozen_server(cosmos, connect):
    url = cosmos.new_url()
    filled(connect(url))
    backend, unconnected = connect(url + "&timeout=1"), connect(url + "&timeout=1")
    backend.get(A)
    with cosmos.frozen():
        every_call_gives_up(backend)
        every_call_gives_up(unconnected)
    assert backend.get(A) == unconnected.get(A) == b"record"


def test_works_after_a_fork(cosmos, connect):
    works_on_both_sides_of_a_fork(filled(connect(cosmos.new_url())))


def test_without_a_key_it_asks_entra_id(monkeypatch, connect):
    """Both classes are replaced, so nothing is contacted."""
    seen = []

    class Credential:
        def __enter__(self):
            return self

        def __exit__(self, *_):
            pass

        def get_token(self, *scopes):
            raise need_module("azure.core.exceptions").ClientAuthenticationError("no log-in")

    def client(endpoint, credential, **options):
        seen.append((endpoint, credential))
        credential.get_token()

    own = Credential()
    backends = [connect("cosmos://127.0.0.1:1/db/c"), CosmosBackend("https://127.0.0.1:1/", "db", "c", credential=own)]
    monkeypatch.setattr("azure.identity.DefaultAzureCredential", Credential)
    monkeypatch.setattr("azure.cosmos.CosmosClient", client)
    for backend in backends:
        with pytest.raises(SetupError, match="Entra ID"):
            backend.read_header()
    assert (seen[0][0], type(seen[0][1])) == ("https://127.0.0.1:1", Credential)
    assert seen[1][1] is own


def test_an_outage_of_entra_id_is_no_refusal(monkeypatch):
    def client(*_, **__):
        raise need_module("azure.core.exceptions").ClientAuthenticationError("Authentication failed: HTTP Error: 503")

    backend = CosmosBackend("https://127.0.0.1:1/", "db", "c", credential="AAAA", timeout=0.5)
    monkeypatch.setattr("azure.cosmos.CosmosClient", client)
    with pytest.raises(VaultUnavailableError, match="Retry when the service is back"):
        backend.read_header()


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ("127.0.0.1/db", "not valid"),
        ("me:hunter2@127.0.0.1/db/c", "not valid"),
        ("127.0.0.1/db/c?key=hunter2", "not valid"),
        ("127.0.0.1/db/c?key_env=hunter2/A==", "not valid"),
        ("127.0.0.1/db/c?timeout=soon", "not valid"),
        ("127.0.0.1/db/c;AccountKey=hunter2", "container name"),
        ("127.0.0.1/db/c?timeout=0", "above 0"),
        ("127.0.0.1/db/c?key_env=NOT_SET", "NOT_SET is unset"),
        ("127.0.0.1/db/c?key_env=CONNECTION_STRING", "not base64"),
        ("account.sqlx.cosmos.invalid/db/c?key_env=KEY", "dedicated gateway"),
        ("127.0.0.1/db/c?tls=off", "needs an account key"),
        ("127.0.0.1.invalid/db/c?tls=off&key_env=KEY", "Plain http is for"),
    ],
)
def test_a_bad_address_is_refused_before_connecting(monkeypatch, rest, message):
    monkeypatch.setenv("KEY", CosmosServer.key)
    monkeypatch.setenv("CONNECTION_STRING", "AccountEndpoint=https://127.0.0.1/;AccountKey=hunter2")
    with pytest.raises(SetupError, match=message) as caught:
        resolve_backend("cosmos://" + rest)
    assert "hunter2" not in everything_in(caught.value)


def test_an_address_and_key_from_an_env_file(cosmos, connect, monkeypatch):
    monkeypatch.setenv(cosmos.key_variable, f'"{cosmos.key}"\r')
    assert filled(connect(f"'{cosmos.new_url()}'\r\n")).get(A) == b"record"
