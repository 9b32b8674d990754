"""What a bare store takes, its wrapper takes, and gives back as it was saved or as the bare store gives it."""

import asyncio
import collections
import copy
import dataclasses
import enum
import itertools
import math
import sys
import threading
import types
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from uuid import UUID

import pytest
from agent_framework import (
    AgentSession,
    Content,
    FileCheckpointStorage,
    FileHistoryProvider,
    FileSessionStore,
    FileSystemAgentFileStore,
    InMemoryAgentFileStore,
    InMemoryCheckpointStorage,
    InMemoryHistoryProvider,
    Message,
    SessionStore,
    TodoFileStore,
    TodoItem,
    TodoSessionStore,
)
from hypothesis import example, given, settings
from hypothesis import strategies as st

from checkpoint_vault import Protection, RestoreError, UnprotectableError, VaultedJsonStore
from tests.support.data import MARKER, checkpoint, records

from .places import Values, github_token

pytestmark = pytest.mark.filterwarnings("ignore:AgentSession state value")

TOKEN = github_token()
"""In readable mode this text has to move into the payload."""


class Colour(enum.Enum):
    RED = "red"


class Size(enum.StrEnum):
    BIG = "big"


class Level(enum.IntEnum):
    HIGH = 3


class Name(str):
    __slots__ = ()


class Count(int):
    pass


@dataclasses.dataclass
class Box:
    item: object


class Trip:
    """Saves a value in one kind of store, under a new id each time, and loads it."""

    def __init__(self, make, save, load):
        self.make, self.save, self.load = make, save, load

    async def __call__(self, store, value):
        await self.save(store, session := AgentSession(), value)
        return await self.load(store, session)


def checkpoints(make):
    async def load(store, session):
        return (await store.load(session.session_id)).state["v"]

    return Trip(make, lambda store, session, value: store.save(checkpoint(session.session_id, {"v": value})), load)


def sessions(make):
    async def save(store, session, value):
        session.state["v"] = value
        await store.set(session.session_id, session)

    async def load(store, session):
        return (await store.get(session.session_id)).state["v"]

    return Trip(make, save, load)


def in_properties(value):
    return Message("user", ["hello"], additional_properties={"v": value})


def in_arguments(value):
    return Message("assistant", [Content.from_function_call("call", "tool", arguments={"v": value})])


def history(make, build):
    async def save(store, session, value):
        await store.save_messages(session.session_id, [build(value)], state=session.state)

    async def load(store, session):
        [message] = await store.get_messages(session.session_id, state=session.state)
        return (message.contents[0].arguments or message.additional_properties).get("v", "<dropped>")

    return Trip(make, save, load)


def files(make):
    return Trip(
        make,
        lambda store, session, value: store.write(session.session_id, value),
        lambda store, session: store.read(session.session_id),
    )


def todos(make):
    async def load(store, session):
        return (await store.load_items(session, source_id="todo"))[0].description

    return Trip(
        make,
        lambda store, session, value: store.save_state(session, [TodoItem(1, "a", value)], next_id=2, source_id="todo"),
        load,
    )


HISTORIES = {
    "JSON history": FileHistoryProvider,
    "MessagePack history": lambda folder: FileHistoryProvider(folder, serialization_format="msgpack"),
    "history in memory": lambda _: InMemoryHistoryProvider(),
}
OF_TEXT = {
    "files": files(FileSystemAgentFileStore),
    "files in memory": files(lambda _: InMemoryAgentFileStore()),
    "todo files": todos(TodoFileStore),
    "todos in a session": todos(lambda _: TodoSessionStore()),
}
OF_VALUES = {
    "checkpoint files": checkpoints(FileCheckpointStorage),
    "checkpoints in memory": checkpoints(lambda _: InMemoryCheckpointStorage()),
    "JSON sessions": sessions(FileSessionStore),
    "MessagePack sessions": sessions(lambda folder: FileSessionStore(folder, serialization_format="msgpack")),
    "sessions in memory": sessions(lambda _: SessionStore()),
    **{f"{name}, properties": history(make, in_properties) for name, make in HISTORIES.items()},
    **{f"{name}, arguments": history(make, in_arguments) for name, make in HISTORIES.items()},
    "JSON store": Trip(
        lambda _: Values(),
        lambda store, session, value: store.set(session.session_id, value),
        lambda store, session: store.get(session.session_id),
    ),
}
TRIPS = OF_VALUES | OF_TEXT
MODES = ("encrypted", "readable")


def wrap(bare, vault, **options):
    options |= {"scope": "acme", "durable": False}
    if isinstance(bare, Values):
        return VaultedJsonStore(bare, vault, **options)
    return Protection(vault, **options).wrap(bare)


def same(one, other):
    """Return True if two values are equal and have the same types throughout. NaN equals NaN, and -0.0 is not 0.0."""
    if type(one) is not type(other):
        return False
    if isinstance(one, dict):
        return len(one) == len(other) and all(any(same(a, b) for b in other.items()) for a in one.items())
    if isinstance(one, set | frozenset):
        return len(one) == len(other) and all(any(same(a, b) for b in other) for a in one)
    if isinstance(one, list | tuple | collections.deque):
        return len(one) == len(other) and all(map(same, one, other))
    if isinstance(one, Box | Message | Content):
        return same(vars(one), vars(other))
    return repr(one) == repr(other) if isinstance(one, float | Decimal | datetime) else one == other


def is_either(loaded, saved, bare):
    """Return True if each part of `loaded` is as it was saved, or as the bare store gives that part."""
    if same(loaded, saved) or same(loaded, bare):
        return True
    if type(loaded) not in (type(saved), type(bare)):
        return False
    if all(isinstance(each, dict) for each in (loaded, saved, bare)):
        loaded, saved, bare = (list(each.items()) for each in (loaded, saved, bare))
    if not all(isinstance(each, list | tuple) for each in (loaded, saved, bare)):
        return False
    if len(loaded) == len(saved) == len(bare):
        return all(map(is_either, loaded, saved, bare))
    # The bare store dropped an item, so it is not known which of the others belong together.
    pairs = list(itertools.product(saved, bare))
    return len(loaded) in (len(saved), len(bare)) and all(any(is_either(a, *b) for b in pairs) for a in loaded)


RESERVED = ["type", "__pickled__", "__type__", MARKER, "value", "encrypted"]
TEXTS = [
    *("", " ", "1", "null", "red", "a\r\nb\r", " padded \n", "\0", "\ufeffa", "é漢🔑", "\ud800", "a\udfffb", "\u2028"),
    *(TOKEN, f"{TOKEN}\r\n", f"vault:{'0' * 32}:0", f'{{"{MARKER}": 1}}\nrest', "message", "text", *RESERVED),
    *(Size.BIG, Name("name"), Name(TOKEN)),
]
HASHABLE = [
    *(None, True, False, 0, 1, -1, 2**63, 2**64, -(10**40), 1.5, -0.0, 1e308, math.inf, -math.inf, math.nan),
    *(Colour.RED, Level.HIGH, Count(7), b"", b"\xff\0", (), (1, "a"), frozenset({1}), Decimal("1.10"), UUID(int=1)),
    *(datetime(2026, 3, 1, 12, tzinfo=UTC), datetime(2026, 3, 1, 12), date(2026, 3, 1), timedelta(1)),
]
texts = st.sampled_from(TEXTS) | st.text(max_size=5)
hashables = st.sampled_from(HASHABLE) | texts
values = st.recursive(
    hashables | st.sampled_from([[], {}, set(), bytearray(b"a"), range(2)]) | st.integers() | st.floats(),
    lambda inner: st.one_of(
        st.lists(inner, max_size=3),
        st.lists(inner, max_size=3).map(tuple),
        st.dictionaries(hashables, inner, max_size=3),
        st.dictionaries(st.sampled_from(RESERVED), inner, max_size=3),
        st.dictionaries(texts, inner, max_size=2).map(collections.OrderedDict),
        st.sets(hashables, max_size=3),
        inner.map(lambda shared: [shared, {"again": shared}]),
        inner.map(lambda value: {"token": TOKEN, "beside": value}),
        inner.map(Box),
        inner.map(in_properties),
    ),
    max_leaves=6,
)


@pytest.fixture
def faults(vault, tmp_path):
    """A function that takes a value through these kinds of store, and returns how each wrapper differs."""
    stores = {}
    for number, (name, trip) in enumerate(TRIPS.items()):
        bare = trip.make(tmp_path / str(number))
        stores[name] = bare, {mode: wrap(bare, vault, encrypt_state=mode == "encrypted") for mode in MODES}

    async def compare(value, names):
        found = []
        for name in names:
            bare, wrappers = stores[name]
            try:
                expected = await TRIPS[name](bare, copy.deepcopy(value))
            except Exception:
                continue
            for mode, wrapper in wrappers.items():
                try:
                    loaded = await TRIPS[name](wrapper, given := copy.deepcopy(value))
                except Exception as error:
                    found.append((name, mode, "raises", error))
                    continue
                if not is_either(loaded, value, expected) or not same(given, value):
                    found.append((name, mode, "gives", loaded, "and the bare store", expected))
        return found

    with asyncio.Runner() as runner:
        yield lambda value, names: runner.run(compare(value, names))


def test_each_text(faults):
    assert [(text, found) for text in TEXTS if (found := faults(text, OF_TEXT))] == []


def test_each_kind_of_value_and_of_key(faults):
    odd = [*HASHABLE, Size.BIG, Name(TOKEN), "\ud800"]
    samples = [sample for each in odd for sample in ([each, TOKEN], {each: 1})]
    assert [(sample, found) for sample in samples if (found := faults(sample, OF_VALUES))] == []


@settings(max_examples=40)
@given(value=values)
@example(value={Colour.RED: TOKEN, Level.HIGH: {1: "a"}})
@example(value={"type": "message", "__pickled__": TOKEN, "__type__": (1, 2)})
def test_any_value(faults, value):
    assert faults(value, OF_VALUES) == []


@pytest.mark.parametrize(
    ("name", "value", "allowed"),
    [
        ("checkpoint files", {Colour.RED: 1}, [{"Colour.RED": 1}]),
        ("MessagePack history, properties", {1: "a"}, []),
        ("sessions in memory", (1, "a"), []),
        ("sessions in memory", [datetime.now(UTC), b"\xff", {1}, math.nan], []),
        ("history in memory, properties", [(1, "a"), datetime.now(UTC), b"\xff", {1}, Box(Colour.RED)], []),
    ],
)
async def test_what_users_of_other_tools_have_met(name, value, allowed, folder, vault, encrypt_state):
    store = wrap(TRIPS[name].make(folder), vault, encrypt_state=encrypt_state)
    for beside in ("plain", TOKEN):
        loaded = await TRIPS[name](store, [value, beside])
        assert any(same(loaded, [each, beside]) for each in (value, *allowed))


async def test_a_history_in_a_session_that_was_stored_still_loads(folder, vault, encrypt_state):
    trip, sessions = TRIPS["history in memory, properties"], FileSessionStore(folder)
    store, session = wrap(trip.make(folder), vault, encrypt_state=encrypt_state), AgentSession()
    await trip.save(store, session, saved := [(1, 2), TOKEN, Box(TOKEN)])
    await sessions.set("id", session)
    # In readable mode the tuple stays in the message, and the session store drops it as it would without a wrapper.
    assert same(await trip.load(store, await sessions.get("id")), saved if encrypt_state else saved[1:])


@pytest.mark.parametrize("name", ["checkpoints in memory", "sessions in memory", "history in memory, properties"])
async def test_what_only_copies_is_refused_with_its_path_and_writes_nothing(name, vault, vault_path, encrypt_state):
    class Client:
        def __init__(self):
            self.lock = threading.Lock()

        def __deepcopy__(self, memo):
            return self

    bare, session = (trip := TRIPS[name]).make(None), AgentSession()
    before = copy.deepcopy(vars(bare))
    with pytest.raises(UnprotectableError, match=r"\['v'\]\['client'\] does not survive pickling"):
        await trip.save(wrap(bare, vault, encrypt_state=encrypt_state), session, {"client": Client(), "a": TOKEN})
    assert (vars(bare), records(vault_path), "messages" in session.state) == (before, {}, False)
    assert await trip(bare, {"client": Client()})


@pytest.mark.parametrize("kind", ["dataclass", "StrEnum"])
async def test_a_renamed_class_is_named_with_a_remedy_that_works(kind, folder, vault, encrypt_state, monkeypatch):
    def define(name):
        cls = enum.StrEnum(name, {"A": TOKEN}) if kind == "StrEnum" else dataclasses.make_dataclass(name, ["item"])
        cls.__module__ = module.__name__
        setattr(module, name, cls)
        return cls

    def storage(allowed):
        bare = FileCheckpointStorage(folder, allowed_checkpoint_types=[allowed])
        return wrap(bare, vault, encrypt_state=encrypt_state)

    monkeypatch.setitem(sys.modules, "shop", module := types.ModuleType("shop"))
    await storage("shop:Old").save(checkpoint(state={"v": define("Old")(TOKEN)}))
    del module.Old
    new = define("New")

    with pytest.raises(RestoreError, match=r"shop:Old.*leave an alias under this name.*allowed_checkpoint_types"):
        await storage("shop:New").load("c1")
    module.Old = new
    assert same((await storage("shop:Old").load("c1")).state["v"], new(TOKEN))
