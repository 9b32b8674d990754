"""A wrapped history provider, held against the bare one."""

import asyncio
import base64
import collections
import copy
import datetime
import json
import random
import threading
import urllib.parse

import pytest
from agent_framework import (
    Agent,
    BaseChatClient,
    ChatMiddlewareLayer,
    CompactionProvider,
    Content,
    FileHistoryProvider,
    HistoryProvider,
    InMemoryHistoryProvider,
    InMemoryStore,
    Message,
    SecretString,
    SlidingWindowStrategy,
    ToolResultCompactionStrategy,
    VectorStoreHistoryProvider,
    tool,
)

from checkpoint_vault import IntegrityError, SetupError, StorageError, Vault, VaultedHistoryProvider
from checkpoint_vault.backends import SQLiteBackend
from checkpoint_vault.stores.history.building import outline_of
from checkpoint_vault.stores.history.messages import MessageDocument, messages_of
from checkpoint_vault.vault import shared_records_of
from tests.servers.common import need_module
from tests.support.data import MARKER, holds
from tests.workflows.parts import ScriptedClient

from .places import HISTORIES, CosmosHistory, JsonHistory, ListHistory, RedisHistory, github_token

K = 'p@ss/w0rd+Zq81"x'
TOKEN = github_token()


@pytest.fixture(params=HISTORIES, ids=lambda place: place.__name__)
async def place(request):
    async with request.param(request).connected() as connected:
        yield connected


def data(messages):
    return json.dumps([message.to_dict() for message in messages], sort_keys=True)


def call(number, arguments=None):
    return Message("assistant", [Content.from_function_call(f"call-{number}", "deploy", arguments=arguments or {})])


def result(number, text):
    return Message("tool", [Content.from_function_result(f"call-{number}", result=text)])


class Recorder(ScriptedClient, ChatMiddlewareLayer, BaseChatClient):
    def __init__(self):
        super().__init__()
        self.seen = []

    def _inner_get_response(self, *, messages, **kwargs):
        self.seen.append([(m.role, m.text, m.additional_properties.get("_attribution")) for m in messages])
        return super()._inner_get_response(messages=messages, **kwargs)


async def converse(*providers, session_id=None, **options):
    """Return what the model saw at each call, and the session."""

    @tool
    def deploy() -> str:
        """Deploy."""
        return f"deployed with {TOKEN}"

    agent = Agent(client=Recorder(), tools=[deploy], context_providers=list(providers), **options)
    session = agent.create_session(session_id=session_id)
    for text in (f"my token is {TOKEN}", "deploy", "thanks", "bye"):
        await agent.run(text, session=session)
    return agent.client.seen, session


@pytest.mark.parametrize("per_call", [False, True], ids=["per-run", "per-call"])
async def test_an_agent_sees_what_it_would_bare(request, vault, encrypt_state, per_call):
    async with JsonHistory(request).connected() as place:
        options = {"require_per_service_call_history_persistence": per_call}
        wrapped, _ = await converse(place.wrap(vault, encrypt_state=encrypt_state), **options)
        assert not holds(place.stored(), TOKEN.encode())
        assert wrapped == (await converse(place.bare, **options))[0]


async def test_replays_are_dropped_as_on_the_bare_provider(place, vault, encrypt_state):
    kinds = [
        Message("user", [TOKEN]),
        Message("user", ["yes"]),
        Message("assistant", [f"got {TOKEN}"]),
        Message("assistant", ["ok"]),
        Message("assistant", [TOKEN], message_id="m1"),
    ]
    store, chooser = place.wrap(vault, encrypt_state=encrypt_state), random.Random(0)
    for number in range(2 if isinstance(place, CosmosHistory) else 10):
        said = []
        for _ in range(4):
            replayed = said[chooser.choice([0, -1, -2, len(said)]) :]
            batch = chooser.choices(kinds, k=chooser.choice([0, 0, 1])) + replayed + chooser.choices(kinds[:4], k=2)
            batch = batch[: len(batch) - chooser.randrange(2)]
            await place.bare.save_messages(f"bare{number}", copy.deepcopy(batch))
            await store.save_messages(f"ours{number}", batch)
            said = await place.bare.get_messages(f"bare{number}")
            assert data(await store.get_messages(f"ours{number}")) == data(said)


async def test_a_replayed_transcript_is_stored_once(place, vault, encrypt_state):
    class Deduplicating(ListHistory):
        async def save_messages(self, session_id, messages, **kwargs):
            rows = self.rows.setdefault(session_id, [])
            rows += messages[len(rows) :] if data(messages[: len(rows)]) == data(rows) else messages

    place.bare = Deduplicating() if isinstance(place.bare, ListHistory) else place.bare
    transcript = [Message("user", [TOKEN]), Message("assistant", [f"got {TOKEN}"]), Message("user", [f"{TOKEN}?"])]
    await place.wrap(vault, encrypt_state=encrypt_state).save_messages("chat", transcript[:2])
    first, second = (place.wrap(vault, encrypt_state=encrypt_state) for _ in range(2))

    await asyncio.gather(*(store.save_messages("chat", transcript) for store in (first, second, first)))

    assert data(await first.get_messages("chat")) == data(transcript)


async def test_a_repeat_with_another_wrapped_secret_keeps_its_own(vault, encrypt_state):
    store, values = VaultedHistoryProvider(ListHistory(), vault, encrypt_state=encrypt_state), ["monday's", "friday's"]
    for value in values:
        await store.save_messages("chat", [call(1, collections.OrderedDict(key=SecretString(value)))])

    assert [message.contents[0].arguments["key"] for message in await store.get_messages("chat")] == values


async def test_a_repeat_of_a_message_from_before_the_wrapper_is_protected(vault):
    bare, messages = ListHistory(), [Message("assistant", [TOKEN])]
    await bare.save_messages("chat", messages)

    await VaultedHistoryProvider(bare, vault, allow_unencrypted=True).save_messages("chat", messages)

    assert [message.text == TOKEN for message in bare.rows["chat"]] == [True, False]


async def test_copies_and_unwrapped_credentials(place, vault, encrypt_state):
    key = base64.b64encode(random.Random(1).randbytes(64)).decode()
    hidden = [
        *("Basic " + base64.b64encode(f"{user}:{K}".encode()).decode() for user in ("a", "ab", "abc")),
        base64.urlsafe_b64encode(f"{K}\n".encode()).decode(),
        f"https://host/?p={urllib.parse.quote(K, safe='')}",
        json.dumps({"note": K}),
        K.encode().hex(),
        "pin 48213",
        f"DefaultEndpointsProtocol=https;AccountName=a;AccountKey={key}",
        "postgresql://app:" + "Zq81xv7Lm2@db.example/app",
        json.dumps({"access_token": key[:40], "token_type": "Bearer"}),
    ]
    messages = [result(number, text) for number, text in enumerate(hidden)]
    messages += [call(1, {"api_key": key[40:70]}), call(2, json.dumps({"api_key": key[10:35]}))]
    messages.append(Message("assistant", [Content.from_text_reasoning(text="hm", protected_data=f"x {TOKEN}")]))
    messages.append(
        Message("user", ["1482130"], additional_properties={"keys": [SecretString(K), SecretString("48213")]})
    )
    store = place.wrap(vault, encrypt_state=encrypt_state)

    await store.save_messages("chat", messages)

    stored = place.stored()
    for text in (*hidden, K, key[40:70], key[10:35], TOKEN):
        assert not holds(stored, text.encode())
        assert not holds(stored, json.dumps(text)[1:-1].encode())
    assert (b"1482130" in stored) or encrypt_state
    loaded = await store.get_messages("chat")
    assert data(loaded) == data(messages)
    assert [(type(each), each.get_secret_value()) for each in loaded[-1].additional_properties["keys"]] == [
        (SecretString, K),
        (SecretString, "48213"),
    ]


@pytest.mark.parametrize("serialization_format", ["json", "msgpack"])
async def test_whatever_the_bare_provider_accepts(tmp_path, vault, encrypt_state, serialization_format):
    odd = {
        "lock": threading.Lock(),
        "pair": (1, 2),
        "when": datetime.date(2026, 1, 1),
        "ratio": float("nan"),
        "big": 2**63,
        7: {"type": "message", "role": "user", "token": TOKEN},
        MARKER: {"format": 2, "records": ["0" * 32]},
        "_excluded": False,
    }
    messages = [
        Message("user", [TOKEN], additional_properties=odd, raw_representation=threading.Lock(), author_name="Ann"),
        Message("user", ["plain"], additional_properties=odd),
        Message("assistant", []),
        Message("assistant", ["", Content.from_data(b"\x89PNG", "image/png")], message_id=""),
        Message("tool", [Content.from_function_result("c", result={"type": "text", "k": TOKEN}, exception="boom")]),
        Message("assistant", [Content.from_function_approval_request("r", call(1, {"t": TOKEN}).contents[0])]),
    ]
    bare = FileHistoryProvider(tmp_path / "history", serialization_format=serialization_format)
    store, before = VaultedHistoryProvider(bare, vault, encrypt_state=encrypt_state), data(messages)

    await bare.save_messages("bare", messages)
    await store.save_messages(None, messages)

    assert data(await store.get_messages("default")) == data(await bare.get_messages("bare")) == before
    assert data(messages) == before


def test_the_short_way_to_a_text_message_makes_the_same_object():
    message = Message("user", ["hello"], author_name="Ann", message_id="m", additional_properties={"a": {"b": 1}})
    [made] = messages_of([MessageDocument.to_save("chat", message)])
    assert [*vars(made).items()] == [*vars(message).items()]
    assert vars(made.contents[0]) == vars(message.contents[0])


async def test_a_long_history_loads_whole_and_lets_other_tasks_run(place, vault, encrypt_state, monkeypatch):
    monkeypatch.setattr("checkpoint_vault.stores.slices._SLICE", 3)
    store = place.wrap(vault, encrypt_state=encrypt_state)
    said = [f"line {number}" if number % 2 else f"{number}: {TOKEN}" for number in range(8)]
    for text in said:
        await place.put(store, "long", text)
    loop, batches = asyncio.get_running_loop(), []

    def build(documents):
        batches.append(len(documents))
        loop.call_soon(batches.append, "another task")
        return messages_of(documents)

    monkeypatch.setattr("checkpoint_vault.stores.history.store.messages_of", build)
    assert [message.text for message in await store.get_messages("long")] == said
    assert batches == [3, "another task", 3, "another task", 2]


async def test_a_message_moved_to_another_session(place, vault, encrypt_state):
    store = place.wrap(vault, encrypt_state=encrypt_state)
    await place.put(store, "ann", TOKEN)
    await place.bare.save_messages("bob", await place.bare.get_messages("ann"))

    with pytest.raises(IntegrityError, match="another id"):
        await store.get_messages("bob")


@pytest.mark.parametrize("change", ["payload", "swap", "marker", "no payload", "format"])
async def test_a_changed_encrypted_message(vault, change):
    bare = ListHistory()
    store = VaultedHistoryProvider(bare, vault, encrypt_state=True, allow_unencrypted=True)
    await store.save_messages("chat", [Message("user", ["one"]), Message("user", ["two"])])
    first, second = (message.additional_properties for message in bare.rows["chat"])
    payload = first[MARKER]["payload"]
    {
        "payload": lambda: first[MARKER].update(payload=payload[:20] + "AB"[payload[20] == "A"] + payload[21:]),
        "swap": lambda: first[MARKER].update(payload=second[MARKER]["payload"]),
        "marker": first.clear,
        "no payload": lambda: first[MARKER].pop("payload"),
        "format": lambda: first[MARKER].update(format=0),
    }[change]()

    with pytest.raises(IntegrityError):
        await store.get_messages("chat")


async def test_clearing(place, vault, encrypt_state):
    store = place.wrap(vault, encrypt_state=encrypt_state)
    await place.put(store, "other", TOKEN)
    await store.save_messages("chat", [Message("user", [TOKEN], additional_properties={"_excluded": True})])
    await place.put(store, "chat", f"and {TOKEN}")
    store.skip_excluded = isinstance(place.bare, FileHistoryProvider)
    assert len(await store.get_messages("chat")) == 2 - store.skip_excluded
    with pytest.raises(IntegrityError, match="another scope"):
        await place.wrap(vault, scope="bob").clear("chat")
    if type(place.bare).__name__ == "Provider":
        with pytest.raises(SetupError, match="no clear"):
            await store.clear("chat")
        return

    await store.clear("chat")

    assert (await store.get_messages("chat"), await place.get(store, "other")) == ([], TOKEN)


async def test_a_plain_clear_that_keeps_some_messages(vault, encrypt_state):
    class KeepsInstructions(ListHistory):
        def clear(self, session_id):
            self.rows[session_id] = [message for message in self.rows[session_id] if message.role == "system"]

    store = VaultedHistoryProvider(KeepsInstructions(), vault, encrypt_state=encrypt_state)
    await store.save_messages("chat", [Message("system", [f"use {TOKEN}"]), Message("user", [TOKEN])])

    await store.clear("chat")

    assert [message.text for message in await store.get_messages("chat")] == [f"use {TOKEN}"]


@pytest.mark.parametrize("limit", [0, 3, 4])
async def test_redis_trims_as_it_would_bare(request, vault, encrypt_state, limit):
    asking = Content.from_function_approval_request("ask", call(9, {"token": TOKEN}).contents[0])
    batches = [
        [Message("user", [TOKEN]), call(1, {"token": TOKEN}), result(1, TOKEN), Message("assistant", [TOKEN])],
        [Message("user", [f"2 {TOKEN}"]), call(2, {"token": TOKEN}), Message("user", [f"wait {TOKEN}"])],
        [result(2, TOKEN), Message("assistant", [asking])],
        *([Message("user", [f"{number} {TOKEN}"])] for number in range(4)),
        [Message("user", [asking.to_function_approval_response(True)]), Message("assistant", [f"done {TOKEN}"])],
    ]
    async with RedisHistory(request).connected() as place:
        place.bare.max_messages = limit
        store = place.wrap(vault, encrypt_state=encrypt_state)
        for batch in batches:
            await place.bare.save_messages("bare", batch)
            await store.save_messages("ours", batch)
            kept = await store.get_messages("ours")
            assert data(kept) == data(await place.bare.get_messages("bare"))


async def test_a_history_in_the_session_loads_after_compaction(vault, encrypt_state):
    def compaction(strategy):
        return CompactionProvider(after_strategy=strategy(), history_source_id="in_memory")

    def window():
        return SlidingWindowStrategy(keep_last_groups=3)

    store = VaultedHistoryProvider(InMemoryHistoryProvider(skip_excluded=True), vault, encrypt_state=encrypt_state)

    seen, session = await converse(compaction(window), store)

    assert seen == (await converse(compaction(window), InMemoryHistoryProvider(skip_excluded=True)))[0]
    assert len(seen[-1]) < 8
    assert TOKEN not in json.dumps(session.to_dict())
    with pytest.raises(SetupError, match="before_strategy"):
        await converse(compaction(ToolResultCompactionStrategy), store)


async def test_a_repeat_of_a_message_that_compaction_gave_an_id_is_new(vault, encrypt_state):
    store, state = VaultedHistoryProvider(InMemoryHistoryProvider(), vault, encrypt_state=encrypt_state), {}
    await store.save_messages("chat", [Message("assistant", ["ok"])], state=state)
    state["messages"][0].message_id = "msg_0"

    await store.save_messages("chat", [Message("assistant", ["ok"])], state=state)

    assert [message.message_id for message in await store.get_messages("chat", state=state)] == ["msg_0", None]


async def test_flags_hooks_and_extra_methods(vault):
    class Own(ListHistory):
        after_run_once_per_turn = True
        runs = 0

        async def before_run(self, **kwargs):
            self.runs += 1
            await super().before_run(**kwargs)

        async def last_text(self, session_id):
            return (await self.get_messages(session_id))[-1].text

        async def add(self, session_id, message):
            await self.save_messages(session_id, [message])

        async def add_directly(self, session_id, message):
            self.rows[session_id].append(message)

        def dump(self):
            return self.rows

        async def stream(self, session_id):
            for message in self.rows[session_id]:
                yield message

    bare = Own(store_outputs=False)
    store = VaultedHistoryProvider(bare, vault)
    store.store_context_messages = True
    assert isinstance(store, HistoryProvider)
    assert (store.source_id, store.store_outputs, store.after_run_once_per_turn) == ("list", False, True)
    assert bare.store_context_messages

    async with store as entered:
        await converse(entered, session_id="chat")
    await store.add("chat", Message("user", [TOKEN]))

    assert (bare.runs, await store.last_text("chat")) == (4, TOKEN)
    with pytest.raises(SetupError, match="unprotected"):
        await store.add_directly("chat", Message("user", [TOKEN]))
    with pytest.raises(SetupError, match="references"):
        store.dump()
    with pytest.raises(SetupError, match="references"):
        await anext(store.stream("chat"))
    assert TOKEN not in data(bare.rows["chat"])


async def test_a_hook_or_method_that_saves_through_super_is_refused(vault):
    class Own(ListHistory):
        async def after_run(self, *, context, **kwargs):
            await super().save_messages(context.session_id, context.input_messages)

        async def add(self, session_id, message):
            await super().save_messages(session_id, [message])

    store = VaultedHistoryProvider(bare := Own(), vault)
    with pytest.raises(SetupError, match=r"bypasses.*self\.save_messages"):
        await converse(store)
    with pytest.raises(SetupError, match=r"bypasses.*self\.save_messages"):
        await store.add("chat", Message("user", [TOKEN]))
    assert bare.rows == {}


async def test_a_provider_that_only_writes(vault):
    class Log(ListHistory):
        async def get_messages(self, session_id, **kwargs):
            raise NotImplementedError

    await converse(VaultedHistoryProvider(bare := Log(load_messages=False), vault), session_id="chat")
    assert len(bare.rows["chat"]) == 10
    assert TOKEN not in data(bare.rows["chat"])


@pytest.mark.filterwarnings("ignore:.*VECTOR")
def test_what_cannot_work_is_refused_at_start_up(vault):
    with pytest.raises(SetupError, match="by their content"):
        VaultedHistoryProvider(VectorStoreHistoryProvider(InMemoryStore(), application_id="app"), vault)
    with pytest.raises(SetupError, match="provider first"):
        VaultedHistoryProvider(vault, ListHistory())


async def test_a_damaged_file_is_an_error(place, vault):
    if not isinstance(place.bare, FileHistoryProvider):
        pytest.skip("it has no file")
    await place.put(store := place.wrap(vault), "chat", TOKEN)
    [path] = place.folder.glob("*chat*")
    path.write_bytes(path.read_bytes()[:-9] + path.read_bytes())
    with pytest.raises(StorageError):
        await store.get_messages("chat")


@pytest.mark.parametrize("has_batch_read", [True, False])
async def test_what_a_long_history_asks_of_the_vault(tmp_path, key, has_batch_read):
    asked = []

    class Counting(SQLiteBackend):
        def get(self, record_id):
            asked.append(1)
            return super().get(record_id)

        def get_many(self, record_ids):
            asked.append(len(record_ids))
            return super().get_many(record_ids)

    Counting.get_many = Counting.get_many if has_batch_read else None
    backend = Counting(tmp_path / "vault.db")
    with Vault(backend, key=key, create=True) as vault:
        store = VaultedHistoryProvider(FileHistoryProvider(tmp_path / "history"), vault, encrypt_state=True)
        said = [Message("user", [str(number)]) for number in range(600)]
        for message in said[::100]:
            message.additional_properties["key"] = SecretString(f"key {message.text}")
        await store.save_messages("chat", said)
        shared_records_of(vault).forget()
        asked.clear()
        assert [message.text for message in await store.get_messages("chat")] == list(map(str, range(600)))
        assert asked == ([7] if has_batch_read else [1] * 7)  # the key record, and six secrets records
    backend.close()


async def test_refresh_and_config_reach_a_secret_in_a_message(vault, encrypt_state):
    bare, asked = ListHistory(), []
    options = {"encrypt_state": encrypt_state, "refresh": lambda secret, owner: asked.append(owner.kind) or "renewed"}
    secrets = {"token": SecretString("stale-token"), "key": SecretString("monday's key")}
    store = VaultedHistoryProvider(bare, vault, config={"KEY": "monday's key"}, **options)
    await store.save_messages("chat", [Message("user", ["hi"], additional_properties=secrets)])
    await store.save_messages("chat", [Message("assistant", ["hello"])])
    assert asked == []

    first, _ = await VaultedHistoryProvider(bare, vault, config={"KEY": "friday's key"}, **options).get_messages("chat")

    assert [each.get_secret_value() for each in first.additional_properties.values()] == ["renewed", "friday's key"]
    assert asked == ["history"]


async def test_round_trips_to_a_postgres_vault(postgres, tmp_path, key, monkeypatch):
    with Vault(postgres.new_url(), key=key, create=True) as vault:
        store = VaultedHistoryProvider(FileHistoryProvider(tmp_path / "history"), vault, encrypt_state=True)
        await store.save_messages("chat", [Message("user", [str(number)]) for number in range(2000)])
        shared_records_of(vault).forget()
        cursor, statements = need_module("psycopg").Cursor, []
        execute = cursor.execute
        monkeypatch.setattr(cursor, "execute", lambda *args, **kwargs: statements.append(1) or execute(*args, **kwargs))

        assert len(await store.get_messages("chat")) == 2000

        assert 1 <= len(statements) <= 10


async def test_an_encrypted_message_is_read_as_the_framework_would_describe_it(vault):
    call = Content.from_function_call("c1", "tool", arguments={"a": 1})
    contents = [
        "text",
        call,
        Content.from_function_result("c1", result="x"),
        Content.from_function_approval_request("r", call),
    ]
    messages = [Message("user", [each], message_id=id_) for each in contents for id_ in (None, "m1")]
    await VaultedHistoryProvider(bare := ListHistory(), vault).save_messages("chat", messages)
    stored = bare.rows["chat"]
    stored[0].contents[0].uri = "added by a worker without the wrapper"
    assert [{"type": "message"} | outline_of(each) for each in stored] == [each.to_dict() for each in stored]
