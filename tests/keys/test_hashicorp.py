import gc
import os
import threading
import time

import pytest

from checkpoint_vault import Vault
from checkpoint_vault._threads import TIMER
from checkpoint_vault.errors import KeyDeniedError, KeyMissingError, KeyUnavailableError, SetupError, WrongKeyError
from checkpoint_vault.keys import HashiCorpVaultKey
from checkpoint_vault.keys.address import resolve_key
from tests.keys.helpers import failure, opens, wrap
from tests.servers.proxy import Proxy
from tests.support.platforms import in_forked_child

HALF_AN_HOUR = pytest.approx(1800, abs=120)


class ManualTimer:
    """Stands in for the renewer's timer and clock, so that no test depends on how soon a thread runs."""

    def __init__(self):
        self.pending, self.skipped = [], 0

    def monotonic(self):
        return time.monotonic() + self.skipped

    def start_in(self, seconds, job):
        self.pending.append((seconds, job))

    def run(self, *, skips_time=True):
        """Run the pending jobs, and return their delays."""
        due, self.pending = self.pending, []
        self.skipped += max(seconds for seconds, _ in due) * skips_time
        for _, job in due:
            job()
        return [seconds for seconds, _ in due]


@pytest.fixture
def timer(monkeypatch):
    timer = ManualTimer()
    for name in ("TIMER", "time"):
        monkeypatch.setattr(f"checkpoint_vault.keys.hashicorp_token.{name}", timer)
    return timer


def was_renewed(hashicorp, token):
    return "last_renewal_time" in hashicorp.client().auth.token.lookup(token)["data"]


def token_for(hashicorp, key, *operations, **options):
    policy = "\n".join(f'path "transit/{operation}/{key}" {{ capabilities = ["update"] }}' for operation in operations)
    name = "-".join([key, *operations])
    hashicorp.client().sys.create_or_update_policy(name, policy)
    return hashicorp.client().auth.token.create(policies=[name], **options)["auth"]["client_token"]


def test_a_misspelled_key_is_not_created(hashicorp):
    hashicorp.create_key()
    failure(KeyMissingError, wrap, hashicorp.provider("misspelled"))
    assert "misspelled" not in hashicorp.client().secrets.transit.list_keys()["data"]["keys"]


def test_the_documented_permissions_are_enough_and_needed(hashicorp):
    name = hashicorp.create_key()
    wrapped = wrap(hashicorp.provider(name, token=token_for(hashicorp, name, "encrypt", "decrypt")))
    worker = hashicorp.provider(name, token=token_for(hashicorp, name, "decrypt"))
    assert opens(worker, wrapped)
    failure(KeyDeniedError, wrap, worker)
    failure(KeyDeniedError, wrap, hashicorp.provider(name, token=token_for(hashicorp, name, "encrypt")))


@pytest.mark.parametrize("token", ["hunter2", "hunter2\nmore", "hunter2\u20ac", ""])
def test_a_bad_token_is_denied_and_not_shown(hashicorp, token):
    assert "hunter2" not in failure(KeyDeniedError, wrap, hashicorp.provider(token=token))


def test_a_sealed_server_is_unavailable(hashicorp):
    key = hashicorp.provider()
    wrapped = wrap(key)
    with hashicorp.sealed():
        assert "sealed" in failure(KeyUnavailableError, opens, key, wrapped)


def test_a_key_that_openbao_has_soft_deleted_is_denied(hashicorp):
    """The text is `ErrSoftDeleted` in OpenBao's sdk/helper/keysutil/policy.go."""
    wrapped = wrap(hashicorp.provider(name := hashicorp.create_key()))
    with Proxy(hashicorp.port) as proxy:
        key = hashicorp.provider(name, url=proxy.url)
        proxy.faults = [(400, b'{"errors":["refusing to use soft-deleted key"]}')] * 2
        assert "soft-delete-restore" in failure(KeyDeniedError, opens, key, wrapped)
        failure(KeyDeniedError, wrap, key)
        assert opens(key, wrapped)


def test_a_throttled_lookup_of_the_token_fails_no_unwrap_and_is_repeated(hashicorp, timer):
    wrapped = wrap(hashicorp.provider(name := hashicorp.create_key()))
    with Proxy(hashicorp.port) as proxy:
        key = hashicorp.provider(name, url=proxy.url, token=(token := token_for(hashicorp, name, "decrypt", ttl="1h")))
        proxy.get_faults = [429] * 3
        assert opens(key, wrapped)
        assert [timer.run() for _ in range(4)] == [[1], [2], [4], [HALF_AN_HOUR]]
    assert was_renewed(hashicorp, token)


def test_key_versions(hashicorp):
    name, transit = hashicorp.create_key(), hashicorp.client().secrets.transit
    key = hashicorp.provider(name)
    wrapped = wrap(key)
    transit.rotate_key(name)
    assert opens(key, wrapped)
    failure(WrongKeyError, opens, hashicorp.provider(), wrap(key))
    transit.update_key_configuration(name, min_decryption_version=2)
    assert "min_decryption_version" in failure(WrongKeyError, opens, key, wrapped)
    assert opens(key, wrap(key))


@pytest.mark.parametrize("options", [{"derived": True}, {"key_type": "chacha20-poly1305"}, {"key_type": "rsa-2048"}])
def test_other_key_types(hashicorp, options):
    key = hashicorp.provider(hashicorp.create_key(**options))
    assert opens(key, wrap(key))
    failure(WrongKeyError, key.unwrap, wrap(key), b"another context")


def test_a_signing_key_is_a_setup_error(hashicorp):
    failure(SetupError, wrap, hashicorp.provider(hashicorp.create_key(key_type="ed25519")))


def test_mount_environment_and_own_client(hashicorp, monkeypatch):
    client = hashicorp.client()
    client.sys.enable_secrets_engine("transit", path="team/keys")
    client.secrets.transit.create_key("root", mount_point="team/keys")
    monkeypatch.setenv("VAULT_ADDR", f"{hashicorp.url}/")
    monkeypatch.setenv("VAULT_TOKEN", f'"{hashicorp.token}"\r\n')
    wrapped = wrap(resolve_key("hashivault://root?mount=team/keys"))
    assert opens(HashiCorpVaultKey("root", mount="team/keys", client=client), wrapped)
    failure(KeyMissingError, opens, resolve_key("hashivault://root?mount=elsewhere"), wrapped)


def test_a_server_under_a_path(hashicorp, monkeypatch):
    name = hashicorp.create_key()
    monkeypatch.setenv("VAULT_TOKEN", hashicorp.token)
    with Proxy(hashicorp.port, "/Team/vault") as proxy:
        monkeypatch.setenv("VAULT_ADDR", f"{proxy.url}/")
        wrapped, given = wrap(resolve_key(f"hashivault://{name}")), HashiCorpVaultKey(name, url=proxy.url)
        assert opens(given, wrapped)
        assert opens(resolve_key(given.name), wrapped)


def test_a_token_file_or_function_is_read_at_each_use(hashicorp, tmp_path):
    name, path = hashicorp.create_key(), tmp_path / "token"
    wrapped = wrap(hashicorp.provider(name))
    from_file = resolve_key(f"{hashicorp.address(name)}&token_file={path}")
    keys = [from_file, hashicorp.provider(name, token=lambda: path.read_text("utf-16"))]
    assert from_file.name == hashicorp.address(name)
    for key in keys:
        assert "FileNotFoundError" in failure(KeyDeniedError, opens, key, wrapped)
    for _ in range(2):
        token = token_for(hashicorp, name, "decrypt", no_default_policy=True)
        path.write_text(f"{token}\n", "utf-16")
        assert all(opens(key, wrapped) for key in keys)
        hashicorp.client().auth.token.revoke(token)
        failure(KeyDeniedError, opens, from_file, wrapped)


def test_a_token_is_renewed_at_half_its_life_while_its_provider_exists(hashicorp, timer, caplog):
    wrapped = wrap(hashicorp.provider(name := hashicorp.create_key()))
    tokens = [token_for(hashicorp, name, "decrypt", ttl="1h") for _ in range(2)]
    kept, dropped = (hashicorp.provider(name, token=token) for token in tokens)
    assert all(opens(key, wrapped) for key in (kept, kept, dropped))
    del dropped
    gc.collect()
    assert [timer.run() for _ in range(3)] == [[HALF_AN_HOUR] * 2, [HALF_AN_HOUR], [HALF_AN_HOUR]]
    assert [was_renewed(hashicorp, token) for token in tokens] == [True, False]
    assert "renewed" not in caplog.text


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_goes_on_renewing(hashicorp, monkeypatch):
    parent, start_in = os.getpid(), TIMER.start_in
    monkeypatch.setattr(TIMER, "start_in", lambda delay, job: start_in(delay if os.getpid() == parent else 0.1, job))
    wrapped = wrap(hashicorp.provider(name := hashicorp.create_key()))
    key = hashicorp.provider(name, token=(token := token_for(hashicorp, name, "decrypt", ttl="1h")))
    assert opens(key, wrapped)

    def wait_for_renewal():
        end = time.monotonic() + 50
        while not was_renewed(hashicorp, token):
            assert time.monotonic() < end
            time.sleep(0.05)

    child = in_forked_child(wait_for_renewal)
    child.join(60)
    assert child.exitcode == 0


def test_a_token_that_is_not_renewable_is_warned_of_once_and_tried_until_it_expires(hashicorp, timer, caplog):
    wrapped = wrap(hashicorp.provider(name := hashicorp.create_key()))
    key = hashicorp.provider(name, token=(token := token_for(hashicorp, name, "decrypt", ttl="1h", renewable=False)))
    assert opens(key, wrapped)
    while timer.pending:
        timer.run()
    assert timer.skipped == pytest.approx(3600, abs=120)
    assert (caplog.text.count("could not be renewed"), token in caplog.text) == (1, False)


def test_a_token_that_has_reached_its_longest_life_is_warned_of(hashicorp, timer, caplog):
    wrapped = wrap(hashicorp.provider(name := hashicorp.create_key()))
    key = hashicorp.provider(name, token=token_for(hashicorp, name, "decrypt", ttl="1h", explicit_max_ttl="1h"))
    assert opens(key, wrapped)
    timer.skipped = -60  # so that the time which a request takes cannot look like an extension
    for _ in range(2):
        timer.run(skips_time=False)
    assert caplog.text.count("could not be renewed") == 1


def test_a_new_token_in_the_file_is_renewed_by_its_own_life(hashicorp, timer, tmp_path, caplog):
    wrapped = wrap(hashicorp.provider(name := hashicorp.create_key()))
    (path := tmp_path / "token").write_text(token_for(hashicorp, name, "decrypt", ttl="10h"))
    assert opens(key := hashicorp.provider(name, token=None, token_file=path), wrapped)
    path.write_text(token := token_for(hashicorp, name, "decrypt", ttl="1h"))
    timer.run()
    assert (timer.run(), was_renewed(hashicorp, token), "renewed" in caplog.text) == ([HALF_AN_HOUR], True, False)
    assert opens(key, wrapped)


def test_a_periodic_token_without_the_default_policy_is_renewed_or_else_warned_of(hashicorp, timer, caplog):
    name, root = hashicorp.create_key(), hashicorp.client()
    wrapped = wrap(hashicorp.provider(name))
    options = {"period": "1h", "no_default_policy": True}
    bare = token_for(hashicorp, name, "decrypt", **options)
    root.sys.create_or_update_policy("renew", 'path "auth/token/renew-self" { capabilities = ["update"] }')
    may_renew = root.auth.token.create(policies=[f"{name}-decrypt", "renew"], **options)["auth"]["client_token"]
    renewed, warned = (hashicorp.provider(name, token=token) for token in (may_renew, bare))
    assert opens(renewed, wrapped)
    assert [timer.run() for _ in range(2)] == [[HALF_AN_HOUR]] * 2
    assert "renewed" not in caplog.text
    assert all(opens(warned, wrapped) for _ in range(3))
    assert (caplog.text.count("renew-self"), bare in caplog.text, len(timer.pending)) == (1, False, 1)


def test_tokens_that_wait_for_renewal_need_no_thread_each(hashicorp):
    name = hashicorp.create_key()
    wrapped, token = wrap(hashicorp.provider(name)), token_for(hashicorp, name, "decrypt", period="1h")
    keys, before = [hashicorp.provider(name, token=token) for _ in range(20)], threading.active_count()
    assert all(opens(key, wrapped) and key._renewer._running.locked() for key in keys)
    assert threading.active_count() - before < 10


def test_a_token_with_one_use_opens_the_vault(hashicorp, tmp_path):
    name = hashicorp.create_key()
    Vault(tmp_path / "vault.db", key=hashicorp.provider(name), create=True).close()
    token = token_for(hashicorp, name, "decrypt", num_uses=1)
    Vault(tmp_path / "vault.db", key=hashicorp.provider(name, token=token)).close()


def test_a_token_with_few_uses_loses_one_and_none_to_renewals(hashicorp, timer, caplog):
    name = hashicorp.create_key()
    wrapped = wrap(hashicorp.provider(name))
    token = token_for(hashicorp, name, "decrypt", num_uses=9, ttl="1h")
    key = hashicorp.provider(name, token=token)
    assert all(opens(key, wrapped) for _ in range(3))
    assert not timer.pending
    assert hashicorp.client().auth.token.lookup(token)["data"]["num_uses"] == 5
    assert caplog.text.count("limited number of uses") == 1


@pytest.mark.parametrize(("options", "asked"), [({}, [0, 1]), ({"recheck": None}, [0, 0])])
async def test_a_key_service_is_asked_again_after_900_seconds(hashicorp, vault_path, monkeypatch, options, asked):
    provider, now, unwraps = HashiCorpVaultKey.from_address(hashicorp.address().partition(":")[2]), [0], []
    monkeypatch.setenv("VAULT_TOKEN", hashicorp.token)
    monkeypatch.setattr("checkpoint_vault.vault.lease.clock", lambda: now[0])
    with Vault(vault_path, key=provider, create=True, **options) as vault:
        unwrap = provider.unwrap
        monkeypatch.setattr(provider, "unwrap", lambda *given: unwraps.append(1) or unwrap(*given))
        for now[0], expected in zip((449, 900), asked, strict=True):
            await vault.check()
            assert len(unwraps) == expected
