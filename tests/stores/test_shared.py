"""One wrapper for all tenants, with a function as its scope."""

import asyncio
import contextvars

import pytest
from agent_framework import FileCheckpointStorage, InMemoryCheckpointStorage
from agent_framework.exceptions import WorkflowCheckpointException

from checkpoint_vault import (
    DamagedCheckpointError,
    IntegrityError,
    Protection,
    RecordMissingError,
    SetupError,
    maintenance,
)
from checkpoint_vault.stores import protector_of
from tests.maintenance.helpers import chain
from tests.stores import places
from tests.stores.places import PLACES, github_token, labels, lose_records
from tests.support.data import records
from tests.support.sql_stores import SqlCheckpoints

tenant = contextvars.ContextVar("tenant")
SHARED = {"scope": tenant.get}


@pytest.fixture(params=[place for place in PLACES if place is not places.Approvals])
async def place(request):
    async with request.param(request).connected() as place:
        yield place


@pytest.fixture(params=["folder", "memory", "sql"])
def bare(request, folder, tmp_path):
    makers = {"folder": lambda: FileCheckpointStorage(folder), "sql": lambda: SqlCheckpoints(tmp_path / "sql.db")}
    return makers.get(request.param, InMemoryCheckpointStorage)()


async def test_tenants_at_once_each_get_their_own(place, vault, vault_path):
    store, texts = place.wrap(vault, **SHARED), {name: github_token() for name in ("acme", "globex", "initech")}
    if type(place) is places.Files:  # on Windows, the framework may refuse a path whose folder appears as it is checked
        (place.folder / "notes").mkdir()

    async def serve(name):
        tenant.set(name)
        await place.put(store, f"{name}-1", texts[name])
        return await place.get(store, f"{name}-1")

    assert await asyncio.gather(*map(serve, texts)) == list(texts.values())
    assert sorted(label.place.scope for label in labels(vault_path)) == list(texts)
    assert await place.get(place.wrap(vault, scope="acme"), "acme-1") == texts["acme"]


async def test_of_two_tenants_that_race_for_an_id_one_is_refused(place, vault):
    async def write(name):
        tenant.set(name)
        await place.put(place.wrap(vault, **SHARED), "id", name)

    outcomes = await asyncio.gather(write("acme"), write("globex"), return_exceptions=True)
    assert sorted(type(each).__name__ for each in outcomes) == ["IntegrityError", "NoneType"]


@pytest.mark.parametrize("scope", [tenant.get, lambda: "", lambda: None, lambda: 7])
async def test_without_a_scope_nothing_is_done(place, vault, vault_path, scope):
    store = place.wrap(vault, scope=scope, encrypt_state=True)
    for call in (place.put(store, "id", "text"), place.get(store, "id")):
        with pytest.raises(SetupError, match="`scope` function"):
            await call
    assert not records(vault_path)


def test_nothing_may_stay_readable(vault):
    with pytest.raises(SetupError, match="Leave encrypt_state out"):
        Protection(vault, scope=tenant.get, encrypt_state=False)


async def test_an_unprotected_document_is_everybodys_only_while_it_is_allowed(place, vault):
    await place.put(place.bare, "old", "from before")
    tenant.set("acme")
    strict, adopting = place.wrap(vault, **SHARED), place.wrap(vault, **SHARED, allow_unencrypted=True)
    for change in filter(None, [place.put(strict, "old", "ours"), place.delete and place.delete(strict, "old")]):
        with pytest.raises(IntegrityError, match="migrate"):
            await change
    assert await place.get(adopting, "old") == "from before"
    await place.put(adopting, "old", "ours")
    tenant.set("globex")
    with pytest.raises(IntegrityError, match="another scope"):
        await place.put(adopting, "old", "theirs")


async def test_listings_show_only_the_callers_checkpoints(bare, vault, vault_path):
    asked = []
    storage = Protection(vault, scope=lambda: asked.append(1) or tenant.get(), encrypt_state=True).wrap(bare)
    for name, days in (("erased", 1), ("acme", 3), ("globex", 2)):
        tenant.set(name)
        for each in chain(f"{name}-b", f"{name}-a", days=days):
            await storage.save(each)
        if name == "erased":
            lose_records(vault, vault_path)

    tenant.set("acme")
    assert sorted(await storage.list_checkpoint_ids(workflow_name="flow")) == ["acme-a", "acme-b"]
    assert len(await storage.list_checkpoints(workflow_name="flow")) == 2
    assert (await storage.get_latest(workflow_name="flow")).checkpoint_id == "acme-a"
    assert len(asked) == 9
    for id_ in ("globex-a", "erased-a"):
        with pytest.raises(IntegrityError):
            await storage.delete(id_)
    assert (await storage.delete("acme-a"), await storage.delete("acme-a")) == (True, False)
    lose_records(vault, vault_path)
    with pytest.raises(RecordMissingError):
        await storage.get_latest(workflow_name="flow")
    tenant.set("new")
    assert await storage.get_latest(workflow_name="flow") is None


async def test_a_failed_load_is_not_taken_for_an_absent_checkpoint(vault, tmp_path, monkeypatch):
    async def time_out(_):
        raise WorkflowCheckpointException("The database timed out.")

    storage = Protection(vault, **SHARED).wrap(bare := SqlCheckpoints(tmp_path / "sql.db"))
    tenant.set("acme")
    await storage.save(ours := chain("id")[0])
    with monkeypatch.context() as patch:
        patch.setattr(bare, "load", time_out)
        tenant.set("globex")
        with pytest.raises(WorkflowCheckpointException, match="timed out"):
            await storage.save(ours)
        with pytest.raises(WorkflowCheckpointException, match="timed out"):
            await storage.delete("id")
    tenant.set("acme")
    assert (await storage.load("id")).state == ours.state


async def test_foundrys_stores_are_shared_too(request, vault):
    tenant.set("acme")
    wrapper = places.Approvals(request).wrap(vault, **SHARED)
    assert (callable(wrapper.scope), protector_of(wrapper).scope) == (True, "acme/foundry/local")


async def test_a_damaged_checkpoint_is_never_passed_over_for_an_older_one(vault, folder):
    storage = Protection(vault, **SHARED).wrap(FileCheckpointStorage(folder))
    tenant.set("acme")
    for each in (*chain("old", days=1), *chain("new")):
        await storage.save(each)
    (folder / "new.json").write_text((folder / "new.json").read_text()[:-20])
    with pytest.raises(DamagedCheckpointError):
        await storage.get_latest(workflow_name="flow")
    assert sorted(await storage.list_checkpoint_ids(workflow_name="flow")) == ["new", "old"]
    tenant.set("globex")
    assert await storage.list_checkpoint_ids(workflow_name="flow") == []


@pytest.mark.usefixtures("no_wait")
async def test_upkeep_works_in_the_scope_of_the_moment(place, vault):
    ids = {"file": "notes/{}.md", "todos": "{}/todo", "snapshot": "user/{}"}.get(place.kind, "{}")
    store = place.wrap(vault, **SHARED, name="main", ids=lambda scope: [ids.format(scope)])
    for name in ("globex", "acme"):
        tenant.set(name)
        await place.put(store, name, "text")
    assert (await maintenance.find_storage(store, "text")).count == 1
    await maintenance.erase_storage(store, dry_run=False)
    tenant.set("globex")
    assert await place.get(store, "globex") == "text"
    assert (await maintenance.scan_storage(store)).findings == ()
