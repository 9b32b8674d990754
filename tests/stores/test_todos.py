"""A wrapped todo store, held against the bare one."""

import copy
import json

import pytest
from agent_framework import AgentSession, SecretString, TodoFileStore, TodoItem, TodoSessionStore

from checkpoint_vault import IntegrityError, VaultedTodoStore
from tests.support.data import MARKER, assert_no_cleartext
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
        [TodoItem(1, MARKER, json.dumps({MARKER: {"format": 2, "records": ["0" * 32]}}))],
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


async def test_in_readable_mode_a_plain_list_stays_plain(files, folder, vault):
    store = VaultedTodoStore(files, vault, encrypt_state=False)
    for title in (TOKEN, "plain"):
        await store.save_state(session(), [TodoItem(1, title)], next_id=2, source_id="todo")
        assert_no_cleartext(folder, TOKEN)
    assert await files.load_items(session(), source_id="todo") == [TodoItem(1, "plain")]
    assert all(map(is_private, (folder, *folder.rglob("*"))))


@pytest.mark.parametrize(("session_id", "source_id"), [("other", "todo"), ("chat", "other")])
async def test_a_moved_list(files, vault, encrypt_state, session_id, source_id):
    store = VaultedTodoStore(files, vault, encrypt_state=encrypt_state)
    await store.save_state(session(), [TodoItem(1, TOKEN)], next_id=2, source_id="todo")
    stored = await files.load_items(session(), source_id="todo")
    await files.save_state(session(session_id), stored, next_id=2, source_id=source_id)

    with pytest.raises(IntegrityError, match="another id"):
        await store.load_items(session(session_id), source_id=source_id)


async def test_an_older_copy_of_a_session_still_has_its_list(vault, encrypt_state):
    store, live = VaultedTodoStore(TodoSessionStore(), vault, encrypt_state=encrypt_state), session()
    await store.save_state(live, [TodoItem(1, TOKEN)], next_id=2, source_id="todo")
    checkpointed = copy.deepcopy(live)

    await store.save_state(live, [], next_id=2, source_id="todo")

    assert TOKEN not in json.dumps(checkpointed.to_dict())
    assert await store.load_items(checkpointed, source_id="todo") == [TodoItem(1, TOKEN)]


async def test_a_secret_in_what_is_not_json_comes_back(files, folder, vault, encrypt_state):
    store, items = (
        VaultedTodoStore(files, vault, encrypt_state=encrypt_state),
        [TodoItem(1, "a", {SecretString(TOKEN)})],
    )
    await store.save_state(session(), items, next_id=2, source_id="a")
    assert await store.load_items(session(), source_id="a") == items
    assert_no_cleartext(folder, TOKEN)


async def test_a_subclass_whose_files_have_owners(folder, vault, encrypt_state):
    class Own(TodoFileStore):
        async def load_state(self, asked, *, source_id):
            return await super().load_state(session(asked.session_id), source_id=source_id)

    store = VaultedTodoStore(Own(folder, owner_state_key="user"), vault, scope="acme", encrypt_state=encrypt_state)
    await store.save_state(session(), [TodoItem(1, TOKEN)], next_id=2, source_id="todo")

    assert await store.load_items(AgentSession(session_id="chat"), source_id="todo") == [TodoItem(1, TOKEN)]
    assert all(map(is_private, (folder, *folder.rglob("*"))))
    assert_no_cleartext(folder, TOKEN)
