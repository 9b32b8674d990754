"""The wrapper reads and writes a plain folder's files itself. They match the storage's, and are born private."""

import asyncio
import collections
import dataclasses
import enum
import functools
import json
import os
import sys
import threading

import pytest
from agent_framework import Content, FileCheckpointStorage, Message, SecretString, WorkflowMessage
from agent_framework.exceptions import WorkflowCheckpointException
from hypothesis import example, given
from hypothesis import strategies as st

from checkpoint_vault import VaultedCheckpointStorage
from checkpoint_vault._framework import has_plain_messages
from tests.support.data import TOKEN, checkpoint, mode, records, round_trip
from tests.support.platforms import needs_posix


class Colour(enum.StrEnum):
    RED = "red"


class Level(enum.IntEnum):
    HIGH = 3


class Text(str):
    __slots__ = ()


class Picky:
    def __init__(self, message):
        self.message = message

    def __setstate__(self, state):
        if isinstance(state["message"], Message):
            raise TypeError


class Disguised:
    def __reduce__(self):
        return list, ()


KEYS = st.text(max_size=3) | st.sampled_from([1, "1", None, 2.5, Colour.RED, "__pickled__", "__type__"])
ODD = [Colour.RED, Level.HIGH, Text("t"), "\ud800", "\u2028\x7f", 2**64, -(10**40), b"\0", {1}]
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text()
    | st.sampled_from(range(len(ODD))).map(ODD.__getitem__),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(KEYS, inner, max_size=3)
        | st.tuples(inner)
        | st.dictionaries(KEYS, inner, max_size=2).map(collections.OrderedDict)
    ),
    max_leaves=8,
)


def test_any_value_is_stored_loaded_and_refused_as_by_the_bare_storage(tmp_path, vault):
    bare = FileCheckpointStorage(tmp_path / "bare")
    ours = VaultedCheckpointStorage(FileCheckpointStorage(tmp_path / "ours"), vault, detect=False, encrypt_state=False)

    async def outcome(storage, folder, saved):
        try:
            await storage.save(saved)
        except (WorkflowCheckpointException, ValueError):
            return "refused"
        stored = json.loads((tmp_path / folder / "c1.json").read_bytes())
        return repr(stored), repr((await storage.load("c1")).to_dict())

    @given(VALUES)
    @example([float("nan"), -0.0, 1e16, 5e-324])
    @example({1: [float("inf")]})
    def check(value):
        saved = checkpoint(state={"value": value})
        assert asyncio.run(outcome(ours, "ours", saved)) == asyncio.run(outcome(bare, "bare", saved))

    check()
    for odd in [*ODD, 10**5000]:
        check.hypothesis.inner_test(odd)


@pytest.mark.parametrize("beside", [None, SecretString(TOKEN)], ids=["alone", "beside a secret"])
async def test_an_object_that_pickles_as_another_type_loads_as_that_type(storage, beside):
    """The bare storage refuses it. The wrapper stores a copy, which is made as pickle would make it."""
    await storage.save(checkpoint(state={"value": Disguised(), "other": beside}))
    assert (await storage.load("c1")).state["value"] == []


async def test_the_text_is_the_storages_own(bare, readable, folder):
    state = {"é": [1, 0.5, None, [], {}, {"a": '\n"\\\x01'}], "chat": [Message("user", ["a"]), Message("user", ["b"])]}
    await bare.save(saved := checkpoint(state=state))
    expected = (folder / "c1.json").read_text(encoding="utf-8")
    (folder / "c1.json").unlink()
    await readable.save(saved)
    assert (folder / "c1.json").read_text(encoding="utf-8") == expected


@needs_posix("a umask")
@pytest.mark.parametrize(("private_files", "expected"), [(True, 0o600), (False, 0o664)])
async def test_a_file_has_its_mode_before_it_has_its_name(bare, vault, folder, monkeypatch, private_files, expected):
    storage = VaultedCheckpointStorage(bare, vault, private_files=private_files)
    modes, replace = [], os.replace
    monkeypatch.setattr(os, "replace", lambda source, target: (modes.append(mode(source)), replace(source, target)))
    umask = os.umask(0o002)
    try:
        await storage.save(checkpoint())
    finally:
        os.umask(umask)
    assert modes == [expected] == [mode(folder / "c1.json")]


@pytest.mark.parametrize("where", ["instance", "class"])
@pytest.mark.parametrize("method", ["save", "load"])
async def test_a_method_that_is_replaced_later_is_called(bare, storage, monkeypatch, where, method):
    calls, target = [], bare if where == "instance" else FileCheckpointStorage
    original = getattr(target, method)
    monkeypatch.setattr(target, method, lambda *arguments: calls.append(method) or original(*arguments))
    assert await round_trip(storage, SecretString(TOKEN)) == SecretString(TOKEN)
    assert calls == [method]


class Proxy:
    """Passes for the method that it wraps, as instrumentation libraries' patches do."""

    def __init__(self, method, calls):
        self.__dict__.update(_method=method, _calls=calls)

    def __getattr__(self, name):
        return getattr(self._method, name)

    def __call__(self, *arguments):
        self._calls.append(self._method.__name__)
        return self._method(*arguments)


async def test_a_patch_that_passes_for_the_frameworks_method_is_called(bare, vault, monkeypatch):
    calls, save = [], FileCheckpointStorage.save
    patch = functools.wraps(save)(lambda *arguments: calls.append("save") or save(*arguments))
    with monkeypatch.context() as patching:
        patching.setattr(FileCheckpointStorage, "save", patch)
        await (storage := VaultedCheckpointStorage(bare, vault)).save(checkpoint())
    monkeypatch.setattr(bare, "load", Proxy(bare.load, calls))
    await storage.load("c1")
    assert calls == ["save", "load"]


async def test_a_save_under_way_does_not_follow_the_working_directory(vault, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "elsewhere" / "here").mkdir(parents=True)
    storage, replace = VaultedCheckpointStorage(FileCheckpointStorage("here"), vault), os.replace
    monkeypatch.setattr(os, "replace", lambda *paths: (os.chdir(tmp_path / "elsewhere"), replace(*paths)))
    await storage.save(checkpoint(state={"n": 1}))
    assert sorted(os.listdir(tmp_path / "here")) == [".checkpoint-vault-id", "c1.json"]


async def test_a_write_that_fails_after_a_cancellation_is_logged(storage, folder, monkeypatch, caplog):
    loop, cancelled = asyncio.get_running_loop(), threading.Event()

    def replace(*_):
        loop.call_soon_threadsafe(lambda: (saving.cancel(), cancelled.set()))
        cancelled.wait(60)
        raise OSError

    monkeypatch.setattr(os, "replace", replace)
    with pytest.raises(asyncio.CancelledError):
        await (saving := asyncio.create_task(storage.save(checkpoint(state={"n": 1}))))
    assert "failed with OSError" in caplog.text
    assert os.listdir(folder) == [".checkpoint-vault-id"]


@needs_posix("symbolic links")
async def test_a_link_is_followed_only_as_far_as_the_storage_follows_it(readable, folder, tmp_path):
    await readable.save(checkpoint("c1", {"n": 1}))
    (folder / "c1.json").rename(folder / "target")
    (folder / "c1.json").symlink_to("target")
    await readable.save(checkpoint("c1", {"n": 2}))
    assert json.loads((folder / "target").read_bytes())["state"] == {"n": 2}

    outside = (folder / "target").rename(tmp_path / "outside")
    (folder / "out.json").symlink_to(outside)
    for attempt in (readable.load("out"), readable.save(checkpoint("out")), readable.save(checkpoint("../outside"))):
        with pytest.raises(WorkflowCheckpointException, match="Invalid checkpoint ID"):
            await attempt
    assert json.loads(outside.read_bytes())["state"] == {"n": 2}


@pytest.mark.parametrize("depth", [60, 70, 300, 600, 900])
async def test_deep_data_is_refused_unless_it_loads(bare, storage, depth):
    value = None
    for _ in range(depth):
        value = {"in": value}
    try:
        await storage.save(checkpoint(state={"k": SecretString(TOKEN), "deep": value}))
    except WorkflowCheckpointException:
        with pytest.raises(WorkflowCheckpointException):
            await bare.save(checkpoint(state={"deep": value}))
    else:
        assert (await storage.load("c1")).state["deep"] == value


def call_that_does_not_load():
    call = Content.from_function_call("call-1", "deploy")
    call.hosted = "yes"
    return Message("assistant", [call])


@pytest.mark.parametrize(
    "make",
    [
        lambda: [Message("user", ["a"]), call_that_does_not_load()],
        lambda: WorkflowMessage(call_that_does_not_load(), "source"),
        lambda: [Message("user", ["a"]), Message("user", ["b"], additional_properties={"unlisted": Level.HIGH})],
        lambda: [Message("user", ["a"]), Message("user", ["b"], additional_properties={"lock": threading.Lock()})],
        lambda: Picky(Message("user", ["a"])),
    ],
    ids=["a hook's check", "in an envelope", "the allow-list", "a lock", "an application's hook"],
)
async def test_a_conversation_that_would_not_load_is_refused(folder, vault, vault_path, encrypt_state, make):
    bare = FileCheckpointStorage(folder, allowed_checkpoint_types=[f"{__name__}:Picky"])
    saved = checkpoint(state={"value": make()})
    try:
        await bare.save(saved)
    except WorkflowCheckpointException:
        saved = dataclasses.replace(saved, state=saved.state | {"k": SecretString(TOKEN)})
    else:
        pytest.skip("this version of the framework does not check that")
    with pytest.raises(WorkflowCheckpointException):
        await VaultedCheckpointStorage(bare, vault, encrypt_state=encrypt_state).save(saved)
    assert list(folder.glob("*.json")) == []
    assert not (encrypt_state and records(vault_path))  # in readable mode it can be the storage that refuses


@pytest.mark.parametrize("module", [__name__, "agent_framework_of_an_application"])
async def test_no_hook_that_can_fail_is_skipped(folder, vault, monkeypatch, module):
    monkeypatch.setitem(sys.modules, module, sys.modules[__name__])
    monkeypatch.setattr(Picky, "__module__", module)
    bare = FileCheckpointStorage(folder, allowed_checkpoint_types=[f"{module}:Picky"])
    vars(shadowed := Message("user"))["text"] = "under a property's name"
    for value in (Picky(Message("user")), (shadowed,)):
        with pytest.raises(WorkflowCheckpointException):
            await VaultedCheckpointStorage(bare, vault, encrypt_state=False).save(checkpoint(state={"value": value}))


async def test_a_save_runs_no_hook_that_only_copies(storage, monkeypatch):
    call = Content.from_function_call("call-1", "deploy", additional_properties={"fc_id": "1"})
    call.hosted = False  # which core 1.19 lacks
    contents = ["a", call, Content.from_function_result("call-1", result="done"), Content.from_error(message="late")]
    hooked = []
    for cls, name in ((Message, "role"), (Content, "type")):

        def spy(self, fields, real=cls.__setstate__, name=name):
            hooked.append(fields[name])
            real(self, fields)

        monkeypatch.setattr(cls, "__setstate__", spy)
    assert has_plain_messages()
    hooked.clear()
    await storage.save(checkpoint(state={"k": SecretString(TOKEN), "message": Message("assistant", contents)}))
    assert hooked == ["error"]
