"""kill -9 in the middle of every operation, beside other processes that work on the same vault."""

import pytest

from checkpoint_vault.vault import checked_backend
from tests.faults import spoils
from tests.faults.crew import OPERATIONS, Crew
from tests.faults.ledger import SOAK, scale


@pytest.fixture(autouse=True)
def short_pages(monkeypatch):
    """A walk over the records then takes several commits, as it does in a large vault."""
    monkeypatch.setattr(checked_backend, "PAGE_SIZE", 20)


def test_no_kill_loses_acknowledged_data_or_leaves_cleartext(site):
    with Crew(site, seed=1, kept=scale(2, 4)) as crew:
        for target in range(1, scale(1, 35) + 1):
            for operation in scale(OPERATIONS[::2], OPERATIONS):
                if crew.kills[operation] < target:
                    crew.kill_during(operation)
        crew.finish()

    print(f"\n{crew.kills.total()} kills landed in an operation")
    for operation in OPERATIONS:
        print(f"{crew.kills[operation]:6} {operation}")
    print(f"Left halfway: {dict(crew.halfway)}. gc removed {crew.collected.value} records beside the writers.")
    assert crew.kills.total() >= scale(len(OPERATIONS[::2]), 500)
    if SOAK:
        assert min(crew.halfway["rotations"], crew.halfway["migrations"], crew.collected.value) >= 10


@pytest.mark.skipif(not SOAK, reason="it waits for a lucky kill; test_writes.py shows the same checks failing exactly")
@pytest.mark.parametrize(
    ("spoil", "operation", "complaint"),
    [
        (spoils.document_before_record, "overwrite checkpoint", "which this vault does not have|has no record"),
        (spoils.old_keys_dropped_first, "rotate", "which this vault does not have|has no record"),
        (spoils.cleartext_in_a_temporary_file, "save session", "cleartext was written"),
    ],
)
def test_the_harness_catches_a_spoiled_product(site, monkeypatch, spoil, operation, complaint):
    def kill_often(crew):
        with crew:
            for _ in range(100):
                crew.kill_during(operation)

    crew = Crew(site, seed=2, kept=1)
    spoil(monkeypatch, site.root / "vault")
    with pytest.raises(AssertionError, match=complaint):
        kill_often(crew)
