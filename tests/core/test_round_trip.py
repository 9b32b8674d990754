"""Secrets come back at their own type and value from wherever they were, or the save is refused."""

import collections
import datetime
import gc
import http
import json
import os
import subprocess
import sys
import tempfile
import threading
from fractions import Fraction
from ipaddress import IPv4Address
from pathlib import PurePosixPath

import pydantic
import pytest
from agent_framework import (
    Content,
    FileCheckpointStorage,
    Message,
    SecretString,
    WorkflowEvent,
    WorkflowMessage,
)
from agent_framework.exceptions import WorkflowCheckpointException
from pydantic import SecretBytes, SecretStr

from checkpoint_vault import RestoreError, UnprotectableError, VaultedCheckpointStorage
from checkpoint_vault.envelope import Codec, pickling
from checkpoint_vault.envelope.unpickling import Blocked, Reader
from checkpoint_vault.vault import records_of, shared_records_of
from tests.core import models
from tests.core.models import Box, Node, same
from tests.support.data import MARKER, TOKEN, assert_no_cleartext, checkpoint, error_chain_text, records, round_trip
from tests.support.sql_stores import SqlCheckpoints

SECRET = SecretString(TOKEN)


def assert_secret(value, cls=SecretString, text=TOKEN):
    assert type(value) is cls
    assert value.get_secret_value() == text


@pytest.mark.parametrize("cls", [SecretString, SecretStr, models.ApiKey, models.DbPassword])
@pytest.mark.parametrize(
    "text", ["", " padded ", "a\r\nb\n", "nul\0nul", "🔑🔑", "\ud800", "\ud83d\ude00", "**********", "x" * 8192]
)
async def test_exact_text_at_its_own_type(any_storage, cls, text):
    assert_secret(await round_trip(any_storage, cls(text)), cls, text)


async def test_secret_bytes(any_storage, tmp_path):
    value = bytes(range(256))
    assert_secret(await round_trip(any_storage, SecretBytes(value)), SecretBytes, value)
    assert_no_cleartext(tmp_path, value)


async def test_equal_values_keep_their_different_types(any_storage):
    values = [SECRET, TOKEN, SecretStr(TOKEN), models.ApiKey(TOKEN), TOKEN.encode(), SecretBytes(TOKEN.encode())]
    loaded = await round_trip(any_storage, values)
    assert list(map(type, loaded)) == list(map(type, values))
    assert loaded == values


PLACES = {
    "list": (lambda s: [1, [s]], lambda v: v[1][0]),
    "tuple": (lambda s: (1, s), lambda v: v[1]),
    "set": (lambda s: {s}, lambda v: next(iter(v))),
    "frozenset": (lambda s: frozenset({(s,)}), lambda v: next(iter(v))[0]),
    "dict key": (lambda s: {"a": 1, s: 2, "z": 3}, lambda v: list(v)[1]),
    "tuple as key": (lambda s: {(s, 1): 2}, lambda v: next(iter(v))[0]),
    "key inside an object": (lambda s: Box({s: 1}), lambda v: next(iter(v.item))),
    "dataclass": (Box, lambda v: v.item),
    "frozen slots": (models.Slotted, lambda v: v.item),
    "named tuple": (lambda s: models.Pair(models.Colour.RED, s), lambda v: v.right),
    "deque": (lambda s: collections.deque([s], 5), lambda v: v[0]),
    "ordered dict": (lambda s: collections.OrderedDict(a=s), lambda v: v["a"]),
    "default dict": (lambda s: collections.defaultdict(list, a=[s]), lambda v: v["a"][0]),
    "user dict": (lambda s: models.Headers(a=s), lambda v: v["a"]),
    "beside a datetime": (lambda s: (datetime.datetime.now(datetime.UTC), s), lambda v: v[1]),
    "constructor that uses it": (models.Strict, lambda v: v.key),
    "getstate that unwraps it": (models.Unwrapping, lambda v: v.key),
    "message": (
        lambda s: Message("user", ["hi"], additional_properties={"k": s}),
        lambda v: v.additional_properties["k"],
    ),
    "content": (
        lambda s: Message("user", [Content.from_text("hi", additional_properties={"k": s})]),
        lambda v: v.contents[0].additional_properties["k"],
    ),
    "codec's keys": (lambda s: {"__pickled__": "x", "__type__": s}, lambda v: v["__type__"]),
    "keys that collide as text": (lambda s: {1: s, "1": "other"}, lambda v: v[1]),
    "nested checkpoint": (lambda s: checkpoint(state={"k": s}), lambda v: v.state["k"]),
    "late in a long list": (lambda s: [*map(Box, range(100)), Box(s)], lambda v: v[100].item),
}


@pytest.mark.parametrize("place", PLACES)
async def test_found_in_any_container(any_storage, tmp_path, place):
    build, pick = PLACES[place]
    assert_secret(pick(await round_trip(any_storage, build(SECRET))))
    assert_no_cleartext(tmp_path)


async def test_pydantic_field_and_private_attribute(any_storage, tmp_path):
    settings = models.Settings(key=TOKEN)
    settings._hidden = SecretStr("hidden-0123456789")
    loaded = await round_trip(any_storage, settings)
    assert_secret(loaded.key, SecretStr)
    assert_secret(loaded._hidden, SecretStr, "hidden-0123456789")
    assert_no_cleartext(tmp_path, TOKEN, "hidden-0123456789")


async def test_every_part_of_a_checkpoint(any_storage, tmp_path):
    texts = [f"secret-number-{n}" for n in range(5)]
    state, message, request, reply, metadata = map(SecretString, texts)
    event = WorkflowEvent.request_info("r1", "a", Box(request), SecretString)
    answered = WorkflowEvent.request_info("r0", "a", Box(reply), str)
    await any_storage.save(
        checkpoint(
            state={"k": state},
            messages={"a": [WorkflowMessage(message, "a", original_request_info_event=answered)]},
            pending_request_info_events={"r1": event},
            metadata={"k": metadata},
        )
    )
    loaded = await any_storage.load("c1")
    [sent], pending = loaded.messages["a"], loaded.pending_request_info_events["r1"]
    found = [loaded.state["k"], sent.data, pending.data.item, sent.original_request_info_event.data.item]
    assert [secret.get_secret_value() for secret in [*found, loaded.metadata["k"]]] == texts
    assert pending.response_type is SecretString
    assert list(loaded.metadata) == ["k"]
    assert_no_cleartext(tmp_path, *texts)


async def test_the_storage_sees_references_in_the_frameworks_own_types(readable, bare):
    await readable.save(
        checkpoint(state={"k": SECRET, "n": Box(1)}, messages={"a": [WorkflowMessage(Box(SECRET), "a")]})
    )
    stored = await bare.load("c1")
    prefix = f"vault:{stored.metadata[MARKER]['ref']}:"
    assert stored.state["k"].startswith(prefix)
    assert stored.state["n"] == Box(1)
    assert stored.messages["a"][0].source_id == "a"
    assert stored.messages["a"][0].data.startswith(prefix)


async def test_cycles_between_objects(any_storage, tmp_path):
    first, second = Node(SECRET), Node()
    first.peer, second.peer = second, first
    loaded = await round_trip(any_storage, first)
    assert loaded.peer.peer is loaded
    assert_secret(loaded.item)
    assert_no_cleartext(tmp_path)


async def test_memory_keeps_what_objects_share(in_memory):
    first, second, clean = Node(SECRET), Node(SECRET), Box(1)
    state = {"first": first, "second": second, "clean": clean, "list": [SECRET]}
    state["list"].append(state["list"])
    first.peer, second.peer = second, (state, clean)
    loaded = await round_trip(in_memory, state)
    assert loaded["first"].peer is loaded["second"]
    assert loaded["second"].peer[0] is loaded
    assert loaded["second"].peer[1] is loaded["clean"]
    assert loaded["list"][1] is loaded["list"]
    assert_secret(loaded["list"][0])


async def test_memory_takes_functions_and_local_classes(in_memory):
    class Local:
        pass

    class LocalSecret(SecretString):
        pass

    holder, function = Local(), lambda: 1
    holder.key, holder.function = LocalSecret(TOKEN), function
    loaded = await round_trip(in_memory, {"holder": holder, "function": function, "plain": Local()})
    assert type(loaded["holder"]) is type(loaded["plain"]) is Local
    assert loaded["holder"].function is loaded["function"] is function
    assert_secret(loaded["holder"].key, LocalSecret)


async def test_a_raw_response_with_a_lock_is_no_obstacle(any_storage):
    plain = Message("user", ["a"], raw_representation=threading.Lock())
    holding = Message("user", ["b"], additional_properties={"k": SECRET}, raw_representation=threading.Lock())
    loaded = await round_trip(any_storage, [plain, holding])
    assert [message.text for message in loaded] == ["a", "b"]
    assert_secret(loaded[1].additional_properties["k"])


async def test_a_subclass_keeps_its_attributes(any_storage):
    loaded = await round_trip(any_storage, [models.Expiring(TOKEN, 1), models.Expiring(TOKEN, True)])
    assert [repr(secret.expires) for secret in loaded] == ["1", "True"]
    assert_secret(loaded[0], models.Expiring)


@pytest.mark.parametrize("metadata", [{MARKER: "mine"}, {MARKER: {"format": 2, "records": []}}, {"__type__": "x"}])
@pytest.mark.parametrize("state", [{}, {"k": SECRET}], ids=["no secret", "secret"])
async def test_reserved_keys_come_back_as_user_data(any_storage, metadata, state):
    await any_storage.save(checkpoint(state=state, metadata=metadata))
    loaded = await any_storage.load("c1")
    assert (loaded.metadata, loaded.state) == (metadata, state)


@pytest.mark.parametrize("extra", [{}, {"k": SecretString("another-secret")}], ids=["no secret", "secret"])
async def test_text_shaped_like_a_real_reference_is_not_looked_up(readable, bare, vault, monkeypatch, extra):
    await readable.save(checkpoint())
    real = await bare.load("c1")
    state = {"text": real.state["token"], real.state["token"]: Box(real.state["token"]), "dict": real.metadata}
    await readable.save(checkpoint(state=state | extra))
    shared_records_of(vault).forget()
    asked, read = [], records_of(vault).read
    monkeypatch.setattr(records_of(vault), "read", lambda ids: asked.extend(ids) or read(ids))
    assert (await readable.load("c1")).state == state | extra
    assert asked == (await bare.load("c1")).metadata[MARKER]["records"]


async def test_a_type_that_is_not_allowed_is_refused_and_leaves_nothing(bare, vault, vault_path, folder, encrypt_state):
    storage = VaultedCheckpointStorage(bare, vault, encrypt_state=encrypt_state)
    for state in ({"a": models.Unregistered(SECRET)}, {"a": models.Unregistered(), "b": SECRET}):
        with pytest.raises(WorkflowCheckpointException, match="Unregistered"):
            await storage.save(checkpoint(state=state))
    assert list(folder.glob("*.json")) == []
    assert not (encrypt_state and records(vault_path))  # in readable mode it is the storage that refuses


async def test_the_storages_own_allow_list_holds_at_save_and_load(folder, vault, encrypt_state):
    allowing = FileCheckpointStorage(folder, allowed_checkpoint_types=["tests.core.models:Unregistered"])
    storage = VaultedCheckpointStorage(allowing, vault, encrypt_state=encrypt_state)
    assert_secret((await round_trip(storage, models.Unregistered(SECRET))).item)
    with pytest.raises(WorkflowCheckpointException, match="Unregistered"):
        await VaultedCheckpointStorage(FileCheckpointStorage(folder), vault, encrypt_state=encrypt_state).load("c1")


async def test_a_nested_class_can_be_allowed(folder, vault, encrypt_state):
    allowed = ["tests.core.models:Order.Line", "tests.core.models:Order.Status"]
    bare = FileCheckpointStorage(folder, allowed_checkpoint_types=allowed)
    storage = VaultedCheckpointStorage(bare, vault, encrypt_state=encrypt_state)
    secret, status = (await round_trip(storage, models.Order.Line([SECRET, models.Order.Status.OPEN]))).item
    assert_secret(secret)
    assert status is models.Order.Status.OPEN


@pytest.mark.parametrize(
    "name", ["tempfile:TemporaryDirectory", "tests.core.models:enum.Enum", "checkpoint_vault._files:os.terminal_size"]
)
def test_a_store_with_no_allow_list_finds_no_standard_class_under_any_name(name):
    reader = Reader(b"", Codec(any_class=True), None, ())
    assert reader.find_class("tests.core.models", "Order.Line") is models.Order.Line
    with pytest.raises(Blocked):
        reader.find_class(*name.split(":"))


async def test_a_bound_method_is_refused_at_save_as_the_bare_storage_does(bare, vault, encrypt_state):
    storage = VaultedCheckpointStorage(bare, vault, encrypt_state=encrypt_state)
    with pytest.raises(UnprotectableError, match=r"state\['a'\]"):
        await storage.save(checkpoint(state={"a": Box([SECRET, Box().__eq__])}))


def nested(depth, wrap):
    value = SECRET
    for _ in range(depth):
        value = wrap(value)
    return value


REFUSED = {
    "generic secret": (lambda: pydantic.Secret[int](12345678), "cannot be rebuilt"),
    "v1 secret": (lambda: __import__("pydantic.v1").v1.SecretStr(TOKEN), "cannot be rebuilt"),
    "secret of no text": (lambda: SecretStr(5), "cannot be rebuilt"),
    "attribute": (lambda: models.Expiring(TOKEN, datetime.date.min), "attribute"),
    "too large": (lambda: SecretString("x" * (2**20 + 1)), "secret size limit"),
    "setstate fails": (lambda: models.Unloadable(SECRET), "ValueError"),
}


@pytest.mark.parametrize("case", REFUSED)
async def test_refused_with_its_path_before_any_write(any_storage, vault_path, case):
    build, reason = REFUSED[case]
    with pytest.raises(UnprotectableError, match=reason) as caught:
        await any_storage.save(checkpoint(state={"ok": SECRET, "outer": {"bad": [build()]}}))
    assert "state['outer']['bad'][0]" in str(caught.value)
    assert TOKEN not in error_chain_text(caught.value)
    assert records(vault_path) == {}
    assert await any_storage.list_checkpoint_ids(workflow_name="flow") == []


async def test_a_path_goes_into_objects_and_withholds_secret_keys(any_storage):
    state = {"k": SECRET, f"for {TOKEN}": Box({"n": pydantic.Secret[int](1)})}
    with pytest.raises(UnprotectableError) as caught:
        await any_storage.save(checkpoint(state=state))
    assert "state[<secret>].item['n']" in str(caught.value)


@pytest.mark.parametrize("wrap", [lambda value: [value], Box], ids=["lists", "objects"])
async def test_the_nesting_limit(any_storage, wrap):
    with pytest.raises(UnprotectableError, match="nesting limit"):
        await any_storage.save(checkpoint(state={"deep": nested(50_000, wrap)}))


async def test_nesting_that_the_bare_storage_takes(storage):
    loaded = await round_trip(storage, nested(400, lambda value: [value]))
    for _ in range(400):
        [loaded] = loaded
    assert_secret(loaded)


async def test_the_limit_on_distinct_secrets(any_storage, monkeypatch):
    assert pickling.MAX_SECRETS == 100_000
    monkeypatch.setattr(pickling, "MAX_SECRETS", 10)
    await any_storage.save(checkpoint(state={"k": [SecretString(str(n % 10)) for n in range(50)]}))
    with pytest.raises(UnprotectableError, match="limit of 10 distinct secrets"):
        await any_storage.save(checkpoint(state={"k": [SecretString(str(n)) for n in range(11)]}))


@pytest.mark.parametrize("fields", [{"workflow": f"for-{TOKEN}"}, {"checkpoint_id": SECRET}, {"version": TOKEN}])
async def test_a_secret_in_a_routing_field_is_refused(any_storage, fields):
    with pytest.raises(UnprotectableError, match="always stored readable") as caught:
        await any_storage.save(checkpoint(**fields))
    assert TOKEN not in error_chain_text(caught.value)


@pytest.mark.parametrize("reduces", [False, True])
async def test_a_secret_in_an_object_that_pickle_refuses_never_reaches_the_storage(in_memory, reduces):
    class Client:
        def __init__(self):
            self.key, self.lock = SECRET, threading.Lock()

        def __deepcopy__(self, memo):
            return self

        def __getstate__(self):
            return self.__dict__ if reduces else 1 / 0

    with pytest.raises(UnprotectableError, match=r"state\['client'\]"):
        await in_memory.save(checkpoint(state={"client": Client()}))


LOADER = """
import asyncio, json, sys
from agent_framework import FileCheckpointStorage
from checkpoint_vault import RestoreError, Vault, VaultedCheckpointStorage
storage = VaultedCheckpointStorage(FileCheckpointStorage(sys.argv[1]), Vault(sys.argv[2], key=sys.argv[3]))
try:
    asyncio.run(storage.load("c1"))
except RestoreError as error:
    refusal = str(error)
import tests.core.models
state = asyncio.run(storage.load("c1")).state
print(json.dumps([refusal, [[type(secret).__name__, secret.get_secret_value()] for secret in state["all"]]]))
"""


async def test_a_new_process_gets_the_type_and_value(storage, folder, vault_path, key, pytestconfig):
    await storage.save(checkpoint(state={"all": [SECRET, SecretStr("b"), models.ApiKey("c")]}))
    command = [sys.executable, "-c", LOADER, folder, vault_path, key]
    refusal, found = json.loads(subprocess.check_output(command, cwd=pytestconfig.rootpath))
    assert found == [["SecretString", TOKEN], ["SecretStr", "b"], ["ApiKey", "c"]]
    assert "tests.core.models:ApiKey" in refusal


async def test_an_error_from_a_changed_class_does_not_quote_the_secret(any_storage, monkeypatch):
    await any_storage.save(checkpoint(state={"a": models.Strict(SECRET)}))
    monkeypatch.setattr(models.Strict, "__init__", lambda self, key: int(key.get_secret_value()))
    with pytest.raises(RestoreError, match="ValueError") as caught:
        await any_storage.load("c1")
    assert TOKEN not in error_chain_text(caught.value)


@pytest.mark.parametrize("text", [TOKEN, "pin4711"])
async def test_a_secret_that_getstate_unwraps_from_further_down(any_storage, tmp_path, text):
    loaded = await round_trip(any_storage, models.UnwrappingBelow(SecretString(text)))
    assert_secret(loaded.keys["api"][0], text=text)
    assert_no_cleartext(tmp_path, text)


@pytest.mark.parametrize("holds_secret", [False, True])
async def test_a_handle_is_never_shared_with_a_copy_that_could_close_it(any_storage, tmp_path, holds_secret):
    with tempfile.NamedTemporaryFile(dir=tmp_path) as handle:
        with pytest.raises(WorkflowCheckpointException):
            await any_storage.save(checkpoint(state={"k": SECRET, "f": Box([handle, SECRET if holds_secret else 0])}))
        gc.collect()
        assert (handle.closed, os.path.exists(handle.name)) == (False, True)


async def test_subclasses_of_scalars_need_no_permission(bare, vault, encrypt_state):
    class Tagged(str):
        def __new__(cls, text, tag):
            return super().__new__(cls, text)

    storage = VaultedCheckpointStorage(bare, vault, encrypt_state=encrypt_state)
    value = [SECRET, http.HTTPStatus.OK, Tagged("a", 1), Tagged(f"Bearer {TOKEN}", 1)]
    loaded = await round_trip(storage, value)
    assert (loaded, list(map(type, loaded))) == (value, [SecretString, int, str, str])


async def test_objects_that_share_much_are_each_visited_a_few_times(in_memory, monkeypatch):
    plan = Node([SECRET])
    plan.item += [Node(plan) for _ in range(300)]
    visits = []
    monkeypatch.setattr(Node, "__getstate__", lambda self: visits.append(1) or self.__dict__, raising=False)
    loaded = await round_trip(in_memory, list(plan.item))
    assert loaded[1].item is loaded[300].item
    assert_secret(loaded[1].item.item[0])
    assert len(visits) < 300 * 10


async def test_a_key_that_cannot_be_printed(in_memory):
    class Mute(tuple):
        def __str__(self):
            raise ValueError

    assert await round_trip(in_memory, {Mute(): SECRET}) == {(): SECRET}


async def test_long_conversations_come_back_as_lists_and_stay_readable_without_the_vault(readable, bare, tmp_path):
    chat = [Message("user", [f"line {n}"]) for n in range(40)]
    agent = {"chat": chat, f"for {TOKEN}": list(chat), 7: list(chat), "repeats": chat[:1] * 40}
    state = {
        "k": SECRET,
        "a": agent,
        "again": agent,
        "listed": [agent],
        "tuple": tuple(chat),
        "leak": [*chat, Message("user", [TOKEN])],
    }
    await readable.save(checkpoint(state=state))
    assert type(agent["chat"]) is list
    assert (await bare.load("c1")).state["a"]["chat"][39].text == "line 39"
    loaded = (await readable.load("c1")).state
    for messages in [
        *loaded["a"].values(),
        *loaded["again"].values(),
        *loaded["listed"][0].values(),
        loaded["leak"][:40],
    ]:
        assert (type(messages), len(set(map(id, messages))), messages[0].text) == (list, 40, "line 0")
    assert (type(loaded["tuple"]), loaded["leak"][40].text) == (tuple, TOKEN)
    assert_no_cleartext(tmp_path)


async def test_every_kind_of_message_content_comes_back_as_from_the_bare_storage(storage, bare):
    call = Content.from_function_call("1", "search", arguments={"q": ["a", {"n": 1.5}], "raw_representation": 2})
    cited = Content.from_text("b", annotations=[{"type": "citation", "raw_representation": "dropped"}])
    contents = [call, Content.from_function_approval_request("r", call), Content.from_data(b"\0", "image/png"), cited]
    chat = [Message("assistant", [each], raw_representation="dropped") for each in contents]
    chat.append(Message("user", [], additional_properties={1: (2,), "at": datetime.date.min}))
    await bare.save(checkpoint("bare", {"chat": chat}))
    await storage.save(checkpoint(state={"chat": chat, "k": SECRET}))
    assert same((await storage.load("c1")).state["chat"], (await bare.load("bare")).state["chat"])


async def test_encrypted_state_checks_what_a_message_holds(bare, vault):
    storage = VaultedCheckpointStorage(bare, vault, encrypt_state=True)
    for held in (models.Unregistered(), models.Unloadable(SECRET)):
        with pytest.raises(UnprotectableError, match=r"state\['m'\]"):
            await storage.save(checkpoint(state={"m": Message("user", [], additional_properties={"k": held})}))


async def test_an_object_that_copies_but_could_not_be_rebuilt_is_refused_at_save(in_memory, vault_path):
    class Copyable(models.Unloadable):
        def __deepcopy__(self, memo):
            return Copyable(self.key)

    with pytest.raises(UnprotectableError, match=r"state\['client'\]") as caught:
        await in_memory.save(checkpoint(state={"fine": Box(SECRET), "client": Copyable(SECRET)}))
    assert TOKEN not in error_chain_text(caught.value)
    assert (records(vault_path), await in_memory.list_checkpoint_ids(workflow_name="flow")) == ({}, [])


async def test_messages_inside_one_holder_keep_what_they_share(any_storage, tmp_path):
    clean, leaking = Message("user", ["hello"]), Message("user", [TOKEN])
    quoting = Message("user", ["quote"], additional_properties={"of": leaking})
    _, first, again, second, third = await round_trip(any_storage, (SECRET, clean, clean, leaking, quoting))
    assert (first is again, third.additional_properties["of"] is second, second.text) == (True, True, TOKEN)
    assert_no_cleartext(tmp_path)
    _, message, content = await round_trip(any_storage, (SECRET, clean, clean.contents[0]))
    assert message.contents[0] is content


@pytest.mark.parametrize(
    "value", [PurePosixPath("a/b"), Fraction(1, 3), IPv4Address(1), models.Unregistered(1)], ids=repr
)
async def test_a_storage_without_an_allow_list_takes_plain_values_and_the_applications_classes(
    tmp_path, vault, encrypt_state, value
):
    storage = VaultedCheckpointStorage(SqlCheckpoints(tmp_path / "app.db"), vault, encrypt_state=encrypt_state)
    assert await round_trip(storage, (value, SECRET)) == (value, SECRET)


@pytest.mark.parametrize("hold", [str, lambda text: WorkflowMessage(text, "a"), lambda text: {"__type__": text}])
async def test_a_quoted_reference_does_not_pass_for_a_lost_marker(readable, bare, hold):
    await readable.save(checkpoint())
    quoting = hold((await bare.load("c1")).state["token"])
    assert await round_trip(readable, quoting) == quoting
