"""Each load returns objects of its own, even over a store that hands out the objects that it keeps."""

import pytest
from agent_framework import AgentSession, Message, SessionStore, TodoItem, TodoSessionStore

from checkpoint_vault import Protection
from tests.servers.common import need_module

from .places import ListHistory, github_token


class KeptValues:
    def __init__(self):
        self.rows = {}

    async def get(self, id_):
        return self.rows.get(id_)

    async def set(self, id_, value):
        self.rows[id_] = value

    async def delete(self, id_):
        self.rows.pop(id_, None)


@pytest.fixture
def wrap(vault, encrypt_state):
    return Protection(vault, encrypt_state=encrypt_state).wrap


@pytest.fixture(params=["with a secret", "without one"])
def text(request):
    return github_token() if request.param == "with a secret" else "nothing to hide"


async def test_a_session(wrap, text):
    store, session = wrap(SessionStore()), AgentSession(session_id="s")
    session.state = {"text": text, "items": []}
    await store.set("s", session)
    (await store.get("s")).state["items"].append("changed")
    assert (await store.get("s")).state == session.state == {"text": text, "items": []}


async def test_a_history(wrap, text):
    history = wrap(ListHistory())
    await history.save_messages("s", [Message("user", [text])])
    (await history.get_messages("s"))[0].contents[0].text = "changed"
    assert (await history.get_messages("s"))[0].text == text


async def test_a_todo_list(wrap, text):
    store, session = wrap(TodoSessionStore()), AgentSession(session_id="s")
    await store.save_state(session, [TodoItem(1, text)], next_id=2, source_id="todo")
    (await store.load_items(session, source_id="todo"))[0].title = "changed"
    assert (await store.load_items(session, source_id="todo"))[0].title == text


async def test_a_json_value(wrap, text):
    store, value = wrap(KeptValues(), kind="json"), {"text": text, "items": []}
    await store.set("id", value)
    (await store.get("id"))["items"].append("changed")
    assert await store.get("id") == value == {"text": text, "items": []}


async def test_a_snapshot(wrap, text):
    ag_ui, thread = need_module("agent_framework_ag_ui"), {"scope": "user", "thread_id": "t"}
    store = wrap(ag_ui.InMemoryAGUIThreadSnapshotStore())
    await store.save(**thread, snapshot=ag_ui.AGUIThreadSnapshot([{"role": "user", "content": text}]))
    (await store.get(**thread)).messages[0]["content"] = "changed"
    assert (await store.get(**thread)).messages[0]["content"] == text
