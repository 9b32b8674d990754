"""Errors give sound advice when memory runs out, when a value is nested deeply, and when a name is very long."""

import base64
import contextlib
import itertools
import json
import logging
import sys
import traceback

import msgspec
import pytest
from agent_framework import AgentSession, Content, FileCheckpointStorage, InMemoryCheckpointStorage, TodoItem
from agent_framework.exceptions import WorkflowCheckpointException

from checkpoint_vault import IntegrityError, Protection, SetupError, VaultError
from checkpoint_vault._aead import Cipher
from checkpoint_vault.envelope import unpickling
from checkpoint_vault.vault import shared_records_of
from tests.support.data import checkpoint

from . import places
from .test_like_the_bare_store import OF_VALUES, TOKEN, Box, wrap

LOCAL = [each for each in places.PLACES if each not in (places.RedisHistory, places.CosmosHistory)]
LONG = "x" * 2**20


@pytest.fixture(params=LOCAL)
async def place(request):
    async with request.param(request).connected() as connected:
        yield connected


ALLOCATORS = [
    (json, "loads"),
    (msgspec.json, "decode"),
    (msgspec.msgpack, "decode"),
    (msgspec, "convert"),
    (base64, "b64decode"),
    (Cipher, "decrypt"),
    (unpickling.Reader, "load"),
    (AgentSession, "from_dict"),
    (Content, "from_dict"),
    (TodoItem, "from_dict"),
]


async def run_out_of_memory(load, vault):
    """Call `load` again and again, with each of its large allocations failing in turn. Return the outcomes."""
    outcomes = []

    def failing(real):
        def call(*arguments, **options):
            if next(calls) == len(outcomes):
                raise MemoryError
            return real(*arguments, **options)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for holder, name in ALLOCATORS:
            patch.setattr(holder, name, failing(getattr(holder, name)))
        while True:
            calls = itertools.count()
            shared_records_of(vault).forget()
            try:
                outcome = await load()
            except Exception as error:
                outcome = error
            if next(calls) <= len(outcomes):
                return outcomes
            outcomes.append(outcome)


async def test_running_out_of_memory_is_not_taken_for_damage(place, vault, encrypt_state):
    store = place.wrap(vault, scope="acme", encrypt_state=encrypt_state)
    await place.put(store, "id", TOKEN)
    outcomes = await run_out_of_memory(lambda: place.get(store, "id"), vault)
    assert {type(each) for each in outcomes if each != TOKEN} == {MemoryError}
    assert await place.get(store, "id") == TOKEN


class LogsSaves(FileCheckpointStorage):
    async def save(self, checkpoint):
        logging.getLogger("app").info("saving")
        return await super().save(checkpoint)


class LogsListings(FileCheckpointStorage):
    async def get_latest(self, *, workflow_name):
        logging.getLogger("app").info("resuming")
        return await super().get_latest(workflow_name=workflow_name)


async def with_two_checkpoints(bare, vault, **options):
    storage = Protection(vault, **options).wrap(bare)
    for day, id_ in enumerate(("older", "newest"), 1):
        await storage.save(checkpoint(id_, {"kept": (1, 2), "text": TOKEN}, timestamp=f"2026-01-0{day}T00:00:00+00:00"))
    return storage


@pytest.mark.parametrize("cls", [FileCheckpointStorage, LogsSaves])
@pytest.mark.parametrize(
    "options", [{}, {"encrypt_state": False}, {"scope": lambda: "acme"}], ids=["", "readable", "shared"]
)
async def test_running_out_of_memory_gives_no_older_checkpoint(cls, folder, vault, options):
    storage = await with_two_checkpoints(cls(folder), vault, **options)

    async def latest():
        return (await storage.get_latest(workflow_name="flow")).checkpoint_id

    outcomes = await run_out_of_memory(latest, vault)
    assert {each if type(each) is str else type(each) for each in outcomes} - {"newest"} == {MemoryError}


@pytest.mark.parametrize("cls", [LogsSaves, LogsListings])
@pytest.mark.parametrize("scope", ["", "acme", lambda: "acme"], ids=["none", "fixed", "function"])
@pytest.mark.parametrize("kept", [0, 30, -20], ids=["empty", "a stub", "cut short"])
async def test_a_subclass_gives_no_older_checkpoint_for_a_damaged_one(cls, folder, vault, scope, kept):
    storage = await with_two_checkpoints(cls(folder), vault, scope=scope)
    (path := folder / "newest.json").write_bytes(path.read_bytes()[:kept])
    with pytest.raises(WorkflowCheckpointException, match="newest"):
        await storage.get_latest(workflow_name="flow")
    path.unlink()
    assert (await storage.get_latest(workflow_name="flow")).checkpoint_id == "older"


async def test_a_subclass_may_choose_another_checkpoint_as_the_latest(folder, vault):
    class Pinned(FileCheckpointStorage):
        async def get_latest(self, *, workflow_name):
            return await self.load("older")

    storage = await with_two_checkpoints(Pinned(folder), vault)
    assert (await storage.get_latest(workflow_name="flow")).checkpoint_id == "older"


def nested(depth, layer):
    value = TOKEN
    for _ in range(depth):
        value = layer(value)
    return value


def innermost(value):
    depth = 0
    while not isinstance(value, str):
        depth, value = depth + 1, value["in"] if isinstance(value, dict) else value[0]
    return depth, value


@contextlib.contextmanager
def recursion_limit(limit):
    before = sys.getrecursionlimit()
    sys.setrecursionlimit(limit)
    try:
        yield
    finally:
        sys.setrecursionlimit(before)


@contextlib.contextmanager
def or_advice_on_nesting():
    try:
        yield
    except VaultError as error:
        text = str(error)
    else:
        return
    assert "recursion limit" in text
    assert "delete" not in text


LAYERS = (lambda value: [value], lambda value: {"in": value})


@pytest.mark.parametrize("name", OF_VALUES)
async def test_a_deep_value_comes_back_or_is_refused_at_save(name, folder, vault, encrypt_state):
    store = wrap((trip := OF_VALUES[name]).make(folder), vault, encrypt_state=encrypt_state)
    for depth, layer in itertools.product((200, 400, 500, 5000), LAYERS):
        session, is_saved = AgentSession(), False
        with or_advice_on_nesting():
            await trip.save(store, session, nested(depth, layer))
            is_saved = True
        assert is_saved or depth > 200
        assert not is_saved or innermost(await trip.load(store, session)) == (depth, TOKEN)


@pytest.mark.parametrize("name", OF_VALUES)
async def test_a_deep_value_from_a_process_with_a_higher_limit(name, folder, vault, encrypt_state):
    bare = (trip := OF_VALUES[name]).make(folder)
    store = wrap(bare, vault, encrypt_state=encrypt_state, allow_unencrypted=encrypt_state)
    for depth, layer, writer in itertools.product((500, 1200), LAYERS, (bare, store)):
        session = AgentSession()
        with recursion_limit(10_000), contextlib.suppress(RecursionError, VaultError):  # C code has a limit of its own
            await trip.save(writer, session, nested(depth, layer))
            with recursion_limit(1000), or_advice_on_nesting():
                try:
                    loaded = await trip.load(store, session)
                except RecursionError:
                    pytest.fail("a raw RecursionError", pytrace=False)
                assert innermost(loaded) == (depth, TOKEN)


@pytest.mark.parametrize("depth", [500, 5000])
@pytest.mark.parametrize("place", [places.Approvals, places.Snapshots, places.Todos], indirect=True)
async def test_a_deep_value_in_an_approval_a_snapshot_or_a_todo(place, depth, vault, encrypt_state):
    store = place.wrap(vault, encrypt_state=encrypt_state)
    with or_advice_on_nesting():
        await place.put(store, "id", nested(depth, lambda value: [value]))
        assert innermost(await place.get(store, "id")) == (depth, TOKEN)


@pytest.fixture
def failures(caplog):
    """A function that awaits calls, and checks that no error, log line or audit record has a long name whole."""
    caplog.set_level(logging.DEBUG, "checkpoint_vault")
    caplog.set_level(logging.DEBUG, "checkpoint_vault.audit")

    async def run(*calls):
        errors = []
        for call in calls:
            try:
                await call
            except Exception as error:
                errors.append(error)
        ours = [repr(vars(record)) for record in caplog.records if record.name.startswith("checkpoint_vault")]
        texts = [*("".join(traceback.format_exception(error)) for error in errors), *ours]
        assert [text[: text.index(LONG[:5000]) + 9][-300:] for text in texts if LONG[:5000] in text] == []
        return errors

    return run


async def test_a_long_id_is_not_repeated(place, vault, vault_path, failures):
    ours, theirs = place.wrap(vault, scope="acme"), place.wrap(vault, scope="globex")
    errors = await failures(
        place.get(ours, LONG),
        place.put(ours, LONG, "text"),
        place.put(theirs, LONG, "text"),
        place.get(theirs, LONG),
        *([place.delete(theirs, LONG)] if place.delete else []),
    )
    places.lose_records(vault, vault_path)
    assert errors + await failures(place.get(ours, LONG))


async def test_a_long_scope_is_not_repeated(place, vault, failures):
    await place.put(place.wrap(vault, scope="acme"), "id", "text")
    store = place.wrap(vault, scope=LONG)
    errors = await failures(
        place.get(store, "id"),
        place.put(store, "id", "text"),
        place.put(store, "own", "text"),
        place.put(place.wrap(vault, scope=f"{LONG}/foundry/"), "new", "text"),
    )
    assert (isinstance(errors[0], IntegrityError), type(errors[-1])) == (True, SetupError)


@pytest.mark.parametrize(
    "make", [FileCheckpointStorage, lambda _: InMemoryCheckpointStorage()], ids=["files", "memory"]
)
async def test_a_long_workflow_name_or_key_is_not_repeated(make, folder, vault, vault_path, failures):
    storage = Protection(vault).wrap(make(folder))
    await storage.save(checkpoint(workflow=LONG))
    places.lose_records(vault, vault_path)
    refused = checkpoint("c2", {LONG: Box(each for each in ())}, LONG)
    assert len(await failures(storage.get_latest(workflow_name=LONG), storage.load("c1"), storage.save(refused))) == 3
