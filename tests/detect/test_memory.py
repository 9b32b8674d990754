"""One bound for all that a vault remembers."""

import gc
import secrets
import tracemalloc

import pytest
from agent_framework import InMemoryCheckpointStorage

from checkpoint_vault import ScopedVaults, Vault, VaultedCheckpointStorage
from checkpoint_vault.detect import MASK
from checkpoint_vault.vault import Memory, memory
from tests.support.data import round_trip

LIMIT = 3 * 2**20


@pytest.fixture
def small(monkeypatch):
    monkeypatch.setattr(memory, "MAX_BYTES", LIMIT)
    return Memory()


def see(shared, scope, values, part="secrets"):
    getattr(shared.of(scope), part).add_secrets(values)
    shared.settle(scope)


def test_a_busy_tenant_pushes_out_only_its_own_values(small, caplog):
    small.mark(b"a-marked-value")
    for number in range(100):
        see(small, f"quiet-{number}", [f"secret-of-{number}."])
    see(small, "busy", ["its-own-secret"])
    for _ in range(30):
        see(small, "busy", [secrets.token_hex(20) for _ in range(200)], "guessed")
    assert small.of("busy").secrets.holds("its-own-secret")
    for _ in range(30):
        see(small, "busy", [secrets.token_hex(20) for _ in range(200)])

    assert not small.of("busy").secrets.holds("its-own-secret")
    assert all(small.of(f"quiet-{number}").secrets.holds(f"secret-of-{number}.") for number in range(100))
    assert small.first.holds("a-marked-value")
    assert caplog.text.count("memory of secrets is full") == 1


@pytest.mark.parametrize("is_scoped", [False, True])
def test_short_lived_tokens_push_out_neither_the_first_marked_nor_the_lately_seen(monkeypatch, is_scoped):
    monkeypatch.setattr(memory, "MAX_KEPT_BYTES", 2**14)
    monkeypatch.setattr(memory, "MAX_MARKED_BYTES", 2**18)  # about 170 tokens
    with ScopedVaults(Vault) if is_scoped else Vault(":memory:") as vault:
        vault.mark_secret("marked at start-up")
        for number in range(1000):
            token = vault.mark_secret(f"token of user {number}.")
            assert vault.mask(token) == MASK
            if number == 20:
                for value in ("in daily use", "marked again", "never used again"):
                    vault.mark_secret(value)
            if number > 20 and not number % 100:
                assert (vault.mask("in daily use"), vault.mark_secret("marked again")) == (MASK, "marked again")
        assert {vault.mask(each) for each in ("marked at start-up", "in daily use", "marked again")} == {MASK}
        assert vault.mask("never used again") == "never used again"


async def test_a_config_value_outlasts_its_scope_and_stays_out_of_other_scopes_saves(vault, monkeypatch):
    monkeypatch.setattr(memory, "MAX_SCOPES", 2)
    bare, value = InMemoryCheckpointStorage(), "a declared value"
    await round_trip(VaultedCheckpointStorage(bare, vault, scope="acme", config={"NAME": value}), "nothing")
    for scope in ("globex", "initech", "umbrella"):
        bare = InMemoryCheckpointStorage()
        await round_trip(VaultedCheckpointStorage(bare, vault, scope=scope, encrypt_state=False), value)
    assert (vault.mask(value), value in str((await bare.load("c1")).state)) == (MASK, True)


@pytest.mark.parametrize(("scopes", "each", "size"), [(1000, 4, 20), (8, 1500, 20), (1000, 4, 5), (40, 10, 20_000)])
def test_the_bound_holds_in_real_bytes(small, scopes, each, size):
    tracemalloc.start()
    try:
        for number in range(scopes):
            for part in ("secrets", "guessed"):
                see(small, f"tenant-{number}", [secrets.token_hex(size) for _ in range(each // 2)], part)
        gc.collect()
        used = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert LIMIT / 2 < used < LIMIT * 1.05
