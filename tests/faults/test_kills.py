"""kill -9 in the middle of every operation, beside other processes that work on the same vault."""

import asyncio

import pytest

from checkpoint_vault import VaultedCheckpointStorage
from checkpoint_vault.maintenance import rotation
from checkpoint_vault.stores.protector import Protector
from checkpoint_vault.vault import checked_backend
from tests.faults.crew import OPERATIONS, Crew
from tests.faults.ledger import CANARY, SOAK, scale


@pytest.fixture(autouse=True)
def short_pages(monkeypatch):
    """A walk over the records then takes several commits, as it does in a large vault."""
    monkeypatch.setattr(checked_backend, "PAGE_SIZE", 20)


def test_no_kill_loses_acknowledged_data_or_leaves_cleartext(site):
    with Crew(site, seed=1, kept=scale(2, 4)) as crew:
        for target in range(1, scale(1, 35) + 1):
            for operation in OPERATIONS:
                if crew.kills[operation] < target:
                    crew.kill_during(operation)
        crew.finish()

    print(f"\n{crew.kills.total()} kills landed in an operation")
    for operation in OPERATIONS:
        print(f"{crew.kills[operation]:6} {operation}")
    print(f"Left halfway: {dict(crew.halfway)}. gc removed {crew.collected.value} records beside the writers.")
    assert crew.kills.total() >= scale(len(OPERATIONS), 500)
    if SOAK:
        assert min(crew.halfway["rotations"], crew.halfway["migrations"], crew.collected.value) >= 10


def checkpoint_before_record(monkeypatch, site):
    async def save(self, checkpoint):
        stored, protected = await self._codec.protect(checkpoint)
        owner = self._codec.owner(stored.workflow_name, stored.checkpoint_id)
        await self._stored.save(stored)
        await self._protector.commit(*protected.record, owner, lambda: self._stored.location(stored.checkpoint_id))
        return stored.checkpoint_id

    monkeypatch.setattr(VaultedCheckpointStorage, "_save", save)


def record_deleted_first(monkeypatch, site):
    async def delete(self, checkpoint_id):
        workflow, record_id = await self._stored.named_record(checkpoint_id)
        await self._protector.discard(record_id, self._codec.owner(workflow, checkpoint_id))
        await asyncio.sleep(0.01)
        return await self._storage.delete(checkpoint_id)

    monkeypatch.setattr(VaultedCheckpointStorage, "delete", delete)


def old_keys_dropped_first(monkeypatch, site):
    with_new_key = rotation._with_new_key

    def hasty(keys, successors):
        return rotation._without(with_new_key(keys, successors), set(keys.keys))

    monkeypatch.setattr(rotation, "_with_new_key", hasty)


def cleartext_in_a_temporary_file(monkeypatch, site):
    commit = Protector.commit

    async def spooling(self, record_id, *rest):
        (site.data / record_id).write_text(CANARY)
        await commit(self, record_id, *rest)
        (site.data / record_id).unlink()

    monkeypatch.setattr(Protector, "commit", spooling)


@pytest.mark.parametrize(
    ("spoil", "operation", "complaint"),
    [
        (checkpoint_before_record, "overwrite checkpoint", "has no record"),
        (record_deleted_first, "delete checkpoint", "has no record"),
        (old_keys_dropped_first, "rotate", "which this vault does not have"),
        (cleartext_in_a_temporary_file, "save session", "cleartext was written"),
    ],
)
def test_the_harness_catches_a_spoiled_product(site, monkeypatch, spoil, operation, complaint):
    def kill_often(crew):
        with crew:
            for _ in range(100):
                crew.kill_during(operation)

    crew = Crew(site, seed=2, kept=1)
    spoil(monkeypatch, site)
    with pytest.raises(AssertionError, match=complaint):
        kill_often(crew)
