"""One bound for all that a vault remembers."""

import gc
import secrets
import tracemalloc

import pytest

from checkpoint_vault.vault import Memory, memory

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
    assert small.marked.holds("a-marked-value")
    assert caplog.text.count("memory of secrets is full") == 1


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
