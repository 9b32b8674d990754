"""A fork after the vault was opened, as a pre-forking server makes: parent and child both go on."""

import asyncio
import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from agent_framework import InMemoryCheckpointStorage, SecretString

from checkpoint_vault import Vault, VaultedCheckpointStorage
from checkpoint_vault.maintenance import rotate, verify
from tests.faults.children import Child, in_child
from tests.faults.ledger import Stores, names, scale
from tests.support.data import TOKEN, round_trip

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")


def work(ledger, stores, label):
    """Return the ledger's new lines."""
    asyncio.run(ledger.write_all(stores, names(label)))
    asyncio.run(ledger.write(stores, names(label)[0], delete=True))
    for name in (*names(label), *names("kept")):
        assert {asyncio.run(stores.read(name))} == ledger.possible[name]
    return {name: ledger.possible[name] for name in names(label)}


@contextlib.contextmanager
def in_a_thread(step):
    stop = threading.Event()

    def repeat():
        while not stop.is_set():
            step()

    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(repeat)
        try:
            yield
        finally:
            stop.set()
        running.result()


def saving(vault):
    """In memory, since the file storages have locks of their own that a fork can leave held."""
    storage = VaultedCheckpointStorage(InMemoryCheckpointStorage(), vault)

    async def save_and_load():
        await storage.delete("c1")
        assert (await round_trip(storage, SecretString(TOKEN))).get_secret_value() == TOKEN

    return lambda: asyncio.run(save_and_load())


BESIDE = {
    "nothing": lambda vault: contextlib.nullcontext(),
    "saves": lambda vault: in_a_thread(saving(vault)),
    "rotations": lambda vault: in_a_thread(lambda: rotate(vault)),
}


@pytest.mark.parametrize("beside", BESIDE)
def test_parent_and_children_go_on_working(site, ledger, beside):
    with site.open() as stores, BESIDE[beside](stores.vault):
        work(ledger, stores, "before")
        for turn in range(scale(2, 20)):
            children = [Child(work, ledger, stores, f"child{turn}{letter}") for letter in "ab"]
            work(ledger, stores, "parent")
            for child in children:
                ledger.possible |= child.result()
    ledger.check_afresh()
    assert verify(site.vault_path, key=site.key).ok


def test_a_child_that_rotates_and_closes_leaves_the_parent_working(site, ledger):
    def child(stores):
        assert rotate(stores.vault).ok
        lines = work(ledger, stores, "child")
        stores.vault.close()
        return lines

    with site.open() as stores:
        work(ledger, stores, "before")
        ledger.possible |= in_child(child, stores)
        work(ledger, stores, "after")
        asyncio.run(ledger.check(stores))
    ledger.check_afresh()


def test_a_child_has_its_own_copy_of_a_vault_in_memory(site):
    async def save_and_load(stores, name):
        await stores.write(name, 2)
        return await stores.read(name), await stores.read("checkpoint-before")

    with Vault(":memory:", key=site.key, create=True) as vault:
        stores = Stores(vault, site.data)
        asyncio.run(stores.write("checkpoint-before", 1))
        with in_a_thread(saving(vault)):
            for _ in range(scale(3, 30)):
                assert in_child(lambda: asyncio.run(save_and_load(stores, "checkpoint-child"))) == (2, 1)
        assert asyncio.run(save_and_load(stores, "checkpoint-parent")) == (2, 1)
