"""Forks, migrations that run twice, workers without the wrapper, other scripts, and data from before the wrapper."""

import json
import random

import pytest
from agent_framework import (
    AgentSession,
    Content,
    FileSessionStore,
    InMemoryHistoryProvider,
    Message,
    TodoItem,
    TodoSessionStore,
)

from checkpoint_vault import IntegrityError, Protection, UnprotectableError

from . import places
from .places import PLACES, github_token

TOKEN = github_token()
THREAD = {"scope": "user", "thread_id": "id"}
TODO = {"session": AgentSession(session_id="id"), "source_id": "todo"}


@pytest.fixture
async def place(request):
    async with request.param(request).connected() as connected:
        yield connected


def on(*place_types):
    return pytest.mark.parametrize("place", place_types, indirect=True)


@pytest.mark.parametrize("wraps_sessions", [False, True])
async def test_a_fork_of_a_session_has_its_history_and_todos(vault, folder, encrypt_state, wraps_sessions):
    wrap = Protection(vault, scope="acme", encrypt_state=encrypt_state).wrap
    history, todos, sessions = wrap(InMemoryHistoryProvider()), wrap(TodoSessionStore()), FileSessionStore(folder)
    sessions, first = wrap(sessions) if wraps_sessions else sessions, AgentSession(session_id="first")
    await history.save_messages("first", [Message("user", [TOKEN])], state=first.state.setdefault("chat", {}))
    await todos.save_state(first, [TodoItem(1, TOKEN)], next_id=2, source_id="todo")

    await sessions.set("fork", AgentSession.from_dict(first.to_dict() | {"session_id": "fork"}))
    fork = await sessions.get("fork")
    await history.save_messages("fork", [Message("user", ["more"])], state=fork.state["chat"])

    assert [each.text for each in await history.get_messages("fork", state=fork.state["chat"])] == [TOKEN, "more"]
    assert await todos.load_items(fork, source_id="todo") == [TodoItem(1, TOKEN)]
    with pytest.raises(IntegrityError, match="another scope"):
        await wrap(TodoSessionStore(), scope="globex").load_items(fork, source_id="todo")


async def copy(place, source, target, to):
    """Load the document "id" from one store, and save it to another under the id `to`."""
    match place.kind:
        case "checkpoint":
            (loaded := await source.load("id")).checkpoint_id = to
            await target.save(loaded)
        case "history":
            await target.save_messages(to, await source.get_messages("id"))
        case "file":
            await place.put(target, to, await place.get(source, "id"))
        case "todos":
            items = await source.load_items(**TODO)
            await target.save_state(AgentSession(session_id=to), items, next_id=2, source_id="todo")
        case "approval":
            await target.save_approval_request(to, await source.load_approval_request("id"))
        case "snapshot":
            await target.save(scope="user", thread_id=to, snapshot=await source.get(**THREAD))
        case _:
            await target.set(to, await source.get("id"))


@on(*PLACES)
async def test_a_stored_form_is_not_encrypted_twice_but_a_loaded_document_can_be_copied(place, vault, encrypt_state):
    store = place.wrap(vault, encrypt_state=encrypt_state)
    await place.put(store, "id", TOKEN)
    before = place.stored()

    for to in ("id", "fork"):
        with pytest.raises(UnprotectableError, match="twice"):
            await copy(place, place.bare, store, to)

    assert place.stored() == before
    await copy(place, store, store, "fork")
    assert [await place.get(store, id_) for id_ in ("id", "fork")] == [TOKEN] * 2


async def add_to_a_message(place):
    place.bare.rows["id"][0].contents.append(Content.from_text("added"))


async def add_a_line(place):
    await place.put(place.bare, "id", await place.get(place.bare, "id") + "\nadded")


async def add_an_item(place):
    items, next_id = await place.bare.load_state(**TODO)
    await place.bare.save_state(items=[*items, TodoItem(next_id, "added")], next_id=next_id + 1, **TODO)


async def tick_an_item(place):
    items, next_id = await place.bare.load_state(**TODO)
    items[-1].is_complete, items[-1].description = True, "added"
    await place.bare.save_state(items=items, next_id=next_id, **TODO)


async def add_a_key(place):
    await place.bare.set("id", await place.bare.get("id") | {"note": "added"})


def change_a_snapshot(change):
    async def add(place):
        change(snapshot := await place.bare.get(**THREAD))
        await place.bare.save(**THREAD, snapshot=snapshot)

    return add


async def add_an_argument(place):
    request = await place.bare.load_approval_request("id")
    request.function_call.arguments = {**(request.function_call.arguments or {}), "more": "added"}

    class Changed:
        async def load_approval_request(self, _):
            return request

        def get_store(self, **_):
            return self

    return {"provider": Changed()}


async def everything(place, store):
    """Return all that a load of the document "id" gives, as a text."""
    match place.kind:
        case "history":
            return json.dumps([each.to_dict() for each in await store.get_messages("id")])
        case "todos":
            return json.dumps([each.to_dict() for each in await store.load_items(**TODO)])
        case "approval":
            return json.dumps((await store.load_approval_request("id")).to_dict())
        case "snapshot":
            return repr(await store.get(**THREAD))
        case "file":
            return await place.get(store, "id")
    return json.dumps(await store.get("id"))


@pytest.mark.parametrize(
    ("place", "change", "is_kept_if_readable"),
    [
        (places.OwnHistory, add_to_a_message, True),
        (places.Files, add_a_line, False),
        (places.JsonText, add_a_line, False),
        (places.Todos, add_an_item, True),
        (places.Todos, tick_an_item, True),
        (places.Json, add_a_key, False),
        (places.Snapshots, change_a_snapshot(lambda it: it.messages.append({"content": "added"})), True),
        (places.Snapshots, change_a_snapshot(lambda it: setattr(it, "state", {"note": "added"})), True),
        (places.Snapshots, change_a_snapshot(lambda it: it.session_state.update(note="added")), False),
        (places.Approvals, add_an_argument, True),
    ],
    indirect=["place"],
)
async def test_what_a_worker_without_the_wrapper_adds_is_never_dropped(
    place, change, is_kept_if_readable, vault, encrypt_state
):
    await place.put(place.wrap(vault, encrypt_state=encrypt_state), "id", TOKEN)
    store = place.wrap(vault, encrypt_state=encrypt_state, **await change(place) or {})

    if is_kept_if_readable and not encrypt_state:
        loaded = await everything(place, store)
        assert (TOKEN in loaded, "added" in loaded) == (True, True)
    else:
        with pytest.raises(IntegrityError, match="without the wrapper"):
            await everything(place, store)


@on(*places.HISTORIES)
async def test_a_message_that_a_worker_without_the_wrapper_appends(place, vault):
    await place.put(place.wrap(vault), "id", TOKEN)
    await place.put(place.bare, "id", "added")

    with pytest.raises(IntegrityError, match="not encrypted"):
        await place.get(place.wrap(vault), "id")
    assert [each.text for each in await place.wrap(vault, allow_unencrypted=True).get_messages("id")] == [
        TOKEN,
        "added",
    ]


@on(*PLACES)
async def test_other_scripts_take_a_third_more_than_their_utf_8(place, vault, encrypt_state):
    text = TOKEN + " " + "".join(map(chr, random.Random(0).choices(range(0x4E00, 0x9FA5), k=20_000)))
    store = place.wrap(vault, encrypt_state=encrypt_state)
    await place.put(store, "id", text)
    assert await place.get(store, "id") == text
    assert len(place.stored()) < 1.38 * len(text.encode())


@on(places.Files, places.MemoryFiles)
@pytest.mark.parametrize("scope", ["", "acme", lambda: "acme"], ids=["none", "fixed", "function"])
async def test_a_search_of_files_from_before_the_wrapper_names_migrate(place, vault, scope):
    await place.put(place.bare, "old", "from before")
    store = place.wrap(vault, scope=scope)

    with pytest.raises(IntegrityError, match="migrate") as caught:
        await store.search("", "before", recursive=True)
    assert not isinstance(caught.value, ValueError)  # which the agent's tools would only tell the model
    [found] = await place.wrap(vault, scope=scope, allow_unencrypted=True).search("", "before", recursive=True)
    assert found.file_name == "notes/old.md"
