"""Nothing that is done to a copy of a store harms the original."""

import logging
import shutil
from datetime import timedelta

import pytest
from agent_framework import FileCheckpointStorage

from checkpoint_vault import VaultedCheckpointStorage, maintenance
from tests.maintenance.helpers import chain, check_loads, holding
from tests.stores import places
from tests.support.data import checkpoint, records
from tests.support.sql_stores import SqlCheckpoints


class Subclass(FileCheckpointStorage):
    async def save(self, checkpoint):
        return await super().save(checkpoint)


@pytest.mark.parametrize("storage_type", [FileCheckpointStorage, Subclass])
async def test_pruning_a_copied_folder(vault, folder, tmp_path, storage_type, encrypt_state):
    original = VaultedCheckpointStorage(storage_type(folder), vault, encrypt_state=encrypt_state)
    for each in chain("a", "b"):
        await original.save(each)
    copy = shutil.copytree(folder, tmp_path / "copy")

    report = maintenance.prune(vault, copy, keep=1, dry_run=False)

    assert not (copy / "a.json").exists()
    assert (report.removable, [problem.kind for problem in report.findings]) == (0, ["foreign-record"])
    await check_loads(original, "a")


async def test_pruning_a_copied_database_that_has_another_name(vault, tmp_path, encrypt_state):
    def wrap(name):
        return VaultedCheckpointStorage(SqlCheckpoints(tmp_path / name), vault, name=name, encrypt_state=encrypt_state)

    for each in chain("a", "b"):
        await wrap("live").save(each)
    shutil.copy(tmp_path / "live", tmp_path / "staging")

    report = await maintenance.prune_storage(wrap("staging"), ["flow"], keep=1, dry_run=False)

    assert (report.documents, report.removable) == (["a"], 0)
    await check_loads(wrap("live"), "a")


@pytest.mark.parametrize(
    ("place_type", "delete"),
    [
        (places.Checkpoints, lambda store: store.delete("one")),
        (places.Sessions, lambda store: store.delete("one")),
        (places.JsonHistory, lambda store: store.clear("one")),
        (places.Files, lambda store: store.delete("notes/one.md")),
    ],
)
async def test_deleting_in_a_copied_folder(request, vault, vault_path, place_type, delete, encrypt_state, caplog):
    text, original, copy = places.github_token(), place_type(request), place_type(request)
    options = {"scope": "acme", "encrypt_state": encrypt_state}
    async with original.connected():
        await original.put(original.wrap(vault, **options), "one", text)
        copy.folder = shutil.copytree(original.folder, original.folder.with_name("copy"))
        async with copy.connected():
            with caplog.at_level(logging.WARNING):
                await delete(copy.wrap(vault, **options))

        assert "checkpoint-vault adopt" in caplog.text
        assert await original.get(original.wrap(vault, **options), "one") == text
        await delete(original.wrap(vault, **options))
    assert not records(vault_path)


@pytest.mark.parametrize("in_folder", [True, False])
async def test_a_checkpoint_without_a_record_stays_where_tenants_share_a_store(vault, bare, tmp_path, in_folder):
    shared = bare if in_folder else SqlCheckpoints(tmp_path / "shared")
    acme, globex = (VaultedCheckpointStorage(shared, vault, scope=scope) for scope in ("acme", "globex"))
    old = {"timestamp": "2020-01-01T00:00:00+00:00"}
    await acme.save(holding("ours", **old))
    await globex.save(holding("theirs", **old))
    await globex.save(checkpoint("plain", {"no": "secret"}, **old))

    report = await maintenance.prune_storage(acme, ["flow"], older_than=timedelta(days=1), dry_run=False)

    assert (report.documents, [problem.kind for problem in report.findings]) == (["ours"], ["no-record"])
    assert sorted(await shared.list_checkpoint_ids(workflow_name="flow")) == ["plain", "theirs"]
