"""What every key service must do."""

import base64
import logging
import pickle
import queue
import types

import pytest

from checkpoint_vault import _deadline
from checkpoint_vault.errors import KeyMissingError, KeyUnavailableError, WrongKeyError
from checkpoint_vault.keys import FileKey
from checkpoint_vault.keys.address import resolve_key
from checkpoint_vault.vault.vault import Vault
from tests.keys.helpers import DATA_KEY, failure, opens, set_environment, wrap
from tests.servers.azure_keyvault import StaticCredential
from tests.servers.common import free_port
from tests.servers.proxy import Proxy
from tests.support.platforms import in_forked_child

TOKENS = (b"dummy-azure-token", b"dummy-google-token")


@pytest.fixture(params=["hashicorp", "kms", "azure", "gcp"])
def server(request, monkeypatch):
    server = request.getfixturevalue(request.param)
    set_environment(monkeypatch, server.environment)
    if request.param == "azure":
        monkeypatch.setattr("azure.identity.DefaultAzureCredential", StaticCredential)
    return server


def test_an_address_and_an_own_client_open_the_same_vault(server, tmp_path):
    name = server.create_key()
    Vault(tmp_path / "vault.db", key=server.address(name), create=True).close()
    Vault(tmp_path / "vault.db", key=server.provider(name)).close()
    assert server.address(name) in failure(WrongKeyError, Vault, tmp_path / "vault.db", key=server.provider())


def test_a_missing_key_is_not_a_wrong_key(server):
    wrapped, missing = wrap(server.provider()), server.provider("1234abcd-12ab-34cd-56ef-1234567890ab")
    assert missing.name in failure(KeyMissingError, wrap, missing)
    failure(KeyMissingError, opens, missing, wrapped)


def test_a_closed_port_is_unavailable(server):
    key = resolve_key(server.address().replace(f":{server.port}", f":{free_port()}"))
    assert "unavailable" in failure(KeyUnavailableError, wrap, key)


def test_throttling_and_transient_faults_are_waited_out(server):
    address = server.address()
    wrapped = wrap(resolve_key(address))
    with Proxy(server.port) as proxy:
        if hasattr(server, "faults"):  # the stand-ins for Azure and Google speak TLS, so they fail by themselves
            faults = server.faults = [(status, "Throttled") for status in (429, None, 503, 429)]
        else:
            faults = proxy.faults = [429, None, 503, 429]
            address = address.replace(f":{server.port}", f":{proxy.server_port}")
        assert (opens(resolve_key(address), wrapped), faults) == (True, [])


@pytest.mark.parametrize("status", [403, 404])
def test_a_proxys_refusal_is_an_outage(server, status):
    address = server.address()
    wrapped = wrap(resolve_key(address))
    with Proxy(server.port) as proxy:
        if hasattr(server, "faults"):
            server.faults = [(status, None)] * 100
        else:
            proxy.faults = [status] * 100
            address = address.replace(f":{server.port}", f":{proxy.server_port}")
        key = resolve_key(f"{address}{'&' if '?' in address else '?'}timeout=2")
        failure(KeyUnavailableError, opens, key, wrapped)


def impatient(address):
    return resolve_key(f"{address}{'&' if '?' in address else '?'}timeout=0.2")


def test_a_silent_service_times_out_and_work_resumes(server):
    name = server.create_key()
    wrapped, own_client = wrap(server.provider(name)), server.provider(name, timeout=3)
    with server.outage():
        assert "no answer within 0.2 s" in failure(KeyUnavailableError, opens, impatient(server.address(name)), wrapped)
        assert "no answer within 3 s" in failure(KeyUnavailableError, opens, own_client, wrapped)
    assert opens(own_client, wrapped)


def test_a_time_out_reads_the_same_when_the_clients_own_ends_first(server, monkeypatch):
    class WakesLate(queue.SimpleQueue):
        def get(self, timeout):
            return super().get()

    key = impatient(server.address())
    monkeypatch.setattr(_deadline, "queue", types.SimpleNamespace(SimpleQueue=WakesLate, Empty=queue.Empty))
    with server.outage():
        assert "no answer within 0.2 s" in failure(KeyUnavailableError, wrap, key)


def test_another_kinds_wrapped_key_needs_no_answer(server, tmp_path):
    local, key = FileKey(tmp_path / "key"), server.provider()
    local.create_if_absent()
    with server.outage():
        failure(WrongKeyError, opens, key, wrap(local))


def test_a_provider_that_was_used_can_be_sent_to_another_process(server):
    key = resolve_key(server.address())
    wrapped, pickled = wrap(key), pickle.dumps(key)
    assert opens(pickle.loads(pickled), wrapped)
    assert not any(token in pickled for token in TOKENS)


def test_debug_logs_hold_no_data_key(server, caplog):
    key = resolve_key(server.address())
    with caplog.at_level(logging.DEBUG):
        assert opens(key, wrap(key))
    assert caplog.records
    for form in (DATA_KEY, base64.b64encode(DATA_KEY)[:40], *TOKENS):
        assert form.decode() not in caplog.text


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_parent_and_forked_child_share_no_connection(server):
    key = resolve_key(server.address())
    wrapped = wrap(key)

    def work():
        assert all(opens(key, wrapped) for _ in range(2))

    child = in_forked_child(work)
    work()
    child.join(60)
    assert child.exitcode == 0
