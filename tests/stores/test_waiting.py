"""A write waits only for another write to the same document."""

import asyncio

import pytest

from checkpoint_vault import IntegrityError, Vault, VaultedJsonStore

from . import places

PATIENCE = 60
"""Seconds after which a call counts as deadlocked."""
WRITES = {
    places.Checkpoints: "save",
    places.Sessions: "set",
    places.JsonHistory: "save_messages",
    places.OwnHistory: "save_messages",
    places.Files: "write",
    places.MemoryFiles: "write",
    places.Todos: "save_state",
    places.Json: "set",
    places.Snapshots: "save",
}


async def stalled(place, store, id_):
    """Start a write, and return it once it is inside the bare store, with the event that lets it go on."""
    real, entered, release = getattr(place.bare, name := WRITES[type(place)]), asyncio.Event(), asyncio.Event()

    async def write(*arguments, **options):
        if not entered.is_set():
            entered.set()
            await release.wait()
        return await real(*arguments, **options)

    setattr(place.bare, name, write)
    task = asyncio.create_task(place.put(store, id_, "slow"))
    await asyncio.wait_for(entered.wait(), PATIENCE)
    return task, release


@pytest.mark.parametrize("other", ["tenant", "store", "store and vault"])
@pytest.mark.parametrize("place_type", WRITES)
async def test_a_slow_write_delays_no_other(place_type, other, request, vault):
    first, second = place_type(request), place_type(request)
    second.folder = second.folder.with_name("second")
    async with first.connected(), second.connected():
        slow, release = await stalled(first, store := first.wrap(vault, scope="acme"), "id")
        try:
            with Vault(":memory:") as another:
                id_, quick = {
                    "tenant": ("other", first.wrap(vault, scope="globex")),
                    "store": ("id", second.wrap(vault, scope="acme")),
                    "store and vault": ("id", second.wrap(another, scope="globex")),
                }[other]
                await asyncio.wait_for(first.put(quick, id_, "quick"), PATIENCE)
                assert (await first.get(quick, id_), slow.done()) == ("quick", False)
        finally:
            release.set()
            await slow
        assert await first.get(store, "id") == "slow"


async def test_a_tenant_cannot_take_an_id_that_another_is_writing(request, vault):
    async with places.Json(request).connected() as place:
        slow, release = await stalled(place, place.wrap(vault, scope="acme"), "id")
        late = asyncio.create_task(place.put(place.wrap(vault, scope="globex"), "id", "late"))
        release.set()
        assert list(map(type, await asyncio.gather(slow, late, return_exceptions=True))) == [type(None), IntegrityError]


@pytest.mark.parametrize("scope", ["", "acme", lambda: "acme"], ids=["none", "fixed", "function"])
async def test_a_json_store_may_call_another_wrapped_store_with_the_same_id(vault, scope):
    index = VaultedJsonStore(places.Values(), vault, scope=scope)

    class Indexed(places.Values):
        async def set(self, id_, value):
            await index.set(id_, "exists")
            await super().set(id_, value)

        async def delete(self, id_):
            await index.delete(id_)
            await super().delete(id_)

    store = VaultedJsonStore(Indexed(), vault, scope=scope)
    await asyncio.wait_for(store.set("id", {"n": 1}), PATIENCE)
    assert (await store.get("id"), await index.get("id")) == ({"n": 1}, "exists")
    await asyncio.wait_for(store.delete("id"), PATIENCE)
    assert (await store.get("id"), await index.get("id")) == (None, None)
