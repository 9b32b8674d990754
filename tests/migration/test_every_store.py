"""The steps into the library and out of it, on every kind of store."""

import asyncio
import logging

import pytest
from agent_framework import SecretString

from checkpoint_vault import UnprotectableError, maintenance
from tests.maintenance.helpers import NOW
from tests.stores import places
from tests.stores.places import PLACES, github_token
from tests.stores.test_upkeep import CANNOT_DELETE, TENANTS
from tests.support.data import MARKER, holds, records

BESIDE_WORKERS = (*places.FOLDERS, places.RedisHistory)
PATHS = {
    "checkpoint": "at state['text'] is",
    "session": "at state['text'] is",
    "history": "at additional_properties['text'] is",
    "todos": "at items[0]['title'] is",
    "approval": "at function_call['arguments']['note'] is",
    "json": "at value",
    "snapshot": "at messages[0]['content'] is",
}


@pytest.fixture(params=PLACES)
async def place(request):
    async with request.param(request).connected() as place:
        yield place


def wrappers(place, vault, **options):
    def ids(scope):
        id_ = f"{scope.partition('/')[0]}-chat"
        return [{"snapshot": ("user", id_), "todos": (id_, "todo"), "file": f"notes/{id_}.md"}.get(place.kind, id_)]

    return [place.wrap(vault, scope=tenant, name="main", ids=ids, **options) for tenant in TENANTS]


@pytest.mark.parametrize("place", [each for each in PLACES if each not in CANNOT_DELETE], indirect=True)
async def test_adopt_move_to_the_current_key_and_leave(place, vault, vault_path, encrypt_state):
    async def migrate(stores, before, after):
        stored, written = place.stored(), records(vault_path)
        planned = await maintenance.migrate_storage(stores, stopped=True)
        assert (planned.ok, planned.failed, planned.migrated_count, planned.forms) == (False, [], 2, {before: 2})
        if type(place) not in BESIDE_WORKERS:
            refused = await maintenance.migrate_storage(stores, dry_run=False)
            assert ({each.kind for each in refused.failed}, refused.forms) == ({"not-stopped"}, {before: 2})
        assert (place.stored(), records(vault_path)) == (stored, written)

        done = await maintenance.migrate_storage(stores, stopped=type(place) not in BESIDE_WORKERS, dry_run=False)
        assert (done.failed, done.migrated, done.forms) == ([], planned.migrated, {after: 2})
        again = await maintenance.migrate_storage(stores)
        assert (again.ok, again.unchanged, (await maintenance.verify_storage(stores)).forms) == (True, 2, {after: 2})

    async def loaded(stores):
        return [await place.get(store, f"{tenant}-chat") for tenant, store in zip(TENANTS, stores, strict=True)]

    tokens, form = [github_token() for _ in TENANTS], "encrypted" if encrypt_state else "readable"
    for tenant, token in zip(TENANTS, tokens, strict=True):
        await place.put(place.bare, f"{tenant}-chat", token)
    stores = wrappers(place, vault, encrypt_state=encrypt_state)

    await migrate(stores, "unprotected", form)
    assert await loaded(stores) == tokens
    assert not any(holds(place.stored(), token.encode()) for token in tokens)

    maintenance.rotate(vault)
    await migrate(stores, form, form)
    collected = await maintenance.gc_storage(stores, grace=NOW, old_keys=True, dry_run=False)
    assert (collected.ok, collected.removable, await loaded(stores)) == (True, 2, tokens)

    await migrate(wrappers(place, vault, encrypt_state=encrypt_state, write_unprotected=True), form, "unprotected")
    assert (await loaded([place.bare] * 2), MARKER.encode() in place.stored()) == (tokens, False)


@pytest.mark.parametrize("place", CANNOT_DELETE, indirect=True)
@pytest.mark.parametrize("dry_run", [True, False])
async def test_a_store_that_cannot_replace_a_document_is_named_and_left(place, vault, vault_path, dry_run):
    await place.put(place.bare, "acme-chat", "hello")
    report = await maintenance.migrate_storage(wrappers(place, vault), dry_run=dry_run)
    [problem] = report.failed
    assert (problem.subject, "replace" in problem.detail, report.forms) == ("acme-chat", True, {"unprotected": 1})
    assert (await place.get(place.bare, "acme-chat"), records(vault_path)) == ("hello", {})


async def test_a_snapshot_whose_wrapper_has_no_scope_gets_that_of_its_thread(request, vault):
    bare, threads = (place := places.Snapshots(request)).make(), ["ann", "bob"]
    snapshot = place.ag_ui.AGUIThreadSnapshot([{"role": "user", "content": "hello"}])
    for scope in threads:
        await bare.save(scope=scope, thread_id="chat", snapshot=snapshot)

    for options, form in (({}, "encrypted"), ({"write_unprotected": True}, "unprotected")):
        store = place.wrapper(bare, vault, **options)
        report = await maintenance.migrate_storage(store, stopped=True, dry_run=False)
        assert (report.failed, report.forms) == ([], {form: 2})
        assert [await store.get(scope=scope, thread_id="chat") for scope in threads] == [snapshot] * 2


@pytest.mark.parametrize("place", [each for each in PLACES if each.kind in PATHS], indirect=True)  # a file is only text
async def test_write_unprotected_refuses_a_wrapped_secret_with_its_path(place, vault, vault_path, monkeypatch):
    store, secret = place.wrap(vault, write_unprotected=True), SecretString(token := github_token())
    await place.put(store, "one", "before")
    stored = place.stored()
    if place.kind == "history":  # a message makes text of its contents
        real = places.Message
        monkeypatch.setattr(places, "Message", lambda role, its: real(role, additional_properties={"text": its[0]}))

    with pytest.raises(UnprotectableError, match=r"is a wrapped secret, which write_unprotected=True") as caught:
        await place.put(store, "one", secret)

    assert PATHS[place.kind] in str(caught.value)
    assert (token in str(caught.value), place.stored(), records(vault_path)) == (False, stored, {})


async def test_the_audit_record_of_a_load_has_its_form(place, vault, caplog):
    forms = {
        "unprotected": {"write_unprotected": True},
        "readable": {"encrypt_state": False},
        "encrypted": {},
    }
    for form, options in forms.items():
        await place.put(place.wrap(vault, **options), form, github_token())
    with caplog.at_level(logging.INFO, "checkpoint_vault.audit"):
        for form in forms:
            await place.get(place.wrap(vault, allow_unencrypted=True), form)
    assert [
        (each.action, each.kind, each.form) for each in caplog.records if each.name == "checkpoint_vault.audit"
    ] == [("load", place.kind, form) for form in forms]


@pytest.mark.parametrize("place_type", [places.OwnHistory, places.MemoryFiles, places.Json, places.Snapshots])
def test_progress_and_show_through_the_app(place_type, request, vault):
    def app(vault, scope):
        return wrappers(place, vault)[TENANTS.index(scope)]

    place, shares, token = place_type(request), [], github_token()
    place.bare = place.make()
    for tenant in TENANTS:
        asyncio.run(place.put(place.bare, f"{tenant}-chat", f"hello {tenant}, use {token}"))

    report = maintenance.migrate(vault, app=app, scope=TENANTS, stopped=True, dry_run=False, progress=shares.append)
    assert (report.ok, report.forms, shares[0], shares[-1]) == (True, {"encrypted": 2}, 0, 1)
    assert shares == sorted(shares)

    [row] = maintenance.list_records(vault, app=app, scope="acme").records
    for text in (False, True):
        shown = str(maintenance.show(vault, row.id, app=app, scope="acme", kind=place.kind, text=text).document)
        assert ("<withheld" in shown or "<text of" in shown, token in shown, "vault:" in shown) == (True, False, False)
