"""An ordinary turn writes nothing to the vault, and no wrapper removes or changes a record."""

import pytest
from agent_framework import SecretString

from checkpoint_vault import ScopedVaults, Vault
from checkpoint_vault.vault import records_of

from . import places
from .places import PLACES, github_token

WRITES = ("swap_header", "put", "replace", "delete")
TAKE_SECRETS = (places.Checkpoints, places.Sessions, places.Approvals, places.Json, places.Snapshots)


async def check_turns(place, location, key, encrypt_state, *, is_scoped):
    """Run turns in one worker, and then in one that has just started."""
    writes = []

    def open_vault(_scope):
        vault = Vault(location, key=key, create=True)
        backend = records_of(vault).backend
        for name in WRITES:
            real = getattr(backend, name)
            setattr(backend, name, lambda *given, name=name, real=real: writes.append(name) or real(*given))
        return vault

    def said():
        return [github_token(), SecretString("the user's token")] if type(place) in TAKE_SECRETS else github_token()

    for is_first in (True, False):
        with ScopedVaults(open_vault) if is_scoped else open_vault("") as vault:
            store = place.wrap(vault, scope="acme", encrypt_state=encrypt_state)
            if is_first:
                await place.put(store, "first", said())
                assert writes == ["put"] * (1 + (type(place) in TAKE_SECRETS))  # the key record, and a secrets record
                writes.clear()
            await place.get(store, "first")
            for turn in range(2):
                id_ = f"{is_first}-{turn}" if place.kind == "approval" else "later"  # a request is saved only once
                await place.put(store, id_, value := said())
                assert await place.get(store, id_) == value
            if place.delete:
                await place.delete(store, "later")
            assert writes == []


@pytest.mark.parametrize("place_type", PLACES)
async def test_every_store(request, place_type, vault_path, key, encrypt_state):
    async with place_type(request).connected() as place:
        await check_turns(place, vault_path, key, encrypt_state, is_scoped=False)


@pytest.mark.parametrize("back_end", ["sqlite", "postgres", "cosmos"])
@pytest.mark.parametrize("place_type", [places.Sessions, places.JsonHistory, places.Approvals])
async def test_every_back_end_behind_scoped_vaults(request, back_end, place_type, vault_path, key, encrypt_state):
    location = vault_path if back_end == "sqlite" else request.getfixturevalue(back_end).new_url()
    async with place_type(request).connected() as place:
        await check_turns(place, location, key, encrypt_state, is_scoped=True)
