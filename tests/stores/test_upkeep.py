"""The commands on every kind of store, in both modes, with two tenants in one store."""

import json

import pytest

from checkpoint_vault import maintenance
from tests.maintenance.conftest import wait_for_workers  # noqa: F401
from tests.maintenance.helpers import MONTH, NOW, days_later, kinds_of
from tests.stores import places
from tests.stores.places import FOLDERS, PLACES, github_token, labels

TENANTS = ("acme", "globex")
CANNOT_DELETE = (places.SubclassHistory, places.Approvals)
CANNOT_LIST = (*CANNOT_DELETE, places.OwnHistory, places.Json, places.JsonText, places.Snapshots, *places.COMMUNITY)


@pytest.fixture(params=PLACES)
async def place(request, vault, encrypt_state):
    def ids(scope):
        id_ = f"{scope.partition('/')[0]}-chat"
        if place.kind == "checkpoint" and id_.encode() not in place.stored():
            return []  # a checkpoint that is listed and does not load counts as damaged
        return [("user", id_) if place.kind == "snapshot" else id_]

    async with request.param(request).connected() as place:
        options = {"encrypt_state": encrypt_state, "name": "main"} | (
            {"ids": ids} if type(place) in CANNOT_LIST else {}
        )
        place.texts = {tenant: f"use {github_token()}" for tenant in TENANTS}
        place.of = {tenant: place.wrap(vault, scope=tenant, **options) for tenant in TENANTS}
        for tenant in TENANTS:
            await place.put(place.of[tenant], f"{tenant}-chat", place.texts[tenant])
        yield place


async def loads(place, tenant):
    return await place.get(place.of[tenant], f"{tenant}-chat") == place.texts[tenant]


async def test_a_sound_store_passes_verify_scan_and_gc_and_find_keeps_to_its_tenant(place):
    wrappers, token = list(place.of.values()), place.texts["acme"].removeprefix("use ")
    verified = await maintenance.verify_storage(wrappers)
    assert (verified.findings, verified.files) == ([], 2)
    scanned = await maintenance.scan_storage(wrappers)
    assert (scanned.findings, scanned.scanned >= 2) == ((), True)
    collected = await maintenance.gc_storage(wrappers, grace=NOW, old_keys=True, dry_run=False)
    assert (collected.ok, collected.has_changes) == (True, False)
    ours, theirs = [await maintenance.find_storage(each, token) for each in wrappers]
    assert ([(row.kind, "acme-chat" in row.id) for row in ours.records], ours.findings) == ([(place.kind, True)], [])
    assert theirs.ok


async def test_erase_takes_one_tenant_and_names_what_it_cannot_delete(place, vault_path):
    report = await maintenance.erase_storage(place.of["acme"], dry_run=False)

    assert await loads(place, "globex")
    if type(place) in CANNOT_DELETE:
        assert [(problem.kind, problem.subject) for problem in report.findings] == [("not-removed", "acme-chat")]
        assert report.tombstones == 1
    else:
        scopes = {label.place.scope for label in labels(vault_path)}
        assert (report.ok, len(report.documents), scopes) == (True, 1, {"globex"})
        assert b"acme-chat" not in place.stored()


async def test_prune_takes_an_idle_conversation_and_never_a_memory_file(place):
    async def prune():
        return await maintenance.prune_storage(place.of["acme"], older_than=MONTH, kinds=kinds, dry_run=False)

    kinds = ["session", "history", "todos", "snapshot"]
    assert not (await prune()).documents
    with days_later(31):
        report = await prune()

    goes = place.kind in kinds and type(place) not in CANNOT_DELETE
    assert (len(report.documents), b"acme-chat" in place.stored()) == (goes, not goes)
    assert report.ok == (goes or place.kind not in kinds)
    assert await loads(place, "globex")


@pytest.mark.parametrize("place_type", FOLDERS)
async def test_a_folder_that_is_given_by_its_path(place_type, request, vault, vault_path, encrypt_state):
    token = github_token()
    async with place_type(request).connected() as place:
        await place.put(place.wrap(vault, scope="acme", encrypt_state=encrypt_state), "chat", f"use {token}")
    [path] = (path for path in place.folder.rglob("[!.]*") if path.is_file())
    data = path.read_bytes()
    [row] = maintenance.list_records(vault, place.folder).records
    assert (row.kind, row.scope, row.form) == (place.kind, "acme", "encrypted" if encrypt_state else "readable")
    assert [each.id for each in maintenance.find(vault, token, place.folder).records] == [row.id]
    for text in (False, True):
        shown = json.dumps(maintenance.show(vault, path, text=text).document)
        assert (token in shown, "<withheld" in shown, "vault:" in shown) == (False, True, False)

    if encrypt_state:  # as a worker without the wrapper would leave it
        start = data.rindex(b"vault:")
        path.write_bytes(data[:start] + b"wrote:" + data[start + 6 :])
        [problem] = maintenance.verify(vault, place.folder).findings
        assert "without the wrapper" in problem.detail
        path.write_bytes(data)
    places.lose_records(vault, vault_path)
    assert kinds_of(maintenance.verify(vault, place.folder)) == ["missing-record"]
