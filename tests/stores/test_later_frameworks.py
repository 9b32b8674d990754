"""The framework is patched as a later version might be. Nothing may be readable, and nothing lost."""

import json
import pickle

import pytest
from agent_framework import (
    AgentSession,
    FileCheckpointStorage,
    FileHistoryProvider,
    FileSessionStore,
    HistoryProvider,
    Message,
    SecretString,
    SessionStore,
    TodoFileStore,
    TodoItem,
)

from checkpoint_vault import Protection, SetupError, _framework
from checkpoint_vault.stores.folder import plain
from tests.stores import places
from tests.stores.places import Pickling, github_token
from tests.support.data import assert_no_cleartext, checkpoint, holds, round_trip

TOKEN = github_token()


@pytest.fixture(autouse=True)
def fresh_probes(monkeypatch):
    """Keep what the probes find out about a patched framework from other tests."""
    monkeypatch.setattr(plain, "_verdicts", {})


@pytest.fixture
def wrap(vault, encrypt_state):
    return Protection(vault, encrypt_state=encrypt_state).wrap


def add_field(monkeypatch, cls, *, serialise):
    """Give the class a field `note`. With `serialise`, also in its hand-written `to_dict` and `from_dict`."""
    init, to_dict, from_dict = cls.__init__, cls.to_dict, cls.from_dict.__func__

    def new_init(self, *arguments, note=None, **named):
        init(self, *arguments, **named)
        self.note = note

    def new_from_dict(cls, data, **named):
        made = from_dict(cls, data, **named)
        made.note = data.get("note")
        return made

    monkeypatch.setattr(cls, "__init__", new_init)
    if serialise:
        monkeypatch.setattr(cls, "to_dict", lambda self, **named: to_dict(self, **named) | {"note": self.note})
        monkeypatch.setattr(cls, "from_dict", classmethod(new_from_dict))


@pytest.mark.parametrize("note", [TOKEN, SecretString(TOKEN), {"said": "hello"}], ids=["text", "secret", "plain"])
@pytest.mark.parametrize("make", [lambda _: Pickling(), lambda _: SessionStore(), FileSessionStore])
async def test_a_session_gains_a_field(wrap, folder, monkeypatch, make, note, encrypt_state):
    add_field(monkeypatch, AgentSession, serialise=True)
    store, session = wrap(bare := make(folder)), AgentSession(session_id="s", note=note)
    session.state = {"n": 1}

    await store.set("s", session)

    loaded, stored = await store.get("s"), pickle.dumps(await bare.get("s"))
    assert (loaded.note, type(loaded.note), loaded.state, session.state) == (note, type(note), {"n": 1}, {"n": 1})
    assert not holds(stored, TOKEN.encode())
    assert not (encrypt_state and holds(stored, b"hello"))


async def test_the_key_for_new_fields_is_the_applications_too(wrap):
    store, session = wrap(Pickling()), AgentSession(session_id="s")
    session.state = {"__checkpoint_vault_fields__": {"fields": {"note": 1}, "state": {}}}
    await store.set("s", session)
    assert vars(await store.get("s")) == vars(session)


@pytest.mark.parametrize("note", [TOKEN, "hello"], ids=["token", "plain"])
@pytest.mark.parametrize("place_type", [places.JsonHistory, places.OwnHistory, places.RedisHistory])
async def test_a_message_gains_a_field(request, wrap, monkeypatch, place_type, note):
    add_field(monkeypatch, Message, serialise=False)
    async with place_type(request).connected() as place:
        await (store := wrap(place.bare)).save_messages(
            "s", [Message("user", ["hi"], note=note), Message("user", ["b"])]
        )
        assert [each.note for each in await store.get_messages("s")] == [note, None]
        assert not holds(place.stored(), TOKEN.encode())


@pytest.fixture
def new_hook(monkeypatch):
    """Give `HistoryProvider` a hook and a flag that the wrapper does not know."""

    async def on_error(self, session_id, message):
        return "default"

    monkeypatch.setattr(HistoryProvider, "on_error", on_error, raising=False)
    monkeypatch.setattr(HistoryProvider, "store_errors", False, raising=False)


async def test_a_providers_override_of_a_new_hook_runs_and_is_protected(wrap, folder, new_hook):
    class Own(FileHistoryProvider):
        store_errors = True

        async def on_error(self, session_id, message):
            await self.save_messages(session_id, [message])

    await (store := wrap(Own(folder))).on_error("s", Message("user", [TOKEN]))
    assert ([each.text for each in await store.get_messages("s")], store.store_errors) == ([TOKEN], True)
    assert_no_cleartext(folder, TOKEN)


async def test_a_new_hook_that_stores_messages_by_itself_is_refused(wrap, folder, new_hook):
    class Own(FileHistoryProvider):
        async def on_error(self, session_id, message):
            (folder / "errors.txt").write_text(message.text)

    with pytest.raises(SetupError, match=r"on_error\(\) takes messages"):
        await wrap(Own(folder)).on_error("s", Message("user", [TOKEN]))
    assert not (folder / "errors.txt").exists()


async def test_a_new_hook_and_flag_keep_their_defaults_until_they_are_changed(wrap, folder, new_hook):
    store = wrap(bare := FileHistoryProvider(folder))
    assert (await store.on_error("s", Message("user", [TOKEN])), store.store_errors) == ("default", False)
    store.store_errors = True
    assert (store.store_errors, bare.store_errors) == (True, True)


@pytest.mark.parametrize("flag", ["after_run_once_per_turn", "store_errors"])
def test_a_flag_is_read_through_a_provider_that_delegates(wrap, folder, new_hook, flag):
    class Delegating(FileHistoryProvider):
        def __getattribute__(self, name):
            return True if name == flag else super().__getattribute__(name)

    assert getattr(wrap(Delegating(folder)), flag) is True


async def test_an_applications_own_attribute_does_not_spoil_a_history(wrap, folder):
    (message := Message("user", ["hi"])).note = TOKEN
    await (store := wrap(FileHistoryProvider(folder))).save_messages("s", [message])
    assert [each.text for each in await store.get_messages("s")] == ["hi"]
    assert_no_cleartext(folder, TOKEN)


@pytest.mark.parametrize("serialise", [True, False])
async def test_a_todo_gains_a_field(wrap, folder, monkeypatch, serialise):
    add_field(monkeypatch, TodoItem, serialise=serialise)
    store, session = wrap(TodoFileStore(folder)), AgentSession(session_id="s")
    await store.save_state(session, [TodoItem(1, "a", note=TOKEN), TodoItem(2, "b")], next_id=3, source_id="todo")
    assert [item.note for item in await store.load_items(session, source_id="todo")] == [TOKEN, None]
    assert_no_cleartext(folder, TOKEN)


async def test_a_message_keeps_a_field_outside_its_dict(wrap, bare, folder, monkeypatch):
    notes, get_state, set_state = {}, Message.__getstate__, Message.__setstate__

    def new_set_state(self, state):
        notes[id(self)] = state.pop("note")
        set_state(self, state)

    monkeypatch.setattr(Message, "__getstate__", lambda self: get_state(self) | {"note": notes.get(id(self))})
    monkeypatch.setattr(Message, "__setstate__", new_set_state)
    notes[id(message := Message("user", ["hi"]))] = TOKEN
    loaded = await round_trip(wrap(bare), message)
    assert (loaded is not message, notes[id(loaded)]) == (True, TOKEN)
    assert_no_cleartext(folder, TOKEN)


async def test_checkpoint_files_are_named_otherwise(wrap, folder, monkeypatch):
    path_of = FileCheckpointStorage._validate_file_path
    monkeypatch.setattr(FileCheckpointStorage, "_validate_file_path", lambda self, id_: path_of(self, f"cp-{id_}"))
    storage = wrap(FileCheckpointStorage(folder))

    await storage.save(checkpoint(state={"text": TOKEN}))

    assert [path.name for path in folder.glob("*.json")] == ["cp-c1.json"]
    assert (await storage.get_latest(workflow_name="flow")).state == {"text": TOKEN}
    assert_no_cleartext(folder, TOKEN)
    assert await storage.delete("c1")
    assert list(folder.glob("*.json")) == []


async def test_history_files_get_another_format(wrap, folder, monkeypatch):
    def read(self, path):
        return [Message.from_dict(json.loads(line)["message"]) for line in path.read_text().splitlines()]

    monkeypatch.setattr(FileHistoryProvider, "_read_json_messages", read)
    monkeypatch.setattr(
        FileHistoryProvider, "_serialize_json_message", lambda _, m: json.dumps({"message": m.to_dict()})
    )
    store = wrap(bare := FileHistoryProvider(folder))
    await bare.save_messages("other", [Message("user", ["first"])])
    await store.save_messages("s", [Message("user", [TOKEN])])
    assert ([each.text for each in await store.get_messages("s")], len(await bare.get_messages("s"))) == ([TOKEN], 1)


async def test_redis_keys_are_named_otherwise(request, wrap, monkeypatch):
    async with places.RedisHistory(request).connected() as place:
        key_of = type(place.bare)._redis_key
        monkeypatch.setattr(type(place.bare), "_redis_key", lambda self, id_: key_of(self, id_) + ":v2")
        store = wrap(place.bare)
        for _ in range(3):
            await store.save_messages("s", [Message("user", [TOKEN])])
            await place.bare.save_messages("bare", [Message("user", ["a"])])
        assert len(await store.get_messages("s")) == len(await place.bare.get_messages("bare"))
        assert not holds(place.stored(), TOKEN.encode())


def test_compaction_marks_messages_otherwise(wrap, folder, monkeypatch):
    monkeypatch.setattr(_framework, "_found", {})
    monkeypatch.setattr("agent_framework._compaction.EXCLUDED_KEY", "_left_out")
    with pytest.raises(SetupError, match="EXCLUDED_KEY"):
        wrap(FileHistoryProvider(folder))
