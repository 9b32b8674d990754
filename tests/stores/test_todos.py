"""A wrapped todo store, held against the bare one."""

import copy
import json
from datetime import timedelta

import pytest
from agent_framework import AgentSession, SecretString, TodoFileStore, TodoItem, TodoSessionStore

from checkpoint_vault import IntegrityError, UnprotectableError, VaultedTodoStore
from checkpoint_vault.maintenance import gc_storage
from tests.support.data import MARKER, records
from tests.support.platforms import is_private

from .places import github_token

TOKEN = github_token()


def session(session_id="chat"):
    made = AgentSession(session_id=session_id)
    made.state["user"] = "ann"
    return made


@pytest.fixture
def files(folder):
    return TodoFileStore(folder, owner_state_key="user")


@pytest.mark.parametrize(
    "items",
    [
        [],
        [TodoItem(0, TOKEN), TodoItem(7, "Sign in", f"with {TOKEN}", is_complete=True), TodoItem(-2, "Plain")],
        [TodoItem(1, MARKER, json.dumps({MARKER: {"format": 1, "record": "0" * 32}}))],
    ],
    ids=["empty", "tokens", "like-the-marker"],
)
@pytest.mark.parametrize("next_id", [1, 20])
async def test_loads_what_the_bare_store_would(files, vault, encrypt_state, items, next_id):
    store = VaultedTodoStore(files, vault, encrypt_state=encrypt_state)
    assert await store.load_state(session(), source_id="a") == ([], 1)
    await store.save_state(session(), [TodoItem(40, TOKEN)], next_id=50, source_id="a")

    await store.save_state(session(), items, next_id=next_id, source_id="a")
    await files.save_state(session(), items, next_id=next_id, source_id="b")

    assert await store.load_state(session(), source_id="a") == await files.load_state(session(), source_id="b")


async def test_a_save_removes_the_record_that_it_supersedes(files, folder, vault, vault_path):
    store = VaultedTodoStore(files, vault)
    for title, count in ((TOKEN, 1), (f"again {TOKEN}", 1), ("plain", 0)):
        await store.save_state(session(), [TodoItem(1, title)], next_id=2, source_id="todo")
        assert len(records(vault_path)) == count
    assert await files.load_items(session(), source_id="todo") == [TodoItem(1, "plain")]
    assert all(map(is_private, (folder, *folder.rglob("*"))))


@pytest.mark.parametrize(("session_id", "source_id"), [("other", "todo"), ("chat", "other")])
async def test_a_moved_list(files, vault, encrypt_state, session_id, source_id):
    store = VaultedTodoStore(files, vault, encrypt_state=encrypt_state)
    await store.save_state(session(), [TodoItem(1, TOKEN)], next_id=2, source_id="todo")
    stored = await files.load_items(session(), source_id="todo")
    await files.save_state(session(session_id), stored, next_id=2, source_id=source_id)

    with pytest.raises(IntegrityError, match="id differs"):
        await store.load_items(session(session_id), source_id=source_id)


async def test_an_older_copy_of_a_session_still_has_its_list(vault, encrypt_state):
    store, live = VaultedTodoStore(TodoSessionStore(), vault, encrypt_state=encrypt_state), session()
    await store.save_state(live, [TodoItem(1, TOKEN)], next_id=2, source_id="todo")
    checkpointed = copy.deepcopy(live)

    await store.save_state(live, [], next_id=2, source_id="todo")

    assert TOKEN not in json.dumps(checkpointed.to_dict())
    assert await store.load_items(checkpointed, source_id="todo") == [TodoItem(1, TOKEN)]


async def test_a_secret_in_what_is_not_json_is_refused_and_the_old_list_stays(files, vault):
    store = VaultedTodoStore(files, vault, encrypt_state=True)
    await store.save_state(session(), [TodoItem(1, TOKEN)], next_id=2, source_id="a")
    with pytest.raises(UnprotectableError, match=r"items\[0\]\['description'\] holds a secret and is not JSON"):
        await store.save_state(session(), [TodoItem(1, "Sign in", {SecretString(TOKEN)})], next_id=2, source_id="a")
    assert await store.load_items(session(), source_id="a") == [TodoItem(1, TOKEN)]


async def test_gc_of_a_subclass_whose_files_have_owners(folder, vault, vault_path):
    class Own(TodoFileStore):
        async def load_state(self, asked, *, source_id):
            return await super().load_state(session(asked.session_id), source_id=source_id)

    bare = Own(folder, owner_state_key="user")
    store = VaultedTodoStore(bare, vault, name="todos")
    for source_id in ("kept", "overwritten"):
        await store.save_state(session(), [TodoItem(1, TOKEN)], next_id=2, source_id=source_id)
    await bare.save_state(session(), [TodoItem(1, "Sign in")], next_id=2, source_id="overwritten")

    await gc_storage(store, grace=timedelta(0), dry_run=False)

    assert len(records(vault_path)) == 1
    assert await store.load_items(session(), source_id="kept") == [TodoItem(1, TOKEN)]
