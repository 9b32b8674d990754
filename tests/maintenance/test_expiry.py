"""`expire`."""

import pytest
from agent_framework import FileCheckpointStorage, Message

from checkpoint_vault import RecordMissingError, SetupError, VaultedCheckpointStorage, VaultedHistoryProvider
from checkpoint_vault.maintenance import expire, rotate
from checkpoint_vault.stores import folder_identity
from tests.maintenance.helpers import MONTH, NOW, check_loads, days_later, holding, kinds_of
from tests.stores.places import ListHistory
from tests.support.data import records
from tests.support.sql_stores import SqlCheckpoints


@pytest.fixture
def named(vault, tmp_path):
    return VaultedCheckpointStorage(SqlCheckpoints(tmp_path / "app.db"), vault, name="cache", scope="acme")


async def test_a_document_outlives_the_age_although_its_key_is_older(named, vault, vault_path):
    await named.save(holding("first"))
    rotate(vault)  # which keeps each record's time
    with days_later(2):
        await named.save(holding("second"))
    with days_later(31):
        before = records(vault_path)
        assert (expire(vault, MONTH, store="cache").marked, records(vault_path)) == (2, before)
    with days_later(33):
        await named.save(holding("last"))  # under the key of "second", which is about to be marked
        report = expire(vault, MONTH, store="name:cache", dry_run=False)
        assert (report.ok, report.marked, report.removable) == (True, 4, 0)
    with days_later(62):
        await named.save(holding("new"))
        assert expire(vault, MONTH, store="cache", dry_run=False).removable == 0
        await check_loads(named, "last")
    with days_later(64):
        assert expire(vault, MONTH, store="cache", dry_run=False).removable == 4
    await check_loads(named, "new")
    with pytest.raises(RecordMissingError):
        await named.load("last")


async def test_a_live_folder_and_a_history_are_never_taken(storage, folder, vault, vault_path):
    class Subclass(FileCheckpointStorage):
        async def save(self, checkpoint):
            return await super().save(checkpoint)

    await storage.save(holding("c"))
    await VaultedCheckpointStorage(Subclass(folder / "own"), vault).save(holding("c"))
    await VaultedHistoryProvider(ListHistory(), vault, name="chats").save_messages("chat", [Message("user", ["hi"])])
    before = records(vault_path)
    for store in (None, "chats"):
        report = expire(vault, NOW, store=store, dry_run=False)
        assert (kinds_of(report), len(report.left), "use `prune` and `gc`" in report.notes[-1]) == (
            ["not-reached"],
            3,
            True,
        )
    with pytest.raises(SetupError, match="Use `gc`"):
        expire(vault, NOW, store=folder_identity(folder), dry_run=False)
    with pytest.raises(SetupError, match="must be one of"):
        expire(vault, NOW, store="chats", kinds=["history"], dry_run=False)
    assert records(vault_path) == before


async def test_each_mistyped_store_is_named_and_other_scopes_stay(named, vault, tmp_path):
    other = VaultedCheckpointStorage(SqlCheckpoints(tmp_path / "app.db"), vault, name="cache", scope="globex")
    await named.save(holding("ours"))
    await other.save(holding("theirs"))
    await VaultedCheckpointStorage(SqlCheckpoints(tmp_path / "b.db"), vault, name="b", scope="acme").save(holding("b"))
    with days_later(1):
        report = expire(vault, NOW, store=["cache", "bb"], scope="acme", dry_run=False)
    assert (report.removable, [problem.subject for problem in report.findings]) == (2, ["name:bb"])
    await check_loads(other, "theirs")
