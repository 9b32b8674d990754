"""VaultedSessionStore over the framework's own stores."""

import asyncio
import base64
import json
import shutil
import types
from datetime import date, timedelta

import pytest
from agent_framework import AgentSession, FileSessionStore, Message, SecretString, SessionStore, register_state_type
from pydantic import BaseModel, ConfigDict, PrivateAttr, SecretStr

from checkpoint_vault import (
    IntegrityError,
    RecordMissingError,
    StorageError,
    UnprotectableError,
    VaultedSessionStore,
    maintenance,
)
from checkpoint_vault.vault import shared_records_of
from tests.core.models import Box, Unregistered
from tests.support.data import MARKER, TOKEN, assert_no_cleartext, edit, error_chain_text, mode, records, sql

SECRET = SecretString(TOKEN)


class Login(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)
    key: SecretString
    password: SecretStr


class Forgetful(BaseModel):
    _key: SecretStr = PrivateAttr(default=SecretStr(""))


class Encoding:
    def __init__(self, key):
        self.key = key


register_state_type(Login, type_id="tests.login")
register_state_type(Forgetful, type_id="tests.forgetful")
register_state_type(
    Encoding,
    type_id="tests.encoding",
    encoder=lambda value: {"key": base64.b64encode(value.key.get_secret_value().encode()).decode()},
    decoder=lambda data: Encoding(SecretString(base64.b64decode(data["key"]).decode())),
)


class Remote(SessionStore):
    """Keeps JSON, and counts reads, as a hosted store would."""

    reads = 0

    async def get(self, session_id):
        self.reads += 1
        text = self._sessions.get(session_id)
        return text and AgentSession.from_dict(json.loads(text))

    async def set(self, session_id, session):
        self._sessions[session_id] = json.dumps(session.to_dict())


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "sessions"


@pytest.fixture(params=["json", "msgpack", "memory", "remote"])
def inner(request, folder):
    if request.param in ("json", "msgpack"):
        return FileSessionStore(folder, serialization_format=request.param)
    return SessionStore() if request.param == "memory" else Remote()


@pytest.fixture
def store(inner, vault, encrypt_state):
    return VaultedSessionStore(inner, vault, encrypt_state=encrypt_state)


@pytest.fixture
def on_disk(folder, vault):
    return VaultedSessionStore(FileSessionStore(folder), vault)


def session(**state):
    made = AgentSession(session_id="conversation")
    made.state = state
    return made


PLACES = {
    "value": (lambda: SECRET, lambda v: v),
    "key": (lambda: {SECRET: 1}, lambda v: next(iter(v))),
    "tuple": (lambda: (1, SECRET), lambda v: v[1]),
    "dict with a type": (lambda: {"type": "oauth", "token": SECRET}, lambda v: v["token"]),
    "message": (
        lambda: [Message("user", ["hi"], additional_properties={"k": SECRET})],
        lambda v: v[0].additional_properties["k"],
    ),
    "validated field": (lambda: Login(key=SECRET, password="another-secret"), lambda v: v.key),
    "codec that encodes it": (lambda: Encoding(SECRET), lambda v: v.key),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("place", PLACES)
async def test_a_secret_comes_back(store, inner, tmp_path, place):
    build, pick = PLACES[place]
    await store.set("user/1", session(value=build(), header=f"Bearer {TOKEN}", chat=[Message("user", [TOKEN])]))
    loaded = await store.get("user/1")
    assert (type(pick(loaded.state["value"])), pick(loaded.state["value"])) == (SecretString, SECRET)
    assert (loaded.state["header"], loaded.state["chat"][0].text) == (f"Bearer {TOKEN}", TOKEN)
    assert (loaded.session_id, list(loaded.state)) == ("conversation", ["value", "header", "chat"])
    if isinstance(inner, Remote):
        (tmp_path / "remote").write_text(repr(inner._sessions))
    assert_no_cleartext(tmp_path, TOKEN, "another-secret")


async def test_the_service_session_id_and_the_reserved_key(store, tmp_path):
    saved = session(**{MARKER: "mine"})
    saved.service_session_id = {"token": SECRET}
    await store.set("s", saved)
    loaded = await store.get("s")
    assert (loaded.service_session_id, loaded.state) == ({"token": SECRET}, {MARKER: "mine"})
    assert saved.state == {MARKER: "mine"}
    assert_no_cleartext(tmp_path)


def forgetful():
    model = Forgetful()
    model._key = SecretStr(TOKEN)
    return model


@pytest.mark.filterwarnings("ignore:AgentSession state value")
@pytest.mark.parametrize("build", [forgetful, lambda: Unregistered(SECRET)], ids=["dropped", "no codec"])
async def test_a_secret_that_the_store_would_lose_is_refused(folder, vault, vault_path, encrypt_state, build):
    seen, options = [], {"encrypt_state": encrypt_state}
    store = VaultedSessionStore(
        FileSessionStore(folder), vault, on_save_error=lambda _, id_: seen.append(id_), **options
    )
    with pytest.raises(UnprotectableError, match=r"state\['bad'\]") as caught:
        await store.set("s", session(bad=build()))
    assert TOKEN not in error_chain_text(caught.value)
    assert (seen, records(vault_path), await store.get("s")) == (["s"], {}, None)


@pytest.mark.parametrize("value", [{SECRET}, Box(SECRET), {1: SECRET, "1": "x"}, {(SECRET,): 1}], ids=str)
async def test_a_secret_in_what_json_lacks_comes_back(store, value):
    await store.set("s", session(value=value))
    assert (await store.get("s")).state == {"value": value}


async def test_memory_takes_any_object(vault):
    store = VaultedSessionStore(SessionStore(), vault)
    await store.set("s", session(box=Box({SECRET})))
    assert (await store.get("s")).state == {"box": Box({SECRET})}


async def test_a_deleted_session_is_gone(store):
    await asyncio.gather(*(store.set("s", session(k=SECRET, turn=turn)) for turn in range(20)))
    assert (await store.get("s")).state["k"] == SECRET
    await store.delete("s")
    assert await store.get("s") is None


async def test_reads_beside_writes_always_succeed(on_disk):
    async def write():
        for turn in range(40):
            await on_disk.set("s", session(k=SecretString(str(turn)), turn=turn))

    await on_disk.set("s", session(k=SecretString("0"), turn=0))
    writing = asyncio.create_task(write())
    while not writing.done():
        state = (await on_disk.get("s")).state
        assert state["k"].get_secret_value() == str(state["turn"])
    await writing


async def test_a_turn_adds_no_read_that_would_defeat_a_stores_version_check(vault):
    store = VaultedSessionStore(inner := Remote(), vault)
    await store.get("s")
    await store.set("s", session(k=SECRET))
    await store.set("s", session(k=SECRET))
    assert inner.reads == 1


async def test_config_names(inner, vault, encrypt_state):
    config = {"API_KEY": TOKEN}
    store = VaultedSessionStore(inner, vault, config=config, config_only=True, encrypt_state=encrypt_state)
    await store.set("s", session(k=SECRET, m=Message("user", ["hi"], additional_properties={"k": SECRET})))
    config["API_KEY"] = "today"
    state = (await store.get("s")).state
    assert state["k"].get_secret_value() == state["m"].additional_properties["k"].get_secret_value() == "today"
    with pytest.raises(UnprotectableError, match=r"state\['k'\]"):
        await store.set("s", session(k=SECRET))


async def test_config_only_refuses_a_codec_that_unwraps(folder, vault):
    store = VaultedSessionStore(FileSessionStore(folder), vault, config={"K": TOKEN}, config_only=True)
    with pytest.raises(UnprotectableError, match=r"state\['k'\]"):
        await store.set("s", session(k=Encoding(SECRET)))


async def test_modes_older_sessions_and_bad_ids(on_disk, folder, vault):
    await FileSessionStore(folder).set("older", session(n=1))
    await on_disk.set("s", session(k=SECRET))
    lenient = VaultedSessionStore(FileSessionStore(folder), vault, allow_unencrypted=True)
    assert (await lenient.get("older")).state == {"n": 1}
    assert [mode(folder), *map(mode, folder.iterdir())] == [0o700, 0o600, 0o600, 0o600]
    with pytest.raises(ValueError, match="non-empty"):
        await on_disk.get("")


async def test_a_session_is_bound_to_its_id_and_scope(on_disk, folder, vault, vault_path):
    await on_disk.set("s", session(k=SECRET))
    (folder / "other.json").write_bytes((folder / "s.json").read_bytes())
    with pytest.raises(IntegrityError):
        await on_disk.get("other")
    await on_disk.set("other", session())
    with pytest.raises(IntegrityError):
        await VaultedSessionStore(FileSessionStore(folder), vault, scope="tenant").get("s")
    assert (await on_disk.get("s")).state == {"k": SECRET}
    sql(vault_path, "DELETE FROM vault_records")
    shared_records_of(vault).forget()
    with pytest.raises(RecordMissingError):
        await on_disk.get("s")


async def test_encrypted_sessions(on_disk, folder, vault, tmp_path):
    await on_disk.set("s", session(note="never-wrapped-text"))
    assert_no_cleartext(tmp_path, "never-wrapped-text")
    readable = VaultedSessionStore(FileSessionStore(folder), vault, encrypt_state=False)
    assert (await readable.get("s")).state == {"note": "never-wrapped-text"}
    edit(folder / "s.json", lambda document: document.update(session_id="other"))
    with pytest.raises(IntegrityError, match="fails authentication"):
        await on_disk.get("s")


async def test_verify_and_gc_understand_the_folder(on_disk, folder, vault):
    for session_id in ("kept/1", "gone"):
        await on_disk.set(session_id, session(k=SecretString(session_id)))
    assert maintenance.verify(vault, folder).ok
    (folder / "gone.json").unlink()
    assert maintenance.gc(vault, folder, grace=timedelta(0)).marked == 1


async def test_a_turn_on_a_copy_of_the_folder_leaves_the_original_whole(on_disk, folder, vault, tmp_path):
    await on_disk.set("s", session(k=SECRET))
    copied = VaultedSessionStore(FileSessionStore(shutil.copytree(folder, tmp_path / "copy")), vault)
    await copied.set("s", await copied.get("s"))
    assert (await on_disk.get("s")).state == (await copied.get("s")).state == {"k": SECRET}


async def test_an_encrypted_session_that_lost_its_marker_is_not_empty(on_disk, folder, vault):
    await VaultedSessionStore(FileSessionStore(folder), vault, encrypt_state=True).set("s", session(n=1))
    edit(folder / "s.json", lambda document: document["state"].pop(MARKER))
    with pytest.raises(IntegrityError, match="lost its marker"):
        await on_disk.get("s")


class Connection:
    """Its pickle hooks and its session codec disagree, and its finalizer has an effect."""

    closed = 0

    def __init__(self, token):
        self.token = token

    def __getstate__(self):
        return {"token": None}

    def __del__(self):
        Connection.closed += self.token is None

    def to_dict(self):
        return {"token": self.token, "head": self.token[:10] if isinstance(self.token, str) else ""}

    @classmethod
    def from_dict(cls, data):
        made = cls(data["token"])
        made.head = data["head"]
        return made


register_state_type(Connection, type_id="tests.connection")


@pytest.mark.parametrize("inner", ["json", "remote"], indirect=True)
@pytest.mark.parametrize("token", ["plain text", f"Bearer {TOKEN}", SECRET], ids=["plain", "copy", "secret"])
async def test_the_stores_codec_sees_the_real_object(store, tmp_path, token):
    await store.set("s", session(k=SECRET, connection=Connection(token)))
    loaded = (await store.get("s")).state["connection"]
    assert (type(loaded.token), loaded.token, loaded.head) == (type(token), token, Connection(token).to_dict()["head"])
    assert Connection.closed == 0
    assert_no_cleartext(tmp_path)


async def test_a_mapping_that_pickle_refuses(on_disk, tmp_path):
    await on_disk.set(
        "s", session(m=types.MappingProxyType({"k": SECRET}), h=types.MappingProxyType({"a": f"B {TOKEN}"}))
    )
    assert (await on_disk.get("s")).state == {"m": {"k": SECRET}, "h": {"a": f"B {TOKEN}"}}
    assert_no_cleartext(tmp_path)


async def test_a_secret_that_equals_a_fields_name(store):
    await store.set("s", session(login=Login(key=SECRET, password="password")))
    assert (await store.get("s")).state["login"].password.get_secret_value() == "password"


async def test_each_occurrence_of_a_secret_comes_back(on_disk):
    await on_disk.set("s", session(both=(SECRET, Message("user", ["hi"], additional_properties={"k": SECRET}))))
    assert (await on_disk.get("s")).state["both"][1].additional_properties == {"k": SECRET}


@pytest.mark.filterwarnings("ignore:AgentSession state value")
@pytest.mark.parametrize("odd", [{"at": date.min}, [float("nan")]], ids=str)
async def test_what_the_store_refuses_is_refused_only_if_it_would_stay_readable(on_disk, folder, vault, odd):
    readable = VaultedSessionStore(FileSessionStore(folder), vault, encrypt_state=False)
    with pytest.raises(StorageError):
        await readable.set("s", session(k=SECRET, odd=odd))
    assert await readable.get("s") is None
    await on_disk.set("s", session(k=SECRET, odd=odd))
    assert repr((await on_disk.get("s")).state["odd"]) == repr(odd)


@pytest.mark.parametrize("method", ["get", "set", "delete"])
async def test_a_method_that_is_patched_later_is_called(on_disk, monkeypatch, method):
    calls, original = [], getattr(FileSessionStore, method)
    monkeypatch.setattr(FileSessionStore, method, lambda *arguments: calls.append(method) or original(*arguments))
    await on_disk.set("s", session(k=SECRET))
    assert (await on_disk.get("s")).state == {"k": SECRET}
    await on_disk.delete("s")
    assert (calls, await on_disk.get("s")) == ([method] + ["get"] * (method == "get"), None)


async def test_a_store_that_hands_out_its_own_objects_gets_no_secret(vault):
    class Sharing(SessionStore):
        async def get(self, session_id):
            return self._sessions.get(session_id)

    store = VaultedSessionStore(inner := Sharing(), vault, encrypt_state=False)
    await store.set("s", session(keys=[SECRET]))
    assert (await store.get("s")).state == (await store.get("s")).state == {"keys": [SECRET]}
    assert (await inner.get("s")).state["keys"][0].startswith("vault:")


async def test_a_secret_that_a_codec_unwraps_is_known_to_show_and_find(folder, vault, encrypt_state):
    store = VaultedSessionStore(FileSessionStore(folder), vault, encrypt_state=encrypt_state)
    await store.set("s", session(k=Encoding(SecretString("purple-walrus"))))
    shown = repr(maintenance.show(vault, folder / "s.json").document)
    assert base64.b64encode(b"purple-walrus").decode() not in shown
    assert [row.id for row in maintenance.find(vault, "purple-walrus", folder).records] == ["s"]
    assert (await store.get("s")).state["k"].key == SecretString("purple-walrus")
