import base64
import logging
import types

import pytest

from checkpoint_vault import Vault, maintenance
from checkpoint_vault.errors import KeyDeniedError, KeyMissingError, KeyUnavailableError, SetupError, WrongKeyError
from checkpoint_vault.keys.address import resolve_key
from tests.keys.helpers import DATA_KEY, failure, opens, wrap
from tests.servers.common import need_module
from tests.servers.gcp_kms import TOKEN, crc32c, static_credentials


def raising(error):
    def call(*_, **__):
        raise error

    return call


def test_the_stand_ins_checksum_is_crc32c():
    assert crc32c(b"123456789") == 0xE3069283


@pytest.mark.parametrize("state", ["DISABLED", "DESTROY_SCHEDULED", "DESTROYED"])
def test_a_version_that_is_not_enabled_is_denied_at_once(gcp, state):
    key = gcp.provider(name := gcp.create_key())
    wrapped = wrap(key)
    gcp.states[name, 1] = state
    assert "disabled" in failure(KeyDeniedError, opens, key, wrapped)
    failure(KeyDeniedError, wrap, key)
    gcp.states.clear()
    assert opens(key, wrapped)
    assert gcp.requests == ["encrypt", "decrypt", "encrypt", "decrypt"]


def test_rotate_moves_a_vault_to_the_primary_version(gcp, tmp_path):
    address, path = gcp.address(name := gcp.create_key()), tmp_path / "vault.db"
    Vault(path, key=address, create=True).close()
    gcp.create_key(name)
    gcp.states[name, 1] = "DISABLED"
    failure(KeyDeniedError, Vault, path, key=address)
    gcp.states.clear()
    maintenance.rotate(path, key=address)
    gcp.states[name, 1] = "DESTROYED"
    Vault(path, key=address).close()


def test_the_documented_permissions_are_enough_and_needed(gcp):
    wrapped = wrap(key := gcp.provider())
    gcp.forbidden = {"encrypt"}
    assert opens(key, wrapped)
    assert "useToEncrypt" in failure(KeyDeniedError, wrap, key)
    gcp.forbidden = {"decrypt"}
    assert "hunter2" not in failure(KeyDeniedError, opens, key, wrapped)


@pytest.mark.parametrize(
    ("operation", "field"),
    [
        *(("encrypt", field) for field in ("plaintext", "additionalAuthenticatedData", "ciphertext")),
        *(("encrypt", f"{field}Crc32c") for field in ("plaintext", "additionalAuthenticatedData", "ciphertext")),
        *(("decrypt", field) for field in ("ciphertext", "additionalAuthenticatedData", "plaintext")),
        ("decrypt", "plaintextCrc32c"),
    ],
)
def test_a_call_that_was_damaged_on_the_way_is_repeated(gcp, operation, field):
    key = gcp.provider()
    gcp.damage = [field] * (operation == "encrypt")
    wrapped = wrap(key)
    gcp.damage = [field] * (operation == "decrypt")
    assert opens(key, wrapped)
    assert gcp.requests == ["encrypt", operation, "decrypt"]


@pytest.mark.parametrize("field", ["ciphertext", "plaintext"])
def test_lasting_damage_is_an_outage_and_not_a_wrong_key(gcp, field):
    wrapped = wrap(gcp.provider(name := gcp.create_key()))
    gcp.damage = [field] * 100
    failure(KeyUnavailableError, opens, gcp.provider(name, timeout=0.5), wrapped)


def test_a_keys_name_does_not_decide_what_an_error_means(gcp):
    failure(WrongKeyError, opens, gcp.provider(gcp.create_key("checksum-crc32c")), wrap(gcp.provider()))


@pytest.mark.parametrize("code", [400, 403, 404, 429, 500, 503])
def test_an_error_that_is_not_googles_refusal_is_an_outage(gcp, code):
    wrapped = wrap(gcp.provider(name := gcp.create_key()))
    gcp.faults = [(code, None)] * 100
    failure(KeyUnavailableError, opens, gcp.provider(name, timeout=0.5), wrapped)


@pytest.mark.parametrize(
    ("status", "kind"),
    [
        ("InvalidArgument", WrongKeyError),
        ("FailedPrecondition", KeyDeniedError),
        ("PermissionDenied", KeyDeniedError),
        ("Unauthenticated", KeyDeniedError),
        ("NotFound", KeyMissingError),
        ("ResourceExhausted", KeyUnavailableError),
        ("ServiceUnavailable", KeyUnavailableError),
    ],
)
def test_the_errors_of_a_grpc_client(gcp, status, kind):
    error = getattr(need_module("google.api_core.exceptions"), status)("hunter2")
    key = gcp.provider(client=types.SimpleNamespace(decrypt=raising(error)), timeout=0.3)
    assert "hunter2" not in failure(kind, opens, key, b"G1wrapped")


@pytest.mark.parametrize(
    "fault", ["EXTERNAL_RESOURCE_EXHAUSTED", "UNREACHABLE_NETWORK", "OVERLOADED_EKM", "TIMEOUT", "REQUEST_CANCELLED"]
)
def test_an_external_key_managers_passing_fault_is_retried(gcp, fault):
    wrapped = wrap(key := gcp.provider())
    gcp.ekm_faults = [fault] * 2
    assert (opens(key, wrapped), gcp.ekm_faults) == (True, [])


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        ("EXTERNAL_SERVER_ERROR", KeyUnavailableError),
        ("TLS_CERT", KeyUnavailableError),
        ("EXTERNAL_PERMISSION_DENIED", KeyDeniedError),
        ("EXTERNAL_NOT_FOUND", KeyDeniedError),
    ],
)
def test_an_external_key_manager_that_is_broken_has_not_refused(gcp, fault, kind):
    gcp.ekm_faults = [fault]
    assert "external key" in failure(kind, wrap, gcp.provider())

    detail = need_module("google.rpc.error_details_pb2").PreconditionFailure(violations=[{"type": fault}])
    error = need_module("google.api_core.exceptions").FailedPrecondition("hunter2", details=[detail])
    assert "hunter2" not in failure(kind, wrap, gcp.provider(client=types.SimpleNamespace(encrypt=raising(error))))


def test_a_refused_sign_in_is_denied_and_an_unanswered_one_is_an_outage(gcp, monkeypatch):
    auth = need_module("google.auth.exceptions")
    no_answer = auth.RefreshError("hunter2")
    no_answer.__cause__ = auth.TransportError("hunter2")
    for error, kind in [
        (auth.DefaultCredentialsError("hunter2"), KeyDeniedError),
        (auth.RefreshError("hunter2"), KeyDeniedError),
        (auth.RefreshError("hunter2", retryable=True), KeyUnavailableError),
        (auth.TransportError("hunter2"), KeyUnavailableError),
        (no_answer, KeyUnavailableError),
    ]:
        monkeypatch.setattr("google.auth.default", raising(error))
        assert "hunter2" not in failure(kind, wrap, resolve_key(f"{gcp.address()}&timeout=0.3"))


def test_credentials_are_kept_until_they_are_refused(gcp, monkeypatch):
    found = [static_credentials(), static_credentials("hunter2")]
    monkeypatch.setattr("google.auth.default", lambda **_: (found.pop(), None))
    key = resolve_key(gcp.address())
    assert "hunter2" not in failure(KeyDeniedError, wrap, key)
    assert opens(key, wrap(key))


def test_own_credentials(gcp):
    key = gcp.provider(credentials=static_credentials())
    assert opens(key, wrap(key))
    failure(SetupError, gcp.provider, credentials=static_credentials(), client=gcp.client())


@pytest.mark.parametrize("names_threads", [True, False])
def test_the_sdks_structured_debug_logs_hold_no_data_key_or_token(gcp, caplog, monkeypatch, names_threads):
    monkeypatch.setattr(logging, "logThreads", names_threads)
    key = gcp.provider()
    monkeypatch.setattr(logging.getLogger("google"), "propagate", True)
    with caplog.at_level(logging.DEBUG), caplog.at_level(logging.DEBUG, "google"):
        assert opens(key, wrap(key))
    logged = str([vars(record) for record in caplog.records])
    assert (base64.b64encode(DATA_KEY)[:40].decode() in logged, TOKEN in logged) == (False, False)
