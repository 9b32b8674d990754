"""What real databases, real fleets and real text do to stored checkpoints and sessions."""

import dataclasses
import json
import uuid
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

import pytest
from agent_framework import (
    AgentSession,
    FileCheckpointStorage,
    FileSessionStore,
    InMemoryCheckpointStorage,
    Message,
    SecretString,
    SessionStore,
    WorkflowMessage,
)

from checkpoint_vault import IntegrityError, Protection, SetupError, UnprotectableError, VaultedCheckpointStorage
from tests.core.test_sessions import Remote, session
from tests.support.data import MARKER, TOKEN, checkpoint, records
from tests.support.sql_stores import SqlCheckpoints, SqlSessions

SECRET = SecretString(TOKEN)
NOON = datetime(2026, 3, 1, 12, 0, 0, 120_000, UTC)
STORES = {
    "checkpoint files": FileCheckpointStorage,
    "checkpoints in memory": lambda _: InMemoryCheckpointStorage(),
    "checkpoints in SQL": SqlCheckpoints,
    "session files": FileSessionStore,
    "sessions in MessagePack": lambda folder: FileSessionStore(folder, serialization_format="msgpack"),
    "sessions in memory": lambda _: SessionStore(),
    "sessions in JSON": lambda _: Remote(),
    "sessions in SQL": SqlSessions,
}


@pytest.fixture(params=STORES)
def inner(request, folder):
    return STORES[request.param](folder)


def new(store, **state):
    return session(**state) if isinstance(store, SessionStore) else checkpoint(state=state)


async def put(store, document):
    await (store.set("c1", document) if isinstance(store, SessionStore) else store.save(document))


async def get(store):
    return await (store.get("c1") if isinstance(store, SessionStore) else store.load("c1"))


class Respelling(SqlCheckpoints):
    """Gives each checkpoint back through `respell`, as a database with typed columns does."""

    def fetch(self, id_):
        return (stored := super().fetch(id_)) and self.respell(stored)


def with_timestamp(spell):
    return lambda stored: dataclasses.replace(stored, timestamp=spell(datetime.fromisoformat(stored.timestamp)))


def with_numbers(cls):
    def respell(stored):
        marker = stored.metadata[MARKER]
        marker.update(format=cls(marker["format"]), time=cls(marker["time"]))
        return dataclasses.replace(stored, iteration_count=cls(stored.iteration_count))

    return respell


def with_sorted_keys(stored):
    return dataclasses.replace(stored, metadata=json.loads(json.dumps(stored.metadata, sort_keys=True)))


RESPELLINGS = {
    "Z": with_timestamp(lambda moment: moment.isoformat().replace("+00:00", "Z")),
    "another zone": with_timestamp(lambda moment: moment.astimezone(timezone(timedelta(hours=5.5))).isoformat()),
    "PostgreSQL's text": with_timestamp(lambda _: "2026-03-01 13:00:00.12+01"),
    "seven digits": with_timestamp(lambda _: "2026-03-01T12:00:00.1200000Z"),
    "no zone": with_timestamp(lambda moment: moment.replace(tzinfo=None).isoformat()),
    "a datetime": with_timestamp(lambda moment: moment),
    "a UUID": lambda stored: dataclasses.replace(stored, previous_checkpoint_id=uuid.UUID(int=1)),
    "floats": with_numbers(float),
    "decimals": with_numbers(Decimal),
    "sorted keys": with_sorted_keys,
}


async def saved_in(database, vault, **options):
    storage = VaultedCheckpointStorage(database, vault, **options)
    fields = {"timestamp": NOON.isoformat(), "iteration_count": 3, "previous_checkpoint_id": str(uuid.UUID(int=1))}
    await storage.save(checkpoint(**fields))
    return storage


@pytest.mark.parametrize(
    "options", [{}, {"encrypt_state": False}, {"scope": lambda: "a"}], ids=["", "readable", "shared"]
)
@pytest.mark.parametrize("respelling", RESPELLINGS)
async def test_a_database_may_respell_a_field(folder, vault, respelling, options):
    (database := Respelling(folder)).respell = RESPELLINGS[respelling]
    storage = await saved_in(database, vault, **options)
    for loaded in (await storage.load("c1"), await storage.get_latest(workflow_name="flow")):
        assert loaded.state == {"token": SECRET}


@pytest.mark.parametrize("other", ["2026-03-01T12:00:00.120001Z", "2026-03-01T12:00:00.12+01:00", "noon", None])
async def test_another_instant_still_fails(folder, vault, encrypt_state, other):
    (database := Respelling(folder)).respell = with_timestamp(lambda _: other)
    with pytest.raises(IntegrityError, match="fails authentication"):
        await (await saved_in(database, vault, encrypt_state=encrypt_state)).load("c1")


@pytest.mark.parametrize("letter", ["a", "é", "я", "漢", "🔑"])
@pytest.mark.parametrize("kind", ["checkpoint files", "session files"])
async def test_text_in_any_script_grows_only_by_base64(tmp_path, vault, kind, letter):
    text, bare = letter * 20_000, STORES[kind](tmp_path / "bare")
    wrapped = Protection(vault).wrap(STORES[kind](tmp_path / "wrapped"))
    for store in (bare, wrapped):
        await put(store, new(store, chat=[Message("user", [text])]))
    assert (await get(wrapped)).state["chat"][0].text == text
    assert (tmp_path / "wrapped/c1.json").stat().st_size < 1.34 * (tmp_path / "bare/c1.json").stat().st_size + 1500


async def test_a_document_is_not_encrypted_twice(inner, vault, encrypt_state):
    wrapped = Protection(vault, encrypt_state=encrypt_state).wrap(inner)
    await put(wrapped, new(inner, k=SECRET))
    for options in ({}, {"encrypt_state": False}, {"allow_unencrypted": True}, {"write_unprotected": True}):
        with pytest.raises(UnprotectableError, match="still in its stored form"):
            await put(Protection(vault, **options).wrap(inner), await get(inner))
    assert (await get(wrapped)).state == {"k": SECRET}


def add_a_key(stored):
    stored.state["cart"] = ["book"]


def replace_the_stand_in(stored):
    stored.state["encrypted" if isinstance(stored, AgentSession) else "_executor_state"] = {"cart": ["book"]}


def fill_another_field(stored):
    if isinstance(stored, AgentSession):
        stored.service_session_id = "thread"
    else:
        stored.messages["a"] = [WorkflowMessage("hello", "a")]


@pytest.mark.parametrize("change", [add_a_key, replace_the_stand_in, fill_another_field])
async def test_what_a_worker_without_the_wrapper_adds_is_not_dropped_in_silence(inner, vault, change):
    await put(Protection(vault).wrap(inner), new(inner, k=SECRET))
    change(stored := await get(inner))
    await put(inner, stored)
    for options in ({}, {"encrypt_state": False}, {"allow_unencrypted": True}, {"write_unprotected": True}):
        with pytest.raises(IntegrityError, match="A worker without the wrapper"):
            await get(Protection(vault, **options).wrap(inner))


async def test_such_a_worker_may_save_a_document_again_and_add_to_a_readable_one(inner, vault, encrypt_state):
    wrapped = Protection(vault, encrypt_state=encrypt_state).wrap(inner)
    await put(wrapped, new(inner, k=SECRET))
    (stored := await get(inner)).state.update(added := {} if encrypt_state else {"cart": ["book"]})
    await put(inner, stored)
    assert (await get(wrapped)).state == {"k": SECRET} | added


@pytest.mark.parametrize("form", ["unprotected", "readable"])
async def test_data_that_is_not_encrypted_is_refused_with_both_remedies(inner, vault, form):
    state = {"k": SECRET if form == "readable" else "plain"}
    await put(Protection(vault, encrypt_state=False).wrap(inner) if form == "readable" else inner, new(inner, **state))
    with pytest.raises(IntegrityError, match=r"not encrypted.*`checkpoint-vault migrate`.*encrypt_state=False"):
        await get(Protection(vault).wrap(inner))
    for remedy in ({"encrypt_state": False}, {"allow_unencrypted": True}):
        assert (await get(Protection(vault, **remedy).wrap(inner))).state == state


@pytest.mark.parametrize("scope", ["acme/foundry/local", "/foundry/", lambda: "acme/foundry/x"])
async def test_a_scope_that_looks_like_a_foundry_hosts_is_refused_at_save(inner, vault, vault_path, scope):
    with pytest.raises(SetupError, match="/foundry/"):
        await put(Protection(vault, scope=scope).wrap(inner), new(inner, k=SECRET))
    assert records(vault_path) == {}
    await put(allowed := Protection(vault, scope="foundry/acme").wrap(inner), new(inner, k=SECRET))
    assert (await get(allowed)).state == {"k": SECRET}


async def test_unprotected_text_that_would_pass_for_a_lost_marker_is_refused(inner, vault):
    await put(Protection(vault, encrypt_state=False).wrap(inner), new(inner, k=SECRET))
    with pytest.raises(UnprotectableError, match=r"looks like a reference"):
        await put(
            Protection(vault, write_unprotected=True).wrap(inner), new(inner, quoted=(await get(inner)).state["k"])
        )
