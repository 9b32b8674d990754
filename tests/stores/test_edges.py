"""Hooks, edits, unreadable files and stores that lose a write: each fails closed."""

import asyncio
import functools
import json
import logging

import pydantic
import pytest
from agent_framework import (
    Agent,
    AgentSession,
    ChatResponse,
    Content,
    FileHistoryProvider,
    FileMemoryProvider,
    FileSessionStore,
    FileSystemAgentFileStore,
    InMemoryCheckpointStorage,
    InMemoryHistoryProvider,
    Message,
    SecretString,
    TodoFileStore,
)

from checkpoint_vault import (
    IntegrityError,
    Protection,
    RecordMissingError,
    SetupError,
    StorageError,
    UnprotectableError,
    VaultedJsonStore,
    VaultUnavailableError,
)
from checkpoint_vault.stores import protector_of
from checkpoint_vault.vault import records_of, shared_records_of
from tests.stores.places import Pickling, Values, count_secrets_records, github_token, lose_records, session
from tests.support.data import MARKER, assert_no_cleartext, error_chain_text
from tests.workflows.parts import ScriptedClient

TOKEN, PLAIN = github_token(), "purple-walrus-dishwasher"


@pytest.fixture
def wrap(vault, encrypt_state):
    return Protection(vault, encrypt_state=encrypt_state).wrap


def through_a_helper(provider, *arguments):
    return provider.__class__.save_messages(provider, *arguments)


SPELLINGS = {
    "two-argument super": lambda self, *arguments: super(self.__class__, self).save_messages(*arguments),
    "the class's name": lambda self, *arguments: FileHistoryProvider.save_messages(self, *arguments),
    "getattr": lambda self, *arguments: getattr(FileHistoryProvider, "save_" + "messages")(self, *arguments),
    "an alias": lambda self, *arguments, save=FileHistoryProvider.save_messages: save(self, *arguments),
    "a helper": lambda self, *arguments: through_a_helper(self, *arguments),
    "a task": lambda self, *arguments: asyncio.ensure_future(through_a_helper(self, *arguments)),
    "a bound method kept earlier": lambda self, *arguments: self.kept(*arguments),
    "a partial": lambda self, *arguments: self.partial(*arguments),
    "a list of sinks": lambda self, *arguments: self.sinks[0](*arguments),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
async def test_a_hook_that_reaches_a_base_classs_save_is_refused(wrap, folder, spelling):
    class Own(FileHistoryProvider):
        async def after_run(self, *, context, **_):
            await SPELLINGS[spelling](self, context.session_id, context.input_messages)

    bare = Own(folder)
    bare.kept = super(Own, bare).save_messages
    bare.partial, bare.sinks = functools.partial(bare.kept), [bare.kept]
    with pytest.raises(SetupError, match=r"self\.save_messages"):
        await Agent(client=ScriptedClient(), context_providers=[wrap(bare)]).run(TOKEN, session=AgentSession())
    assert list(folder.glob("*.jsonl")) == []


async def test_a_hook_that_saves_into_the_session_by_itself_is_undone(wrap):
    class Own(InMemoryHistoryProvider):
        async def after_run(self, *, context, state, save=InMemoryHistoryProvider.save_messages, **_):
            await save(self, context.session_id, context.input_messages, state=state)

    with pytest.raises(SetupError, match=r"self\.save_messages"):
        await Agent(client=ScriptedClient(), context_providers=[wrap(Own())]).run(
            TOKEN, session=(chat := AgentSession())
        )
    assert TOKEN not in str(chat.to_dict())


class CallsOneTool(ScriptedClient):
    def __init__(self, name, **arguments):
        super().__init__()
        self.call = Content.from_function_call("call", name, arguments=arguments)

    async def _inner_get_response(self, *, messages, **_):
        result = messages[-1].contents[0].result
        return ChatResponse(messages=[Message("assistant", [self.call if result is None else str(result)])])


async def use_tool(store, name, **arguments):
    agent = Agent(client=CallsOneTool(name, **arguments), context_providers=[FileMemoryProvider(store, scope="notes")])
    return (await agent.run("go", session=AgentSession())).text


async def test_two_wrappers_over_one_store_lose_no_edit(wrap, folder):
    if not hasattr(pytest.importorskip("agent_framework._harness._file_access"), "_store_write_lock"):
        pytest.skip("this version of the framework locks each provider by itself")
    bare, words = FileSystemAgentFileStore(folder), ["one", "two", "three", "four"]
    await use_tool(wrap(bare), "file_memory_write", file_name="a.md", content=" ".join([TOKEN, *words]))
    edits = ({"file_name": "a.md", "old_string": word, "new_string": word.upper()} for word in words)
    await asyncio.gather(*(use_tool(wrap(bare), "file_memory_replace", **edit) for edit in edits))
    assert await use_tool(wrap(bare), "file_memory_read", file_name="a.md") == f"{TOKEN} ONE TWO THREE FOUR"


@pytest.mark.parametrize("fault", ["missing", "foreign"])
async def test_a_file_that_cannot_be_restored_is_reported(wrap, vault, folder, vault_path, fault, caplog):
    store = wrap(bare := FileSystemAgentFileStore(folder))
    await (store if fault == "missing" else wrap(bare, scope="other")).write("lost.md", f"find {TOKEN}")
    if fault == "missing":
        lose_records(vault, vault_path)
    await store.write("kept.md", f"find {TOKEN}")
    error = RecordMissingError if fault == "missing" else IntegrityError

    with caplog.at_level(logging.INFO, "checkpoint_vault.audit"), pytest.raises(error, match=r"'lost\.md' cannot be"):
        await store.search("", "find")
    assert [each.owner_id for each in caplog.records if getattr(each, "outcome", "ok") != "ok"] == ["lost.md"]
    with pytest.raises(error) as caught:
        await store.read("lost.md")
    assert (isinstance(caught.value, ValueError), vault_path.name in error_chain_text(caught.value)) == (True, False)


async def test_a_lost_index_fails_no_run_but_an_outage_does(wrap, vault, folder, vault_path, monkeypatch):
    store = wrap(FileSystemAgentFileStore(folder))
    await use_tool(store, "file_memory_write", file_name="a.md", content=TOKEN, description=TOKEN)
    lose_records(vault, vault_path)
    assert "Could not read file 'a.md'" in await use_tool(store, "file_memory_read", file_name="a.md")

    def fail(_):
        raise VaultUnavailableError("It is down.")

    shared_records_of(vault).forget()
    for method in ("get", "get_many"):
        monkeypatch.setattr(records_of(vault).backend._backend, method, fail)
    with pytest.raises(VaultUnavailableError):
        await store.search("", ".", recursive=True)


@pytest.mark.parametrize("loses", ["everything", "the overwrite", "the first secret"])
async def test_verify_saves_notices_a_lost_write(wrap, monkeypatch, loses):
    async def lose(*_):
        pass

    store = wrap(bare := Pickling(), verify_saves=True)
    first = SecretString("first") if loses == "the overwrite" else 1
    if loses != "everything":
        await store.set("s", session(k=first))
    monkeypatch.setattr(bare, "set", lose)
    with pytest.raises(StorageError, match="does not give it back"):
        await store.set("s", session(k=SecretString("second")))
    assert loses == "everything" or (await store.get("s")).state == {"k": first}


async def test_verify_saves_accepts_what_is_empty(wrap, folder):
    todos, values = wrap(TodoFileStore(folder), verify_saves=True), wrap(Values(), kind="json", verify_saves=True)
    await todos.save_state(AgentSession(session_id="s"), [], next_id=4, source_id="todo")
    await values.set("none", None)
    assert (await todos.load_state(AgentSession(session_id="s"), source_id="todo"), await values.get("none")) == (
        ([], 4),
        None,
    )


class Login(pydantic.BaseModel):
    password: pydantic.SecretStr


@pytest.mark.parametrize("holder", [Login(password=PLAIN), {pydantic.SecretStr(PLAIN)}], ids=["model", "set"])
async def test_a_secret_in_any_object_of_a_message_protects_its_copy(wrap, folder, holder):
    store = wrap(FileHistoryProvider(folder))
    await store.save_messages("s", [Message("user", [f"it is {PLAIN}"], additional_properties={"held": holder})])
    assert (await store.get_messages("s"))[0].text == f"it is {PLAIN}"
    assert_no_cleartext(folder, PLAIN)


def test_what_a_wrapper_shows(wrap, bare, folder, encrypt_state):
    storage, sessions = wrap(bare, scope="acme"), wrap(FileSessionStore(folder))
    assert (storage.storage_path, storage.scope, storage.encrypt_state) == (bare.storage_path, "acme", encrypt_state)
    assert (sessions.storage_path, hasattr(wrap(InMemoryCheckpointStorage()), "storage_path")) == (folder, False)
    storage.scope = storage.storage_path = "a program's own"
    assert (storage.scope, protector_of(storage).scope) == ("a program's own", "acme")


@pytest.mark.parametrize(
    "value",
    [
        {"key": SecretString(PLAIN), "list": [1, 2.5, None, True, f"a {PLAIN}"]},
        [TOKEN],
        SecretString(PLAIN),
        {MARKER: {"format": 1, "record": None}, "value": "the application's own"},
        0,
        "",
    ],
    ids=range(6),
)
async def test_any_json_value_comes_back(vault, vault_path, value, encrypt_state):
    store = VaultedJsonStore(bare := Values(), vault, encrypt_state=encrypt_state)
    for _ in range(2):
        await store.set("id", value)
    assert (repr(await store.get("id")), await store.get("id"), count_secrets_records(vault_path) <= 1) == (
        repr(value),
        value,
        True,
    )
    assert (PLAIN in bare.rows["id"], TOKEN in bare.rows["id"]) == (False, False)
    await store.delete("id")
    assert await store.get("id") is None


async def test_what_is_not_json_is_refused_with_its_place(wrap):
    with pytest.raises(UnprotectableError, match=r"value\['task'\].*not JSON"):
        await wrap(Values(), kind="json").set("id", {"task": Login(password=PLAIN)})


@pytest.mark.parametrize(
    ("value", "gives"), [({"a": TOKEN}, str), (TOKEN, lambda row: json.loads(row).encode())], ids=["text", "bytes"]
)
async def test_a_store_that_does_not_decode_is_an_error(wrap, monkeypatch, value, gives):
    async def get(id_):
        return gives(bare.rows[id_])

    await (store := wrap(bare := Values(), kind="json")).set("id", value)
    monkeypatch.setattr(bare, "get", get)
    with pytest.raises(StorageError, match="decode_responses"):
        await store.get("id")
