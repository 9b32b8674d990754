"""A row whose id is damaged is named like any damaged record, and stops nothing."""

import pytest

from checkpoint_vault import IntegrityError, Vault
from checkpoint_vault.backends import SQLiteBackend
from checkpoint_vault.maintenance import backup, rotate, verify
from checkpoint_vault.vault import checked_backend
from tests.maintenance.helpers import holding
from tests.support.data import sql


@pytest.mark.parametrize("page_size", [1, 2, 1000])
@pytest.mark.parametrize("damage", ["CAST(id AS BLOB)", "CAST(x'ff00fe' AS TEXT)", "'é' || id"])
async def test_a_damaged_id(storage, vault, vault_path, tmp_path, monkeypatch, damage, page_size):
    monkeypatch.setattr(checked_backend, "PAGE_SIZE", page_size)
    for name in "abcde":
        await storage.save(holding(name))
    sql(vault_path, f"UPDATE vault_records SET id = {damage} WHERE id = (SELECT min(id) FROM vault_records)")

    report = rotate(vault)
    assert (report.rotated, len(report.damaged), report.kept_data_keys) == (5, 1, [1])
    assert [finding.kind for finding in verify(vault).findings] == ["damaged-record"]
    assert backup(vault, tmp_path / "backup.db").records == 6
    assert rotate(vault, drop_damaged=True).ok
    assert (verify(vault).ok, verify(vault).records) == (True, 5)


async def test_records_out_of_order_destroy_no_key(storage, vault_path, key):
    class Disordered(SQLiteBackend):
        def page(self, after, limit):
            return super().page(after, limit)[::-1]

    for name in "ab":
        await storage.save(holding(name))
    backend = Disordered(vault_path)
    with Vault(backend, key=key) as vault, pytest.raises(IntegrityError, match="out of order"):
        rotate(vault)
    backend.close()
    assert (await storage.load("a")).state
