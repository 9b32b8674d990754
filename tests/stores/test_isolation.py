"""A scope, fixed or a function, cannot read, list, overwrite, delete or clear another's protected document."""

import asyncio
import multiprocessing
import re

import pytest
from agent_framework import FileCheckpointStorage, InMemoryCheckpointStorage, Message

from checkpoint_vault import IntegrityError, Protection, SetupError, Vault
from checkpoint_vault.stores import protector_of
from tests.support.data import checkpoint, records
from tests.support.platforms import in_forked_child, needs_fork
from tests.support.sql_stores import SqlCheckpoints

from . import places
from .places import FOLDERS, HISTORIES, PLACES, github_token

TOKEN = github_token()
MODES = {
    "readable": lambda name: {"scope": name, "encrypt_state": False},
    "fixed": lambda name: {"scope": name},
    "function": lambda name: {"scope": lambda: name},
}


@pytest.fixture(params=MODES)
def options(request):
    """A function that returns a tenant's options."""
    return MODES[request.param]


@pytest.fixture
async def place(request):
    async with request.param(request).connected() as connected:
        yield connected


def on(*place_types):
    return pytest.mark.parametrize("place", place_types, indirect=True)


async def check_refused(place, store, id_):
    before = place.stored()
    for call in filter(None, [place.get, lambda *at: place.put(*at, "plain"), place.delete]):
        with pytest.raises(IntegrityError, match="another scope"):
            await call(store, id_)
    assert place.stored() == before


@on(*PLACES)
async def test_anothers_document_is_out_of_reach(place, vault, options):
    ours = place.wrap(vault, **options("acme"))
    await place.put(ours, "id", TOKEN)

    await check_refused(place, place.wrap(vault, **options("globex")), "id")
    await check_refused(place, place.wrap(vault, scope=lambda: "globex", allow_unencrypted=True), "id")

    assert await place.get(ours, "id") == TOKEN
    if place.kind != "approval":
        await place.put(ours, "id", "again")
        assert await place.get(ours, "id") == "again"


@on(*HISTORIES)
async def test_a_history_is_its_scopes_although_it_ends_in_plain_messages(place, vault):
    ours, theirs = (place.wrap(vault, **MODES["readable"](name)) for name in ("acme", "globex"))
    await ours.save_messages("id", [Message("user", [text]) for text in (TOKEN, *"abcdef")])

    await check_refused(place, theirs, "id")


@on(places.CosmosHistory)
async def test_a_listing_of_histories(place, vault, options):
    for name in ("acme", "globex"):
        store = place.wrap(vault, **options(name))
        await store.save_messages(name, [Message("user", [text]) for text in (TOKEN, *"abc")])
    assert set(await store.list_sessions()) == {"globex"}


@pytest.mark.parametrize("where", ["folder", "memory", "sql"])
async def test_listings_and_the_latest_checkpoint(vault, folder, tmp_path, options, where):
    makers = {"folder": lambda: FileCheckpointStorage(folder), "sql": lambda: SqlCheckpoints(tmp_path / "sql.db")}
    bare = makers.get(where, InMemoryCheckpointStorage)()
    acme, globex, new = (Protection(vault, **options(name)).wrap(bare) for name in ("acme", "globex", "new"))
    for day, (storage, id_) in enumerate([(acme, "a1"), (acme, "a2"), (globex, "g")], 1):
        await storage.save(checkpoint(id_, timestamp=f"2026-01-0{day}T00:00:00+00:00"))

    for storage, ids in ((acme, ["a1", "a2"]), (globex, ["g"]), (new, [])):
        assert sorted(await storage.list_checkpoint_ids(workflow_name="flow")) == ids
        assert sorted(each.checkpoint_id for each in await storage.list_checkpoints(workflow_name="flow")) == ids
        latest = await storage.get_latest(workflow_name="flow")
        assert ([latest.checkpoint_id] if latest else []) == ids[-1:]


@on(places.Files, places.MemoryFiles)
async def test_a_file_store_shows_only_the_scopes_files(place, vault, options):
    for name in ("globex", "acme"):
        store = place.wrap(vault, **options(name))
        for path in (f"{name}/a.md", f"both/{name}.md"):
            await store.write(path, TOKEN)

    assert sorted(entry.name for entry in await store.list_children()) == ["acme", "both"]
    found = await store.search("", "ghp_", recursive=True)
    assert sorted(each.file_name for each in found) == ["acme/a.md", "both/acme.md"]
    assert not await store.file_exists("both/globex.md")
    with pytest.raises(IntegrityError, match="another scope"):
        await store.delete_directory("both")


@on(places.Snapshots)
@pytest.mark.parametrize("cleared", ["user", None])
async def test_clearing_snapshots_leaves_anothers(place, vault, options, cleared):
    ours, theirs = (place.wrap(vault, **options(name)) for name in ("acme", "globex"))
    await place.put(ours, "ours", TOKEN)
    await place.put(theirs, "theirs", TOKEN)

    await ours.clear(scope=cleared)

    assert (await ours.get(scope="user", thread_id="ours"), await place.get(theirs, "theirs")) == (None, TOKEN)


@on(places.Snapshots)
async def test_snapshots_that_cannot_be_listed_are_not_cleared(place, vault, options):
    class Own(type(place.bare)):
        async def save(self, **arguments):
            await super().save(**arguments)

    store = place.wrapper(Own(), vault, **options("acme"))
    await place.put(store, "one", TOKEN)
    with pytest.raises(SetupError, match="`ids`"):
        await store.clear()
    assert await place.get(store, "one") == TOKEN


@on(places.MemoryFiles, places.Files, places.JsonText, places.Json)
@pytest.mark.parametrize("damage", ['"mood', 'mode"'], ids=["a field", "its JSON"])
async def test_a_damaged_document_stays_its_scopes(place, vault, options, damage):
    ours = place.wrap(vault, **options("acme"))
    await place.put(ours, "id", TOKEN)
    if type(place) is places.Json:
        place.bare.rows["id"] = place.bare.rows["id"].replace('"mode"', '"mood"')
    else:
        await place.put(place.bare, "id", re.sub('"mode"?', damage + '"', await place.get(place.bare, "id"), count=1))

    with pytest.raises(IntegrityError, match="damaged"):
        await place.get(ours, "id")
    with pytest.raises(IntegrityError, match="another scope"):
        await place.delete(place.wrap(vault, **options("globex")), "id")
    await place.put(ours, "id", "anew")
    assert await place.get(ours, "id") == "anew"


@needs_fork
@pytest.mark.parametrize("place_type", FOLDERS)
def test_of_two_processes_that_create_one_id_one_is_refused(request, place_type, vault_path, key, options):
    place, context = place_type(request), multiprocessing.get_context("fork")
    barrier, wins, ids = context.Barrier(2), context.Array("i", 5), [f"id{number}" for number in range(5)]
    Vault(vault_path, key=key, create=True).close()

    async def race(number):
        with Vault(vault_path, key=key) as vault:
            async with place.connected():
                store = place.wrap(vault, **options(f"tenant{number}"))
                files = protector_of(store).store.files
                locked = files.locked

                def both_have_looked():
                    barrier.wait(60)
                    return locked()

                files.locked = both_have_looked
                for at, id_ in enumerate(ids):
                    text = f"{number} {TOKEN}"
                    try:
                        if place.kind == "history":
                            await store.save_messages(id_, [Message("user", [text]), Message("user", ["plain"])])
                        else:
                            await place.put(store, id_, text)
                    except IntegrityError:
                        continue
                    with wins.get_lock():
                        wins[at] += 1
                    assert await place.get(store, id_) in (text, "plain")

    children = [in_forked_child(lambda number=number: asyncio.run(race(number))) for number in range(2)]
    for child in children:
        child.join(120)
    assert ([child.exitcode for child in children], list(wins)) == ([0, 0], [1] * len(ids))


@on(places.Checkpoints, places.JsonHistory, places.Approvals, places.Snapshots)
async def test_a_scope_that_looks_like_a_foundry_users_saves_nothing(place, vault, vault_path, options):
    for scope in ("acme/foundry/local", *["acme/foundry"] * (place.kind == "approval")):
        with pytest.raises(SetupError, match="'/foundry/'"):
            await place.put(place.wrap(vault, **options(scope)), "id", TOKEN)
    assert records(vault_path) == {}
