"""kill -9 in the middle of every operation, beside other processes that work on the same vault."""

import asyncio
import uuid

import pytest

from checkpoint_vault.maintenance import rotation
from checkpoint_vault.stores.protector import Protector
from checkpoint_vault.vault import checked_backend
from checkpoint_vault.vault.workers import Workers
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
    async def save(self, id_, document):
        [redacted] = await self.redact([document])
        await self.store.write(id_, [self.stored_form(document, redacted)], durable=False)
        records = {redacted.record_id: redacted.plaintext}
        await self._workers.put(lambda: self._drafts(id_, self._owner(id_, document.workflow), records))
        return id_

    monkeypatch.setattr(Protector, "save", save)


def record_deleted_first(monkeypatch, site):
    async def delete(self, id_):
        self._records.backend.delete(list(await self.store.records_of(id_)))
        await asyncio.sleep(0.01)
        return await self.store.remove(id_)

    monkeypatch.setattr(Protector, "delete", delete)


def old_keys_dropped_first(monkeypatch, site):
    with_new_key = rotation._with_new_key

    def hasty(keys, successors):
        return rotation._without(with_new_key(keys, successors), set(keys.keys))

    monkeypatch.setattr(rotation, "_with_new_key", hasty)


def cleartext_in_a_temporary_file(monkeypatch, site):
    put = Workers.put

    async def spooling(self, make_drafts):
        (spool := site.data / uuid.uuid4().hex).write_text(CANARY)
        await put(self, make_drafts)
        spool.unlink()

    monkeypatch.setattr(Workers, "put", spooling)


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
