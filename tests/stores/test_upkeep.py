"""The commands on every kind of store, in both modes, with two tenants in one store."""

import asyncio
from datetime import timedelta

import pytest

from checkpoint_vault import RecordMissingError, maintenance
from tests.stores import places
from tests.stores.places import PLACES, github_token

NOW = timedelta(0)
TENANTS = ("acme", "globex")
CANNOT_DELETE = (places.SubclassHistory, places.Approvals)


@pytest.fixture(params=PLACES)
async def place(request, vault, encrypt_state):
    async with request.param(request).connected() as place:
        place.texts = {tenant: f"use {github_token()}" for tenant in TENANTS}
        place.of = {tenant: place.wrap(vault, scope=tenant, encrypt_state=encrypt_state) for tenant in TENANTS}
        for tenant in TENANTS:
            await place.put(place.of[tenant], f"{tenant}-chat", place.texts[tenant])
        yield place


async def loads(place, tenant):
    return await place.get(place.of[tenant], f"{tenant}-chat") == place.texts[tenant]


def scopes(vault):
    return sorted(row.scope.partition("/foundry/")[0] for row in maintenance.list_records(vault).records)


async def test_find_sees_only_the_wrappers_tenant(place):
    token = place.texts["acme"].removeprefix("use ")
    ours, theirs = [await maintenance.find_storage(place.of[tenant], token) for tenant in TENANTS]
    assert ([row.kind for row in ours.records], ours.unsearched) == ([place.kind], 0)
    assert theirs.ok


async def test_a_sound_store_passes_verify_scan_and_gc(place, vault):
    wrappers = list(place.of.values())
    assert (await maintenance.verify_storage(wrappers)).findings == []
    scanned = await maintenance.scan_storage(wrappers)
    assert (scanned.findings, scanned.scanned >= 2) == ((), True)
    assert (await maintenance.gc_storage(wrappers, grace=NOW, dry_run=False)).removable == 0
    assert scopes(vault) == list(TENANTS)


async def test_erase_takes_one_tenant_and_names_what_it_cannot_delete(place, vault):
    report = await maintenance.erase_storage(place.of["acme"], dry_run=False)

    assert await loads(place, "globex")
    assert maintenance.find(vault, place.texts["acme"].removeprefix("use ")).count == 0
    if type(place) in CANNOT_DELETE:
        assert [(problem.kind, problem.subject) for problem in report.findings] == [("not-removed", "acme-chat")]
        assert report.tombstones == 1
    else:
        assert (report.ok, len(report.documents), scopes(vault)) == (True, 1, ["globex"])
        assert b"acme-chat" not in place.stored()


async def test_expire_leaves_what_stays_in_use(place, vault):
    report = await asyncio.to_thread(maintenance.expire, vault, NOW, scope="acme", dry_run=False)

    assert await loads(place, "globex")
    if place.kind in ("history", "file", "todos", "json", "snapshot"):
        assert (report.removable, report.left, await loads(place, "acme")) == (0, {place.kind: 1}, True)
        maintenance.expire(vault, NOW, scope="acme", kinds=[place.kind], dry_run=False)
    with pytest.raises(RecordMissingError):
        await loads(place, "acme")


async def test_prune_takes_an_idle_conversation_and_never_a_memory_file(place, vault):
    kinds = ["session", "history", "todos", "snapshot"]
    assert not (await maintenance.prune_storage(place.of["acme"], older_than=timedelta(1), kinds=kinds)).documents

    await asyncio.sleep(0.02)  # a file's time is coarser than the clock
    report = await maintenance.prune_storage(place.of["acme"], older_than=NOW, kinds=kinds, dry_run=False)

    goes = place.kind in kinds and type(place) not in CANNOT_DELETE
    assert (len(report.documents), scopes(vault)) == ((1, ["globex"]) if goes else (0, list(TENANTS)))
    assert await loads(place, "globex")
